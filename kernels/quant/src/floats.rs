//! The 16-bit floats. Both round to nearest, ties to even.

use half::{bf16, f16, slice::HalfFloatSliceExt};

/// `half` converts with vector instructions only in aligned slices, so f16 passes through a buffer of this many.
const STAGED: usize = 128;

/// The f16 that starts at byte `at`, such as a block's scale.
pub(crate) fn f16_at(bytes: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]]).to_f32()
}

pub(crate) fn decode_f16(bytes: &[u8], out: &mut [f32]) {
    let mut staged = [f16::ZERO; STAGED];
    for (bytes, out) in bytes.chunks(STAGED * size_of::<f16>()).zip(out.chunks_mut(STAGED)) {
        for (half, bytes) in staged.iter_mut().zip(bytes.as_chunks().0) {
            *half = f16::from_le_bytes(*bytes);
        }
        staged[..out.len()].convert_to_f32_slice(out);
    }
}

pub(crate) fn encode_f16(values: &[f32], out: &mut [u8]) {
    let mut staged = [f16::ZERO; STAGED];
    for (values, out) in values.chunks(STAGED).zip(out.chunks_mut(STAGED * size_of::<f16>())) {
        staged[..values.len()].convert_from_f32_slice(values);
        for (half, out) in staged.iter().zip(out.as_chunks_mut().0) {
            *out = half.to_le_bytes();
        }
    }
}

/// A bf16 is the upper half of an f32.
pub(crate) fn decode_bf16(bytes: &[u8], out: &mut [f32]) {
    for (bytes, out) in bytes.as_chunks().0.iter().zip(out) {
        *out = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
    }
}

pub(crate) fn encode_bf16(values: &[f32], out: &mut [u8]) {
    for (value, out) in values.iter().zip(out.as_chunks_mut().0) {
        *out = bf16::from_f32(*value).to_le_bytes();
    }
}
