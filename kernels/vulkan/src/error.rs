//! Why there is no device to run on, and what a driver's failure means.

use ash::vk;
use baton_gpu::tuner::TuningError;
use baton_ir::BackendError;

const INSTALL_HELP: &str = if cfg!(windows) {
    "install your card's graphics driver"
} else {
    "install the loader and a driver (on Debian and Ubuntu: libvulkan1 and mesa-vulkan-drivers), and check that you \
     may open /dev/dri/renderD*: join the `render` group, or pass /dev/dri into the container"
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Vulkan's loader could not be opened: {0}\nhelp: {INSTALL_HELP}")]
    NoLoader(String),
    #[error("Vulkan found no device\nhelp: {INSTALL_HELP}")]
    NoDevice,
    #[error("{device} lacks {missing}\nhelp: update its driver, or leave it out with --device")]
    Lacks { device: String, missing: String },
    #[error(transparent)]
    Tuning(#[from] TuningError),
    #[error(transparent)]
    Driver(#[from] BackendError),
}

/// For `map_err`. `action` follows "could not".
pub(crate) fn failed(action: &'static str) -> impl Fn(vk::Result) -> BackendError {
    move |result| BackendError::Device(format!("the Vulkan driver could not {action} ({result:?})"))
}
