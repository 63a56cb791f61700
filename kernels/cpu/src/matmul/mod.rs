//! Matmuls, cut into tasks of 32 weight rows by up to 256 rows of the batch.

pub mod activations;
mod formats;
pub mod packed;
mod tile;

use std::{ops::Range, slice};

use baton_ir::DType;

use self::{
    activations::{Activations, BAND, CHUNK},
    formats::{Format, Unpacked, WithFormat, with_format},
    packed::Packed,
    tile::{PANELS, Pass, Target, chunk_bytes},
};
use crate::{
    memory::{Address, Matrix},
    pool::Pool,
    simd::{Lookahead, Simd},
    strips::{self, FEW_ROWS, STRIP, Strips},
};

/// Weight rows in a task. Matrices are padded to it.
pub const ROW_TILE: usize = STRIP;
/// Batch rows in a task.
const TALLEST_TASK: usize = 256;
/// The codes that are unpacked at a time, so that they stay in a core's own caches.
const UNPACKED_CODES: usize = 32 << 10;
/// The same for the columns of a float panel.
const DECODED_COLUMNS: usize = 1024;
/// How far ahead of a single pass its weights are prefetched.
const PREFETCH_BYTES: usize = 3072;

/// `out = x * transpose(weight) + bias`.
pub struct Projection {
    pub weight: Packed,
    pub bias: Option<Matrix>,
    pub out: Matrix,
}

impl Projection {
    fn tiles(&self) -> usize {
        self.weight.rows.div_ceil(ROW_TILE)
    }
}

/// Projections of one input, which run as one job.
pub struct Matmuls {
    pub x: Matrix,
    /// Holds `x` as [`Activations`], if any of the weights is quantised.
    pub quantized: Address,
    pub projections: Vec<Projection>,
}

impl Matmuls {
    /// # Safety
    /// The buffers are alive and have `rows` rows, no output shares memory with another buffer, and nothing else runs.
    pub unsafe fn run<S: Simd>(&self, s: S, pool: &mut Pool, rows: usize) {
        let tiles: usize = self.projections.iter().map(Projection::tiles).sum();
        let height = rows.div_ceil(rows.div_ceil(TALLEST_TASK)).next_multiple_of(BAND);
        let quantized = Activations { start: self.quantized, rows, width: self.x.width };
        pool.run_ranges(tiles * rows.div_ceil(height), &|mut tasks, workspace| {
            let (edges, spare) = workspace.split_at_mut(TALLEST_TASK * ROW_TILE);
            while !tasks.is_empty() {
                let (projection, tile) = self.find(tasks.start % tiles);
                let (first, count) = (tasks.start / tiles * height, tasks.len().min(projection.tiles() - tile));
                let (tiles, rows) = (tile..tile + count, first..rows.min(first + height));
                let run = Run { s, projection, tiles, rows, edges: edges.as_mut_ptr() };
                with_format(projection.weight.dtype(), Integers { run: &run, x: quantized, spare })
                    .unwrap_or_else(|| run.floats(self.x, spare));
                tasks.start += count;
            }
        });
    }

    fn find(&self, mut tile: usize) -> (&Projection, usize) {
        for projection in &self.projections {
            match tile.checked_sub(projection.tiles()) {
                Some(rest) => tile = rest,
                None => return (projection, tile),
            }
        }
        unreachable!("tasks are counted from the projections")
    }
}

/// Consecutive tasks of one projection. Made only by [`Matmuls::run`], whose caller vouches for the buffers.
struct Run<'a, S> {
    s: S,
    projection: &'a Projection,
    tiles: Range<usize>,
    rows: Range<usize>,
    /// Room for a task's sums. Panels that reach into the matrix's padding write here.
    edges: *mut f32,
}

impl<S: Simd> Run<'_, S> {
    fn floats(&self, x: Matrix, spare: &mut [f32]) {
        let (s, weight, rows) = (self.s, &self.projection.weight, self.rows.len());
        let stride = weight.dtype().bytes_for(STRIP);
        let stretch = if rows <= FEW_ROWS { weight.cols } else { DECODED_COLUMNS };
        let lead = if rows <= 2 { PREFETCH_BYTES } else { stretch * stride };
        for tile in self.tiles.clone() {
            let target = self.target(tile * STRIP, STRIP, 0);
            for column in (0..weight.cols).step_by(stretch) {
                let start = weight.panel(tile).wrapping_add(column * stride);
                let product = strips::Product {
                    strips: Strips { start, stride },
                    depth: stretch.min(weight.cols - column),
                    rows,
                    x: x.start.at(self.rows.start * x.width + column),
                    x_stride: x.width,
                    out: target.start,
                    out_stride: target.stride,
                    accumulate: column > 0,
                    upcoming: [lead, lead + stride].map(|lead| start.wrapping_add(lead).cast_const()),
                    pace: 2 * stride,
                };
                // SAFETY: the panel has a strip for each column, and the target is this task's own.
                unsafe {
                    match weight.dtype() {
                        DType::F16 => strips::multiply_decoded::<S, strips::F16>(s, &product, spare),
                        DType::BF16 => strips::multiply_decoded::<S, strips::Bf16>(s, &product, spare),
                        _ => strips::multiply::<S, strips::F32>(s, &product),
                    }
                }
            }
            self.finish(target, tile * STRIP, STRIP);
        }
    }

    /// The place for `count` columns of each row. `nth` tells apart those of one task that are in use together.
    #[inline]
    fn target(&self, column: usize, count: usize, nth: usize) -> Target {
        let out = self.projection.out;
        if column + count <= out.width {
            Target { start: out.start.at(self.rows.start * out.width + column), stride: out.width }
        } else {
            Target { start: self.edges.wrapping_add(nth * count), stride: ROW_TILE }
        }
    }

    /// Moves sums from an edge to the output, and adds the bias.
    #[inline]
    fn finish(&self, target: Target, column: usize, count: usize) {
        let Projection { bias, out, .. } = *self.projection;
        let kept = count.min(out.width.saturating_sub(column));
        if kept == 0 || (kept == count && bias.is_none()) {
            return;
        }
        for (index, row) in self.rows.clone().enumerate() {
            // SAFETY: these columns of these rows are this task's own, and a bias is as wide as the output.
            unsafe {
                let out = out.part_mut(row, column, kept);
                if kept < count {
                    out.copy_from_slice(slice::from_raw_parts(target.start.add(index * target.stride), kept));
                }
                if let Some(bias) = bias {
                    out.iter_mut().zip(&bias.row(0)[column..]).for_each(|(out, bias)| *out += bias);
                }
            }
        }
    }
}

struct Integers<'a, S> {
    run: &'a Run<'a, S>,
    x: Activations,
    spare: &'a mut [f32],
}

impl<S: Simd> WithFormat for Integers<'_, S> {
    type Output = ();

    fn call<F: Format>(mut self) {
        let (run, per_tile) = (self.run, ROW_TILE / S::LANES / PANELS);
        let (weight, few_rows) = (&run.projection.weight, run.rows.len() <= FEW_ROWS);
        let (pairs, panel_bytes) = (run.projection.tiles() * per_tile, weight.cols / F::LEN * F::BYTES * S::LANES);
        let first = weight.panel(0).cast_const();
        for pair in run.tiles.start * per_tile..run.tiles.end * per_tile {
            // One from each half of the matrix, where memory is the limit: a core reads two streams faster than one.
            let indices = if few_rows { [pair, pairs + pair] } else { [PANELS * pair, PANELS * pair + 1] };
            let panels = indices.map(|index| first.wrapping_add(index * panel_bytes));
            let targets = [0, 1].map(|nth| run.target(indices[nth] * S::LANES, S::LANES, nth));
            if few_rows {
                self.stream::<F>(panels, targets);
            } else {
                self.unpack_and_reuse::<F>(panels, targets);
            }
            for nth in 0..PANELS {
                run.finish(targets[nth], indices[nth] * S::LANES, S::LANES);
            }
        }
    }
}

impl<S: Simd> Integers<'_, S> {
    /// For decoding: reads the weights as they are packed. Several bands share the fetching of the next panels.
    #[inline]
    fn stream<F: Format>(&self, panels: [*const u8; PANELS], targets: [Target; PANELS]) {
        let (s, bands, chunks) = (self.run.s, self.run.rows.len().div_ceil(BAND), self.x.width / CHUNK);
        let bytes = chunk_bytes::<S, F>();
        for band in 0..bands {
            let mut pass = self.pass(panels, self.x.width / F::LEN, targets, band, 0);
            (pass.lead, pass.pace) = match bands {
                1 => (PREFETCH_BYTES, bytes),
                _ => (chunks * (bytes + band * bytes / bands), bytes.div_ceil(bands)),
            };
            // SAFETY: the panels are the matrix's, and the activations may be read by whole bands.
            unsafe {
                match pass.rows {
                    1 => tile::multiply::<S, F, 1>(s, &pass),
                    2 => tile::multiply::<S, F, 2>(s, &pass),
                    _ => tile::multiply::<S, F, BAND>(s, &pass),
                }
            }
        }
    }

    /// For prompts: unpacks a stretch of both panels, and runs every band past it.
    fn unpack_and_reuse<F: Format>(&mut self, panels: [*const u8; PANELS], targets: [Target; PANELS]) {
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
            for band in 0..self.run.rows.len().div_ceil(BAND) {
                let pass = self.pass(unpacked, len / CHUNK, targets, band, column);
                // SAFETY: the panels were just written, and the activations may be read by whole bands.
                unsafe { tile::multiply::<S, Unpacked<F>, BAND>(s, &pass) };
            }
        }
    }

    #[inline]
    fn pass(
        &self,
        panels: [*const u8; PANELS],
        blocks: usize,
        targets: [Target; PANELS],
        band: usize,
        column: usize,
    ) -> Pass {
        let (x, rows) = self.x.locate(self.run.rows.start + band * BAND, column / CHUNK);
        let down = |Target { start, stride }| Target { start: start.wrapping_add(band * BAND * stride), stride };
        Pass { panels, blocks, x, rows, targets: targets.map(down), accumulate: column > 0, lead: 0, pace: 0 }
    }
}
