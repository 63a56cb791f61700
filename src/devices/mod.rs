//! Opens the devices that the flags name. It is the only place that knows every backend.

mod drivers;
pub mod probe;

use std::{env, path::Path, sync::Arc};

use anyhow::{Context, Result, bail};
use baton_cpu::Cpu;
use baton_discovery::{Choice, Deadlines, DeviceName, Inventory, Machine, Notice, Prober, Purpose};
use baton_ir::{Backend, DeviceKind};
use baton_reference::Reference;
use baton_worker::{LentDevice, system};
pub use drivers::Gpu;

use crate::{
    Usage,
    flags::{DeviceFlags, Devices},
    terminal::note,
};

pub fn open(flags: &DeviceFlags, cache_dir: &Path) -> Result<Vec<LentDevice>> {
    let wanted = flags.wanted();
    if !wanted.iter().any(|name| name.is_for_cards()) {
        check_caps(flags, wanted.clone())?;
        return wanted.into_iter().map(|name| processor(name, flags)).collect();
    }
    let inventory = discover(&prober(cache_dir)?, &wanted, Purpose::Start);
    require(&inventory, flags)?;
    let mut choices = inventory.choose(&wanted);
    check_caps(flags, choices.iter().flat_map(names).chain(wanted.iter().copied()).collect())?;

    let (mut devices, mut notices) = (Vec::new(), inventory.notices(&wanted));
    for &name in &wanted {
        if !name.is_for_cards() {
            devices.push(processor(name, flags)?);
        }
        for choice in choices.extract_if(.., |choice| names(choice).any(|own| name.covers(own))) {
            match card(&choice, flags, cache_dir) {
                Ok(device) => devices.push(device),
                Err(error) if flags.is_auto() => notices.push(Notice {
                    device: None,
                    remark: format!("{} could not be opened, see `baton doctor`", choice.name),
                    warning: format!("{} is left out: {error}", choice.name),
                }),
                Err(error) => return Err(error),
            }
        }
    }
    for Notice { device: subject, remark, warning } in notices {
        tracing::warn!("{warning}");
        let concerned = devices.iter_mut().filter(|device| subject.is_none_or(|name| name.to_string() == device.id));
        concerned.for_each(|device| device.remarks.push(remark.clone()));
    }
    devices.iter_mut().for_each(|device| device.remarks.dedup());
    Ok(devices)
}

pub fn prober(cache_dir: &Path) -> Result<Prober> {
    Ok(Prober {
        program: (
            env::current_exe().context("cannot find Baton's own program to look for cards")?,
            vec!["probe".into()],
        ),
        deadlines: Deadlines::default(),
        cache_dir: cache_dir.into(),
        era: format!("{} {}", system::build(), system::machine()),
        announce: |news| if tracing::enabled!(tracing::Level::INFO) { tracing::info!("{news}") } else { note(news) },
    })
}

pub fn discover(prober: &Prober, wanted: &[DeviceName], purpose: Purpose) -> Inventory {
    let variables = env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    Inventory::take(Machine::read(Path::new("/"), variables), prober, wanted, purpose)
}

/// `auto` does with what there is. Each name in a list must stand for something.
pub fn require(inventory: &Inventory, flags: &DeviceFlags) -> Result<()> {
    if let Some(Devices::Named(names)) = &flags.device {
        names.iter().try_for_each(|&name| inventory.require(name))?;
    }
    Ok(())
}

/// `cpu` or `reference`.
pub fn processor(name: DeviceName, flags: &DeviceFlags) -> Result<LentDevice> {
    let backend: Arc<dyn Backend> = match name {
        DeviceName::All(DeviceKind::Reference) => Arc::new(Reference::new()),
        _ => Arc::new(Cpu::new(flags.threads.unwrap_or_else(system::threads))?),
    };
    let memory = flags.memory.as_ref().and_then(|caps| caps.of(&[name]));
    Ok(LentDevice { memory, ..LentDevice::new(name.to_string(), backend) })
}

fn card(choice: &Choice, flags: &DeviceFlags, cache_dir: &Path) -> Result<LentDevice> {
    let (name, gpu) = Gpu::open_tried(choice, cache_dir)?;
    let memory = flags.memory.as_ref().and_then(|caps| caps.of(&names(choice).collect::<Vec<_>>()));
    let has_passed = choice.trial().is_some();
    Ok(LentDevice { memory, has_passed, ..LentDevice::new(name.to_string(), gpu.into_backend()) })
}

/// A card goes by its name on each backend, so that a cap holds whichever of them it gets.
fn names<'a>(choice: &Choice<'a>) -> impl Iterator<Item = DeviceName> + use<'a> {
    choice.card.listed().map(|(name, _)| *name)
}

fn check_caps(flags: &DeviceFlags, in_use: Vec<DeviceName>) -> Result<()> {
    let mut capped = flags.memory.iter().flat_map(|caps| caps.names());
    if let Some(name) = capped.find(|name| !in_use.iter().any(|device| name.covers(*device))) {
        bail!(Usage(format!("--memory names {name}, which is not among the devices in use")));
    }
    Ok(())
}
