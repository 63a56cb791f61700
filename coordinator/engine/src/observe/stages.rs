//! How hard each stage and each hop of a pipeline has worked since it was loaded.

use std::time::Duration;

use crate::{HopStatus, LinkSpeed, StageStatus, StageWork, Status};

/// The share that the newest step has in the means.
const NEWEST: f64 = 1.0 / 16.0;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StageMeter {
    busy_seconds: f64,
    rows: u64,
    /// The means of the last steps' seconds and rows.
    lately: Option<(f64, f64)>,
}

impl StageMeter {
    pub fn record(&mut self, busy: Duration, rows: usize) {
        let newest = (busy.as_secs_f64(), rows as f64);
        let toward = |mean: f64, newest: f64| mean + NEWEST * (newest - mean);
        self.lately = Some(self.lately.map_or(newest, |means| (toward(means.0, newest.0), toward(means.1, newest.1))));
        self.busy_seconds += newest.0;
        self.rows += rows as u64;
    }
}

/// Fills in each stage's work. `row_bytes` is what a row's activations take on the wire.
pub(crate) fn describe_work(stages: &mut [StageStatus], meters: &[StageMeter], row_bytes: u64, cluster: &Status) {
    for (index, meter) in meters.iter().enumerate().take(stages.len()) {
        let (stage, next) = (&stages[index], stages.get(index + 1));
        let next = next.filter(|next| next.replica == stage.replica && next.worker != stage.worker);
        let way = next.and_then(|next| way_between([&stage.worker, &next.worker], cluster));
        let onward = way.map(|(path, speed)| HopStatus {
            path: path.into(),
            speed,
            bytes: meter.rows * row_bytes,
            step_seconds: meter.lately.map(|(_, rows)| speed.latency + rows * row_bytes as f64 / speed.bandwidth),
        });
        let step_seconds = meter.lately.map(|(seconds, _)| seconds);
        stages[index].work = Some(StageWork { busy_seconds: meter.busy_seconds, step_seconds, onward });
    }
}

/// The coordinator's own devices reach another worker through that worker's session.
fn way_between<'a>(ends: [&String; 2], cluster: &'a Status) -> Option<(&'a str, LinkSpeed)> {
    let link = cluster.links.iter().find(|link| ends.iter().all(|end| link.between.contains(end)));
    let mut sessions = cluster.workers.iter().filter(|worker| ends.contains(&&worker.name));
    link.map(|link| (&*link.path, link.speed)).or_else(|| Some(("direct", sessions.find_map(|worker| worker.link)?)))
}
