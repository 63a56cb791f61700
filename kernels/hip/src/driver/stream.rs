//! A queue of copies and kernels, which run in order.

use std::{
    ffi::c_void,
    ptr,
    sync::{Arc, Once},
    thread,
    time::{Duration, Instant},
};

use baton_gpu::{Extent, PATIENCE};
use baton_ir::BackendError;

use super::{Call, Gpu, Pinned, Range, api::*};

/// A short step ends within this. For a longer one the thread sleeps, and leaves its core to other stages.
const SPINNING: Duration = Duration::from_micros(500);
const NAP: Duration = Duration::from_micros(50);

pub(crate) struct Stream {
    gpu: Arc<Gpu>,
    handle: StreamHandle,
    end: Event,
    /// Submissions since the last wait.
    running: u32,
}

impl Stream {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Stream, BackendError> {
        let (end, mut handle) = (Event::new(gpu, UNTIMED_EVENT)?, StreamHandle::default());
        // SAFETY: it writes one handle.
        let status = unsafe { (gpu.api()?.hipStreamCreateWithFlags)(&mut handle, NON_BLOCKING_STREAM) };
        gpu.ensure(status, "create a stream")?;
        Ok(Stream { gpu: gpu.clone(), handle, end, running: 0 })
    }

    /// Fills `to`.
    pub fn upload(&mut self, from: &Pinned, offset: usize, to: Range) -> Result<(), BackendError> {
        self.start_copy(from.bytes()[offset..][..to.bytes()].as_ptr() as usize, to.address(), to.bytes(), TO_DEVICE)
    }

    pub fn download(&mut self, from: Range, to: &mut Pinned) -> Result<(), BackendError> {
        self.start_copy(from.address(), to.bytes_mut()[..from.bytes()].as_mut_ptr() as usize, from.bytes(), TO_HOST)
    }

    pub fn copy(&mut self, from: Range, to: Range) -> Result<(), BackendError> {
        self.start_copy(from.address(), to.part(0, from.bytes()).address(), from.bytes(), WITHIN_DEVICE)
    }

    fn start_copy(&mut self, from: usize, to: usize, len: usize, direction: Direction) -> Result<(), BackendError> {
        if len == 0 {
            return Ok(());
        }
        self.running = self.running.max(1);
        // SAFETY: both ends are `len` bytes of the runtime's allocations, which it does not free while it copies.
        self.lose_unless(unsafe { (self.gpu.api()?.hipMemcpyAsync)(to as _, from as _, len, direction, self.handle) })
    }

    /// Starts one submission: as its graph, or call by call where that fails.
    pub fn submit(&mut self, recording: &mut Recording) -> Result<(), BackendError> {
        let api = self.gpu.api()?;
        // Windows holds work back until it is asked about, and would send it all as one.
        if self.running > 1 {
            // SAFETY: the event and the stream are ours.
            unsafe { ((api.hipEventRecord)(self.end.handle, self.handle), (api.hipEventQuery)(self.end.handle)) };
        }
        self.running = self.running.max(1) + 1;
        if let Some(graph) = &recording.graph {
            // SAFETY: it holds calls such as `launch` makes.
            let status = unsafe { (api.hipGraphLaunch)(graph.handle, self.handle) };
            match self.gpu.ensure(status, "launch a graph") {
                Ok(()) => return Ok(()),
                Err(error) => recording.graph = without_graph(&self.gpu, &error),
            }
        }
        recording.calls.iter().try_for_each(|call| self.lose_unless(self.launch(api, call)))
    }

    fn launch(&self, api: &Api, Call { function, lanes, arguments, first, count: [x, y, z] }: &Call) -> Status {
        let mut both = [arguments.as_ptr() as *mut c_void, first.as_ptr() as *mut c_void];
        let (each, none) = (both.as_mut_ptr(), ptr::null_mut());
        // SAFETY: every kernel takes these two, which the runtime copies. Their sizes are tested against the code
        // objects, and their addresses are those of a program that waits for this stream before it frees anything.
        unsafe { (api.hipModuleLaunchKernel)(*function, *x, *y, *z, *lanes, 1, 1, 0, self.handle, each, none) }
    }

    /// Runs `work` on each item, and gives the time of each by the card's clock.
    pub fn time_each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut work: impl FnMut(&mut Stream, T) -> Result<(), BackendError>,
    ) -> Result<Vec<Duration>, BackendError> {
        let mut marks = vec![self.mark()?];
        for item in items {
            work(self, item)?;
            marks.push(self.mark()?);
        }
        self.wait()?;
        marks.windows(2).map(|pair| pair[1].since(&pair[0])).collect()
    }

    fn mark(&mut self) -> Result<Event, BackendError> {
        let event = Event::new(&self.gpu, 0)?;
        self.running = self.running.max(1);
        // SAFETY: both are ours.
        self.lose_unless(unsafe { (self.gpu.api()?.hipEventRecord)(event.handle, self.handle) })?;
        Ok(event)
    }

    /// The runtime's own waits have no deadline, so this one asks until it has an answer.
    pub fn wait(&mut self) -> Result<(), BackendError> {
        self.wait_within(PATIENCE * self.running)
    }

    pub fn wait_within(&mut self, patience: Duration) -> Result<(), BackendError> {
        let (api, start) = (self.gpu.api()?, Instant::now());
        if std::mem::take(&mut self.running) == 0 {
            return Ok(());
        }
        // SAFETY: both are ours.
        self.lose_unless(unsafe { (api.hipEventRecord)(self.end.handle, self.handle) })?;
        loop {
            // SAFETY: the same.
            match (unsafe { (api.hipEventQuery)(self.end.handle) }, start.elapsed()) {
                (NOT_READY, waited) if waited < SPINNING => thread::yield_now(),
                (NOT_READY, waited) if waited < patience => thread::sleep(NAP),
                (NOT_READY, waited) => return Err(self.gpu.lose(format!("no answer in {} s", waited.as_secs()))),
                (status, _) => return self.lose_unless(status),
            }
        }
    }

    fn lose_unless(&self, status: Status) -> Result<(), BackendError> {
        if status == SUCCESS { Ok(()) } else { Err(self.gpu.lose(self.gpu.adapter.runtime.name_of(status))) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Ok(api) = self.wait().and_then(|()| self.gpu.api()) {
            // SAFETY: it is ours, and idle.
            unsafe { (api.hipStreamDestroy)(self.handle) };
        }
    }
}

/// The calls of one submission.
pub(crate) struct Recording {
    calls: Vec<Call>,
    graph: Option<Graph>,
}

impl Recording {
    pub fn plain(calls: Vec<Call>) -> Recording {
        Recording { calls, graph: None }
    }

    /// A graph is replayed with one call of the runtime.
    pub fn as_graph(gpu: &Arc<Gpu>, calls: Vec<Call>) -> Recording {
        let captured = (calls.len() > 1).then(|| Graph::capture(gpu, &calls));
        Recording {
            graph: captured.and_then(|graph| graph.map_or_else(|error| without_graph(gpu, &error), Some)),
            calls,
        }
    }
}

fn without_graph(gpu: &Gpu, cause: &BackendError) -> Option<Graph> {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| tracing::warn!("{} launches kernels one by one, which is slower: {cause}", gpu.adapter));
    None
}

struct Graph {
    gpu: Arc<Gpu>,
    source: GraphHandle,
    handle: ExecutableHandle,
}

impl Graph {
    /// On a stream of its own, which a capture that fails may leave unusable.
    fn capture(gpu: &Arc<Gpu>, calls: &[Call]) -> Result<Graph, BackendError> {
        let (stream, api) = (Stream::new(gpu)?, gpu.api()?);
        let mut graph = Graph { gpu: gpu.clone(), source: GraphHandle(0), handle: ExecutableHandle(0) };
        // SAFETY: the stream is ours, nothing runs while it is captured, and each function writes one handle.
        unsafe {
            gpu.ensure((api.hipStreamBeginCapture)(stream.handle, THIS_THREAD_ONLY), "begin a graph")?;
            let launched = calls.iter().try_for_each(|call| gpu.ensure(stream.launch(api, call), "add to a graph"));
            launched.and(gpu.ensure((api.hipStreamEndCapture)(stream.handle, &mut graph.source), "end a graph"))?;
            gpu.ensure((api.hipGraphInstantiateWithFlags)(&mut graph.handle, graph.source, 0), "prepare a graph")?;
        }
        Ok(graph)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let Ok(api) = self.gpu.api() else { return };
        // SAFETY: they are ours, and the program has waited for its stream.
        unsafe {
            if self.handle.0 != 0 {
                (api.hipGraphExecDestroy)(self.handle);
            }
            if self.source.0 != 0 {
                (api.hipGraphDestroy)(self.source);
            }
        }
    }
}

struct Event {
    gpu: Arc<Gpu>,
    handle: EventHandle,
}

impl Event {
    fn new(gpu: &Arc<Gpu>, flags: u32) -> Result<Event, BackendError> {
        let mut handle = EventHandle::default();
        // SAFETY: it writes one handle.
        gpu.ensure(unsafe { (gpu.api()?.hipEventCreateWithFlags)(&mut handle, flags) }, "create an event")?;
        Ok(Event { gpu: gpu.clone(), handle })
    }

    fn since(&self, earlier: &Event) -> Result<Duration, BackendError> {
        let mut milliseconds = 0.0;
        // SAFETY: both are ours, and it writes one float.
        let status = unsafe { (self.gpu.api()?.hipEventElapsedTime)(&mut milliseconds, earlier.handle, self.handle) };
        self.gpu.ensure(status, "read the card's clock")?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(api) = self.gpu.api() {
            // SAFETY: it is ours.
            unsafe { (api.hipEventDestroy)(self.handle) };
        }
    }
}
