//! Times the reading of each allocation, for [`baton_gpu::residency`].

use std::sync::{Arc, Mutex, PoisonError};

use baton_gpu::residency::{self, Reading, SAMPLE_BYTES, SAMPLES};
use baton_ir::BackendError;

use crate::{
    Vulkan,
    arena::Arena,
    budget::Purpose,
    driver::{Buffer, Commands, Gpu, Range, Timestamps},
};

pub(crate) fn check(vulkan: &Vulkan, arena: &Arena) {
    let gpu = &vulkan.gpu;
    let read = || vulkan.yardstick.as_ref().map_or(Ok(Vec::new()), |yardstick| yardstick.read(gpu, arena));
    residency::check(&gpu.adapter, gpu.budget().excess(), read);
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
    let sources =
        Reading::offsets(allocation.len).into_iter().flat_map(|at| [allocation.part(at, SAMPLE_BYTES), known]);
    let timestamps = Timestamps::new(gpu, 2 * SAMPLES + 1)?;
    let mut commands = Commands::new(gpu)?;
    let copies = commands.allocate()?;
    commands.record(copies, |recorder| recorder.timed_copies(sources.map(|from| (from, to)), &timestamps))?;
    commands.run([copies])?;
    Ok(Reading::of(allocation.len, &timestamps.intervals()?))
}
