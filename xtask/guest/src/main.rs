//! Holds the CPU path that this processor gets by default to the op table, and says which path that was.
//!
//! The backend's own tests run the table on every path, which takes an emulator too long, and they would pass on a
//! processor that lacked the wanted one.

use std::error::Error;

use baton_cpu::Cpu;
use baton_ir::Backend;

fn main() -> Result<(), Box<dyn Error>> {
    let cpu = Cpu::new(1)?;
    let device = format!("{}{}", cpu.device().description, variant());
    println!("running {} op cases on {device}", baton_optable::cases().len());
    baton_optable::check(&cpu)?;
    println!("the op table passed on {device}");
    Ok(())
}

/// What chooses among the kernels of one path.
fn variant() -> &'static str {
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("dotprod") {
        return ", dotprod";
    }
    ""
}
