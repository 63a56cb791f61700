//! The tasks of a matrix of blocks, which the integer kernel takes two panels at a time.

use std::array::from_fn;

use super::{
    PREFETCH_BYTES, ROW_TILE, Run,
    activations::{Activations, CHUNK},
    formats::{
        Format, Kind, WithFormat,
        unpacked::{Unpacked, unpack},
    },
    tile::{self, BAND, PANELS, Pass, chunk_bytes},
};
use crate::{
    simd::{self, Simd},
    strips::FEW_ROWS,
};

/// The codes that are unpacked at a time, so that they stay in a core's own caches.
const UNPACKED_CODES: usize = 32 << 10;
/// The same for few rows, where memory should be read at an even pace.
const BRIEFLY_UNPACKED_CODES: usize = 8 << 10;

type Unpack<S> = unsafe fn(S, *const u8, &mut [f32]);

pub(super) struct Integers<'a, S> {
    pub run: &'a Run<'a, S>,
    pub x: Activations,
    pub spare: &'a mut [f32],
}

/// The two panels of a tile.
struct Pair {
    panels: [*const u8; PANELS],
    /// Where their results go.
    columns: [usize; PANELS],
    /// The bytes from each to the one that is read after it.
    stride: usize,
}

impl<S: Simd> WithFormat for Integers<'_, S> {
    type Output = ();

    fn call<F: Format>(mut self) {
        let (run, per_tile) = (self.run, ROW_TILE / S::LANES / PANELS);
        let (first, pairs) = (run.weight.panel(0).cast_const(), run.weight.tiles() * per_tile);
        let (panel_bytes, few_rows) = (self.x.width / F::Kind::LEN * F::BYTES * S::LANES, run.uses.len() <= FEW_ROWS);
        for pair in run.tiles.start * per_tile..run.tiles.end * per_tile {
            // One from each half of the matrix, where memory is the limit: a core reads two streams faster than one.
            let (indices, step) = if few_rows { ([pair, pairs + pair], 1) } else { ([2 * pair, 2 * pair + 1], 2) };
            let pair = Pair {
                panels: indices.map(|index| first.wrapping_add(index * panel_bytes)),
                columns: indices.map(|index| index * S::LANES),
                stride: step * panel_bytes,
            };
            // Paths that don't unroll gain nothing from a fused kernel.
            if const { S::UNROLLS && F::FUSED_ROWS > 0 } && run.uses.len() <= F::FUSED_ROWS {
                self.stream::<F>(&pair);
            } else {
                self.unpack_and_reuse::<F::Kind>(&pair, F::BYTES * S::LANES, unpack::<S, F>);
            }
        }
    }
}

impl<S: Simd> Integers<'_, S> {
    /// For decoding: reads the weights as they are packed. Several bands share the fetching of the next panels.
    #[inline]
    fn stream<F: Format>(&self, pair: &Pair) {
        let (chunks, bytes) = (self.x.width / CHUNK, chunk_bytes::<S, F>());
        let bands = self.run.uses.len().div_ceil(BAND);
        for band in 0..bands {
            let mut pass = self.pass::<F::Kind>(pair.panels, self.x.width / F::Kind::LEN, band, 0);
            (pass.lead, pass.pace) = match bands {
                1 => (PREFETCH_BYTES, bytes),
                _ => (chunks * (bytes + band * bytes / bands), bytes.div_ceil(bands)),
            };
            // SAFETY: the panels are the matrix's.
            unsafe { self.multiply::<F>(&pass, band) };
            self.finish(pair, band);
        }
    }

    /// Unpacks a stretch of both panels, and runs every band past it. Each band asks for its share of the next stretch.
    #[inline(never)]
    fn unpack_and_reuse<K: Kind>(&mut self, pair: &Pair, block_bytes: usize, unpack: Unpack<S>) {
        let (rows, width) = (self.run.uses.len(), self.x.width);
        let codes = if rows <= FEW_ROWS { BRIEFLY_UNPACKED_CODES } else { UNPACKED_CODES };
        let (stretch, bands) = (width.min(codes / (PANELS * S::LANES)), rows.div_ceil(BAND));
        let share = if rows <= FEW_ROWS { 0 } else { (stretch / K::LEN * block_bytes).div_ceil(bands) };
        for column in (0..width).step_by(stretch) {
            let (blocks, is_last) = (stretch.min(width - column) / K::LEN, column + stretch >= width);
            let floats = blocks * Unpacked::<K>::BYTES * S::LANES / size_of::<f32>();
            for (panel, to) in pair.panels.into_iter().zip(self.spare.chunks_mut(floats)) {
                // SAFETY: the stretch is within the panel.
                unsafe { unpack(self.run.s, panel.wrapping_add(column / K::LEN * block_bytes), to) };
            }
            let unpacked = [0, floats].map(|start| self.spare[start..].as_ptr().cast::<u8>());
            let next = if is_last { pair.stride } else { (column + stretch) / K::LEN * block_bytes };
            for band in 0..bands {
                pair.panels.iter().for_each(|panel| simd::prefetch(panel.wrapping_add(next + band * share), share));
                // SAFETY: the panels were just written.
                unsafe { self.multiply::<Unpacked<K>>(&self.pass::<K>(unpacked, blocks, band, column), band) };
                if is_last {
                    self.finish(pair, band);
                }
            }
        }
    }

    /// Band by band, so that the next one's work hides the stores.
    #[inline]
    fn finish(&self, pair: &Pair, band: usize) {
        let uses = band * BAND..self.run.uses.len().min((band + 1) * BAND);
        for nth in 0..PANELS {
            self.run.finish(uses.clone(), nth * S::LANES, S::LANES, pair.columns[nth]);
        }
    }

    /// A band of three rows repeats its last.
    #[inline]
    fn pass<K: Kind>(&self, panels: [*const u8; PANELS], blocks: usize, band: usize, column: usize) -> Pass {
        let uses = &self.run.uses[band * BAND..];
        let x = from_fn(|row| self.x.at(K::LEN, uses[row.min(uses.len() - 1)].input, column).cast_const());
        let sums = self.run.sums.wrapping_add(band * BAND * ROW_TILE);
        Pass { panels, blocks, x, sums, accumulate: column > 0, lead: 0, pace: 0 }
    }

    /// Only the tiles that a format can meet are compiled.
    #[inline]
    unsafe fn multiply<F: Format>(&self, pass: &Pass, band: usize) {
        let (s, rows) = (self.run.s, self.run.uses.len() - band * BAND);
        // SAFETY: the caller vouches for the panels, and the pass has a whole band of rows.
        unsafe {
            if const { F::FUSED_ROWS == 1 } || rows == 1 {
                tile::multiply::<S, F, 1>(s, pass);
            } else if const { S::UNROLLS } && rows == 2 {
                tile::multiply::<S, F, 2>(s, pass);
            } else {
                tile::multiply::<S, F, BAND>(s, pass);
            }
        }
    }
}
