//! Reads the card's own clock.

use std::{sync::Arc, time::Duration};

use ash::vk;
use baton_ir::BackendError;

use super::Gpu;
use crate::error::failed;

pub(crate) struct Timestamps {
    gpu: Arc<Gpu>,
    pool: vk::QueryPool,
    count: usize,
}

impl Timestamps {
    pub fn new(gpu: &Arc<Gpu>, count: usize) -> Result<Timestamps, BackendError> {
        if gpu.timestamp_bits == 0 {
            return Err(BackendError::Unsupported(format!("{} has no clock to time kernels with", gpu.adapter)));
        }
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(count as u32);
        // SAFETY: the description is valid.
        let pool = unsafe { gpu.api.create_query_pool(&info, None) }.map_err(failed("make timestamps"))?;
        Ok(Timestamps { gpu: gpu.clone(), pool, count })
    }

    /// Records the note of when everything before has ended.
    pub fn note(&self, buffer: vk::CommandBuffer, nth: usize) {
        assert!(nth < self.count);
        // SAFETY: the query exists, and is reset before it is written.
        unsafe {
            self.gpu.api.cmd_reset_query_pool(buffer, self.pool, nth as u32, 1);
            self.gpu.api.cmd_write_timestamp(buffer, vk::PipelineStageFlags::BOTTOM_OF_PIPE, self.pool, nth as u32);
        }
    }

    /// The time from each to the next, once all have been written.
    pub fn intervals(&self) -> Result<Vec<Duration>, BackendError> {
        let mut ticks = vec![0u64; self.count];
        // SAFETY: there is room for every query.
        let read =
            unsafe { self.gpu.api.get_query_pool_results(self.pool, 0, &mut ticks, vk::QueryResultFlags::TYPE_64) };
        read.map_err(failed("read timestamps"))?;
        let valid = u64::MAX >> (u64::BITS - self.gpu.timestamp_bits);
        let tick = f64::from(self.gpu.adapter.nanoseconds_a_tick);
        let interval =
            |pair: &[u64]| Duration::from_nanos(((pair[1].wrapping_sub(pair[0]) & valid) as f64 * tick) as u64);
        Ok(ticks.windows(2).map(interval).collect())
    }
}

impl Drop for Timestamps {
    fn drop(&mut self) {
        if !self.gpu.is_lost() {
            // SAFETY: the work that wrote them has been waited for.
            unsafe { self.gpu.api.destroy_query_pool(self.pool, None) }
        }
    }
}
