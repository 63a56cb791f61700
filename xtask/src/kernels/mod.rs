//! `cargo xtask kernels`: what the hot GPU kernels do by their machine code, beside llama.cpp's for the same jobs.

mod chip;
mod code_object;
mod compile;
mod counts;
mod flow;
mod job;
mod kernel;
mod listing;
mod llama;
mod radv;
mod table;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use chip::Chip;
use clap::{Args, ValueEnum};
use code_object::CodeObject;
pub use compile::compile_pipelines;
use kernel::{Kernel, Resources};
use radv::Radv;

#[derive(Args)]
pub struct Options {
    /// [default: all]
    chips: Vec<Chip>,
    /// Count the kernels of this file instead: a HIP code object, or what RADV printed with RADV_DEBUG=cs,asm,shaderstats
    #[arg(long)]
    read: Option<PathBuf>,
    /// The lanes in a wave of RADV's listing
    #[arg(long, requires = "read", default_value_t = 32)]
    wave: u32,
}

pub fn report(cache: &Path, options: &Options) -> Result<()> {
    if let Some(path) = &options.read {
        let [chip] = options.chips[..] else { bail!("name the one chip that the file is for") };
        let kernels = read(path, chip, options.wave)?;
        print!("{}", table::render(chip, kernels.iter().map(|kernel| (String::new(), kernel))));
        return Ok(());
    }
    let radv = Radv::fetch(cache)?;
    for &chip in if options.chips.is_empty() { Chip::value_variants() } else { &options.chips } {
        let theirs = llama::kernels(cache, &radv, chip)?;
        println!("## {chip}\n\n{}", table::render(chip, theirs.iter().map(|(job, kernel)| (job.to_string(), kernel))));
    }
    Ok(())
}

/// Kernels without a loop that loads and multiplies are left out.
fn read(path: &Path, chip: Chip, wave: u32) -> Result<Vec<Kernel>> {
    let bytes = fs::read(path).with_context(|| format!("could not read {}", path.display()))?;
    let kernels: Vec<_> = match String::from_utf8(bytes) {
        Ok(text) => {
            let listings = text.split("\ndisasm:\n").skip(1).enumerate();
            listings
                .map(|(nth, code)| Kernel::read(format!("{nth}"), code, Resources::from_radv(code, chip, wave)?, None))
                .collect()
        }
        Err(_) => {
            let object = CodeObject::read(path, chip)?;
            object.names().map(|name| object.kernel(name, None)).collect()
        }
    };
    Ok(kernels
        .into_iter()
        .filter_map(|kernel| kernel.inspect_err(|error| eprintln!("left out: {error:#}")).ok())
        .collect())
}
