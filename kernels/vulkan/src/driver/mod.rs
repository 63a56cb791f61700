//! Owns Vulkan's objects. Nearly every call to the driver is here.

#![allow(unsafe_code)]

mod adapter;
mod buffer;
mod commands;
mod gpu;
mod instance;
mod pipelines;
mod timestamps;

pub use adapter::Adapter;
pub(crate) use buffer::{Buffer, Range};
pub(crate) use commands::{CommandBuffer, Commands};
pub(crate) use gpu::Gpu;
pub use instance::adapters;
pub(crate) use pipelines::{Pipeline, Pipelines};
pub(crate) use timestamps::Timestamps;
