//! Fills a program's memory with its weights and tables, in place or through staging.

use std::mem;

use baton_ir::{BackendError, Graph, RotaryId, WeightId, WeightSource};

use crate::{
    Extent, Places, codebooks,
    packing::{self, TILE_ROWS},
};

/// How much of a weight is asked for at a time.
const READ_BYTES: usize = 4 << 20;

pub trait Writable<R: Extent> {
    /// Memory whose contents end up in `to`.
    fn reach(&mut self, to: R) -> Result<&mut [u8], BackendError>;

    /// At the start of `to`.
    fn put(&mut self, to: R, bytes: &[u8]) -> Result<(), BackendError> {
        self.reach(to.part(0, bytes.len()))?.copy_from_slice(bytes);
        Ok(())
    }
}

/// Host memory that the card can copy from.
pub trait Stage<R> {
    fn bytes(&mut self) -> &mut [u8];
    /// Starts copies, each from an offset in the stage.
    fn send(&mut self, copies: &[(usize, R)]) -> Result<(), BackendError>;
    fn wait(&mut self) -> Result<(), BackendError>;
}

pub fn fill<R: Extent>(
    graph: &Graph,
    places: &Places<R>,
    source: &dyn WeightSource,
    memory: &mut impl Writable<R>,
) -> Result<(), BackendError> {
    memory.put(places.scratch(0), &codebooks::bytes())?;
    for (nth, rotary) in graph.rotaries.iter().enumerate() {
        let to = places.scratch(places.scratch_offsets.frequencies(RotaryId(nth)));
        memory.put(to, bytemuck::cast_slice(&rotary.frequencies))?;
    }
    (0..graph.weights.len()).try_for_each(|id| fill_weight(graph, places, WeightId(id), source, memory))
}

/// The card copies from one stage while the host reads and packs into another. `stage` makes one of a given length.
pub fn fill_through_stages<R: Extent, S: Stage<R>>(
    graph: &Graph,
    places: &Places<R>,
    source: &dyn WeightSource,
    stage: impl Fn(usize) -> Result<S, BackendError>,
) -> Result<(), BackendError> {
    // A stage takes any tile, or any vector as f32.
    let of_weight = |id| (TILE_ROWS * graph.weight(id).row_bytes()).max(places.vector(id).map_or(0, R::bytes));
    let len = 2 * (0..graph.weights.len()).map(WeightId).map(of_weight).fold(READ_BYTES, usize::max);
    let mut staging = Staging { filling: stage(len)?, other: stage(len)?, filled: 0, copies: Vec::new() };
    fill(graph, places, source, &mut staging)?;
    staging.swap()?;
    staging.other.wait()
}

fn fill_weight<R: Extent>(
    graph: &Graph,
    places: &Places<R>,
    id: WeightId,
    source: &dyn WeightSource,
    memory: &mut impl Writable<R>,
) -> Result<(), BackendError> {
    let (weight, matrix) = (graph.weight(id), places.matrix(id));
    let rows_a_read = (READ_BYTES / weight.row_bytes() / TILE_ROWS).max(1) * TILE_ROWS;
    let is_matrix = !matrix.parts.is_empty();
    let vector = places.vector(id);
    let mut floats = vec![0.0; if vector.is_some() { weight.elements() } else { 0 }];
    let expert_rows = weight.rows / graph.experts(id);
    let mut first = 0;
    while first < weight.rows {
        let (expert, in_expert) = (first / expert_rows, first % expert_rows);
        let packed_row = expert * expert_rows.next_multiple_of(TILE_ROWS) + in_expert;
        let left_in_part =
            if is_matrix { matrix.units_in_part - packed_row % matrix.units_in_part } else { weight.rows };
        let end = first + rows_a_read.min(expert_rows - in_expert).min(left_in_part);
        let to = is_matrix.then(|| matrix.units(packed_row, (end - first).next_multiple_of(TILE_ROWS)));
        let mut packed = to.map(|to| memory.reach(to)).transpose()?;
        let mut keep = |bytes: &[u8]| {
            if let Some(packed) = &mut packed {
                packing::pack(weight.dtype, weight.row_bytes(), bytes, packed);
            }
            if vector.is_some() {
                baton_quant::dequantize(weight.dtype, bytes, &mut floats[first * weight.cols..end * weight.cols]);
            }
        };
        let read = source.read(id, first..end, &mut keep);
        read.map_err(|source| BackendError::Weight { name: weight.name.clone(), source })?;
        first = end;
    }
    vector.map_or(Ok(()), |to| memory.put(to, bytemuck::cast_slice(&floats)))
}

struct Staging<R, S> {
    filling: S,
    other: S,
    filled: usize,
    copies: Vec<(usize, R)>,
}

impl<R, S: Stage<R>> Staging<R, S> {
    fn swap(&mut self) -> Result<(), BackendError> {
        self.filling.send(&mem::take(&mut self.copies))?;
        mem::swap(&mut self.filling, &mut self.other);
        self.filled = 0;
        self.filling.wait()
    }
}

impl<R: Extent, S: Stage<R>> Writable<R> for Staging<R, S> {
    fn reach(&mut self, to: R) -> Result<&mut [u8], BackendError> {
        if self.filled + to.bytes() > self.filling.bytes().len() {
            self.swap()?;
        }
        let start = self.filled;
        self.filled += to.bytes();
        self.copies.push((start, to));
        Ok(&mut self.filling.bytes()[start..self.filled])
    }
}
