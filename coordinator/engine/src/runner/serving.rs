//! A loaded model's loop: jobs in, steps out, results back.

use std::{future::poll_fn, task::Poll, time::SystemTime};

use baton_ir::PAGE_TOKENS;
use tokio::sync::mpsc;

use super::{Runner, rates::RateMeter, replica::Replica};
use crate::{
    Activity, Error,
    fleet::Signal,
    lock,
    scheduler::{History, SequenceId},
};

/// Why a model stopped serving where it was.
pub(super) enum Interruption {
    /// It has been retired, and its last job is done.
    Finished,
    /// It should go elsewhere, for this reason.
    Move(String),
    Fault(Error),
}

impl Runner {
    pub(super) async fn serve(&mut self, moves: &mut mpsc::Receiver<String>) -> Interruption {
        let mut workers = self.parts.fleet.changes();
        workers.mark_changed();
        let mut has_expired = false;
        loop {
            for id in self.intake.sweep() {
                self.replicas.iter_mut().for_each(|replica| replica.scheduler.cancel(id));
            }
            std::mem::take(&mut self.intake.backlog).into_iter().for_each(|(id, history)| self.assign(id, history));
            self.replicas.iter_mut().for_each(|replica| replica.fill(&mut self.intake.jobs));
            self.publish();
            if self.intake.is_finished() {
                return Interruption::Finished;
            }
            let expires = self.record.expires().filter(|_| self.intake.jobs.is_empty() && !has_expired);
            let time_left = expires.map(|time| time.duration_since(SystemTime::now()).unwrap_or_default());
            tokio::select! {
                biased;
                // Any news, an empty list too, starts the keep-alive anew.
                () = self.intake.receive() => lock(&self.record.live).idle_since = None,
                (index, signal) = next_signal(&mut self.replicas) => {
                    let outcome = match signal {
                        Signal::Result(result) => self.replicas[index].receive(result, &mut self.intake.jobs, &self.parts.fleet),
                        Signal::Fault(error) => Err(error),
                    };
                    if let Err(error) = outcome {
                        return Interruption::Fault(error);
                    }
                }
                _ = workers.changed() => if let Some(reason) = self.paused_worker() {
                    return Interruption::Move(reason);
                },
                Some(reason) = moves.recv() => return Interruption::Move(reason),
                () = async { tokio::time::sleep(time_left.unwrap_or_default()).await }, if time_left.is_some() => {
                    has_expired = true;
                    self.parts.registry.retire(&self.record);
                }
            }
        }
    }

    /// Gives a sequence to the replica that has a good part of it cached, else to the least busy.
    fn assign(&mut self, id: SequenceId, history: History) {
        let length = history.tokens.len();
        if length > self.record.placement().context() {
            // The context shrank when the model moved.
            return self.intake.jobs.remove(&id).into_iter().for_each(|job| job.fail(self.record.context_full(length)));
        }
        let least_load = self.replicas.iter().map(|replica| replica.scheduler.sequences()).min().unwrap_or(0);
        let seats = self.record.wish.streams.div_ceil(self.replicas.len());
        let rank = |replica: &&mut Replica| {
            let load = replica.scheduler.sequences();
            // A prefix that all requests share must not draw them all into one replica's queue.
            let would_queue = load >= seats && load > least_load;
            let cached_pages = replica.scheduler.cached_prefix(&history.tokens) / PAGE_TOKENS;
            (would_queue, std::cmp::Reverse(cached_pages), load)
        };
        if let Some(replica) = self.replicas.iter_mut().min_by_key(rank) {
            replica.scheduler.submit(id, history);
        }
    }

    fn paused_worker(&self) -> Option<String> {
        let placement = self.record.placement();
        let mut members = placement.stages().map(|(_, site)| &site.member);
        let paused = members.find(|member| member.availability() == baton_proto::cluster::Availability::Paused);
        paused.map(|member| format!("worker {member} was paused"))
    }

    fn publish(&self) {
        let schedulers = self.replicas.iter().map(|replica| &replica.scheduler);
        let running = schedulers.clone().map(|scheduler| scheduler.running()).sum();
        let mut live = lock(&self.record.live);
        live.activity = Activity {
            running,
            waiting: self.intake.jobs.len().saturating_sub(running),
            pages: schedulers.clone().map(|scheduler| scheduler.pages()).sum(),
            preemptions: schedulers.map(|scheduler| scheduler.preemptions()).sum(),
        };
        live.touched = self.replicas.iter().map(|replica| replica.scheduler.touched()).fold(0.0, f64::max);
        live.work = self.replicas.iter().flat_map(|replica| &replica.work).copied().collect();
        live.measured = RateMeter::sum(self.replicas.iter().map(|replica| &replica.rates));
        live.idle_since = self.intake.jobs.is_empty().then(|| live.idle_since.unwrap_or_else(SystemTime::now));
    }
}

async fn next_signal(replicas: &mut [Replica]) -> (usize, Signal) {
    poll_fn(|context| {
        let mut replicas = replicas.iter_mut().enumerate();
        let first = replicas.find_map(|(index, replica)| match replica.pipeline.signals.poll_recv(context) {
            Poll::Ready(signal) => Some((index, signal?)),
            Poll::Pending => None,
        });
        first.map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
