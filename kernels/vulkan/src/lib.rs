//! Every op on Vulkan 1.3, with kernels shaped for AMD cards. The loader is opened at run time.
//!
//! Internal to Baton: nothing here is a stable interface.

mod arena;
mod bandwidth;
mod budget;
mod driver;
mod error;
mod exchange;
mod launch;
mod program;
mod recording;
mod residency;
mod shader;
mod upload;
#[cfg(test)]
mod vulkan_tests;

use std::{path::Path, sync::Arc};

pub use baton_gpu::profile::{KernelTiming, Profile};
use baton_gpu::{Pacer, SCRATCH_RULE, Tuning, packing, profile, tuner::Tuner};
use baton_ir::{
    Backend, BackendError, Bytes, Capacity, DType, Device, DeviceKind, DeviceMemory, Graph, Program, WeightSource,
    sizing::Layout,
};
pub use driver::{Adapter, adapters};
use driver::{Gpu, Pipelines};
pub use error::Error;
use program::Replayer;
use residency::Yardstick;

/// Every buffer starts on a cache line of any card.
const ALIGNMENT: u64 = 256;

/// One Vulkan device.
#[derive(Clone)]
pub struct Vulkan {
    gpu: Arc<Gpu>,
    pipelines: Arc<Pipelines>,
    /// `None` on unified memory, and on a card that was full when it was opened.
    yardstick: Option<Arc<Yardstick>>,
    tuning: Tuning,
    pacer: Pacer,
    device: Device,
}

impl Vulkan {
    /// The first time, it tests and times the device's kernel variants. The choice and the compiled pipelines are
    /// kept in `cache_dir`.
    pub fn open(adapter: &Adapter, cache_dir: &Path) -> Result<Vulkan, Error> {
        let untuned = Vulkan::untuned(adapter, cache_dir)?;
        let tuner = Tuner {
            device: adapter.to_string(),
            variants: &adapter.variants,
            variable: "BATON_VULKAN_VARIANT",
            file: adapter.cache_file(cache_dir, "tuning"),
            is_software: adapter.is_software,
            backend: &|variant| untuned.with(Tuning::only(variant)),
        };
        Ok(untuned.with(tuner.find()?))
    }

    /// Times every kernel on made-up layers, with the card's own clock.
    pub fn profile(&self) -> Result<Profile, BackendError> {
        profile::measure(bandwidth::bandwidth(self)?, self.gpu.adapter.is_software, |graph, capacity, weights| {
            Replayer::load(self, graph, capacity, weights)
        })
    }

    fn untuned(adapter: &Adapter, cache_dir: &Path) -> Result<Vulkan, Error> {
        let gpu = Arc::new(Gpu::open(adapter)?);
        let layout = Layout {
            alignment: ALIGNMENT,
            // Parts hold whole pages, so the last one may be needed for what the others could not take.
            largest_buffer: Bytes(adapter.largest_allocation.saturating_mul(arena::MOST_PARTS as u64 - 1)),
            row_tile: packing::TILE_ROWS,
            packed_block_bytes: DType::ALL.map(|dtype| (dtype, dtype.block_bytes())).to_vec(),
            scratch: SCRATCH_RULE,
        };
        Ok(Vulkan {
            pipelines: Arc::new(Pipelines::new(&gpu, cache_dir)?),
            yardstick: if adapter.is_unified { None } else { Yardstick::new(&gpu).ok().map(Arc::new) },
            gpu,
            tuning: Tuning::only(adapter.variants[0]),
            pacer: Pacer::default(),
            device: Device { kind: DeviceKind::Vulkan, description: adapter.to_string(), layout },
        })
    }

    fn with(&self, tuning: Tuning) -> Vulkan {
        let device = Device { description: format!("{}, {tuning}", self.gpu.adapter), ..self.device.clone() };
        Vulkan { tuning, device, ..self.clone() }
    }
}

impl Backend for Vulkan {
    fn device(&self) -> &Device {
        &self.device
    }

    fn memory(&self) -> Option<DeviceMemory> {
        let budget = self.gpu.budget();
        let Adapter { card, is_unified, .. } = &self.gpu.adapter;
        Some(DeviceMemory { card: card.clone(), total: budget.total(), free: budget.free(), is_hosts: *is_unified })
    }

    fn load(
        &self,
        graph: &Graph,
        capacity: &Capacity,
        weights: &dyn WeightSource,
    ) -> Result<Box<dyn Program>, BackendError> {
        Ok(Box::new(Replayer::load(self, graph, capacity, weights)?))
    }
}
