//! Opens the backends that the device flags name. It is the only place that knows them all.

use std::sync::Arc;

use anyhow::{Result, bail};
use baton_cpu::Cpu;
use baton_ir::{Backend, DeviceKind};
use baton_reference::Reference;
use baton_worker::LentDevice;

use crate::{
    Usage,
    flags::{DeviceFlags, DeviceName, Devices},
};

const CPU: DeviceName = DeviceName { kind: DeviceKind::Cpu, index: None };

pub fn open(flags: &DeviceFlags) -> Result<Vec<LentDevice>> {
    let names = match &flags.device {
        None | Some(Devices::Auto) => &[CPU][..],
        Some(Devices::Named(names)) => names,
    };
    let mut opened = Vec::new();
    for &name in names {
        opened.push((name, backend(name, flags)?));
    }
    let caps = flags.memory.as_ref();
    let is_open = |name: &DeviceName| opened.iter().any(|(device, _)| name.covers(*device));
    if let Some(name) = caps.and_then(|caps| caps.names().find(|name| !is_open(name))) {
        bail!(Usage(format!("--memory names {name}, which is not among the devices in use")));
    }
    let lend = |(name, backend): (DeviceName, _)| LentDevice {
        id: name.to_string(),
        backend,
        memory: caps.and_then(|caps| caps.of(name)),
    };
    Ok(opened.into_iter().map(lend).collect())
}

fn backend(name: DeviceName, flags: &DeviceFlags) -> Result<Arc<dyn Backend>> {
    match name.kind {
        DeviceKind::Cpu => Ok(Arc::new(Cpu::new(flags.threads.unwrap_or_else(baton_worker::system::threads))?)),
        DeviceKind::Reference => Ok(Arc::new(Reference::new())),
        kind => bail!("this version of Baton has no {kind} backend\nhelp: use --device cpu"),
    }
}
