//! A stage's thread: it loads the stage, and then runs each frame that comes and sends the outcome on.

mod load;
mod pulse;
mod shelf;
mod step;
mod trace;

use std::time::Instant;

use baton_ir::{Bytes, Capacity, Graph, Program};
use baton_proto::cluster::{Done, Frame, Load, Loaded, StageFailed, StageId, Wire, from_worker::Kind};

use crate::{
    device::Reservation,
    error::Fault,
    job::{Chunks, Job},
    routes::{Inbox, Routes},
    sampler::Sampler,
    session::SessionId,
    tensors::Gathered,
};
pub(crate) use pulse::{Crowd, Tally};
pub(crate) use shelf::{Place, Shelf};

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
    graph: Graph,
    program: Box<dyn Program>,
    /// On its device, and on the host of its experts. They are dropped after the program.
    reservations: Vec<Reservation>,
    capacity: Capacity,
    wire: Wire,
    next: Next,
    sampler: Sampler,
}

/// Returns when the stage is unloaded or fails, with what the coordinator has yet to hear.
pub(crate) fn run(job: &Job, id: StageId, load: &Load, chunks: Chunks, inbox: &Inbox) -> Option<Kind> {
    let (title, crowd) = (&load.title, &job.shared.crowd);
    let (mut stage, gathered) = match crowd.join(|| Fault::catch(|| obtain(job, id, load, chunks))) {
        Ok(loaded) => loaded,
        Err(fault) => {
            let fault = job.check_wanted().err().unwrap_or(fault);
            if !matches!(fault, Fault::Cancelled) {
                tracing::warn!("could not load {title}: {fault}");
            }
            return Some(Kind::Done(Done { request: job.request, error: Some(fault.to_string()) }));
        }
    };
    // Other sessions now have less room.
    job.shared.stage_count.send_modify(|_| {});

    for frame in inbox.frames.iter().take_while(|_| job.check_wanted().is_ok()) {
        if let Err(fault) = inbox.tally.count(crowd, || Fault::catch(|| stage.pass_on(frame, &job.routes))) {
            tracing::error!("{title} failed: {fault}");
            return Some(Kind::StageFailed(StageFailed { stage: Some(id), cause: fault.to_string() }));
        }
    }
    match job.take_place() {
        Some(place) => place.fill(load, stage, gathered),
        None => tracing::info!("unloaded {title}"),
    }
    None
}

/// Takes the stage from the shelf or else loads it, and tells the coordinator.
fn obtain(job: &Job, id: StageId, load: &Load, chunks: Chunks) -> Result<(Stage, Gathered), Fault> {
    let (start, next) = (Instant::now(), load::read_next(load.next.unwrap_or_default())?);
    let Some((mut stage, gathered)) = job.shared.shelf.take(load) else {
        let (stage, gathered) = load::load(job, id, load, chunks)?;
        announce(job, &stage, &gathered, &load.title, start);
        return Ok((stage, gathered));
    };
    (stage.id, stage.next) = (id, next);
    stage.hand_to(Some(job.session));
    tracing::info!("kept {}", load.title);
    job.routes.tell(Kind::Loaded(Loaded { reused: true, ..stage.loaded(job) }));
    Ok((stage, gathered))
}

fn announce(job: &Job, stage: &Stage, gathered: &Gathered, title: &str, start: Instant) {
    let loaded = Loaded { fetched: gathered.fetched.0, ..stage.loaded(job) };
    let devices: Vec<_> = stage.reservations.iter().map(|reservation| reservation.device.id.as_str()).collect();
    let (devices, seconds) = (devices.join(" and "), start.elapsed().as_secs_f64());
    let source = if gathered.fetched + gathered.found > Bytes(0) { format!("; {gathered}") } else { String::new() };
    tracing::info!("loaded {title} in {seconds:.1} s: {} on {devices}{source}", Bytes(loaded.allocated));
    job.routes.tell(Kind::Loaded(loaded));
}

impl Stage {
    fn loaded(&self, job: &Job) -> Loaded {
        Loaded { request: job.request, allocated: self.program.allocated().0, ..Loaded::default() }
    }

    fn hand_to(&mut self, session: Option<SessionId>) {
        self.reservations.iter_mut().for_each(|reservation| reservation.hand_to(session));
    }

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
