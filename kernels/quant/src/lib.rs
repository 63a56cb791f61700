//! GGUF's block formats: turns rows of bytes into f32 and back.
//!
//! Internal to Baton: nothing here is a stable interface.

pub mod codebooks;
mod floats;
mod grid_blocks;
mod small_blocks;
mod super_blocks;

use baton_ir::DType;

/// The types that [`quantize`] writes. The others are only read.
pub const WRITABLE: [DType; 5] = [DType::F32, DType::F16, DType::BF16, DType::Q8_0, DType::Q4_0];

/// Decodes whole blocks, which may lie at any alignment.
///
/// # Panics
/// If `bytes` and `out` are not the same whole number of blocks.
pub fn dequantize(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    assert_same_blocks(dtype, bytes.len(), out.len());
    match dtype {
        DType::F32 => bytemuck::cast_slice_mut(out).copy_from_slice(bytes),
        DType::F16 => floats::decode_f16(bytes, out),
        DType::BF16 => floats::decode_bf16(bytes, out),
        DType::Q8_0 => each_block(bytes, out, small_blocks::decode_q8_0),
        DType::Q4_0 => each_block(bytes, out, small_blocks::decode_q4_0),
        DType::Q4_1 => each_block(bytes, out, small_blocks::decode_q4_1),
        DType::Q5_0 => each_block(bytes, out, small_blocks::decode_q5_0),
        DType::Q5_1 => each_block(bytes, out, small_blocks::decode_q5_1),
        DType::Q4K => each_block(bytes, out, super_blocks::decode_q4_k),
        DType::Q5K => each_block(bytes, out, super_blocks::decode_q5_k),
        DType::Q6K => each_block(bytes, out, super_blocks::decode_q6_k),
        DType::Q2K => each_block(bytes, out, super_blocks::decode_q2_k),
        DType::Q3K => each_block(bytes, out, super_blocks::decode_q3_k),
        DType::IQ4NL => each_block(bytes, out, small_blocks::decode_iq4_nl),
        DType::IQ4XS => each_block(bytes, out, super_blocks::decode_iq4_xs),
        DType::MXFP4 => each_block(bytes, out, small_blocks::decode_mxfp4),
        DType::IQ3XXS => each_block(bytes, out, grid_blocks::decode_iq3_xxs),
        DType::IQ3S => each_block(bytes, out, grid_blocks::decode_iq3_s),
        DType::IQ2XXS => each_block(bytes, out, grid_blocks::decode_iq2_xxs),
        DType::IQ2XS => each_block(bytes, out, grid_blocks::decode_iq2_xs),
        DType::IQ2S => each_block(bytes, out, grid_blocks::decode_iq2_s),
        DType::IQ1S => each_block(bytes, out, grid_blocks::decode_iq1_s),
        DType::IQ1M => each_block(bytes, out, grid_blocks::decode_iq1_m),
    }
}

/// Encodes whole blocks, to the same bytes as GGUF's reference quantisers.
///
/// # Panics
/// If `dtype` is not in [`WRITABLE`], or `values` and `out` are not the same whole number of blocks.
pub fn quantize(dtype: DType, values: &[f32], out: &mut [u8]) {
    assert_same_blocks(dtype, out.len(), values.len());
    match dtype {
        DType::F32 => out.copy_from_slice(bytemuck::cast_slice(values)),
        DType::F16 => floats::encode_f16(values, out),
        DType::BF16 => floats::encode_bf16(values, out),
        DType::Q8_0 => each_block(values, out, small_blocks::encode_q8_0),
        DType::Q4_0 => each_block(values, out, small_blocks::encode_q4_0),
        _ => panic!("{dtype} can be read but not written"),
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "floats are copied in GGUF's byte order, which is little-endian");

fn assert_same_blocks(dtype: DType, bytes: usize, values: usize) {
    let agree = values.is_multiple_of(dtype.block_len()) && bytes == dtype.bytes_for(values);
    assert!(agree, "{bytes} bytes of {dtype} don't hold {values} values");
}

/// The low nibble of a byte comes first.
fn nibble(bytes: &[u8], nth: usize) -> u8 {
    bytes[nth / 2] >> (nth % 2 * 4) & 0xF
}

fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

fn each_block<From, To, const FROM: usize, const TO: usize>(
    from: &[From],
    to: &mut [To],
    convert: impl Fn(&[From; FROM], &mut [To; TO]),
) {
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        convert(from, to);
    }
}
