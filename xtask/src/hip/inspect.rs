//! Reads a code object for what would make its kernels slow.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};

use crate::command::output_of;

const WITHOUT_DOTS: [&str; 3] = ["gfx1010", "gfx9-generic", "gfx10-1-generic"];
/// For a single row. With more, a SIMD of Vega holds only one wave.
const MOST_MATVEC_REGISTERS: u32 = 128;
const FLOAT_KERNELS: [&str; 3] = ["_f32", "_f16", "_bf16"];

pub fn check(object: &Path, target: &str) -> Result<()> {
    let metadata = output_of(Command::new("llvm-readelf-22").arg("--notes").arg(object))?;
    let listing = output_of(Command::new("llvm-objdump-22").args(["-d", "--no-show-raw-insn"]).arg(object))?;
    let faults = [registers(&metadata, target)?, instructions(&listing, target)?].concat();
    ensure!(faults.is_empty(), "on {target}: {}", faults.join("; "));
    Ok(())
}

/// A kernel's fields are in alphabetical order, so these follow its name. Scalars only spill to vector registers.
fn registers(metadata: &str, target: &str) -> Result<Vec<String>> {
    let (mut kernel, mut faults, mut seen) = ("", Vec::new(), 0);
    for (field, value) in metadata.lines().filter_map(|line| line.split_once(':')) {
        match (field.trim(), value.trim()) {
            (".name", name) => kernel = name,
            (".private_segment_fixed_size" | ".vgpr_spill_count", "0") => seen += 1,
            (field @ (".private_segment_fixed_size" | ".vgpr_spill_count"), count) => {
                faults.push(format!("{kernel} has {field} {count}"));
            }
            (".vgpr_count", count)
                if kernel.starts_with("matvec") && kernel.ends_with("_1") && !WITHOUT_DOTS.contains(&target) =>
            {
                let is_crowded = count.parse::<u32>()? > MOST_MATVEC_REGISTERS;
                faults.extend(is_crowded.then(|| format!("{kernel} takes {count} registers")));
            }
            _ => {}
        }
    }
    ensure!(seen > 0, "the metadata has no counts of spills");
    Ok(faults)
}

fn instructions(listing: &str, target: &str) -> Result<Vec<String>> {
    let kernels = listing.split("\n\n").filter_map(|part| part.split_once(" <")?.1.split_once(">:\n"));
    let (mut faults, mut seen) = (Vec::new(), 0);
    for (kernel, code) in kernels {
        seen += 1;
        let missing = intended(kernel, target).filter(|&wanted| !code.contains(wanted));
        faults.extend(missing.map(|wanted| format!("{kernel} has no {wanted}")));
        // It means that the compiler did not know which memory an address is in.
        faults.extend(code.contains("flat_load").then(|| format!("{kernel} has flat_load")));
    }
    ensure!(seen > 0, "the listing has no kernel");
    Ok(faults)
}

fn intended(kernel: &str, target: &str) -> Option<&'static str> {
    match kernel {
        _ if kernel.contains("wmma") => Some("v_wmma_f32_16x16x16_f16"),
        _ if WITHOUT_DOTS.contains(&target) => None,
        _ if kernel.starts_with("flash_dot") => Some("v_dot2"),
        _ if kernel.starts_with("mat") && !FLOAT_KERNELS.iter().any(|floats| kernel.contains(floats)) => Some("v_dot4"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spill_too_many_registers_and_a_missing_instruction_are_found() {
        let metadata = "  .name: a\n  .vgpr_spill_count: 0\n  .name: b\n  .vgpr_spill_count: 3\n";
        assert_eq!(registers(metadata, "gfx906").unwrap(), ["b has .vgpr_spill_count 3"]);
        let metadata = "  .name: matvec_q6_k_1\n  .vgpr_count: 129\n  .vgpr_spill_count: 0\n";
        assert_eq!(registers(metadata, "gfx906").unwrap(), ["matvec_q6_k_1 takes 129 registers"]);
        let listing = "100 <matvec_q4_k_1>:\n\tv_mad_i32_i24\n\n200 <matvec_q6_k_1>:\n\tv_dot4_i32_i8\n";
        assert_eq!(instructions(listing, "gfx906").unwrap(), ["matvec_q4_k_1 has no v_dot4"]);
        assert!(instructions(listing, "gfx1010").unwrap().is_empty());
    }
}
