//! A loaded code object, and calls of its kernels.

use std::{ffi::CString, sync::Arc};

use baton_gpu::Slice;
use baton_ir::BackendError;

use super::{
    Gpu,
    api::{Function, ModuleHandle},
};
use crate::launch::Launch;

pub(crate) struct Module {
    gpu: Arc<Gpu>,
    handle: ModuleHandle,
    /// The runtime may read it again when a kernel is first used.
    _object: Vec<u8>,
}

/// Some of a launch's workgroups, ready for a stream.
pub(crate) struct Call {
    pub(super) function: Function,
    pub(super) lanes: u32,
    pub(super) arguments: Vec<u8>,
    pub(super) first: [u32; 3],
    pub(super) count: [u32; 3],
}

impl Module {
    /// `object` was compiled from `device/kernels.hip`.
    pub fn load(gpu: &Arc<Gpu>, object: Vec<u8>) -> Result<Module, BackendError> {
        let mut handle = ModuleHandle::default();
        // SAFETY: the object is a whole ELF file, which says how long it is.
        gpu.ensure(unsafe { (gpu.api()?.hipModuleLoadData)(&mut handle, object.as_ptr().cast()) }, "load them")?;
        Ok(Module { gpu: gpu.clone(), handle, _object: object })
    }

    pub fn call(&self, launch: &Launch, Slice { first, count, .. }: Slice) -> Result<Call, BackendError> {
        let (name, mut function) = (CString::new(&*launch.kernel).expect("a name has no NUL"), Function::default());
        // SAFETY: the module is loaded, and the name ends in NUL.
        let status = unsafe { (self.gpu.api()?.hipModuleGetFunction)(&mut function, self.handle, name.as_ptr()) };
        self.gpu.ensure(status, &format!("find the kernel {}", launch.kernel))?;
        Ok(Call { function, lanes: launch.lanes as u32, arguments: launch.arguments.bytes(), first, count })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(api) = self.gpu.api() {
            // SAFETY: every program that used it has waited for its stream.
            unsafe { (api.hipModuleUnload)(self.handle) };
        }
    }
}
