//! Every op on AMD's HIP runtime, which is opened at run time. No other ROCm library is needed.
//!
//! Internal to Baton: nothing here is a stable interface.

mod code;
mod driver;
mod error;

use std::path::Path;

pub use baton_gpu::profile::{KernelTiming, Profile};
use baton_ir::{Backend, BackendError, Capacity, Device, Graph, Program, WeightSource};
pub use code::Code;
pub use driver::{Adapter, LIBRARY_VARIABLE, Version, adapters};
pub use error::Error;

/// One HIP device.
#[derive(Clone)]
pub struct Hip(std::convert::Infallible);

impl Hip {
    /// The first time, it tests and times the device's kernel variants. The choice is kept in `cache_dir`.
    pub fn open(adapter: &Adapter, _cache_dir: &Path) -> Result<Hip, Error> {
        let _ = &adapter.runtime;
        Err(Error::NoCode { device: adapter.to_string(), cause: "this build has none".into() })
    }

    /// Times every kernel on made-up layers, with the card's own clock.
    pub fn profile(&self) -> Result<Profile, BackendError> {
        match self.0 {}
    }
}

impl Backend for Hip {
    fn device(&self) -> &Device {
        match self.0 {}
    }

    fn load(&self, _: &Graph, _: &Capacity, _: &dyn WeightSource) -> Result<Box<dyn Program>, BackendError> {
        match self.0 {}
    }
}
