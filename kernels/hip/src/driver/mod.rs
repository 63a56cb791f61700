//! All calls to the HIP runtime. The rest of the crate sees only safe types.

#![allow(unsafe_code)]
#![allow(dead_code)]

mod adapter;
mod api;
#[cfg(all(test, target_arch = "x86_64", target_os = "linux", target_env = "gnu"))]
mod hip_sys_check;
mod runtime;

pub use adapter::{Adapter, adapters};
pub use runtime::{LIBRARY_VARIABLE, Version};
