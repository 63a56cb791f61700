//! Memory on the card, and pinned memory on the host.

use std::{
    ptr, slice,
    sync::{Arc, atomic::Ordering},
};

use baton_gpu::Extent;
use baton_ir::{BackendError, Bytes};

use super::{
    Gpu,
    api::{OUT_OF_MEMORY, Status},
};

/// Some bytes of a [`Buffer`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    address: usize,
    len: usize,
}

impl Range {
    /// For looking at launches that will not run.
    #[cfg(test)]
    pub fn made_up(len: usize) -> Range {
        Range { address: 0, len }
    }

    pub fn address(self) -> usize {
        self.address
    }
}

impl Extent for Range {
    fn bytes(self) -> usize {
        self.len
    }

    fn part(self, offset: usize, len: usize) -> Range {
        assert!(offset + len <= self.len, "{len} bytes from {offset} are outside {self:?}");
        Range { address: self.address + offset, len }
    }
}

pub(crate) struct Buffer {
    gpu: Arc<Gpu>,
    whole: Range,
}

impl Buffer {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Buffer, BackendError> {
        let mut at = ptr::null_mut();
        // SAFETY: it writes one pointer.
        allocated(gpu, unsafe { (gpu.api()?.hipMalloc)(&mut at, len.max(1)) }, len)?;
        gpu.held.fetch_add(len as u64, Ordering::Relaxed);
        Ok(Buffer { gpu: gpu.clone(), whole: Range { address: at as usize, len } })
    }

    pub fn whole(&self) -> Range {
        self.whole
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Ok(api) = self.gpu.api() {
            // SAFETY: it is ours, and the runtime waits for the work that uses it.
            unsafe { (api.hipFree)(self.whole.address as _) };
        }
        self.gpu.held.fetch_sub(self.whole.len as u64, Ordering::Relaxed);
    }
}

/// Whoever starts a copy with it waits for the stream before touching it again.
pub(crate) struct Pinned {
    gpu: Arc<Gpu>,
    address: usize,
    len: usize,
}

impl Pinned {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Pinned, BackendError> {
        let mut at = ptr::null_mut();
        // SAFETY: it writes one pointer.
        allocated(gpu, unsafe { (gpu.api()?.hipHostMalloc)(&mut at, len.max(1), 0) }, len)?;
        Ok(Pinned { gpu: gpu.clone(), address: at as usize, len })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they are pages that the driver mapped, and live as long as `self`.
        unsafe { slice::from_raw_parts(self.address as _, self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the same, and `self` is borrowed alone.
        unsafe { slice::from_raw_parts_mut(self.address as _, self.len) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Ok(api) = self.gpu.api() {
            // SAFETY: it is ours, and the runtime waits for the copies that use it.
            unsafe { (api.hipHostFree)(self.address as _) };
        }
    }
}

fn allocated(gpu: &Gpu, status: Status, len: usize) -> Result<(), BackendError> {
    match status {
        OUT_OF_MEMORY => Err(BackendError::OutOfMemory(Bytes(len as u64))),
        _ => gpu.ensure(status, "allocate memory"),
    }
}
