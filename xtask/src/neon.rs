//! `cargo xtask neon`: the CPU backend on 64-bit Arm, under qemu.

use std::{env, path::Path, process::Command};

use anyhow::Result;

use crate::{command::shown_output_of, cpu_tests, packages};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const PACKAGES: [&str; 4] = [
    "rust=1.94.0",
    "rust-std-aarch64-unknown-linux-gnu=1.94.0",
    "gcc_impl_linux-aarch64=15.2.0",
    "qemu-execve-aarch64=10.2.2",
];
/// qemu's name for a processor, and what the guest must call it. On the second, a dot product instruction traps.
const PROCESSORS: [(&str, &str); 2] = [("cortex-a76", "neon, 1 thread, dotprod"), ("cortex-a53", "neon, 1 thread")];

pub fn test(cache: &Path) -> Result<()> {
    let folder = cache.join("aarch64");
    packages::from_conda_forge(&folder, &PACKAGES)?;
    let tools = folder.join("bin");
    let tests = cpu_tests::build(cross_cargo(&tools)?, TARGET)?;
    for (processor, device) in PROCESSORS {
        let mut output = String::new();
        for test in &tests {
            let mut qemu = Command::new(tools.join("qemu-execve-aarch64"));
            qemu.env_remove("BATON_CPU_PATH").args(["-cpu", processor]).arg(&test.program).args(test.arguments);
            output += &shown_output_of(&mut qemu)?;
        }
        cpu_tests::verify(&output, device)?;
        println!("The NEON path passed on an emulated {processor}.");
    }
    Ok(())
}

fn cross_cargo(tools: &Path) -> Result<Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut cargo = Command::new(tools.join("cargo"));
    cargo.env("PATH", env::join_paths([tools.to_owned()].into_iter().chain(env::split_paths(&path)))?);
    cargo.env("RUSTC", tools.join("rustc"));
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", tools.join("aarch64-conda-linux-gnu-gcc"));
    Ok(cargo)
}
