//! The jobs that a model has taken on, and those of them that no replica has yet.

use std::{collections::BTreeMap, future::poll_fn, pin::pin, task::Poll, time::Duration};

use tokio::sync::mpsc;

use super::job::{Job, Submission};
use crate::{
    Error, lock,
    registry::Record,
    scheduler::{History, SequenceId},
};

/// How often clients that have gone are looked for while there are no steps to do it between.
const SWEEP: Duration = Duration::from_millis(100);

pub(super) type Jobs = BTreeMap<SequenceId, Job>;

pub(super) struct Intake {
    inbox: mpsc::UnboundedReceiver<Vec<Submission>>,
    /// The model has been retired, and the last handle on it dropped.
    is_closed: bool,
    arrivals: u64,
    pub jobs: Jobs,
    /// The sequences that wait for a replica.
    pub backlog: BTreeMap<SequenceId, History>,
}

impl Intake {
    pub fn new(inbox: mpsc::UnboundedReceiver<Vec<Submission>>) -> Intake {
        Intake { inbox, is_closed: false, arrivals: 0, jobs: Jobs::new(), backlog: BTreeMap::new() }
    }

    /// Whether there is no job and can be no more.
    pub fn is_finished(&self) -> bool {
        self.is_closed && self.jobs.is_empty()
    }

    /// Waits for news, and takes on every job that has come. It is safe to cancel.
    pub async fn receive(&mut self) {
        if self.is_closed {
            return std::future::pending().await;
        }
        let mut arrived = Vec::new();
        self.is_closed = self.inbox.recv_many(&mut arrived, usize::MAX).await == 0;
        arrived.into_iter().flatten().for_each(|submission| self.admit(submission));
    }

    pub fn admit(&mut self, Submission { job, history }: Submission) {
        self.arrivals += 1;
        self.jobs.insert(SequenceId(self.arrivals), job);
        self.backlog.insert(SequenceId(self.arrivals), history);
    }

    /// The same, or waits for a draft model's guesses.
    pub async fn news(&mut self) {
        poll_fn(|context| {
            let mut drafters = self.jobs.values_mut().filter_map(|job| job.drafter.as_mut());
            if drafters.any(|drafter| drafter.poll(context).is_ready()) {
                return Poll::Ready(());
            }
            pin!(self.receive()).poll(context)
        })
        .await;
    }

    /// Drops the jobs whose clients have gone, and returns them.
    pub fn sweep(&mut self) -> Vec<SequenceId> {
        let gone: Vec<_> = self.jobs.extract_if(.., |_, job| job.is_abandoned()).map(|(id, _)| id).collect();
        gone.iter().for_each(|id| _ = self.backlog.remove(id));
        gone
    }

    /// Keeps the queue, and its length in the record, while `work` runs. Gives the work up, with `None`, once nobody
    /// could want the model any more.
    pub async fn during<T>(&mut self, record: &Record, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        while !self.is_finished() {
            lock(&record.live).activity.waiting = self.jobs.len();
            tokio::select! {
                outcome = &mut work => return Some(outcome),
                _ = tokio::time::timeout(SWEEP, self.receive()) => drop(self.sweep()),
            }
        }
        None
    }

    pub fn fail(&mut self, id: SequenceId, error: Error) {
        if let Some(job) = self.jobs.remove(&id) {
            job.fail(error);
        }
    }

    pub fn fail_jobs(&mut self, error: &Error) {
        std::mem::take(&mut self.jobs).into_values().for_each(|job| job.fail(error.clone()));
    }

    /// Refuses further jobs, and fails those that were on their way.
    pub async fn close(mut self, error: &Error) {
        self.inbox.close();
        while !self.is_closed {
            self.receive().await;
        }
        self.fail_jobs(error);
    }
}
