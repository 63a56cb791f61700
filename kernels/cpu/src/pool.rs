//! The threads of one backend. A job is a number of tasks, and the calling thread works on it too.
//!
//! Each thread starts on its own run of consecutive tasks, which keeps its reads sequential, and then takes half of
//! what another has left. A job never waits for a thread that has not started on it, so a busy machine costs little.

use std::{
    cell::UnsafeCell,
    hint, mem,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use baton_ir::{BackendError, Bytes};

use crate::memory::Arena;

/// Each thread's own memory for tiles. It plays the part of a stack, and only what a kernel uses becomes resident.
pub const WORKSPACE: Bytes = Bytes::mib(1);
/// Spins before a waiting thread starts to offer its core to others.
const SPINS: u32 = 400;
/// A worker sleeps after this long without a job. It outlasts the sampling between two steps of one answer.
const PATIENCE: Duration = Duration::from_micros(500);

const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const WORKING: u8 = 2;
const ASLEEP: u8 = 3;
const DISMISSED: u8 = 4;

/// Runs some consecutive tasks, given the thread's workspace.
type Job<'a> = &'a (dyn Fn(Range<usize>, &mut [f32]) + Sync);

/// What belongs to one thread, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    state: AtomicU8,
    /// The range that is left, with its start in the low half.
    tasks: AtomicU64,
}

struct Shared {
    /// The caller's comes first.
    seats: Box<[Seat]>,
    job: UnsafeCell<Option<Job<'static>>>,
    panicked: AtomicBool,
}

// SAFETY: `job` is written only while no worker is `WORKING` or `OFFERED`, and read only by those that are `WORKING`.
unsafe impl Sync for Shared {}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    workspace: Arena,
}

impl Pool {
    pub fn new(threads: usize) -> Result<Pool, BackendError> {
        let seats = (0..threads).map(|_| Seat::default()).collect();
        let shared = Arc::new(Shared { seats, job: UnsafeCell::new(None), panicked: AtomicBool::new(false) });
        let mut pool = Pool { shared, workers: Vec::new(), workspace: Arena::new(WORKSPACE)? };
        for seat in 1..threads {
            let (shared, mut workspace) = (pool.shared.clone(), Arena::new(WORKSPACE)?);
            let worker = thread::Builder::new().name(format!("baton-cpu-{seat}"));
            let worker = worker.spawn(move || shared.serve(seat, workspace.floats()));
            pool.workers.push(worker.map_err(|cause| cannot_start(threads, &cause))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.seats.len()
    }

    /// Runs `job` once for each of `0..tasks`, and returns when all have ended.
    pub fn run(&mut self, tasks: usize, job: &(dyn Fn(usize, &mut [f32]) + Sync)) {
        self.run_ranges(tasks, &|tasks, workspace| tasks.for_each(|task| job(task, workspace)));
    }

    /// The same for tasks so short that a call for each would count. The ranges shrink towards the end.
    pub fn run_ranges(&mut self, tasks: usize, job: Job) {
        let (shared, threads) = (&*self.shared, self.threads().min(tasks));
        if threads <= 1 {
            return job(0..tasks, self.workspace.floats());
        }
        assert!(u32::try_from(tasks).is_ok());
        for (index, seat) in shared.seats.iter().enumerate() {
            let bound = |index: usize| tasks * index.min(threads) / threads;
            seat.tasks.store(pack(bound(index)..bound(index + 1)), Relaxed);
        }
        // SAFETY: no worker is on a job now, and none is when this function returns, so the borrow outlives its uses.
        unsafe { *shared.job.get() = Some(mem::transmute::<Job<'_>, Job<'static>>(job)) };
        let helpers = &shared.seats[1..threads];
        for (seat, worker) in helpers.iter().zip(&self.workers) {
            if seat.state.swap(OFFERED, AcqRel) == ASLEEP {
                worker.thread().unpark();
            }
        }
        shared.work(0, job, self.workspace.floats());
        helpers.iter().for_each(Seat::withdraw);
        assert!(!shared.panicked.swap(false, Relaxed), "a CPU kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for (seat, worker) in self.shared.seats.iter().skip(1).zip(self.workers.drain(..)) {
            seat.state.store(DISMISSED, Release);
            worker.thread().unpark();
            // Panics are caught in `work`, so there is nothing to learn from the result.
            let _ = worker.join();
        }
    }
}

pub fn cannot_start(threads: usize, cause: &dyn std::error::Error) -> BackendError {
    BackendError::Unsupported(format!("could not start {threads} threads: {cause}\nhelp: lower --threads"))
}

impl Shared {
    fn serve(&self, index: usize, workspace: &mut [f32]) {
        let seat = &self.seats[index];
        while seat.accept() {
            // SAFETY: this worker is `WORKING`, so the job is set and the caller is waiting.
            if let Some(job) = unsafe { *self.job.get() } {
                self.work(index, job, workspace);
            }
            seat.state.store(IDLE, Release);
        }
    }

    fn work(&self, index: usize, job: Job, workspace: &mut [f32]) {
        let own = &self.seats[index];
        let others = || self.seats[index + 1..].iter().chain(&self.seats[..index]);
        let drain = AssertUnwindSafe(|| {
            loop {
                while let Some(tasks) = own.take_first() {
                    job(tasks, workspace);
                }
                let Some(tasks) = others().find_map(Seat::take_last) else { return };
                own.tasks.store(pack(tasks), Relaxed);
            }
        });
        if panic::catch_unwind(drain).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

fn pack(tasks: Range<usize>) -> u64 {
    (tasks.end as u64) << u32::BITS | tasks.start as u64
}

impl Seat {
    /// A quarter of its tasks, for its own thread.
    fn take_first(&self) -> Option<Range<usize>> {
        self.take(|Range { start, end }| {
            let cut = start + ((end - start) / 4).max(1);
            [start..cut, cut..end]
        })
    }

    /// Half of its tasks, for another thread.
    fn take_last(&self) -> Option<Range<usize>> {
        self.take(|Range { start, end }| [start.midpoint(end)..end, start..start.midpoint(end)])
    }

    /// `split` gives the tasks that are taken and those that stay.
    fn take(&self, split: impl Fn(Range<usize>) -> [Range<usize>; 2]) -> Option<Range<usize>> {
        loop {
            let packed = self.tasks.load(Relaxed);
            let tasks = packed as u32 as usize..(packed >> u32::BITS) as usize;
            let [taken, left] = split(Some(tasks).filter(|tasks| !tasks.is_empty())?);
            if self.tasks.compare_exchange(packed, pack(left), Relaxed, Relaxed).is_ok() {
                return Some(taken);
            }
        }
    }

    fn change(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, AcqRel, Acquire).is_ok()
    }

    /// Waits for a job. False when the pool is closing.
    fn accept(&self) -> bool {
        let mut wait = Wait::default();
        loop {
            match self.state.load(Acquire) {
                OFFERED if self.change(OFFERED, WORKING) => return true,
                DISMISSED => return false,
                ASLEEP => {
                    thread::park();
                    wait = Wait::default();
                }
                _ if wait.is_long() => _ = self.change(IDLE, ASLEEP),
                _ => wait.pause(),
            }
        }
    }

    /// Takes the offer back, or waits for the worker to finish if it has accepted.
    fn withdraw(&self) {
        let mut wait = Wait::default();
        loop {
            match self.state.load(Acquire) {
                OFFERED => _ = self.change(OFFERED, IDLE),
                WORKING => wait.pause(),
                _ => return,
            }
        }
    }
}

#[derive(Default)]
struct Wait {
    spins: u32,
    yielding_since: Option<Instant>,
}

impl Wait {
    fn pause(&mut self) {
        if self.spins < SPINS {
            self.spins += 1;
            hint::spin_loop();
        } else {
            self.yielding_since.get_or_insert_with(Instant::now);
            thread::yield_now();
        }
    }

    fn is_long(&self) -> bool {
        self.yielding_since.is_some_and(|since| since.elapsed() > PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whether_workers_are_awake_or_asleep() {
        let mut pool = Pool::new(3).unwrap();
        for tasks in 0..60 {
            let runs: Vec<_> = (0..tasks).map(|_| AtomicU8::new(0)).collect();
            pool.run(tasks, &|task, _| _ = runs[task].fetch_add(1, Relaxed));
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1), "{tasks} tasks");
            if tasks % 10 == 0 {
                thread::sleep(4 * PATIENCE);
            }
        }
    }

    #[test]
    fn a_panic_in_a_task_reaches_the_caller_and_leaves_the_pool_usable() {
        let mut pool = Pool::new(2).unwrap();
        assert!(panic::catch_unwind(AssertUnwindSafe(|| pool.run(8, &|task, _| assert_ne!(task, 7)))).is_err());
        let runs = AtomicU8::new(0);
        pool.run(8, &|_, _| _ = runs.fetch_add(1, Relaxed));
        assert_eq!(runs.into_inner(), 8);
    }
}
