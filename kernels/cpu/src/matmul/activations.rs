//! A matmul's input as signed bytes, with a scale for every 32. All block formats read this one form.

use crate::{
    memory::Address,
    simd::{ROUNDER, Simd},
};

pub const CHUNK: usize = 32;
/// A dot product takes four elements at a time.
pub const STEPS: usize = CHUNK / 4;
/// The rows that the tallest tile takes.
pub const BAND: usize = 4;

const LARGEST_CODE: f32 = 127.0;
/// Below this the reciprocal could overflow, and a chunk counts as zero.
const NEGLIGIBLE: f32 = 1e-35;

#[repr(C)]
pub struct Chunk {
    pub codes: [u32; STEPS],
    /// NaN if any element was NaN or infinite.
    pub scale: f32,
    /// Of the elements as they were rounded.
    pub sum: f32,
    /// For each half, what [`Simd::dot`] would give for codes of -32.
    pub half_offsets: [u32; 2],
}

/// The quantised rows of one step.
#[derive(Clone, Copy)]
pub struct Activations {
    pub start: Address,
    pub width: usize,
}

impl Activations {
    #[inline(always)]
    pub fn row(self, row: usize) -> *mut Chunk {
        self.start.at(row * (self.width / CHUNK))
    }

    /// # Safety
    /// The buffer has this row, and nothing else touches it meanwhile.
    #[inline(always)]
    pub unsafe fn quantize<S: Simd>(self, s: S, row: usize, values: &[f32]) {
        for (index, values) in values.as_chunks().0.iter().enumerate() {
            // SAFETY: the caller's promise.
            quantize_chunk(s, values, unsafe { &mut *self.row(row).add(index) });
        }
    }
}

#[inline(always)]
fn quantize_chunk<S: Simd>(s: S, values: &[f32; CHUNK], chunk: &mut Chunk) {
    let mut largest = s.splat(0.0);
    for part in values.chunks_exact(S::LANES) {
        largest = s.max(largest, s.as_float(s.and(s.as_bits(s.read(part)), s.splat_int(u32::MAX >> 1))));
    }
    let largest = s.max_lane(largest);
    let inverse = s.splat(if largest > NEGLIGIBLE { LARGEST_CODE / largest } else { 0.0 });
    let mut halves = [s.splat(0.0); 2];
    for vector in 0..CHUNK / S::LANES {
        let (at, half) = (vector * S::LANES, vector * S::LANES / (CHUNK / 2));
        let rounded = s.fma(s.read(&values[at..]), inverse, s.splat(ROUNDER));
        // SAFETY: `codes` has a byte for each of the chunk's elements.
        unsafe { s.store_low_bytes(chunk.codes.as_mut_ptr().cast::<u8>().add(at), s.as_bits(rounded)) };
        halves[half] = s.add(halves[half], s.sub(rounded, s.splat(ROUNDER)));
    }
    let (low, high) = (s.sum_lanes(halves[0]), s.sum_lanes(halves[1]));
    // A maximum can miss a NaN, but the sums cannot.
    chunk.scale = if (low + high).is_nan() { f32::NAN } else { largest * LARGEST_CODE.recip() };
    chunk.sum = (low + high) * chunk.scale;
    chunk.half_offsets = [offset(s, halves[0], low), offset(s, halves[1], high)];
}

/// `codes` are a half's, added up by lane, and `sum` is their total.
#[inline(always)]
fn offset<S: Simd>(s: S, codes: S::F32, sum: f32) -> u32 {
    const FIRST_PAIRS: [[f32; 4]; 4] = [[1.0, 1.0, 0.0, 0.0]; 4];
    let centred = |sum: f32| (ROUNDER - 32.0 * sum).to_bits().wrapping_sub(ROUNDER.to_bits());
    if !S::NARROW_SUMS {
        return centred(sum);
    }
    let first = s.sum_lanes(s.mul(codes, s.read(FIRST_PAIRS.as_flattened())));
    centred(first) & 0xFFFF | centred(sum - first) << 16
}
