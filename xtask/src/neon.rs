//! `cargo xtask neon`: the CPU backend on 64-bit Arm, under qemu.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::{command::shown_output_of, cpu_tests, cross};

/// qemu's name for a processor, and what the guest must call it. On the second, a dot product instruction traps.
const PROCESSORS: [(&str, &str); 2] = [("cortex-a76", "neon, 1 thread, dotprod"), ("cortex-a53", "neon, 1 thread")];

pub fn test(cache: &Path) -> Result<()> {
    let tools = cross::arm_tools(cache)?;
    let tests = cpu_tests::build(cross::arm_cargo(&tools)?, cross::ARM)?;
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
