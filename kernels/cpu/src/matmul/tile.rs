//! The integer kernel. A tile is two panels of weights by up to four rows of activations.
//!
//! A lane holds one weight row, so nothing is summed across lanes. Each step multiplies four codes of every lane by
//! the same four activations. A chunk's integer sums are exact and join the float sums in order, so a result is the
//! same from any tile, packed or unpacked.

use super::{
    activations::{CHUNK, Chunk, STEPS},
    formats::{Block, Format, Scaling, Unpacked},
};
use crate::simd::{Lookahead, Simd};

pub const PANELS: usize = 2;

/// A loop over a constant count, written out so that the body sees its index as a constant. The list reaches the
/// largest count. A function could not do this without compiling the copies that are never run.
macro_rules! unrolled {
    ($simd:ty, $index:ident in [$($value:literal)*] below $count:expr, $body:expr) => {
        if const { <$simd>::UNROLLS } {
            $(if const { $value < $count } {
                let $index: usize = $value;
                $body;
            })*
        } else {
            for $index in 0..$count {
                $body;
            }
        }
    };
}

/// One run of a tile along its panels.
#[derive(Clone, Copy)]
pub struct Pass {
    pub panels: [*const u8; PANELS],
    pub blocks: usize,
    /// The first row's first chunk. The other rows' follow it, and the next ones come `x_stride` later.
    pub x: *const Chunk,
    pub x_stride: usize,
    /// For each row, a vector of sums for each panel.
    pub sums: *mut f32,
    /// Whether the sums start from what they hold.
    pub accumulate: bool,
    /// Advanced once a chunk.
    pub ahead: [Lookahead; PANELS],
}

/// The bytes of a panel that go with one chunk, on average.
pub const fn chunk_bytes<S: Simd, F: Format>() -> usize {
    F::BYTES * S::LANES * CHUNK / F::LEN
}

/// # Safety
/// Everything that `pass` describes is valid for `R` rows.
pub unsafe fn multiply<S: Simd, F: Format, const R: usize>(s: S, pass: &Pass) {
    s.enter(
        #[inline(always)]
        move || {
            let Pass { panels, blocks, mut x, x_stride, accumulate, mut ahead, .. } = *pass;
            // SAFETY: the caller's promise.
            unsafe {
                let stored = pass.sums.cast::<[[S::F32; PANELS]; R]>();
                let mut sums = if accumulate { stored.read_unaligned() } else { [[s.splat(0.0); PANELS]; R] };
                for index in 0..blocks {
                    let blocks = [Block::new::<F>(s, panels[0], index), Block::new::<F>(s, panels[1], index)];
                    for round in 0..F::LEN / CHUNK / period::<F, R>() {
                        unrolled!(S, offset in [0 1 2 3] below period::<F, R>(), {
                            ahead[0].advance(chunk_bytes::<S, F>());
                            ahead[1].advance(chunk_bytes::<S, F>());
                            let chunk = round * period::<F, R>() + offset;
                            unrolled!(S, part in [0 1] below parts::<F>(), {
                                add_part::<S, F, R>(s, blocks, chunk, part, &*x.cast(), &mut sums);
                            });
                            x = x.wrapping_add(x_stride);
                        });
                    }
                }
                stored.write_unaligned(sums);
            }
        },
    );
}

/// Chunks to unroll. With one row the decoder is most of the work, and constant shifts make it shorter.
const fn period<F: Format, const R: usize>() -> usize {
    if R == 1 { F::PERIOD } else { 1 }
}

/// A chunk has a part for each scale.
const fn parts<F: Format>() -> usize {
    if matches!(F::SCALING, Scaling::CentredHalves { .. }) { 2 } else { 1 }
}

#[inline(always)]
fn add_part<S: Simd, F: Format, const R: usize>(
    s: S,
    blocks: [Block<S>; PANELS],
    chunk: usize,
    part: usize,
    x: &[Chunk; R],
    sums: &mut [[S::F32; PANELS]; R],
) {
    let bias = if F::BITS == 8 && S::UNSIGNED_BYTES { 128.0 } else { 0.0 };
    let dots = dots::<S, F, R>(s, blocks, chunk, part, x);
    let factors = [F::factors(blocks[0], chunk), F::factors(blocks[1], chunk)];
    for row in 0..R {
        let scale = s.splat(x[row].scale);
        let x_sum = s.splat(if parts::<F>() == 1 { x[row].sum } else { x[row].half_sums[part] });
        for panel in 0..PANELS {
            let (dot, sum) = (s.to_float(dots[row][panel]), &mut sums[row][panel]);
            let term = match F::SCALING {
                Scaling::WithMinimum => {
                    *sum = s.fma(x_sum, factors[panel][1], *sum);
                    s.mul(dot, scale)
                }
                Scaling::Centred { zero: 0 } if bias == 0.0 => s.mul(dot, scale),
                Scaling::Centred { zero } | Scaling::CentredHalves { zero } => {
                    s.fma(dot, scale, s.mul(x_sum, s.splat(-bias - f32::from(zero))))
                }
            };
            *sum = s.fma(term, factors[panel][part], *sum);
        }
    }
}

#[inline(always)]
fn dots<S: Simd, F: Format, const R: usize>(
    s: S,
    blocks: [Block<S>; PANELS],
    chunk: usize,
    part: usize,
    x: &[Chunk; R],
) -> [[S::I32; PANELS]; R] {
    let steps = const { STEPS / parts::<F>() };
    // A step adds two products of less than 2^(BITS + 7) to a narrow sum, which holds less than 2^15.
    let run = if S::NARROW_SUMS && F::BITS < 8 { steps.min(128 >> F::BITS) } else { steps };
    let zeros = [[s.splat_int(0); PANELS]; R];
    let (mut totals, mut running) = (zeros, zeros);
    unrolled!(S, index in [0 1 2 3 4 5 6 7] below STEPS / parts::<F>(), {
        add_step::<S, F, R>(s, blocks, chunk, part * steps + index, x, &mut running);
        if (index + 1) % run == 0 {
            flush::<S, F, R>(s, &mut running, &mut totals);
        }
    });
    totals
}

#[inline(always)]
fn add_step<S: Simd, F: Format, const R: usize>(
    s: S,
    blocks: [Block<S>; PANELS],
    chunk: usize,
    step: usize,
    x: &[Chunk; R],
    running: &mut [[S::I32; PANELS]; R],
) {
    let codes = [F::codes(blocks[0], chunk, step), F::codes(blocks[1], chunk, step)];
    for row in 0..R {
        let x = s.splat_int(x[row].codes[step]);
        for panel in 0..PANELS {
            let (sum, codes) = (&mut running[row][panel], codes[panel]);
            *sum = if const { F::BITS == 8 } { s.dot_bytes(*sum, codes, x) } else { s.dot(*sum, codes, x) };
        }
    }
}

#[inline(always)]
fn flush<S: Simd, F: Format, const R: usize>(
    s: S,
    running: &mut [[S::I32; PANELS]; R],
    totals: &mut [[S::I32; PANELS]; R],
) {
    for row in 0..R {
        for panel in 0..PANELS {
            let sum = std::mem::replace(&mut running[row][panel], s.splat_int(0));
            totals[row][panel] = s.add_int(totals[row][panel], if F::BITS == 8 { sum } else { s.widen(sum) });
        }
    }
}

/// Decodes blocks of a panel into the [`Unpacked`] form.
///
/// # Safety
/// `panel` has that many blocks.
pub unsafe fn unpack<S: Simd, F: Format>(s: S, panel: *const u8, blocks: usize, mut ahead: Lookahead, to: &mut [f32]) {
    s.enter(
        #[inline(always)]
        move || {
            let chunks = F::LEN / CHUNK;
            let floats = Unpacked::<F>::BYTES / size_of::<f32>() * S::LANES;
            for (index, to) in to[..blocks * chunks * floats].chunks_exact_mut(floats).enumerate() {
                // SAFETY: the caller's promise.
                let (block, chunk) = (unsafe { Block::new::<F>(s, panel, index / chunks) }, index % chunks);
                ahead.advance(chunk_bytes::<S, F>());
                for step in 0..STEPS {
                    s.write(&mut to[step * S::LANES..], s.as_float(F::codes(block, chunk, step)));
                }
                let [first, second] = F::factors(block, chunk);
                s.write(&mut to[STEPS * S::LANES..], first);
                s.write(&mut to[(STEPS + 1) * S::LANES..], second);
            }
        },
    );
}
