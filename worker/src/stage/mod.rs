//! A stage's thread: it loads the stage, and then runs each frame that comes and sends the outcome on.

mod load;
mod step;

use std::{sync::mpsc, time::Instant};

use baton_ir::{Bytes, Capacity, Graph, Program};
use baton_proto::cluster::{Done, Frame, Load, Loaded, StageFailed, StageId, Wire, from_worker::Kind};

use crate::{
    device::Reservation,
    error::Fault,
    job::{Chunks, Job},
    routes::Routes,
    sampler::Sampler,
    tensors::Gathered,
};

struct Segment {
    graph: Graph,
    program: Box<dyn Program>,
    /// Dropped after the program.
    reservation: Reservation,
}

/// Where a stage's output goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Result,
    SameWorker,
    Link(u64),
    Relay,
}

struct Stage {
    id: StageId,
    /// At least one.
    segments: Vec<Segment>,
    capacity: Capacity,
    wire: Wire,
    next: Next,
    sampler: Sampler,
}

/// Returns when the stage is unloaded or fails, with what the coordinator has yet to hear.
pub(crate) fn run(job: &Job, id: StageId, load: &Load, chunks: Chunks, frames: &mpsc::Receiver<Frame>) -> Option<Kind> {
    let (title, start) = (&load.title, Instant::now());
    let (mut stage, gathered) = match Fault::catch(|| load::load(job, id, load, chunks)) {
        Ok(loaded) => loaded,
        Err(fault) => {
            let fault = job.check_wanted().err().unwrap_or(fault);
            if !matches!(fault, Fault::Cancelled) {
                tracing::warn!("could not load {title}: {fault}");
            }
            return Some(Kind::Done(Done { request: job.request, error: Some(fault.to_string()) }));
        }
    };
    announce(job, &stage, &gathered, title, start);

    for frame in frames.iter().take_while(|_| job.check_wanted().is_ok()) {
        if let Err(fault) = Fault::catch(|| stage.pass_on(frame, &job.routes)) {
            tracing::error!("{title} failed: {fault}");
            return Some(Kind::StageFailed(StageFailed { stage: Some(id), cause: fault.to_string() }));
        }
    }
    tracing::info!("unloaded {title}");
    None
}

fn announce(job: &Job, stage: &Stage, gathered: &Gathered, title: &str, start: Instant) {
    let allocated: Bytes = stage.segments.iter().map(|segment| segment.program.allocated()).sum();
    let mut devices: Vec<_> = stage.segments.iter().map(|segment| segment.reservation.device.id.as_str()).collect();
    devices.sort_unstable();
    devices.dedup();
    let (devices, seconds) = (devices.join(" and "), start.elapsed().as_secs_f64());
    let source = if gathered.fetched + gathered.found > Bytes(0) { format!("; {gathered}") } else { String::new() };
    tracing::info!("loaded {title} in {seconds:.1} s: {allocated} on {devices}{source}");
    job.routes.tell(Kind::Loaded(Loaded { request: job.request, allocated: allocated.0, fetched: gathered.fetched.0 }));
    // Other sessions now have less room.
    job.shared.stage_count.send_modify(|_| {});
}

impl Stage {
    fn pass_on(&mut self, frame: Frame, routes: &Routes) -> Result<(), Fault> {
        match self.next {
            Next::Result => routes.tell(Kind::Result(self.finish(frame)?)),
            Next::SameWorker => routes.deliver(self.advance(frame)?),
            Next::Link(link) => routes.send_on_link(link, self.advance(frame)?),
            Next::Relay => routes.tell(Kind::Relay(self.advance(frame)?)),
        }
        Ok(())
    }
}
