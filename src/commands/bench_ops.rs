//! `baton bench --ops`: each GPU kernel's time, by the card's own clock.

use anyhow::{Result, bail};
use baton_ir::{Backend, DeviceKind};
use baton_store::Home;
use baton_vulkan::{KernelTiming, Profile};
use serde::Serialize;

use super::print;
use crate::{
    Usage, devices,
    flags::{DeviceFlags, Devices},
};

#[derive(Serialize)]
struct Report {
    device: String,
    description: String,
    /// Of a plain copy, counting what is read and what is written.
    gb_per_second: f64,
    context: usize,
    kernels: Vec<Line>,
}

/// The mean of one kernel's dispatches.
#[derive(Serialize)]
struct Line {
    kernel: String,
    rows: usize,
    microseconds: f64,
    gb_per_second: f64,
    bandwidth_share: f64,
    gflops: f64,
}

pub fn run(flags: &DeviceFlags, json: bool) -> Result<()> {
    let indices = match &flags.device {
        None | Some(Devices::Auto) => vec![None],
        Some(Devices::Named(names))
            if !names.is_empty() && names.iter().all(|name| name.kind == DeviceKind::Vulkan) =>
        {
            names.iter().map(|name| name.index).collect()
        }
        Some(other) => bail!(Usage(format!("--ops times GPU kernels, and cannot time {other}; use --device vulkan"))),
    };
    let (home, mut reports) = (Home::from_env()?, Vec::new());
    for index in indices {
        for (name, vulkan) in devices::vulkan(index, home.cache())? {
            tracing::info!("timing the kernels of {name}");
            reports.push(Report::new(name.to_string(), vulkan.device().description.clone(), vulkan.profile()?));
        }
    }
    if json {
        return print(serde_json::json!({ "devices": reports }));
    }
    reports.iter().try_for_each(Report::print)
}

impl Report {
    fn new(device: String, description: String, Profile { bandwidth, context, kernels }: Profile) -> Report {
        let line = |KernelTiming { name, rows, dispatches, time, bytes, operations }| {
            let seconds = time.as_secs_f64();
            Line {
                kernel: name,
                rows,
                microseconds: 1e6 * seconds / f64::from(dispatches),
                gb_per_second: bytes / seconds / 1e9,
                bandwidth_share: bytes / seconds / bandwidth,
                gflops: operations / seconds / 1e9,
            }
        };
        let kernels = kernels.into_iter().map(line).collect();
        Report { device, description, gb_per_second: bandwidth / 1e9, context, kernels }
    }

    fn print(&self) -> Result<()> {
        let Report { device, description, gb_per_second, context, kernels } = self;
        print(format_args!("{device}: {description}"))?;
        print(format_args!("It copies {gb_per_second:.1} GB/s. Attention reads {context} positions.\n"))?;
        print(format_args!("{:26}{:>5}{:>12}{:>10}{:>8}{:>10}", "kernel", "rows", "µs", "GB/s", "share", "GFLOPS"))?;
        for Line { kernel, rows, microseconds, gb_per_second, bandwidth_share, gflops } in kernels {
            let percent = 100.0 * bandwidth_share;
            print(format_args!(
                "{kernel:26}{rows:5}{microseconds:12.1}{gb_per_second:10.2}{percent:7.1}%{gflops:10.1}"
            ))?;
        }
        Ok(())
    }
}
