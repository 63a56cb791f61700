//! `cargo xtask avx512`: the CPU backend on AVX-512, under Bochs, since qemu does not emulate it.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::{bochs::Bochs, cpu_tests};

const TARGET: &str = "x86_64-unknown-linux-gnu";

pub fn test(cache: &Path) -> Result<()> {
    let bochs = Bochs::fetch(cache)?;
    let tests = cpu_tests::build(Command::new(env!("CARGO")), TARGET)?;
    cpu_tests::verify(&bochs.run(&tests)?, "avx512, 1 thread")?;
    println!("The AVX-512 path passed on an emulated Sapphire Rapids.");
    Ok(())
}
