//! Warns when a card's memory has gone to system memory, where everything crawls.
//!
//! The driver's budget tells of some of that. On Windows an allocation can also land there with no sign but its speed,
//! so reading each one is timed beside a buffer that was allocated while the card had room.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use baton_ir::{BackendError, Bytes};

use crate::{
    ALIGNMENT, Vulkan,
    arena::Arena,
    budget::Purpose,
    driver::{Buffer, Commands, Gpu, Range, Timestamps},
};

/// Enough for a copy's time to be mostly that of its bytes. Smaller allocations are not timed.
const SAMPLE_BYTES: usize = 4 << 20;
const SAMPLES: usize = 3;
/// More than the yardstick gains from staying in the card's cache, and less than crossing the bus costs.
const SLOWDOWN: u32 = 4;

pub(crate) fn check(vulkan: &Vulkan, arena: &Arena) {
    const ADVICE: &str = "close other programs that use it, or lower --memory";
    let (gpu, adapter) = (&vulkan.gpu, &vulkan.gpu.adapter);
    let excess = gpu.budget().excess();
    if excess > Bytes(0) {
        tracing::warn!("{adapter} holds {excess} more than its driver now allows, and will be slow; {ADVICE}");
    } else if let Some(yardstick) = &vulkan.yardstick {
        match yardstick.read(gpu, arena).map(|readings| displaced(&readings)) {
            Ok(Bytes(0)) => {}
            Ok(slow) => tracing::warn!(
                "{adapter} reads {slow} of the model far slower than its own memory, so the driver has probably put \
                 that in system memory; {ADVICE}"
            ),
            Err(error) => tracing::debug!("could not time the memory of {adapter}: {error}"),
        }
    }
}

fn displaced(readings: &[Reading]) -> Bytes {
    readings.iter().filter(|reading| reading.own > SLOWDOWN * reading.yardstick).map(|reading| reading.size).sum()
}

/// The shortest times to copy a sample, from one allocation and from the yardstick. They are taken in turns, so that
/// low clocks or another program's work slow both.
#[derive(Debug)]
pub(crate) struct Reading {
    pub size: Bytes,
    pub own: Duration,
    pub yardstick: Duration,
}

/// Memory that is on the card: a sample to read, and room for every copy to write.
pub(crate) struct Yardstick(Mutex<Buffer>);

impl Yardstick {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Yardstick, BackendError> {
        Ok(Yardstick(Mutex::new(Buffer::new(gpu, 2 * SAMPLE_BYTES, Purpose::Work)?)))
    }

    pub fn read(&self, gpu: &Arc<Gpu>, arena: &Arena) -> Result<Vec<Reading>, BackendError> {
        let buffer = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let large = arena.allocations().filter(|allocation| allocation.len >= SAMPLE_BYTES);
        large.map(|allocation| compare(gpu, allocation, buffer.whole())).collect()
    }
}

fn compare(gpu: &Arc<Gpu>, allocation: Range, yardstick: Range) -> Result<Reading, BackendError> {
    let [known, to] = [0, SAMPLE_BYTES].map(|offset| yardstick.part(offset, SAMPLE_BYTES));
    // Each sample is another part, which no cache holds yet.
    let stride = (allocation.len - SAMPLE_BYTES) / SAMPLES / ALIGNMENT as usize * ALIGNMENT as usize;
    let sources = (0..SAMPLES).flat_map(|nth| [allocation.part(nth * stride, SAMPLE_BYTES), known]);
    let timestamps = Timestamps::new(gpu, 2 * SAMPLES + 1)?;
    let mut commands = Commands::new(gpu)?;
    let copies = commands.allocate()?;
    commands.record(copies, |recorder| recorder.timed_copies(sources.map(|from| (from, to)), &timestamps))?;
    commands.run([copies])?;
    let times = timestamps.intervals()?;
    let [own, yardstick] = [0, 1].map(|first| times[first..].iter().step_by(2).min().copied().unwrap_or_default());
    Ok(Reading { size: Bytes(allocation.len as u64), own, yardstick })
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
