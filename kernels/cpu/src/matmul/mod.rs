//! Matmuls, cut into tasks of 32 weight rows by up to 256 rows of the batch.

pub mod activations;
mod formats;
pub mod packed;
mod tile;

use std::ops::Range;

use baton_ir::DType;

use self::{
    activations::{Activations, BAND, CHUNK},
    formats::{Format, Unpacked, WithFormat, with_format},
    packed::Packed,
    tile::{PANELS, Pass, chunk_bytes},
};
use crate::{
    memory::{Address, Matrix},
    pool::Pool,
    simd::{Lookahead, Simd},
    strips::{self, STRIP, Strips},
};

/// Weight rows in a task. Matrices are padded to it.
pub const ROW_TILE: usize = STRIP;
/// Batch rows in a task.
const TALLEST_TASK: usize = 256;
/// Up to this many batch rows, decoding the weights again for each band beats writing them down.
const FEW_ROWS: usize = 16;
/// The codes that are unpacked at a time, which with their factors must stay in the nearest cache.
const UNPACKED_CODES: usize = 16 << 10;
/// How far ahead of a single pass its weights are prefetched.
const PREFETCH_BYTES: usize = 2048;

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
        pool.run(tiles * rows.div_ceil(height), &|task, workspace| {
            let (projection, tile) = self.find(task % tiles);
            let first = task / tiles * height;
            let task = Task { s, projection, tile, rows: first..rows.min(first + height) };
            let (sums, spare) = workspace.split_at_mut(TALLEST_TASK * ROW_TILE);
            with_format(projection.weight.dtype(), Integers { task: &task, x: quantized, sums, spare })
                .unwrap_or_else(|| task.floats(self.x, sums));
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

/// Made only by [`Matmuls::run`], whose caller vouches for the buffers. No two tasks have an output in common.
struct Task<'a, S> {
    s: S,
    projection: &'a Projection,
    tile: usize,
    rows: Range<usize>,
}

impl<S: Simd> Task<'_, S> {
    fn floats(&self, x: Matrix, sums: &mut [f32]) {
        let (s, weight) = (self.s, &self.projection.weight);
        let strips = Strips { start: weight.panel(self.tile), stride: weight.dtype().bytes_for(STRIP) };
        let product = strips::Product {
            strips,
            depth: weight.cols,
            rows: self.rows.len(),
            x: x.start.at(self.rows.start * x.width),
            x_stride: x.width,
            out: sums.as_mut_ptr(),
            out_stride: STRIP,
            accumulate: false,
            upcoming: strips.start.wrapping_add(if self.rows.len() > 2 {
                weight.panel_bytes()
            } else {
                PREFETCH_BYTES
            }),
        };
        // SAFETY: the panel has a strip for each column, and `sums` has room for the tallest task.
        unsafe {
            match weight.dtype() {
                DType::F16 => strips::multiply::<S, strips::F16>(s, &product),
                DType::BF16 => strips::multiply::<S, strips::Bf16>(s, &product),
                _ => strips::multiply::<S, strips::F32>(s, &product),
            }
        }
        self.emit(sums, STRIP, self.tile * STRIP, STRIP);
    }

    /// Writes `count` sums of each row to the output from `column` on, leaving out the matrix's padding.
    fn emit(&self, sums: &[f32], stride: usize, column: usize, count: usize) {
        let (s, &Projection { bias, out, .. }) = (self.s, self.projection);
        let count = count.min(out.width.saturating_sub(column));
        if count == 0 {
            return;
        }
        // SAFETY: a bias is a row as wide as the output, and is never written.
        let bias = bias.map(|bias| unsafe { &bias.row(0)[column..] });
        s.enter(
            #[inline(always)]
            move || {
                for (row, sums) in self.rows.clone().zip(sums.chunks(stride)) {
                    // SAFETY: these columns of these rows are this task's own.
                    let out = unsafe { out.part_mut(row, column, count) };
                    match bias {
                        Some(bias) => out.iter_mut().zip(sums).zip(bias).for_each(|((out, a), b)| *out = a + b),
                        None if count == S::LANES => s.write(out, s.read(sums)),
                        None => out.copy_from_slice(&sums[..count]),
                    }
                }
            },
        );
    }
}

struct Integers<'a, S> {
    task: &'a Task<'a, S>,
    x: Activations,
    sums: &'a mut [f32],
    spare: &'a mut [f32],
}

impl<S: Simd> WithFormat for Integers<'_, S> {
    type Output = ();

    fn call<F: Format>(mut self) {
        let task = self.task;
        let (pairs, width) = (ROW_TILE / S::LANES / PANELS, PANELS * S::LANES);
        for pair in task.tile * pairs..(task.tile + 1) * pairs {
            let panels = if task.rows.len() <= FEW_ROWS {
                // One from each half of the matrix: a core reads two long streams faster than one.
                let panels = [pair, pair + task.projection.tiles() * pairs];
                self.stream::<F>(panels);
                panels
            } else {
                let panels = [PANELS * pair, PANELS * pair + 1];
                self.unpack_and_reuse::<F>(panels);
                panels
            };
            for (index, panel) in panels.into_iter().enumerate() {
                task.emit(&self.sums[index * S::LANES..], width, panel * S::LANES, S::LANES);
            }
        }
    }
}

impl<S: Simd> Integers<'_, S> {
    /// For decoding: reads the weights as they are packed, while those that come next are fetched.
    fn stream<F: Format>(&mut self, panels: [usize; PANELS]) {
        let Task { s, projection: Projection { weight, .. }, ref rows, .. } = *self.task;
        let panels = panels.map(|panel| weight.panel(panel).cast_const());
        let (bands, chunks) = (rows.len().div_ceil(BAND), weight.cols / CHUNK);
        let step = chunk_bytes::<S, F>().div_ceil(bands);
        for (band, row) in rows.clone().step_by(BAND).enumerate() {
            let lead = if bands == 1 { PREFETCH_BYTES } else { weight.panel_bytes() + band * chunks * step };
            let ahead = panels.map(|panel| Lookahead { at: panel.wrapping_add(lead), step });
            let pass = self.pass(panels, weight.cols / F::LEN, row, 0, ahead);
            // SAFETY: the panels are the matrix's, and the activations may be read by whole bands.
            unsafe {
                match pass.x_stride {
                    1 => tile::multiply::<S, F, 1>(s, &pass),
                    2 => tile::multiply::<S, F, 2>(s, &pass),
                    _ => tile::multiply::<S, F, BAND>(s, &pass),
                }
            }
        }
    }

    /// For prompts: unpacks a stretch of both panels, and runs every band past it.
    fn unpack_and_reuse<F: Format>(&mut self, panels: [usize; PANELS]) {
        let Task { s, projection: Projection { weight, .. }, ref rows, .. } = *self.task;
        let stretch = UNPACKED_CODES / (PANELS * S::LANES);
        let floats = stretch / CHUNK * chunk_bytes::<S, Unpacked<F>>() / size_of::<f32>();
        for column in (0..weight.cols).step_by(stretch) {
            let len = stretch.min(weight.cols - column);
            for (panel, to) in panels.into_iter().zip(self.spare.chunks_mut(floats)) {
                let from = weight.panel(panel).wrapping_add(column / F::LEN * F::BYTES * S::LANES);
                let ahead = Lookahead { at: from.wrapping_add(PREFETCH_BYTES), step: chunk_bytes::<S, F>() };
                // SAFETY: the stretch is within the panel.
                unsafe { tile::unpack::<S, F>(s, from, len / F::LEN, ahead, to) };
            }
            let unpacked = [0, floats].map(|start| self.spare[start..].as_ptr().cast::<u8>());
            let ahead = unpacked.map(|at| Lookahead { at, step: 0 });
            for row in rows.clone().step_by(BAND) {
                let pass = self.pass(unpacked, len / CHUNK, row, column, ahead);
                // SAFETY: the panels were just written, and the activations may be read by whole bands.
                unsafe { tile::multiply::<S, Unpacked<F>, BAND>(s, &pass) };
            }
        }
    }

    fn pass(
        &mut self,
        panels: [*const u8; PANELS],
        blocks: usize,
        row: usize,
        column: usize,
        ahead: [Lookahead; PANELS],
    ) -> Pass {
        let (x, x_stride) = self.x.locate(row, column / CHUNK);
        let width = PANELS * S::LANES;
        let sums = self.sums[(row - self.task.rows.start) * width..][..BAND * width].as_mut_ptr();
        Pass { panels, blocks, x, x_stride, sums, accumulate: column > 0, ahead }
    }
}
