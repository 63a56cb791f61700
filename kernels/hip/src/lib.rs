//! Every op on AMD's HIP runtime, which is opened at run time. No other ROCm library is needed.
//!
//! Internal to Baton: nothing here is a stable interface.

mod code;
mod driver;
mod error;
mod exchange;
#[cfg(test)]
mod hip_tests;
mod launch;
mod program;
mod timing;

use std::{path::Path, sync::Arc};

pub use baton_gpu::profile::{KernelTiming, Profile};
use baton_gpu::{Pacer, SCRATCH_RULE, Tuning, Variant, packing, profile, residency::SAMPLE_BYTES, tuner::Tuner};
use baton_ir::{
    Backend, BackendError, Capacity, Device, DeviceKind, DeviceMemory, Graph, Program, WeightSource, sizing::Layout,
};
pub use code::Code;
pub use driver::{Adapter, LIBRARY_VARIABLE, Version, adapters};
use driver::{Buffer, Gpu, Module};
pub use error::Error;
use program::Replayer;

/// Every buffer starts on a cache line.
const ALIGNMENT: u64 = 256;

/// One HIP device.
#[derive(Clone)]
pub struct Hip {
    gpu: Arc<Gpu>,
    module: Arc<Module>,
    code: Code,
    /// Memory that is surely on the card. `None` on an APU, and on a card that was full when it was opened.
    yardstick: Option<Arc<Buffer>>,
    tuning: Tuning,
    pacer: Pacer,
    device: Device,
}

impl Hip {
    /// The first time, it tests and times the device's kernel variants. The choice, and what hiprtc compiled, are kept
    /// in `cache_dir`.
    pub fn open(adapter: &Adapter, cache_dir: &Path) -> Result<Hip, Error> {
        let untuned = Hip::untuned(adapter, cache_dir)?;
        let tuner = Tuner {
            device: adapter.to_string(),
            variants: &untuned.variants(),
            variable: "BATON_HIP_VARIANT",
            file: code::cache_file(adapter, cache_dir, "tuning"),
            is_software: false,
            backend: &|variant| untuned.with(Tuning::only(variant)),
        };
        Ok(untuned.with(tuner.find()?))
    }

    /// Times every kernel on made-up layers, with the card's own clock.
    pub fn profile(&self) -> Result<Profile, BackendError> {
        let load = |graph: &_, capacity: &_, weights: &dyn WeightSource| Replayer::load(self, graph, capacity, weights);
        profile::measure(timing::bandwidth(&self.gpu)?, false, load)
    }

    fn untuned(adapter: &Adapter, cache_dir: &Path) -> Result<Hip, Error> {
        let gpu = Arc::new(Gpu::open(adapter));
        let (code, module) = code::load(&gpu, cache_dir)?;
        let layout =
            Layout { alignment: ALIGNMENT, row_tile: packing::TILE_ROWS, scratch: SCRATCH_RULE, ..Layout::plain() };
        Ok(Hip {
            module: Arc::new(module),
            code,
            yardstick: if adapter.is_integrated {
                None
            } else {
                Buffer::new(&gpu, 2 * SAMPLE_BYTES).ok().map(Arc::new)
            },
            gpu,
            tuning: Tuning::only(code.variants(&adapter.arch)[0]),
            pacer: Pacer::default(),
            device: Device { kind: DeviceKind::Hip, description: adapter.to_string(), layout },
        })
    }

    fn variants(&self) -> Vec<Variant> {
        self.code.variants(&self.gpu.adapter.arch)
    }

    fn with(&self, tuning: Tuning) -> Hip {
        let mut description = format!("{}, {tuning}", self.gpu.adapter);
        if !matches!(self.code, Code::Exact(_)) {
            description += &format!(", {}", self.code);
        }
        Hip { tuning, device: Device { description, ..self.device.clone() }, ..self.clone() }
    }
}

impl Backend for Hip {
    fn device(&self) -> &Device {
        &self.device
    }

    fn memory(&self) -> Option<DeviceMemory> {
        Some(self.gpu.memory())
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
