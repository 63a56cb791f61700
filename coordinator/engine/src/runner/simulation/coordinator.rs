//! Drives the real dispatcher, replica, scheduler, watchdog and hold-outs as the runner does, on a made-up clock.

use std::time::{Duration, Instant};

use baton_ir::{Capacity, PAGE_TOKENS, StateKind};
use fastrand::Rng;
use tokio::sync::mpsc;

use super::cluster::{Mishap, PAGES, Pipeline, VOCABULARY, Worker};
use crate::{
    Error,
    fleet::{Cause, Fault, Holdouts},
    runner::{
        dispatcher::{Dispatcher, Finding},
        intake::Intake,
        replica::{Replica, Shape, StageShape},
        watchdog::TICK,
    },
    scheduler::{Chunks, Limits, Scheduler},
};

pub const STEP: Duration = Duration::from_millis(250);
pub const CONTEXT: usize = 3 * PAGE_TOKENS;
pub const WORKER_WAIT: Duration = Duration::from_secs(30);

pub struct Coordinator {
    pub dispatcher: Dispatcher,
    pub causes: Vec<Cause>,
    /// Whether a request was failed for a fault that something else caused while it ran alone.
    pub has_misjudged: bool,
    /// How many workers the model needs.
    stages: usize,
    streams: usize,
    holdouts: Holdouts<usize>,
    stuck: Vec<usize>,
    /// With the time at which it has loaded.
    pipeline: Option<(Pipeline, Duration)>,
    start: Instant,
}

fn dispatcher() -> Dispatcher {
    Dispatcher::new(Intake::new(mpsc::unbounded_channel().1))
}

impl Coordinator {
    pub fn new(stages: usize, streams: usize) -> Coordinator {
        let (causes, stuck, holdouts, start) = (Vec::new(), Vec::new(), Holdouts::default(), Instant::now());
        let dispatcher = dispatcher();
        Coordinator {
            dispatcher,
            causes,
            has_misjudged: false,
            stages,
            streams,
            holdouts,
            stuck,
            pipeline: None,
            start,
        }
    }

    pub fn advance(&mut self, workers: &mut [Worker], time: Duration, rng: &mut Rng) {
        self.stuck.retain(|&worker| workers[worker].suffers(time) == Some(Mishap::Hang));
        if self.pipeline.is_none() {
            self.plan(workers, time, rng);
        } else if let Err(fault) = self.serve(workers, time, rng) {
            self.recover(&fault, workers, time);
        }
    }

    fn plan(&mut self, workers: &[Worker], time: Duration, rng: &mut Rng) {
        let now = self.start + time;
        let is_held = |worker| self.holdouts.record(worker, now).is_some_and(|record| !record.left(now).is_zero());
        let all: Vec<usize> = (0..workers.len()).collect();
        let is_usable = |worker: &&usize| !(workers[**worker].is_absent(time) || self.stuck.contains(worker));
        let mut usable: Vec<usize> = all.iter().filter(is_usable).filter(|worker| !is_held(worker)).copied().collect();
        rng.shuffle(&mut usable);
        self.dispatcher.intake.sweep();
        if usable.len() >= self.stages {
            let pipeline = Pipeline::new(&usable[..rng.usize(self.stages..=usable.len())]);
            self.pipeline = Some((pipeline, time + Duration::from_millis(rng.u64(..3000))));
        } else if self.dispatcher.patience(WORKER_WAIT).is_some() {
            self.dispatcher.waited(STEP);
        } else {
            self.give_up();
        }
    }

    fn serve(&mut self, workers: &mut [Worker], time: Duration, rng: &mut Rng) -> Result<(), Fault> {
        let (Some((pipeline, loaded)), dispatcher) = (&mut self.pipeline, &mut self.dispatcher) else { return Ok(()) };
        let now = self.start + time;
        pipeline.loss(workers, time).transpose()?;
        if time < *loaded {
            return Ok(());
        }
        if dispatcher.replicas.is_empty() {
            dispatcher.resume(vec![replica(pipeline.stages.len(), self.streams, dispatcher.alarms)], now);
        }
        dispatcher.assign(self.streams, |_| unreachable!("the context never shrinks"));
        while let Some(step) = dispatcher.replicas[0].next_step(&mut dispatcher.intake.jobs, now) {
            pipeline.send(step);
        }
        if time.as_millis().is_multiple_of(TICK.as_millis()) {
            let pulses: Vec<_> = pipeline.stages.iter().map(|stage| stage.pulse).collect();
            if dispatcher.replicas[0].tick(now, &pulses)? {
                pipeline.probe(workers, time);
            }
        }
        if let Some(result) = pipeline.run(workers, time, rng).transpose()? {
            dispatcher.receive(0, result, now)?;
        }
        dispatcher.recovered();
        Ok(())
    }

    fn recover(&mut self, fault: &Fault, workers: &[Worker], time: Duration) {
        let (Some((pipeline, _)), now) = (self.pipeline.take(), self.start + time) else { return };
        self.causes.push(fault.cause);
        let mut holders = pipeline.stages.iter().map(|stage| stage.worker);
        let culprit = match fault.cause {
            Cause::Died | Cause::CutOff => holders.find(|&worker| workers[worker].is_absent(time)),
            Cause::Refused(stage) | Cause::Failed(stage) | Cause::Hung(stage) | Cause::Lost(stage) => {
                holders.take(stage + 1).next_back()
            }
        };
        if let Cause::Hung(_) = fault.cause {
            self.stuck.extend(culprit);
        }
        let finding = self.dispatcher.fault(0, fault, now);
        self.dispatcher.withdraw(now);
        match finding {
            Finding::Inconclusive => culprit.into_iter().for_each(|worker| _ = self.holdouts.fail(worker, "", now)),
            Finding::RequestAtFault => {
                self.has_misjudged |= !pipeline.was_poisoned;
                self.holdouts.pardon(|_| true);
            }
            Finding::Hopeless => self.give_up(),
        }
    }

    /// The model ends, and the next request loads it anew.
    fn give_up(&mut self) {
        self.dispatcher.intake.fail_jobs(&Error::unavailable("no room"));
        self.dispatcher = dispatcher();
    }
}

fn replica(stages: usize, streams: usize, alarms: u32) -> Replica {
    let capacity = Capacity { rows: 32, selected: streams, context: CONTEXT, pages: vec![PAGES] };
    let chunks = Chunks::up_to(capacity.rows);
    let limits = Limits { capacity, groups: vec![StateKind::FullAttention], streams, stages, chunks };
    let stage = |_| StageShape { label: String::new(), cost: None, layers: 1, parameters: 1000 };
    let shape =
        Shape { context: CONTEXT, vocabulary: VOCABULARY as usize, width: 8, stages: (0..stages).map(stage).collect() };
    Replica::new(Scheduler::new(limits), shape, alarms)
}
