//! Times a card's memory.

use baton_gpu::profile::{REPEATS, STREAMED};
use baton_ir::BackendError;

use crate::{
    Vulkan,
    budget::Purpose,
    driver::{Buffer, Commands, Timestamps},
};

/// The best of a few copies from one half of a buffer to the other.
pub(crate) fn bandwidth(vulkan: &Vulkan) -> Result<f64, BackendError> {
    let gpu = &vulkan.gpu;
    let half = STREAMED.0.min(gpu.adapter.largest_allocation / 2) as usize;
    let (buffer, timestamps) = (Buffer::new(gpu, 2 * half, Purpose::Work)?, Timestamps::new(gpu, REPEATS + 1)?);
    let mut commands = Commands::new(gpu)?;
    let copies = commands.allocate()?;
    let side = |nth: usize| buffer.whole().part(nth % 2 * half, half);
    let to_and_fro = (0..REPEATS).map(|nth| (side(nth), side(nth + 1)));
    commands.record(copies, |recorder| recorder.timed_copies(to_and_fro, &timestamps))?;
    commands.run([copies])?;
    let shortest = timestamps.intervals()?.into_iter().min().unwrap_or_default();
    Ok(2.0 * half as f64 / shortest.as_secs_f64())
}
