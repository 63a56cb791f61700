//! Block formats. Each is one decoder, which reads GGUF's own block from a panel with a row in every lane.
//!
//! A block is read in chunks of 32 elements, and a chunk in 8 steps of 4 codes, a byte each.

use std::marker::PhantomData;

use baton_ir::DType;
use baton_quant::codebooks;

use super::activations::{CHUNK, STEPS};
use crate::simd::Simd;

const NIBBLES: u32 = 0x0F0F_0F0F;
const WORD: usize = size_of::<u32>();

/// What a chunk's two factors mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scaling {
    /// An element is `first * (code - zero)`.
    Centred { zero: u8 },
    /// The first 16 elements are `first * (code - 32)`, and the others take the second factor.
    Halves,
    /// An element is `first * code + second`.
    WithMinimum,
}

pub trait Format {
    /// Elements and bytes in a block.
    const LEN: usize;
    const BYTES: usize;
    /// Bits in a code. Codes of 8 are signed, unless the path wants them with 128 added.
    const BITS: usize;
    const SCALING: Scaling;
    /// See [`Interleave`](crate::interleave::Interleave) for these two.
    const SCALE_BYTES: usize;
    const BIT_FIELD: Option<usize> = None;
    /// The shifts in `codes` repeat after this many chunks.
    const PERIOD: usize = 1;
    /// Whether blocks come from main memory.
    const STREAMED: bool = true;

    /// What the chunks' factors have in common. It is decoded once a block.
    fn units<S: Simd>(block: Block<S>) -> [S::F32; 2];

    #[inline(always)]
    fn factors<S: Simd>(_block: Block<S>, units: [S::F32; 2], _chunk: usize) -> [S::F32; 2] {
        units
    }

    fn codes<S: Simd>(block: Block<S>, chunk: usize, step: usize) -> S::I32;
}

/// Something to do with a format that is known only at run time.
pub trait WithFormat {
    type Output;

    fn call<F: Format>(self) -> Self::Output;
}

/// `None` for the float types.
pub fn with_format<W: WithFormat>(dtype: DType, action: W) -> Option<W::Output> {
    Some(match dtype {
        DType::F32 | DType::F16 | DType::BF16 => return None,
        DType::Q8_0 => action.call::<Q8_0>(),
        DType::Q4_0 => action.call::<Small<4, false>>(),
        DType::Q4_1 => action.call::<Small<4, true>>(),
        DType::Q5_0 => action.call::<Small<5, false>>(),
        DType::Q5_1 => action.call::<Small<5, true>>(),
        DType::Q4K => action.call::<KQuant<4>>(),
        DType::Q5K => action.call::<KQuant<5>>(),
        DType::Q6K => action.call::<Q6K>(),
        DType::MXFP4 => action.call::<Mxfp4>(),
        _ => todo!(),
    })
}

/// One block of each row of a panel. Fields are named by their offsets in the file's block, and a format asks for
/// none past its `BYTES`.
#[derive(Clone, Copy)]
pub struct Block<S> {
    s: S,
    start: *const u8,
}

impl<S: Simd> Block<S> {
    /// # Safety
    /// `panel` has more than `index` blocks of `F`, and only `F` reads the result.
    #[inline(always)]
    pub unsafe fn new<F: Format>(s: S, panel: *const u8, index: usize) -> Self {
        // SAFETY: the caller's promise.
        Block { s, start: unsafe { panel.add(index * F::BYTES * S::LANES) } }
    }

    #[inline(always)]
    fn half(self, offset: usize) -> S::F32 {
        // SAFETY: within the block that `new` was promised.
        unsafe { self.s.load_f16(self.start.add(offset * S::LANES)) }
    }

    /// The `index`th word of the array at `offset`.
    #[inline(always)]
    fn word(self, offset: usize, index: usize) -> S::I32 {
        // SAFETY: within the block that `new` was promised.
        unsafe { self.s.load_int(self.start.add((offset + index * WORD) * S::LANES)) }
    }

    /// Puts `count` bits from `position` in each byte of `high` above the four bits of `low`.
    #[inline(always)]
    fn with_high_bits(self, low: S::I32, high: S::I32, position: usize, count: usize) -> S::I32 {
        let s = self.s;
        let moved = s.shr(s.shl(high, 4usize.saturating_sub(position)), position.saturating_sub(4));
        s.or(low, s.and(moved, s.splat_int(0x1010_1010 * ((1 << count) - 1))))
    }
}

/// A scale and 32 signed bytes.
struct Q8_0;

impl Format for Q8_0 {
    const LEN: usize = 32;
    const BYTES: usize = 34;
    const BITS: usize = 8;
    const SCALING: Scaling = Scaling::Centred { zero: 0 };
    const SCALE_BYTES: usize = 2;

    #[inline(always)]
    fn units<S: Simd>(block: Block<S>) -> [S::F32; 2] {
        [block.half(0); 2]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _: usize, step: usize) -> S::I32 {
        let (s, codes) = (block.s, block.word(2, step));
        if S::UNSIGNED_BYTES { s.xor(codes, s.splat_int(0x8080_8080)) } else { codes }
    }
}

/// q4_0, q4_1, q5_0 and q5_1: a scale, perhaps a minimum, perhaps 32 fifth bits, and 16 bytes whose low halves are the
/// first 16 elements.
struct Small<const BITS: usize, const MINIMUM: bool>;

impl<const BITS: usize, const MINIMUM: bool> Format for Small<BITS, MINIMUM> {
    const LEN: usize = 32;
    const BYTES: usize = Self::SCALE_BYTES + 4 * BITS;
    const BITS: usize = BITS;
    const SCALING: Scaling = if MINIMUM { Scaling::WithMinimum } else { Scaling::Centred { zero: 1 << (BITS - 1) } };
    const SCALE_BYTES: usize = if MINIMUM { 4 } else { 2 };
    const BIT_FIELD: Option<usize> = if BITS == 5 { Some(Self::SCALE_BYTES) } else { None };

    #[inline(always)]
    fn units<S: Simd>(block: Block<S>) -> [S::F32; 2] {
        [block.half(0), block.half(Self::SCALE_BYTES - 2)]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _: usize, step: usize) -> S::I32 {
        let low = block.s.field(block.word(Self::BYTES - 16, step % 4), step / 4 * 4, NIBBLES);
        match Self::BIT_FIELD {
            Some(offset) => block.with_high_bits(low, block.word(offset, 0), step, 1),
            None => low,
        }
    }
}

/// A byte with the scale's exponent, and nibbles as in q4_0 that name small floats.
struct Mxfp4;

impl Format for Mxfp4 {
    const LEN: usize = 32;
    const BYTES: usize = 17;
    const BITS: usize = 5;
    const SCALING: Scaling = Scaling::Centred { zero: 12 };
    const SCALE_BYTES: usize = 1;

    #[inline(always)]
    fn units<S: Simd>(block: Block<S>) -> [S::F32; 2] {
        let s = block.s;
        // SAFETY: within the block that `new` was promised.
        let exponents = s.field(unsafe { s.load_i8(block.start) }, 0, 0xFF);
        [s.mul(s.as_float(s.shl(exponents, 23)), s.splat(0.5)); 2]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _: usize, step: usize) -> S::I32 {
        let nibbles = block.s.field(block.word(1, step % 4), step / 4 * 4, NIBBLES);
        block.s.look_up(codebooks::FP4_DOUBLED.map(|level| level + 12), nibbles)
    }
}

/// q4_k and q5_k: two f16 units, 12 bytes of 6-bit scales and minimums, perhaps 32 bytes with a fifth bit for each
/// chunk, and four runs of 32 bytes that hold two chunks each.
struct KQuant<const BITS: usize>;

impl<const BITS: usize> Format for KQuant<BITS> {
    const LEN: usize = 256;
    const BYTES: usize = 16 + 32 * BITS;
    const BITS: usize = BITS;
    const SCALING: Scaling = Scaling::WithMinimum;
    const SCALE_BYTES: usize = 4;
    const PERIOD: usize = 8;

    #[inline(always)]
    fn units<S: Simd>(block: Block<S>) -> [S::F32; 2] {
        [block.half(0), block.s.mul(block.half(2), block.s.splat(-1.0))]
    }

    #[inline(always)]
    fn factors<S: Simd>(block: Block<S>, units: [S::F32; 2], chunk: usize) -> [S::F32; 2] {
        let (s, shift) = (block.s, chunk % 4 * 8);
        let (scales, minimums, rest) = (block.word(4, 0), block.word(4, 1), block.word(4, 2));
        let (scale, minimum) = if chunk < 4 {
            (s.field(scales, shift, 0x3F), s.field(minimums, shift, 0x3F))
        } else {
            (
                s.or(s.field(rest, shift, 0xF), s.field(scales, shift + 2, 0x30)),
                s.or(s.field(rest, shift + 4, 0xF), s.field(minimums, shift + 2, 0x30)),
            )
        };
        [s.mul(s.to_float(scale), units[0]), s.mul(s.to_float(minimum), units[1])]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, step: usize) -> S::I32 {
        let s = block.s;
        let low = s.field(block.word(Self::BYTES - 128, chunk / 2 * STEPS + step), chunk % 2 * 4, NIBBLES);
        if BITS == 4 { low } else { block.with_high_bits(low, block.word(16, step), chunk, 1) }
    }
}

/// 128 bytes of low nibbles and 64 of high pairs, each in two runs that hold four chunks; then 16 signed scales and
/// their f16 unit.
struct Q6K;

impl Format for Q6K {
    const LEN: usize = 256;
    const BYTES: usize = 210;
    const BITS: usize = 6;
    const SCALING: Scaling = Scaling::Halves;
    const SCALE_BYTES: usize = 0;
    const PERIOD: usize = 4;

    #[inline(always)]
    fn units<S: Simd>(block: Block<S>) -> [S::F32; 2] {
        [block.half(208); 2]
    }

    #[inline(always)]
    fn factors<S: Simd>(block: Block<S>, [unit, _]: [S::F32; 2], chunk: usize) -> [S::F32; 2] {
        let (s, scales) = (block.s, block.word(192, chunk / 2));
        let first = s.shr_signed(s.shl(scales, 24 - chunk % 2 * 16), 24);
        let second = s.shr_signed(s.shl(scales, 16 - chunk % 2 * 16), 24);
        [s.mul(s.to_float(first), unit), s.mul(s.to_float(second), unit)]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, chunk: usize, step: usize) -> S::I32 {
        let (s, run, quarter) = (block.s, chunk / 4, chunk % 4);
        let low = s.field(block.word(0, (2 * run + quarter % 2) * STEPS + step), quarter / 2 * 4, NIBBLES);
        block.with_high_bits(low, block.word(128, run * STEPS + step), 2 * quarter, 2)
    }
}

/// What `F`'s decoder gave for one chunk, written down: a byte for each code, then the factors as f32.
pub struct Unpacked<F>(PhantomData<F>);

impl<F: Format> Format for Unpacked<F> {
    const LEN: usize = CHUNK;
    const BYTES: usize = CHUNK + 2 * WORD;
    const BITS: usize = F::BITS;
    const SCALING: Scaling = F::SCALING;
    const SCALE_BYTES: usize = 0;
    const STREAMED: bool = false;

    #[inline(always)]
    fn units<S: Simd>(block: Block<S>) -> [S::F32; 2] {
        [block.s.splat(1.0); 2]
    }

    #[inline(always)]
    fn factors<S: Simd>(block: Block<S>, _: [S::F32; 2], _: usize) -> [S::F32; 2] {
        [block.s.as_float(block.word(CHUNK, 0)), block.s.as_float(block.word(CHUNK, 1))]
    }

    #[inline(always)]
    fn codes<S: Simd>(block: Block<S>, _: usize, step: usize) -> S::I32 {
        block.word(0, step)
    }
}
