//! The workers and devices that have failed, and which of them plans must do without.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Fleet, Member};
use crate::lock;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Culprit {
    /// By its name, which outlasts a restart.
    Worker(String),
    /// Only for the model that it failed on, and only until its worker restarts.
    Device { instance: u64, device: String, model: String },
}

impl Culprit {
    fn device(member: &Member, device: &str, model: &str) -> Culprit {
        Culprit::Device { instance: member.hello.instance, device: device.into(), model: model.into() }
    }
}

impl Fleet {
    pub(super) fn blame_worker(&self, member: &Member, cause: &str) {
        self.blame(Culprit::Worker(member.name.clone()), &format!("worker {member}"), cause);
    }

    pub fn blame_device(&self, member: &Member, device: &str, model: &str, cause: &str) {
        self.blame(Culprit::device(member, device, model), &format!("{device} of worker {member}"), cause);
    }

    /// Forgets that devices have failed on this model, and that these workers have died.
    pub fn pardon(&self, failed_on: &str, workers: BTreeSet<String>) {
        lock(&self.0.holdouts).pardon(|culprit| match culprit {
            Culprit::Worker(worker) => workers.contains(worker),
            Culprit::Device { model, .. } => model == failed_on,
        });
    }

    /// How often a worker has lately been lost with stages on it.
    pub fn failures(&self, member: &Member) -> u32 {
        let holdouts = lock(&self.0.holdouts);
        holdouts.record(&Culprit::Worker(member.name.clone()), Instant::now()).map_or(0, |record| record.failures)
    }

    /// Completes a sentence that starts with the device's name.
    pub fn why_held_out(&self, member: &Member, device: &str, model: &str) -> Option<String> {
        if member.is_stuck(device) {
            return Some("hangs; restart its worker".into());
        }
        let (holdouts, now) = (lock(&self.0.holdouts), Instant::now());
        let culprits = [Culprit::Worker(member.name.clone()), Culprit::device(member, device, model)];
        let records = culprits.iter().filter_map(|culprit| holdouts.record(culprit, now));
        let held = records.max_by_key(|record| record.left(now)).filter(|record| !record.left(now).is_zero())?;
        let seconds = held.left(now).as_secs() + 1;
        Some(format!(
            "is held out for {seconds} s more after {} failures, the last: {}",
            held.failures, held.last_cause
        ))
    }

    /// Keeps a device out of plans until `freed` returns.
    pub fn hold_until(&self, member: &Arc<Member>, device: &str, freed: impl Future<Output = ()> + Send + 'static) {
        tracing::warn!("{device} of worker {member} hangs, and is held out until it answers or its worker restarts");
        member.set_stuck(device, true);
        let (fleet, member, device) = (self.clone(), member.clone(), device.to_owned());
        tokio::spawn(async move {
            freed.await;
            member.set_stuck(&device, false);
            fleet.0.changes.send_replace(());
        });
    }

    fn blame(&self, culprit: Culprit, title: &str, cause: &str) {
        let time = lock(&self.0.holdouts).fail(culprit, cause, Instant::now());
        if time > Duration::ZERO {
            tracing::warn!("{title} keeps failing, and is held out for {} s", time.as_secs());
            let fleet = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(time).await;
                fleet.0.changes.send_replace(());
            });
        }
    }
}
