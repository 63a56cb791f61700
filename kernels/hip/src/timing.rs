//! Times the card's memory: all of it for a profile, and each allocation for [`baton_gpu::residency`].

use std::sync::Arc;

use baton_gpu::{
    Extent, Places,
    profile::{REPEATS, STREAMED},
    residency::{self, Reading, SAMPLE_BYTES},
};
use baton_ir::{BackendError, Bytes};

use crate::{
    Hip,
    driver::{Buffer, Gpu, Range, Stream},
};

/// The best of a few copies from one half of a buffer to the other, in bytes read and written a second.
pub(crate) fn bandwidth(gpu: &Arc<Gpu>) -> Result<f64, BackendError> {
    let half = STREAMED.0 as usize;
    let buffer = Buffer::new(gpu, 2 * half)?;
    let side = |nth: usize| buffer.whole().part(nth % 2 * half, half);
    let times = Stream::new(gpu)?.time_each(0..REPEATS, |stream, nth| stream.copy(side(nth), side(nth + 1)))?;
    Ok(2.0 * half as f64 / times.into_iter().min().unwrap_or_default().as_secs_f64())
}

/// HIP has no budget to exceed, so only the times can tell.
pub(crate) fn check_residency(hip: &Hip, stream: &mut Stream, places: &Places<Range>) {
    let Some(yardstick) = &hip.yardstick else { return };
    residency::check(&hip.gpu.adapter, Bytes(0), || readings(stream, places, yardstick.whole()));
}

pub(crate) fn readings(
    stream: &mut Stream,
    places: &Places<Range>,
    yardstick: Range,
) -> Result<Vec<Reading>, BackendError> {
    let [known, to] = [0, SAMPLE_BYTES].map(|offset| yardstick.part(offset, SAMPLE_BYTES));
    let read = |whole: Range| {
        let sources = Reading::offsets(whole.bytes()).into_iter().flat_map(|at| [whole.part(at, SAMPLE_BYTES), known]);
        Ok(Reading::of(whole.bytes(), &stream.time_each(sources, |stream, from| stream.copy(from, to))?))
    };
    places.allocations().filter(|whole| whole.bytes() >= SAMPLE_BYTES).map(read).collect()
}
