//! The integer kernel. A tile is two panels of weights by up to four rows of activations.
//!
//! A lane holds one weight row, so nothing is summed across lanes. Each step multiplies four codes of every lane by
//! the same four activations. A chunk's integer sums are exact and join the float sums in order, so a result is the
//! same from any tile, packed or unpacked.

use std::{array::from_fn, mem};

use super::{
    ROW_TILE,
    activations::{BAND, CHUNK, Chunk, STEPS},
    formats::{Block, Format, Scaling, Unpacked},
};
use crate::simd::{self, Lookahead, Simd};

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
pub struct Pass {
    pub panels: [*const u8; PANELS],
    pub blocks: usize,
    /// Each row's first chunk.
    pub x: [*const Chunk; BAND],
    /// Takes a vector for each panel, in rows of [`ROW_TILE`].
    pub sums: *mut f32,
    /// Whether the sums start from what is there.
    pub accumulate: bool,
    /// Prefetching starts this many bytes into each panel, and moves on by `pace` with each chunk.
    pub lead: usize,
    pub pace: usize,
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
            let (&Pass { panels, blocks, x, .. }, mut at) = (pass, 0);
            let mut ahead = panels.map(|panel| Lookahead { at: panel.wrapping_add(pass.lead), step: pass.pace });
            let mut sums = [[s.splat(0.0); PANELS]; R];
            // SAFETY: the caller's promise.
            unsafe {
                if pass.accumulate {
                    pass.each_sum(
                        &mut sums,
                        #[inline(always)]
                        |sum, place| *sum = s.load(place),
                    );
                }
                for index in 0..blocks {
                    let blocks = [Block::new::<F>(s, panels[0], index), Block::new::<F>(s, panels[1], index)];
                    let units = [F::units(blocks[0]), F::units(blocks[1])];
                    for round in 0..F::LEN / CHUNK / period::<F, R>() {
                        unrolled!(S, offset in [0 1 2 3 4 5 6 7] below period::<F, R>(), {
                            let x: [*const Chunk; R] = from_fn(|row| x[row].wrapping_add(at));
                            prefetch::<S, F, R>(&mut ahead, x);
                            let chunk = round * period::<F, R>() + offset;
                            add_chunk::<S, F, R>(s, blocks, units, chunk, x.map(|x| &*x), &mut sums);
                            at += 1;
                        });
                    }
                }
                pass.each_sum(
                    &mut sums,
                    #[inline(always)]
                    |sum, place| s.store(place, *sum),
                );
            }
        },
    );
}

impl Pass {
    #[inline(always)]
    fn each_sum<V, const R: usize>(&self, sums: &mut [[V; PANELS]; R], visit: impl Fn(&mut V, *mut f32)) {
        for row in 0..R {
            for panel in 0..PANELS {
                visit(
                    &mut sums[row][panel],
                    self.sums.wrapping_add(row * ROW_TILE + panel * size_of::<V>() / size_of::<f32>()),
                );
            }
        }
    }
}

/// Asks for whichever side is not in the nearest cache already.
#[inline(always)]
fn prefetch<S: Simd, F: Format, const R: usize>(weights: &mut [Lookahead; PANELS], x: [*const Chunk; R]) {
    const CHUNKS_AHEAD: usize = 4;
    if F::STREAMED {
        weights[0].advance(chunk_bytes::<S, F>());
        weights[1].advance(chunk_bytes::<S, F>());
    } else {
        for x in x {
            simd::prefetch(x.wrapping_add(CHUNKS_AHEAD).cast(), size_of::<Chunk>());
        }
    }
}

/// Chunks to unroll. Constant shifts make a decoder shorter, but a taller tile soon outgrows the instruction cache.
const fn period<F: Format, const R: usize>() -> usize {
    if R == 1 || F::PERIOD < 4 { F::PERIOD } else { 4 }
}

/// A chunk has a part for each scale.
const fn parts<F: Format>() -> usize {
    if matches!(F::SCALING, Scaling::Halves) { 2 } else { 1 }
}

#[inline(always)]
fn add_chunk<S: Simd, F: Format, const R: usize>(
    s: S,
    blocks: [Block<S>; PANELS],
    units: [[S::F32; 2]; PANELS],
    chunk: usize,
    x: [&Chunk; R],
    sums: &mut [[S::F32; PANELS]; R],
) {
    unrolled!(S, part in [0 1] below parts::<F>(), {
        let dots = dots::<S, F, R>(s, blocks, chunk, part, x);
        let factors = [F::factors(blocks[0], units[0], chunk), F::factors(blocks[1], units[1], chunk)];
        add_scaled::<S, F, R>(s, &dots, factors, part, x, sums);
    });
}

#[inline(always)]
fn add_scaled<S: Simd, F: Format, const R: usize>(
    s: S,
    dots: &[[S::I32; PANELS]; R],
    factors: [[S::F32; 2]; PANELS],
    part: usize,
    x: [&Chunk; R],
    sums: &mut [[S::F32; PANELS]; R],
) {
    let bias = if F::BITS == 8 && S::UNSIGNED_BYTES { 128.0 } else { 0.0 };
    for row in 0..R {
        let scale = s.splat(x[row].scale);
        let x_sum = s.splat(x[row].sum);
        for panel in 0..PANELS {
            let (dot, sum) = (s.to_float(dots[row][panel]), &mut sums[row][panel]);
            let term = match F::SCALING {
                Scaling::WithMinimum => {
                    *sum = s.fma(x_sum, factors[panel][1], *sum);
                    s.mul(dot, scale)
                }
                Scaling::Halves => s.mul(dot, scale),
                Scaling::Centred { zero: 0 } if bias == 0.0 => s.mul(dot, scale),
                Scaling::Centred { zero } => s.fma(dot, scale, s.mul(x_sum, s.splat(-bias - f32::from(zero)))),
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
    x: [&Chunk; R],
) -> [[S::I32; PANELS]; R] {
    let steps = const { STEPS / parts::<F>() };
    // A step adds two products of less than 2^(bits + 7) to a narrow sum, which holds less than 2^15. Starting from
    // the offsets centres the codes, which takes a bit off. The sums may wrap on the way.
    let bits = if F::SCALING == Scaling::Halves { F::BITS - 1 } else { F::BITS };
    let run = if S::NARROW_SUMS && F::BITS < 8 { steps.min(128 >> bits) } else { steps };
    let zeros = [[s.splat_int(0); PANELS]; R];
    let (mut totals, mut running) = (zeros, zeros);
    if F::SCALING == Scaling::Halves {
        for row in 0..R {
            running[row] = [s.splat_int(x[row].half_offsets[part]); PANELS];
        }
    }
    unrolled!(S, index in [0 1 2 3 4 5 6 7] below STEPS / parts::<F>(), {
        add_step::<S, F, R>(s, blocks, chunk, part * steps + index, x, &mut running);
        if (index + 1).is_multiple_of(run) {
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
    x: [&Chunk; R],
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
            let sum = mem::replace(&mut running[row][panel], s.splat_int(0));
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
                let [first, second] = F::factors(block, F::units(block), chunk);
                s.write(&mut to[STEPS * S::LANES..], first);
                s.write(&mut to[(STEPS + 1) * S::LANES..], second);
            }
        },
    );
}
