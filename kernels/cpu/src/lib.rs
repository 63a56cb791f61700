//! The CPU backend.
//!
//! Internal to Baton: nothing here is a stable interface.

mod path;

use baton_ir::{Backend, BackendError, Capacity, Device, DeviceKind, Graph, Program, WeightSource, sizing::Layout};

pub use path::Path;

/// This machine's processor.
pub struct Cpu {
    device: Device,
}

impl Cpu {
    /// Takes the fastest path that the processor has, unless `BATON_CPU_PATH` names another.
    pub fn new(threads: usize) -> Result<Cpu, BackendError> {
        Cpu::with_path(threads, Path::from_environment()?)
    }

    pub fn with_path(threads: usize, path: Path) -> Result<Cpu, BackendError> {
        if !Path::available().contains(&path) {
            return Err(path.unavailable());
        }
        let description = format!("{path}, {threads} threads");
        Ok(Cpu { device: Device { kind: DeviceKind::Cpu, description, layout: Layout::plain() } })
    }
}

impl Backend for Cpu {
    fn device(&self) -> &Device {
        &self.device
    }

    fn load(&self, _: &Graph, _: &Capacity, _: &dyn WeightSource) -> Result<Box<dyn Program>, BackendError> {
        Err(BackendError::Unsupported("the CPU backend has no kernels yet".into()))
    }
}
