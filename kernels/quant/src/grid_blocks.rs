//! The I-quants of 1 to 3 bits: blocks of 256 values, in which each index names 4 or 8 values of a grid.
//!
//! | type | bytes, in order | value |
//! |---|---|---|
//! | IQ2_XXS | scale; for each 32 values, 4 indexes and a sign word | `scale * (s + 0.5) / 4 * ±grid` |
//! | IQ2_XS | scale, 32 u16 of a 9-bit index below 7 signs, 16 nibbles `s` | the same |
//! | IQ2_S | scale, 32 indexes, 32 of signs, 8 of the indexes' high bit pairs, 16 nibbles `s` | the same |
//! | IQ3_XXS | scale, 64 indexes, 8 sign words | `scale * (s + 0.5) / 2 * ±grid` |
//! | IQ3_S | scale, 64 indexes, 8 of their ninth bits, 32 of signs, 8 nibbles `s` | `scale * (2s + 1) * ±grid` |
//! | IQ1_S | scale, 32 indexes, 8 u16 of 4 x 3 high index bits, 3 of `s` and a sign | `scale * (2s + 1) * (grid ± 1/8)` |
//! | IQ1_M | 32 indexes, 32 nibbles of 3 high bits and a sign, 4 u16 of 4 x 3 of `s` and 4 of the scale | the same |
//!
//! A sign word is a u32 of four times 7 signs, below 4 bits of `s`. An eighth sign makes the count of negatives even.

use half::f16;

use crate::{codebooks, floats::f16_at, nibble, u16_at};

const LEN: usize = 256;
/// Every type is decoded in runs of this many.
const RUN: usize = 8;

pub(crate) fn decode_iq2_xxs(block: &[u8; 66], out: &mut [f32; LEN]) {
    each_signed_run(out, |run| {
        let group = &block[2 + run / 4 * 8..];
        let (s, signs) = read_sign_word(&group[4..], run % 4);
        (f16_at(block, 0) * (0.5 + s) * 0.25, codebooks::IQ2_XXS[usize::from(group[run % 4])], signs)
    });
}

pub(crate) fn decode_iq2_xs(block: &[u8; 74], out: &mut [f32; LEN]) {
    each_signed_run(out, |run| {
        let (code, s) = (u16_at(block, 2 + 2 * run), f32::from(nibble(&block[66..], run / 2)));
        let signs = with_eighth_sign((code >> 9) as u8);
        (f16_at(block, 0) * (0.5 + s) * 0.25, codebooks::IQ2_XS[usize::from(code & 511)], signs)
    });
}

pub(crate) fn decode_iq2_s(block: &[u8; 82], out: &mut [f32; LEN]) {
    each_signed_run(out, |run| {
        let index = usize::from(block[2 + run]) | usize::from(block[66 + run / 4] >> (run % 4 * 2) & 3) << 8;
        let s = f32::from(nibble(&block[74..], run / 2));
        (f16_at(block, 0) * (0.5 + s) * 0.25, codebooks::IQ2_S[index], block[34 + run])
    });
}

pub(crate) fn decode_iq3_xxs(block: &[u8; 98], out: &mut [f32; LEN]) {
    each_signed_run(out, |run| {
        let (s, signs) = read_sign_word(&block[66 + run / 4 * 4..], run % 4);
        let entry = |nth: usize| codebooks::IQ3_XXS[usize::from(block[2 + nth])];
        (f16_at(block, 0) * (0.5 + s) * 0.5, bytemuck::cast([entry(2 * run), entry(2 * run + 1)]), signs)
    });
}

pub(crate) fn decode_iq3_s(block: &[u8; 110], out: &mut [f32; LEN]) {
    each_signed_run(out, |run| {
        let ninth_bit = |nth: usize| usize::from(block[66 + nth / 8] >> (nth % 8) & 1);
        let entry = |nth: usize| codebooks::IQ3_S[usize::from(block[2 + nth]) | ninth_bit(nth) << 8];
        let scale = f16_at(block, 0) * f32::from(2 * nibble(&block[106..], run / 4) + 1);
        (scale, bytemuck::cast([entry(2 * run), entry(2 * run + 1)]), block[74 + run])
    });
}

pub(crate) fn decode_iq1_s(block: &[u8; 50], out: &mut [f32; LEN]) {
    for (run, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
        let word = u16_at(block, 34 + run / 4 * 2);
        let index = u16::from(block[2 + run]) | (word >> (run % 4 * 3) & 7) << 8;
        *out = shifted_entry(f16_at(block, 0), word >> 12 & 7, index, word >> 15 == 1);
    }
}

pub(crate) fn decode_iq1_m(block: &[u8; 56], out: &mut [f32; LEN]) {
    let words: [u16; 4] = std::array::from_fn(|nth| u16_at(block, 48 + 2 * nth));
    let scale = f16::from_bits(words.iter().rev().fold(0, |bits, word| bits << 4 | word >> 12)).to_f32();
    for (run, out) in out.as_chunks_mut().0.iter_mut().enumerate() {
        let high = nibble(&block[32..], run);
        let index = u16::from(block[run]) | u16::from(high & 7) << 8;
        *out = shifted_entry(scale, words[run / 8] >> (run / 2 % 4 * 3) & 7, index, high >> 3 == 1);
    }
}

fn shifted_entry(scale: f32, s: u16, index: u16, is_lowered: bool) -> [f32; RUN] {
    let (scale, shift) = (scale * f32::from(2 * s + 1), if is_lowered { -0.125 } else { 0.125 });
    codebooks::IQ1[usize::from(index)].map(|level| scale * (f32::from(level) + shift))
}

/// `read` gives a run's scale, its magnitudes, and a set bit for each that is negative.
fn each_signed_run(out: &mut [f32; LEN], read: impl Fn(usize) -> (f32, [i8; RUN], u8)) {
    for (run, out) in out.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        let (scale, magnitudes, signs) = read(run);
        *out = std::array::from_fn(|i| scale * f32::from(magnitudes[i]) * if signs >> i & 1 == 1 { -1.0 } else { 1.0 });
    }
}

/// `s`, and the signs of one of the word's four runs.
fn read_sign_word(bytes: &[u8], run: usize) -> (f32, u8) {
    let word = u32::from(u16_at(bytes, 0)) | u32::from(u16_at(bytes, 2)) << 16;
    ((word >> 28) as f32, with_eighth_sign((word >> (7 * run) & 127) as u8))
}

fn with_eighth_sign(seven: u8) -> u8 {
    seven | (seven.count_ones() as u8 & 1) << 7
}
