//! An open device: how much of its memory may be used, and whether it is still there.

use std::sync::{
    OnceLock,
    atomic::{AtomicU64, Ordering},
};

use baton_ir::{BackendError, Bytes, DeviceMemory};

use super::{
    Adapter,
    api::{Api, Status},
};

pub(crate) struct Gpu {
    pub adapter: Adapter,
    headroom: Bytes,
    /// The bytes of our own allocations.
    pub(super) held: AtomicU64,
    loss: OnceLock<String>,
}

impl Gpu {
    pub fn open(adapter: &Adapter) -> Gpu {
        let headroom = baton_gpu::headroom(adapter.total, baton_gpu::drives_display(&adapter.card));
        Gpu { adapter: adapter.clone(), headroom, held: AtomicU64::new(0), loss: OnceLock::new() }
    }

    /// Allocations can succeed beyond the card's memory, and the runtime's count of what is free can miss them. So
    /// this is the limit, and not an allocation that fails. A device that does not answer has nothing free.
    pub fn memory(&self) -> DeviceMemory {
        let Adapter { index, card, is_integrated, total, runtime, .. } = &self.adapter;
        let reported = self.check().and_then(|()| runtime.free_and_total(*index)).map_or(Bytes(0), |[free, _]| free);
        let unused = total.saturating_sub(Bytes(self.held.load(Ordering::Relaxed)));
        let [total, free] = [*total, reported.min(unused)].map(|bytes| bytes.saturating_sub(self.headroom));
        DeviceMemory { card: card.clone(), total, free, is_hosts: *is_integrated }
    }

    /// The runtime's functions, with this device as the thread's current one. After a loss, calls may never return.
    pub(super) fn api(&self) -> Result<&Api, BackendError> {
        self.check()?;
        self.adapter.runtime.select(self.adapter.index)?;
        Ok(&self.adapter.runtime.api)
    }

    /// `action` follows "could not".
    pub(super) fn ensure(&self, status: Status, action: &str) -> Result<(), BackendError> {
        self.adapter.runtime.check(status, action)
    }

    pub fn check(&self) -> Result<(), BackendError> {
        self.loss.get().map_or(Ok(()), |cause| Err(self.lose(cause.clone())))
    }

    /// Gives the device up for good.
    pub fn lose(&self, cause: String) -> BackendError {
        baton_gpu::lost(&self.adapter, self.loss.get_or_init(|| cause))
    }
}
