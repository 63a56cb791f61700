//! The chips that are counted for, and what their SIMDs hold.

use std::fmt;

use clap::ValueEnum;

/// One of each generation, oldest first, by RADV's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Chip {
    Vega20,
    Navi10,
    Navi21,
    Navi31,
    Gfx1201,
}

impl Chip {
    /// LLVM's name for it.
    pub fn target(self) -> &'static str {
        match self {
            Chip::Vega20 => "gfx906",
            Chip::Navi10 => "gfx1010",
            Chip::Navi21 => "gfx1030",
            Chip::Navi31 => "gfx1100",
            Chip::Gfx1201 => "gfx1201",
        }
    }

    /// The sizes of its waves. HIP uses the first.
    pub fn subgroups(self) -> &'static [u32] {
        if self == Chip::Vega20 { &[64] } else { &[32, 64] }
    }

    pub fn has_integer_dot(self) -> bool {
        self != Chip::Navi10
    }

    pub fn has_wmma(self) -> bool {
        self >= Chip::Navi31
    }

    /// The cycles of one 16 x 16 x 16 product, as AMD's matrix instruction calculator gives them.
    pub fn wmma_cycles(self, is_int8: bool) -> u32 {
        match (self, is_int8) {
            (Chip::Gfx1201, true) => 8,
            (Chip::Gfx1201, false) => 16,
            _ => 32,
        }
    }

    /// How many waves share a SIMD, as far as its vector registers and the shared memory allow.
    pub fn waves(self, wave: u32, registers: u32, workgroup: u32, shared_bytes: u32) -> u32 {
        // The registers of one lane, and the step in which they are given out, with the narrowest waves.
        let (most, narrowest, file, granule) = match self {
            Chip::Vega20 => (10, 64, 256, 4),
            Chip::Navi10 => (20, 32, 1024, 8),
            Chip::Navi21 => (16, 32, 1024, 16),
            Chip::Navi31 | Chip::Gfx1201 => (16, 32, 1536, 24),
        };
        let by_registers = file / (registers.max(1) * wave / narrowest).next_multiple_of(granule);
        // Four SIMDs share the memory of a compute unit on Vega, and of a workgroup processor on RDNA.
        const SIMDS: u32 = 4;
        let (shared, shared_granule) = match self {
            Chip::Vega20 => (64 << 10, 512),
            Chip::Navi10 => (128 << 10, 512),
            _ => (128 << 10, 1024),
        };
        let waves_each = workgroup.div_ceil(wave);
        let by_waves = by_registers.min(most) * SIMDS / waves_each;
        let workgroups = by_waves.min(shared / shared_bytes.max(1).next_multiple_of(shared_granule));
        (workgroups * waves_each).div_ceil(SIMDS)
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}
