//! A model's jobs and replicas, and what becomes of the jobs when the replicas are lost. It does no I/O.

use std::time::{Duration, Instant};

use baton_ir::PAGE_TOKENS;
use baton_proto::cluster::StepResult;

use super::{
    intake::Intake,
    replica::{Replica, Timing},
    suspects::Suspects,
    watchdog::LEAST_SECONDS,
};
use crate::{
    Error,
    fleet::{Cause, Fault},
    scheduler::{History, SequenceId},
};

/// A model gives up after this many faults with no output in between.
pub(super) const MOST_FAULTS: u32 = 8;

/// The time from an interruption until answers flow again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outage {
    pub since: Instant,
    pub faults: u32,
    /// For workers to return.
    pub waited: Duration,
    /// When the latest plan was made, and when it had loaded.
    pub planned: Instant,
    pub loaded: Instant,
}

/// What a fault has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Inconclusive,
    /// One request caused it and those before it, and has been failed.
    RequestAtFault,
    Hopeless,
}

pub(super) struct Dispatcher {
    pub intake: Intake,
    /// Empty during a change of plan.
    pub replicas: Vec<Replica>,
    /// How often a watchdog has ended a pipeline.
    pub alarms: u32,
    /// The longest that a sound stage of the last replicas may need to end its step.
    pub last_step: Duration,
    suspects: Suspects,
    outage: Option<Outage>,
    has_output: bool,
}

impl Dispatcher {
    pub fn new(intake: Intake) -> Dispatcher {
        Dispatcher {
            intake,
            replicas: Vec::new(),
            alarms: 0,
            last_step: Duration::from_secs_f64(LEAST_SECONDS),
            suspects: Suspects::default(),
            outage: None,
            has_output: false,
        }
    }

    /// Drops the jobs whose clients have gone, and gives the replicas those that wait. `too_long` makes the error for
    /// a sequence that no longer fits the context.
    pub fn assign(&mut self, streams: usize, too_long: impl Fn(usize) -> Error) {
        for id in self.intake.sweep() {
            self.replicas.iter_mut().for_each(|replica| replica.scheduler.cancel(id));
        }
        loop {
            self.suspects.retain(|id| self.intake.jobs.contains_key(id));
            let next = match self.suspects.on_trial() {
                Some(id) => self.intake.backlog.remove_entry(&id),
                None => self.intake.backlog.pop_first(),
            };
            let Some((id, history)) = next else { return };
            match history.tokens.len() {
                length if self.replicas.iter().all(|replica| length <= replica.shape.context) => {
                    self.submit(id, history, streams);
                }
                length => self.intake.fail(id, too_long(length)),
            }
        }
    }

    /// Gives a sequence to the replica that has a good part of it cached, else to the least busy.
    fn submit(&mut self, id: SequenceId, history: History, streams: usize) {
        let least_load = self.replicas.iter().map(|replica| replica.scheduler.sequences()).min().unwrap_or(0);
        let seats = streams.div_ceil(self.replicas.len());
        let rank = |replica: &&mut Replica| {
            let load = replica.scheduler.sequences();
            // A prefix that all requests share must not draw them all into one replica's queue.
            let would_queue = load >= seats && load > least_load;
            let cached_pages = replica.scheduler.cached_prefix(&history.tokens, history.sharing) / PAGE_TOKENS;
            (would_queue, std::cmp::Reverse(cached_pages), load)
        };
        if let Some(replica) = self.replicas.iter_mut().min_by_key(rank) {
            replica.scheduler.submit(id, history);
        }
    }

    /// Passes on the result of a replica's oldest step.
    pub fn receive(&mut self, replica: usize, result: StepResult, now: Instant) -> Result<Timing, Fault> {
        let (parts, timing) = self.replicas[replica].receive(result, &mut self.intake.jobs, now)?;
        for part in parts {
            self.suspects.passed(part.sequence, part.positions.end);
            self.has_output |= part.wanted > 0;
        }
        Ok(timing)
    }

    /// Judges a fault of a replica, which may still have been loading. [`Dispatcher::withdraw`] must follow.
    pub fn fault(&mut self, replica: usize, fault: &Fault, now: Instant) -> Finding {
        self.alarms += u32::from(matches!(fault.cause, Cause::Hung(_) | Cause::Lost(_)));
        let mut in_flight = self.replicas.get(replica).map(Replica::in_flight).unwrap_or_default();
        in_flight.retain(|id, _| fault.cause.may_be_a_request() && self.intake.jobs.contains_key(id));
        let guilty = self.suspects.strike(&in_flight);
        let outage = self.outage(now);
        outage.faults = if guilty.is_some() { 1 } else { outage.faults + 1 };
        let Some(id) = guilty else {
            return if outage.faults < MOST_FAULTS { Finding::Inconclusive } else { Finding::Hopeless };
        };
        self.replicas[replica].scheduler.remove(id);
        let message =
            format!("this request stopped the model again and again, also when it ran alone: {}", fault.error);
        self.intake.fail(id, Error::Failed(message));
        Finding::RequestAtFault
    }

    /// Gives the replicas up, and takes back their sequences as far as they have been answered.
    pub fn withdraw(&mut self, now: Instant) {
        self.outage(now);
        self.has_output = false;
        self.last_step = self.replicas.iter().map(|r| r.watchdog.longest_step()).max().unwrap_or(self.last_step);
        for replica in self.replicas.drain(..) {
            self.intake.backlog.extend(replica.scheduler.into_histories());
        }
    }

    /// How much longer the jobs wait for a plan, out of `longest` for the whole outage. Without jobs nothing does.
    pub fn patience(&self, longest: Duration) -> Option<Duration> {
        let left = longest.saturating_sub(self.outage?.waited);
        (!left.is_zero() && !self.intake.jobs.is_empty()).then_some(left)
    }

    pub fn waited(&mut self, time: Duration) {
        self.outage.iter_mut().for_each(|outage| outage.waited += time);
    }

    pub fn planned(&mut self, now: Instant) {
        self.outage.iter_mut().for_each(|outage| outage.planned = now);
    }

    pub fn resume(&mut self, replicas: Vec<Replica>, now: Instant) {
        self.replicas = replicas;
        self.outage.iter_mut().for_each(|outage| outage.loaded = now);
    }

    /// The outage that has just ended, because an answer has gone on or none is left.
    pub fn recovered(&mut self) -> Option<Outage> {
        self.outage.take_if(|_| self.has_output || self.intake.jobs.is_empty())
    }

    fn outage(&mut self, now: Instant) -> &mut Outage {
        self.outage.get_or_insert(Outage { since: now, faults: 0, waited: Duration::ZERO, planned: now, loaded: now })
    }
}
