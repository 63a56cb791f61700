//! What a device would report, estimated from its data sheet. `docs/planning.md` lists these factors.

use baton_ir::{Bytes, DType};

use crate::{MatmulSpeed, Speed};

/// The driver and the desktop keep one part in this many of a device's memory.
const RESERVE_PARTS: u64 = 32;
/// Attention's share of the matmul rate.
const ATTENTION_SHARE: f64 = 0.5;
/// Experts are taken to cross a card's bus at this share of its peak, or else as they would PCIe 3.0 x16.
const BUS_SHARE: f64 = 0.75;
const USUAL_BUS_BYTES_PER_SECOND: f64 = 16e9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Cpu,
    /// Graphics on the CPU's memory.
    Apu,
    /// A card with GDDR memory.
    Card,
    /// A card with HBM, whose bandwidth one stream cannot fill.
    Vega,
    /// Likewise, and with matrix cores whose peak quantised weights are far from.
    Cdna,
}

impl Class {
    pub fn uses_system_memory(self) -> bool {
        matches!(self, Class::Cpu | Class::Apu)
    }
}

pub(super) fn usable(memory: Bytes) -> Bytes {
    Bytes(memory.0 - memory.0 / RESERVE_PARTS)
}

/// From peak bandwidth, peak f16 rate and the peak of a card's bus.
pub(super) fn speed(class: Class, bytes_per_second: f64, tflops: Option<f64>, bus: Option<f64>) -> Speed {
    let (bandwidth_share, rate_share) = match class {
        Class::Cpu | Class::Card => (0.70, 0.40),
        Class::Apu => (0.80, 0.40),
        Class::Vega => (0.55, 0.40),
        Class::Cdna => (0.55, 0.15),
    };
    let (usual_ops_per_byte, layer_seconds) = if class == Class::Cpu { (30.0, 20e-6) } else { (80.0, 60e-6) };
    let ops_per_second = rate_share * tflops.map_or(bytes_per_second * usual_ops_per_byte, |tflops| tflops * 1e12);
    let bytes_per_second = bandwidth_share * bytes_per_second;
    Speed {
        matmul: vec![MatmulSpeed { dtype: DType::F16, bytes_per_second, ops_per_second }],
        attention_bytes_per_second: bytes_per_second,
        attention_ops_per_second: ATTENTION_SHARE * ops_per_second,
        layer_seconds,
        step_seconds: 0.0,
        upload_bytes_per_second: (class != Class::Cpu).then(|| BUS_SHARE * bus.unwrap_or(USUAL_BUS_BYTES_PER_SECOND)),
    }
}
