//! Keeps the allocator from holding on to the memory of requests that have ended.

/// Once glibc has freed a large block, it serves blocks of up to 32 MiB from heaps of each thread's own, which it
/// seldom gives back. A server's size would then follow the sum of each thread's peak, and not its budget.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn return_large_blocks() {
    const LARGE_BYTES: i32 = 1 << 20;
    /// Fixing the other setting fixes this one too, at a size that would have every step fault its buffers in anew.
    const SPARE_BYTES: i32 = 4 << 20;
    // SAFETY: both calls only set a number, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, SPARE_BYTES);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn return_large_blocks() {}
