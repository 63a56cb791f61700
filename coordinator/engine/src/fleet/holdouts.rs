//! Keeps what fails again and again out of plans, each time for twice as long.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

const SHORTEST: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(300);
/// Failures are forgotten once this has passed without another.
const MEMORY: Duration = Duration::from_secs(900);

#[derive(Clone, Debug)]
pub(crate) struct Holdout {
    pub failures: u32,
    pub last_cause: String,
    at: Instant,
}

impl Holdout {
    /// One failure may be an accident, and costs nothing.
    pub fn left(&self, now: Instant) -> Duration {
        let Some(doublings) = self.failures.checked_sub(2) else { return Duration::ZERO };
        (SHORTEST * 2u32.pow(doublings.min(16))).min(LONGEST).saturating_sub(now - self.at)
    }
}

pub(crate) struct Holdouts<K>(HashMap<K, Holdout>);

impl<K> Default for Holdouts<K> {
    fn default() -> Holdouts<K> {
        Holdouts(HashMap::new())
    }
}

impl<K: Hash + Eq> Holdouts<K> {
    /// Returns for how long it is held out.
    pub fn fail(&mut self, key: K, cause: &str, now: Instant) -> Duration {
        self.0.retain(|_, known| now - known.at < MEMORY);
        let failures = self.0.get(&key).map_or(0, |known| known.failures) + 1;
        let holdout = Holdout { failures, last_cause: cause.into(), at: now };
        self.0.entry(key).insert_entry(holdout).get().left(now)
    }

    pub fn record(&self, key: &K, now: Instant) -> Option<&Holdout> {
        self.0.get(key).filter(|known| now - known.at < MEMORY)
    }

    /// Forgets failures that turned out to have another cause.
    pub fn pardon(&mut self, is_innocent: impl Fn(&K) -> bool) {
        self.0.retain(|key, _| !is_innocent(key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_doubles_up_to_a_limit_and_a_long_good_spell_resets_it() {
        let (mut holdouts, start) = (Holdouts::default(), Instant::now());
        let seconds: Vec<u64> = (0..9).map(|_| holdouts.fail("a", "", start).as_secs()).collect();
        assert_eq!(seconds, [0, 5, 10, 20, 40, 80, 160, 300, 300]);
        assert!(holdouts.fail("b", "", start).is_zero());
        assert!(holdouts.record(&"a", start).unwrap().left(start + LONGEST).is_zero());
        assert!(holdouts.fail("a", "", start + MEMORY).is_zero());
    }
}
