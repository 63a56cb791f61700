//! A loaded code object, and its kernels.

use std::{ffi::CString, sync::Arc};

use baton_ir::BackendError;

use super::{
    Gpu,
    api::{Function, ModuleHandle},
};

pub(crate) struct Module {
    gpu: Arc<Gpu>,
    handle: ModuleHandle,
    /// The runtime may read it again when a kernel is first used.
    _object: Vec<u8>,
}

impl Module {
    /// `object` was compiled from `device/kernels.hip`.
    pub fn load(gpu: &Arc<Gpu>, object: Vec<u8>) -> Result<Module, BackendError> {
        let mut handle = ModuleHandle::default();
        // SAFETY: the object is a whole ELF file, which says how long it is.
        gpu.ensure(unsafe { (gpu.api()?.hipModuleLoadData)(&mut handle, object.as_ptr().cast()) }, "load them")?;
        Ok(Module { gpu: gpu.clone(), handle, _object: object })
    }

    pub fn has(&self, name: &str) -> bool {
        self.function(name).is_ok()
    }

    pub fn function(&self, name: &str) -> Result<Function, BackendError> {
        let (terminated, mut function) = (CString::new(name).expect("a name has no NUL"), Function::default());
        // SAFETY: the module is loaded, and the name ends in NUL.
        let status = unsafe { (self.gpu.api()?.hipModuleGetFunction)(&mut function, self.handle, terminated.as_ptr()) };
        self.gpu.ensure(status, &format!("find the kernel {name}")).map(|()| function)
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
