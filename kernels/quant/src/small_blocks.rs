//! Blocks of 32 values with one scale, which is f16 in all but MXFP4.
//!
//! | type | bytes, in order | value |
//! |---|---|---|
//! | Q8_0 | scale, 32 signed codes | `scale * code` |
//! | Q4_0 | scale, 16 of nibbles | `scale * (code - 8)` |
//! | Q4_1 | scale, offset, 16 of nibbles | `scale * code + offset` |
//! | Q5_0 | scale, 4 of fifth bits, 16 of nibbles | `scale * (code - 16)` |
//! | Q5_1 | scale, offset, 4 of fifth bits, 16 of nibbles | `scale * code + offset` |
//! | IQ4_NL | scale, 16 of nibbles | `scale * IQ4[code]` |
//! | MXFP4 | an exponent byte `e`, 16 of nibbles | `2^(e - 128) * FP4_DOUBLED[code]` |
//!
//! Nibble byte `i` holds code `i` in its low half and code `i + 16` in its high half.

use half::f16;

use crate::{codebooks, floats::f16_at};

const LEN: usize = 32;
const HALF: usize = LEN / 2;

pub(crate) fn decode_q8_0(block: &[u8; 34], out: &mut [f32; LEN]) {
    let scale = f16_at(block, 0);
    for (out, code) in out.iter_mut().zip(&block[2..]) {
        *out = scale * f32::from(code.cast_signed());
    }
}

pub(crate) fn decode_q4_0(block: &[u8; 18], out: &mut [f32; LEN]) {
    let scale = f16_at(block, 0);
    *out = four_bit_codes(&block[2..]).map(|code| scale * (f32::from(code) - 8.0));
}

pub(crate) fn decode_q4_1(block: &[u8; 20], out: &mut [f32; LEN]) {
    let (scale, offset) = (f16_at(block, 0), f16_at(block, 2));
    *out = four_bit_codes(&block[4..]).map(|code| scale * f32::from(code) + offset);
}

pub(crate) fn decode_q5_0(block: &[u8; 22], out: &mut [f32; LEN]) {
    let scale = f16_at(block, 0);
    *out = five_bit_codes(&block[2..]).map(|code| scale * (f32::from(code) - 16.0));
}

pub(crate) fn decode_q5_1(block: &[u8; 24], out: &mut [f32; LEN]) {
    let (scale, offset) = (f16_at(block, 0), f16_at(block, 2));
    *out = five_bit_codes(&block[4..]).map(|code| scale * f32::from(code) + offset);
}

pub(crate) fn decode_iq4_nl(block: &[u8; 18], out: &mut [f32; LEN]) {
    *out = look_up(f16_at(block, 0), &codebooks::IQ4, &block[2..]);
}

pub(crate) fn decode_mxfp4(block: &[u8; 17], out: &mut [f32; LEN]) {
    let exponent = u32::from(block[0]);
    // The two smallest scales are subnormal.
    let bits = if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 };
    *out = look_up(f32::from_bits(bits), &codebooks::FP4_DOUBLED, &block[1..]);
}

pub(crate) fn look_up(scale: f32, levels: &[i8; 16], nibbles: &[u8]) -> [f32; LEN] {
    four_bit_codes(nibbles).map(|code| scale * f32::from(levels[usize::from(code)]))
}

#[inline]
fn four_bit_codes(nibbles: &[u8]) -> [u8; LEN] {
    let mut codes = [0; LEN];
    for (i, byte) in nibbles[..HALF].iter().enumerate() {
        codes[i] = byte & 0xF;
        codes[i + HALF] = byte >> 4;
    }
    codes
}

#[inline]
fn five_bit_codes(bytes: &[u8]) -> [u8; LEN] {
    let (fifth_bits, nibbles) = bytes.split_at(LEN / 8);
    let mut codes = four_bit_codes(nibbles);
    for (i, code) in codes.iter_mut().enumerate() {
        *code |= (fifth_bits[i / 8] >> (i % 8) & 1) << 4;
    }
    codes
}

/// The largest magnitude becomes 127, and halves round away from zero.
pub(crate) fn encode_q8_0(values: &[f32; LEN], block: &mut [u8; 34]) {
    let inverse = store_scale(extreme(values).abs() / 127.0, block);
    for (code, value) in block[2..].iter_mut().zip(values) {
        *code = ((value * inverse).round() as i8).cast_unsigned();
    }
}

/// The value of largest magnitude becomes -8, the one code that has no opposite.
pub(crate) fn encode_q4_0(values: &[f32; LEN], block: &mut [u8; 18]) {
    let inverse = store_scale(extreme(values) / -8.0, block);
    let code = |value: f32| ((value * inverse + 8.5) as u8).min(15);
    for (i, byte) in block[2..].iter_mut().enumerate() {
        *byte = code(values[i]) | code(values[i + HALF]) << 4;
    }
}

/// The first of the values of largest magnitude, with its sign.
fn extreme(values: &[f32; LEN]) -> f32 {
    values.iter().fold(0.0, |extreme, &value| if value.abs() > extreme.abs() { value } else { extreme })
}

/// Gives the factor from values to codes. It comes from the scale before that is rounded to f16.
fn store_scale(scale: f32, block: &mut [u8]) -> f32 {
    block[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    if scale == 0.0 { 0.0 } else { scale.recip() }
}
