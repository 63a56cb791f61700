//! Warns when a card's memory has gone to system memory, where everything crawls.
//!
//! The driver's budget tells of some of that. On Windows an allocation can also land there with no sign but its speed,
//! so reading each one is timed beside a buffer that was allocated while the card had room.

use std::{array, fmt::Display, time::Duration};

use baton_ir::{BackendError, Bytes};

/// After a pause of this length, other programs may have pushed our memory off the card.
pub const IDLE: Duration = Duration::from_secs(30);
/// Enough for a copy's time to be mostly that of its bytes. Smaller allocations are not timed.
pub const SAMPLE_BYTES: usize = 4 << 20;
pub const SAMPLES: usize = 3;
/// More than the yardstick gains from staying in the card's cache, and less than crossing the bus costs.
const SLOWDOWN: u32 = 4;

/// `excess` is what the card holds beyond the driver's budget.
pub fn check(card: &dyn Display, excess: Bytes, read: impl FnOnce() -> Result<Vec<Reading>, BackendError>) {
    const ADVICE: &str = "close other programs that use it, or lower --memory";
    if excess > Bytes(0) {
        return tracing::warn!("{card} holds {excess} more than its driver now allows, and will be slow; {ADVICE}");
    }
    match read().map(|readings| displaced(&readings)) {
        Ok(Bytes(0)) => {}
        Ok(slow) => tracing::warn!(
            "{card} reads {slow} of the model far slower than its own memory, so the driver has probably put that in \
             system memory; {ADVICE}"
        ),
        Err(error) => tracing::debug!("could not time the memory of {card}: {error}"),
    }
}

fn displaced(readings: &[Reading]) -> Bytes {
    readings.iter().filter(|reading| reading.own > SLOWDOWN * reading.yardstick).map(|reading| reading.size).sum()
}

/// The shortest times to copy a sample, from one allocation and from the yardstick. They are taken in turns, so that
/// low clocks or another program's work slow both.
#[derive(Debug)]
pub struct Reading {
    pub size: Bytes,
    pub own: Duration,
    pub yardstick: Duration,
}

impl Reading {
    /// Where to sample an allocation of `len` bytes. Each sample is another part, which no cache holds yet.
    pub fn offsets(len: usize) -> [usize; SAMPLES] {
        const CACHE_LINE: usize = 256;
        array::from_fn(|nth| nth * ((len - SAMPLE_BYTES) / SAMPLES / CACHE_LINE * CACHE_LINE))
    }

    /// `times` are by turns the allocation's and the yardstick's.
    pub fn of(len: usize, times: &[Duration]) -> Reading {
        let [own, yardstick] = [0, 1].map(|first| times[first..].iter().step_by(2).min().copied().unwrap_or_default());
        Reading { size: Bytes(len as u64), own, yardstick }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An allocation of 256 MiB, from the GB/s of both copies.
    fn reading(own: f64, yardstick: f64) -> Reading {
        const LATENCY: Duration = Duration::from_micros(5);
        let time = |rate: f64| LATENCY + Duration::from_secs_f64(SAMPLE_BYTES as f64 / (rate * 1e9));
        Reading { size: Bytes::mib(256), own: time(own), yardstick: time(yardstick) }
    }

    /// An RX 7900 XTX's memory has 960 GB/s and its cache about 2,900. PCIe 4 has 32, and PCIe 5 has 64.
    #[test]
    fn only_what_is_read_at_the_speed_of_the_bus_counts_as_displaced() {
        assert_eq!(displaced(&[reading(960.0, 2900.0), reading(960.0, 960.0)]), Bytes(0));
        assert_eq!(displaced(&[reading(960.0, 2900.0), reading(32.0, 2900.0), reading(64.0, 960.0)]), Bytes::mib(512));
    }

    #[test]
    fn a_card_at_idle_clocks_is_not_taken_for_system_memory() {
        assert_eq!(displaced(&[reading(30.0, 60.0)]), Bytes(0));
    }
}
