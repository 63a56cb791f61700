//! A fetch or a stage: work that blocks, on a thread of its own.

use std::{
    sync::{Arc, Mutex, Weak, mpsc},
    thread,
    time::{Duration, Instant},
};

use baton_ir::Bytes;
use baton_proto::cluster::{Progress, StageId, TensorChunk, from_worker};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{error::Fault, lock, routes::Routes, session::SessionId, stage::Place, system, worker::Shared};

/// Chunks that may wait for the disk. Beyond that the session stops reading, which slows the coordinator down.
const CHUNKS_IN_MEMORY: usize = 8;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) type Chunks = mpsc::Receiver<(TensorChunk, OwnedSemaphorePermit)>;

/// The thread's side of a job.
pub(crate) struct Job {
    pub shared: Arc<Shared>,
    pub routes: Arc<Routes>,
    pub session: SessionId,
    pub request: u64,
    stop: CancellationToken,
    place: Arc<Mutex<Option<Place>>>,
    /// With the time at which it was last sent.
    progress: Mutex<(Progress, Instant)>,
}

/// The session's side of a job.
pub(crate) struct JobHandle {
    pub request: u64,
    pub stage: Option<StageId>,
    pub stop: CancellationToken,
    /// Cancelled once the job holds no memory.
    pub gone: CancellationToken,
    chunks: mpsc::Sender<(TensorChunk, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    place: Weak<Mutex<Option<Place>>>,
}

impl JobHandle {
    /// Has a loaded stage go to the shelf when it is stopped, which must follow.
    pub fn keep(&self, shared: &Arc<Shared>) {
        if let Some(place) = self.place.upgrade().filter(|_| self.stage.is_some() && !self.stop.is_cancelled()) {
            *lock(&place) = Some(Place::new(shared));
        }
    }

    pub async fn pass(&self, chunk: TensorChunk) {
        if let Ok(permit) = self.room.clone().acquire_owned().await {
            let _ = self.chunks.send((chunk, permit));
        }
    }
}

/// Counts a stage for as long as it lives.
struct Counted(Arc<Shared>);

impl Counted {
    fn new(shared: &Arc<Shared>) -> Counted {
        shared.stage_count.send_modify(|count| *count += 1);
        Counted(shared.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.stage_count.send_modify(|count| *count -= 1);
    }
}

impl Job {
    pub fn new(shared: Arc<Shared>, routes: Arc<Routes>, session: SessionId, request: u64) -> Job {
        let progress = Mutex::new((Progress { request, done: 0, total: 0 }, Instant::now()));
        Job { stop: routes.ended.child_token(), place: Arc::default(), shared, routes, session, request, progress }
    }

    /// The message that `work` returns is sent once all that it held is free, so that the coordinator may try again
    /// at once.
    pub fn spawn(
        self,
        stage: Option<StageId>,
        work: impl FnOnce(&Job, Chunks) -> Option<from_worker::Kind> + Send + 'static,
    ) -> Result<JobHandle, Fault> {
        let ((chunks, received), gone) = (mpsc::channel(), CancellationToken::new());
        let (room, place) = (Arc::new(Semaphore::new(CHUNKS_IN_MEMORY)), Arc::downgrade(&self.place));
        let handle = JobHandle {
            request: self.request,
            stage,
            stop: self.stop.clone(),
            gone: gone.clone(),
            chunks,
            room,
            place,
        };
        let counted = stage.map(|_| Counted::new(&self.shared));
        let run = move || {
            let _gone = gone.drop_guard();
            let last_words = work(&self, received);
            system::release_memory();
            self.stop.cancel();
            drop(counted);
            last_words.into_iter().for_each(|message| self.routes.tell(message));
        };
        let name = if stage.is_some() { "stage" } else { "fetch" };
        thread::Builder::new().name(name.into()).spawn(run).map_err(Fault::Thread)?;
        Ok(handle)
    }

    /// Its place on the shelf, if it is to be kept.
    pub fn take_place(&self) -> Option<Place> {
        lock(&self.place).take()
    }

    pub fn check_wanted(&self) -> Result<(), Fault> {
        if self.stop.is_cancelled() { Err(Fault::Cancelled) } else { Ok(()) }
    }

    pub fn begin_progress(&self, total: Bytes) {
        let progress = &mut lock(&self.progress).0;
        progress.total = total.0;
        self.routes.tell(from_worker::Kind::Progress(*progress));
    }

    pub fn advance(&self, bytes: u64) {
        let (progress, sent) = &mut *lock(&self.progress);
        let before = progress.done;
        progress.done = (before + bytes).min(progress.total);
        if progress.done > before && (progress.done == progress.total || sent.elapsed() >= PROGRESS_INTERVAL) {
            *sent = Instant::now();
            self.routes.tell(from_worker::Kind::Progress(*progress));
        }
    }
}
