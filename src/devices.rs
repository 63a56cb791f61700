//! Opens the backends that the device flags name. It is the only place that knows them all.

use std::{path::Path, sync::Arc};

use anyhow::{Result, bail};
use baton_cpu::Cpu;
use baton_ir::{Backend, DeviceKind};
use baton_reference::Reference;
use baton_vulkan::{Adapter, Vulkan};
use baton_worker::LentDevice;

use crate::{
    Usage,
    flags::{DeviceFlags, DeviceName, Devices},
};

const CPU: DeviceName = DeviceName { kind: DeviceKind::Cpu, index: None };

type Opened = (DeviceName, Arc<dyn Backend>);

pub fn open(flags: &DeviceFlags, cache_dir: &Path) -> Result<Vec<LentDevice>> {
    let mut opened = Vec::new();
    match &flags.device {
        None | Some(Devices::Auto) => {
            opened.extend(working_cards(cache_dir));
            opened.extend(backends(CPU, flags, cache_dir)?);
        }
        Some(Devices::Named(names)) => {
            for &name in names {
                opened.extend(backends(name, flags, cache_dir)?);
            }
        }
    }
    let caps = flags.memory.as_ref();
    let is_open = |name: &DeviceName| opened.iter().any(|(device, _)| name.covers(*device));
    if let Some(name) = caps.and_then(|caps| caps.names().find(|name| !is_open(name))) {
        bail!(Usage(format!("--memory names {name}, which is not among the devices in use")));
    }
    let lend = |(name, backend): Opened| LentDevice {
        memory: caps.and_then(|caps| caps.of(name)),
        ..LentDevice::new(name.to_string(), backend)
    };
    Ok(opened.into_iter().map(lend).collect())
}

fn backends(name: DeviceName, flags: &DeviceFlags, cache_dir: &Path) -> Result<Vec<Opened>> {
    let backend: Arc<dyn Backend> = match name.kind {
        DeviceKind::Cpu => Arc::new(Cpu::new(flags.threads.unwrap_or_else(baton_worker::system::threads))?),
        DeviceKind::Reference => Arc::new(Reference::new()),
        DeviceKind::Vulkan => {
            let shared = |(name, vulkan): (DeviceName, Vulkan)| -> Opened { (name, Arc::new(vulkan)) };
            return Ok(vulkan(name.index, cache_dir)?.into_iter().map(shared).collect());
        }
        DeviceKind::Hip => bail!("this version of Baton has no hip backend\nhelp: use --device vulkan"),
    };
    Ok(vec![(name, backend)])
}

/// `vulkan:N`, or without an index every card, and a software device only where there is no card.
pub fn vulkan(index: Option<usize>, cache_dir: &Path) -> Result<Vec<(DeviceName, Vulkan)>> {
    let found = vulkan_devices()?;
    let has_card = found.iter().any(|(_, adapter)| !adapter.is_software);
    let is_named = |(name, adapter): &&(DeviceName, Adapter)| match index {
        Some(_) => name.index == index,
        None => adapter.is_software != has_card,
    };
    let open = |(name, adapter): &(DeviceName, Adapter)| Ok((*name, Vulkan::open(adapter, cache_dir)?));
    let opened = found.iter().filter(is_named).map(open).collect::<Result<Vec<_>>>()?;
    if opened.is_empty() {
        let list: String = found.iter().map(|(name, adapter)| format!("\n  {name}  {adapter}")).collect();
        let wanted = DeviceName { kind: DeviceKind::Vulkan, index };
        bail!("there is no {wanted}; this machine has:{list}\nhelp: name one of these in --device");
    }
    Ok(opened)
}

/// What `auto` takes beside the CPU. A machine without Vulkan is ordinary, but a card that fails is worth a warning.
fn working_cards(cache_dir: &Path) -> Vec<Opened> {
    let found = vulkan_devices().inspect_err(|error| match error {
        baton_vulkan::Error::NoLoader(_) | baton_vulkan::Error::NoDevice => tracing::debug!("{error}"),
        _ => tracing::warn!("no card will be used: {error}"),
    });
    let open = |(name, adapter): (DeviceName, Adapter)| -> Option<Opened> {
        let vulkan =
            Vulkan::open(&adapter, cache_dir).inspect_err(|error| tracing::warn!("{name} is left out: {error}"));
        Some((name, Arc::new(vulkan.ok()?)))
    };
    found.unwrap_or_default().into_iter().filter(|(_, adapter)| !adapter.is_software).filter_map(open).collect()
}

fn vulkan_devices() -> Result<Vec<(DeviceName, Adapter)>, baton_vulkan::Error> {
    let names = (0..).map(|index| DeviceName { kind: DeviceKind::Vulkan, index: Some(index) });
    Ok(names.zip(baton_vulkan::adapters()?).collect())
}
