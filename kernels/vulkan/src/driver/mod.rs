//! Owns Vulkan's objects. Nearly every call to the driver is here.

#![allow(unsafe_code)]

mod adapter;
mod buffer;
mod gpu;
mod instance;
mod pipelines;
mod queue;
mod timestamps;

pub use adapter::Adapter;
pub(crate) use buffer::{Buffer, Range};
pub(crate) use gpu::{Gpu, Lane};
pub use instance::adapters;
pub(crate) use pipelines::Pipelines;
pub(crate) use queue::Queue;
use timestamps::Timestamps;
