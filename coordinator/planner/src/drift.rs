//! Notices a stage that stays far slower than predicted.

use std::collections::VecDeque;

/// A window closes once it has this much work and this many steps, so that one stall cannot fill several.
const WINDOW_SECONDS: f64 = 2.0;
const WINDOW_STEPS: usize = 4;
/// So many windows in a row must be slow.
const WINDOWS: usize = 5;
/// Slow is taking at least this many times the prediction.
const FAR_SLOWER: f64 = 1.5;

/// One for each loaded stage. It goes by time spent working, so idleness proves nothing either way.
#[derive(Clone, Debug, Default)]
pub struct Drift {
    measured: f64,
    predicted: f64,
    steps: usize,
    /// Measured over predicted time, for the last few windows.
    ratios: VecDeque<f64>,
}

impl Drift {
    /// Notes one step.
    pub fn record(&mut self, measured_seconds: f64, predicted_seconds: f64) {
        if ![measured_seconds, predicted_seconds].iter().all(|seconds| *seconds > 0.0 && seconds.is_finite()) {
            return;
        }
        self.measured += measured_seconds;
        self.predicted += predicted_seconds;
        self.steps += 1;
        if self.measured >= WINDOW_SECONDS && self.steps >= WINDOW_STEPS {
            if self.ratios.len() == WINDOWS {
                self.ratios.pop_front();
            }
            self.ratios.push_back(self.measured / self.predicted);
            (self.measured, self.predicted, self.steps) = (0.0, 0.0, 0);
        }
    }

    /// How many times its prediction the stage takes, while that stays far above one: the factor for
    /// [`Speed::slowed`](crate::Speed::slowed).
    pub fn slowdown(&self) -> Option<f64> {
        if self.ratios.len() < WINDOWS || self.ratios.iter().any(|&ratio| ratio < FAR_SLOWER) {
            return None;
        }
        let mut ratios = Vec::from(self.ratios.clone());
        ratios.sort_by(f64::total_cmp);
        Some(ratios[WINDOWS / 2])
    }
}
