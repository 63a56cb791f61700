//! The tasks of a matrix of blocks, which the integer kernel takes two panels at a time.

use std::array::from_fn;

use super::{
    PREFETCH_BYTES, ROW_TILE, Run,
    activations::{Activations, BAND, CHUNK},
    formats::{Format, Unpacked, WithFormat},
    tile::{self, PANELS, Pass, chunk_bytes},
};
use crate::{
    simd::{Lookahead, Simd},
    strips::FEW_ROWS,
};

/// The codes that are unpacked at a time, so that they stay in a core's own caches.
const UNPACKED_CODES: usize = 32 << 10;

pub(super) struct Integers<'a, S> {
    pub run: &'a Run<'a, S>,
    pub x: Activations,
    pub spare: &'a mut [f32],
}

impl<S: Simd> WithFormat for Integers<'_, S> {
    type Output = ();

    fn call<F: Format>(mut self) {
        let (run, per_tile) = (self.run, ROW_TILE / S::LANES / PANELS);
        let (weight, few_rows) = (&run.weight, run.uses.len() <= FEW_ROWS);
        let (pairs, panel_bytes) = (weight.tiles() * per_tile, weight.cols / F::LEN * F::BYTES * S::LANES);
        let first = weight.panel(0).cast_const();
        for pair in run.tiles.start * per_tile..run.tiles.end * per_tile {
            // One from each half of the matrix, where memory is the limit: a core reads two streams faster than one.
            let indices = if few_rows { [pair, pairs + pair] } else { [PANELS * pair, PANELS * pair + 1] };
            let panels = indices.map(|index| first.wrapping_add(index * panel_bytes));
            if few_rows {
                self.stream::<F>(panels);
            } else {
                self.unpack_and_reuse::<F>(panels);
            }
            for nth in 0..PANELS {
                run.finish(nth * S::LANES, S::LANES, indices[nth] * S::LANES);
            }
        }
    }
}

impl<S: Simd> Integers<'_, S> {
    /// For decoding: reads the weights as they are packed. Several bands share the fetching of the next panels.
    #[inline]
    fn stream<F: Format>(&self, panels: [*const u8; PANELS]) {
        let (s, rows, chunks) = (self.run.s, self.run.uses.len(), self.x.width / CHUNK);
        let (bands, bytes) = (rows.div_ceil(BAND), chunk_bytes::<S, F>());
        for band in 0..bands {
            let mut pass = self.pass(panels, self.x.width / F::LEN, band, 0);
            (pass.lead, pass.pace) = match bands {
                1 => (PREFETCH_BYTES, bytes),
                _ => (chunks * (bytes + band * bytes / bands), bytes.div_ceil(bands)),
            };
            // SAFETY: the panels are the matrix's.
            unsafe {
                match rows - band * BAND {
                    1 => tile::multiply::<S, F, 1>(s, &pass),
                    2 => tile::multiply::<S, F, 2>(s, &pass),
                    _ => tile::multiply::<S, F, BAND>(s, &pass),
                }
            }
        }
    }

    /// For prompts: unpacks a stretch of both panels, and runs every band past it.
    fn unpack_and_reuse<F: Format>(&mut self, panels: [*const u8; PANELS]) {
        let (s, stretch) = (self.run.s, UNPACKED_CODES / (PANELS * S::LANES));
        let floats = stretch / CHUNK * chunk_bytes::<S, Unpacked<F>>() / size_of::<f32>();
        for column in (0..self.x.width).step_by(stretch) {
            let len = stretch.min(self.x.width - column);
            for (panel, to) in panels.into_iter().zip(self.spare.chunks_mut(floats)) {
                let from = panel.wrapping_add(column / F::LEN * F::BYTES * S::LANES);
                let ahead = Lookahead { at: from.wrapping_add(PREFETCH_BYTES), step: chunk_bytes::<S, F>() };
                // SAFETY: the stretch is within the panel.
                unsafe { tile::unpack::<S, F>(s, from, len / F::LEN, ahead, to) };
            }
            let unpacked = [0, floats].map(|start| self.spare[start..].as_ptr().cast::<u8>());
            for band in 0..self.run.uses.len().div_ceil(BAND) {
                // SAFETY: the panels were just written.
                unsafe { tile::multiply::<S, Unpacked<F>, BAND>(s, &self.pass(unpacked, len / CHUNK, band, column)) };
            }
        }
    }

    /// A band of too few rows repeats its last.
    #[inline]
    fn pass(&self, panels: [*const u8; PANELS], blocks: usize, band: usize, column: usize) -> Pass {
        let uses = &self.run.uses[band * BAND..];
        let x =
            from_fn(|row| self.x.row(uses[row.min(uses.len() - 1)].input).wrapping_add(column / CHUNK).cast_const());
        let sums = self.run.sums.wrapping_add(band * BAND * ROW_TILE);
        Pass { panels, blocks, x, sums, accumulate: column > 0, lead: 0, pace: 0 }
    }
}
