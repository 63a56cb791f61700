//! The K-quants and IQ4_XS: blocks of 256 values, in groups that each have a small integer scale of their own.
//!
//! | type | bytes, in order | group | value |
//! |---|---|---|---|
//! | Q2_K | 16 of `s` low and `m` high, 64 of bit pairs, scale, min | 16 | `scale * s * code - min * m` |
//! | Q3_K | 32 of third bits, 64 of bit pairs, 12 of factors, scale | 16 | `scale * (s - 32) * (code - 4)` |
//! | Q4_K | scale, min, 12 of factors, 128 of nibbles | 32 | `scale * s * code - min * m` |
//! | Q5_K | scale, min, 12 of factors, 32 of fifth bits, 128 of nibbles | 32 | the same |
//! | Q6_K | 128 of nibbles, 64 of bit pairs, 16 signed factors, scale | 16 | `scale * s * (code - 32)` |
//! | IQ4_XS | scale, the factors' 2 of bit pairs and 4 of nibbles, 128 of nibbles | 32 | `scale * (s - 32) * IQ4[code]` |
//!
//! `scale` and `min` are f16, and `s` and `m` are the group's factors.

use crate::{codebooks, floats::f16_at, nibble, small_blocks::look_up, u16_at};

const LEN: usize = 256;
/// Codes are stored in runs of this many, which lie at the same bits of consecutive bytes.
const RUN: usize = 32;
/// The shorter of the two lengths of a group.
const GROUP: usize = 16;

pub(crate) fn decode_q2_k(block: &[u8; 84], out: &mut [f32; LEN]) {
    let (scale, min) = (f16_at(block, 80), f16_at(block, 82));
    for (group, out) in out.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let (scale, min) = (scale * f32::from(block[group] & 0xF), min * f32::from(block[group] >> 4));
        *out = std::array::from_fn(|i| scale * f32::from(bit_pair(&block[16..], group * GROUP + i)) - min);
    }
}

/// Factors have their low four bits in 8 bytes, the first 8 groups low, and their high two in 4 bytes.
pub(crate) fn decode_q3_k(block: &[u8; 110], out: &mut [f32; LEN]) {
    for (group, out) in out.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let s = (block[96 + group % 8] >> (group / 8 * 4) & 0xF) | (block[104 + group % 4] >> (group / 4 * 2) & 3) << 4;
        let scale = f16_at(block, 108) * (f32::from(s) - 32.0);
        let code = |at: usize| bit_pair(&block[32..], at) | (block[at % RUN] >> (at / RUN) & 1) << 2;
        *out = std::array::from_fn(|i| scale * (f32::from(code(group * GROUP + i)) - 4.0));
    }
}

/// Four runs share 32 bytes.
fn bit_pair(pairs: &[u8], at: usize) -> u8 {
    pairs[at / (4 * RUN) * RUN + at % RUN] >> (at / RUN % 4 * 2) & 3
}

pub(crate) fn decode_iq4_xs(block: &[u8; 136], out: &mut [f32; LEN]) {
    for (group, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
        let s = u16::from(nibble(&block[4..], group)) | (u16_at(block, 2) >> (2 * group) & 3) << 4;
        *out = look_up(f16_at(block, 0) * (f32::from(s) - 32.0), &codebooks::IQ4, &block[8 + 16 * group..][..16]);
    }
}

pub(crate) fn decode_q4_k(block: &[u8; 144], out: &mut [f32; LEN]) {
    decode_with_mins(&block[..16], &[0; RUN], &block[16..], out);
}

pub(crate) fn decode_q5_k(block: &[u8; 176], out: &mut [f32; LEN]) {
    decode_with_mins(&block[..16], &block[16..48], &block[48..], out);
}

/// Two groups share 32 nibble bytes, the even one low. Group `g` has bit `g` of each byte of fifth bits.
#[inline]
fn decode_with_mins(header: &[u8], fifth_bits: &[u8], nibbles: &[u8], out: &mut [f32; LEN]) {
    let (scale, min) = (f16_at(header, 0), f16_at(header, 2));
    for (group, out) in out.chunks_exact_mut(RUN).enumerate() {
        let (s, m) = six_bit_factors(&header[4..], group);
        let (scale, min) = (scale * f32::from(s), min * f32::from(m));
        let nibbles = &nibbles[group / 2 * RUN..][..RUN];
        for ((out, low), high) in out.iter_mut().zip(nibbles).zip(fifth_bits) {
            let code = (low >> (group % 2 * 4) & 0xF) | (high >> group & 1) << 4;
            *out = scale * f32::from(code) - min;
        }
    }
}

/// Groups 0 to 3 have `s` and `m` in the low six bits of bytes 0 to 3 and 4 to 7. Groups 4 to 7 have their low four
/// bits in the nibbles of bytes 8 to 11, and their high two in the bits that the first groups leave over.
fn six_bit_factors(packed: &[u8], group: usize) -> (u8, u8) {
    let (s, m, nibbles) = (packed[group % 4], packed[group % 4 + 4], packed[group % 4 + 8]);
    if group < 4 { (s & 0x3F, m & 0x3F) } else { ((nibbles & 0xF) | (s >> 6) << 4, (nibbles >> 4) | (m >> 6) << 4) }
}

/// Each half of the block is four runs. They share 32 bytes of bit pairs, and 64 nibble bytes with the first two low.
pub(crate) fn decode_q6_k(block: &[u8; 210], out: &mut [f32; LEN]) {
    let (nibbles, pairs, factors, scale) = (&block[..128], &block[128..192], &block[192..208], f16_at(block, 208));
    for (group, out) in out.chunks_exact_mut(GROUP).enumerate() {
        let first = group * GROUP;
        let (half, run, offset) = (first / (4 * RUN), first / RUN % 4, first % RUN);
        let nibbles = &nibbles[(2 * half + run % 2) * RUN + offset..][..GROUP];
        let pairs = &pairs[half * RUN + offset..][..GROUP];
        let scale = scale * f32::from(factors[group].cast_signed());
        for ((out, low), high) in out.iter_mut().zip(nibbles).zip(pairs) {
            let code = (low >> (run / 2 * 4) & 0xF) | (high >> (run * 2) & 3) << 4;
            *out = scale * (f32::from(code) - 32.0);
        }
    }
}
