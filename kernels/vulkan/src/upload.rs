//! Fills an arena with weights. On unified memory they are packed in place. Otherwise they pass through two staging
//! buffers, of which the card copies one while the host reads and packs into the other.

use std::{mem, sync::Arc};

use baton_gpu::codebooks;
use baton_ir::{BackendError, Graph, RotaryId, WeightId, WeightSource};

use crate::{
    arena::Arena,
    budget::Purpose,
    driver::{Buffer, CommandBuffer, Commands, Gpu, Range},
    packing::{self, TILE_ROWS},
};

/// How much of a weight is asked for at a time.
const READ_BYTES: usize = 4 << 20;

pub(crate) fn upload(
    gpu: &Arc<Gpu>,
    graph: &Graph,
    arena: &mut Arena,
    source: &dyn WeightSource,
) -> Result<(), BackendError> {
    // A staging buffer takes any tile, or any vector as f32.
    let of_weight =
        |id| (TILE_ROWS * graph.weight(id).row_bytes()).max(arena.vector(id).map_or(0, |vector| vector.len));
    let largest = (0..graph.weights.len()).map(WeightId).map(of_weight).fold(READ_BYTES, usize::max);
    let stage = || Stage::new(gpu, 2 * largest);
    let stages = if gpu.adapter.is_unified { None } else { Some([stage()?, stage()?]) };
    let mut uploader = Uploader { arena, stages };
    uploader.put(uploader.arena.scratch(0), &codebooks::bytes())?;
    for (nth, rotary) in graph.rotaries.iter().enumerate() {
        let to = uploader.arena.scratch(uploader.arena.scratch_offsets.frequencies(RotaryId(nth)));
        uploader.put(to, bytemuck::cast_slice(&rotary.frequencies))?;
    }
    (0..graph.weights.len()).try_for_each(|id| uploader.weight(graph, WeightId(id), source))?;
    for stage in uploader.stages.iter_mut().flatten() {
        stage.send()?;
        stage.commands.wait()?;
    }
    Ok(())
}

struct Uploader<'a> {
    arena: &'a mut Arena,
    /// The first is being filled.
    stages: Option<[Stage; 2]>,
}

impl Uploader<'_> {
    fn weight(&mut self, graph: &Graph, id: WeightId, source: &dyn WeightSource) -> Result<(), BackendError> {
        let (weight, matrix) = (graph.weight(id), self.arena.matrix(id).clone());
        let rows_a_read = (READ_BYTES / weight.row_bytes() / TILE_ROWS).max(1) * TILE_ROWS;
        let is_matrix = !matrix.parts.is_empty();
        let vector = self.arena.vector(id);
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
            let mut packed = to.map(|to| self.reach(to)).transpose()?;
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
        vector.map_or(Ok(()), |to| self.put(to, bytemuck::cast_slice(&floats)))
    }

    /// At the start of `to`.
    fn put(&mut self, to: Range, bytes: &[u8]) -> Result<(), BackendError> {
        self.reach(to.part(0, bytes.len()))?.copy_from_slice(bytes);
        Ok(())
    }

    /// Memory whose contents end up in `to`.
    fn reach(&mut self, to: Range) -> Result<&mut [u8], BackendError> {
        let Some([filling, other]) = &mut self.stages else {
            return Ok(self.arena.bytes_mut(to).expect("unified memory is mapped"));
        };
        if filling.filled + to.len > filling.buffer.whole().len {
            filling.send()?;
            mem::swap(filling, other);
            filling.commands.wait()?;
        }
        let from = filling.buffer.whole().part(filling.filled, to.len);
        filling.filled += to.len;
        filling.copies.push((from, to));
        Ok(filling.buffer.bytes_mut(from).expect("host memory is mapped"))
    }
}

struct Stage {
    commands: Commands,
    command_buffer: CommandBuffer,
    buffer: Buffer,
    filled: usize,
    copies: Vec<(Range, Range)>,
}

impl Stage {
    fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Stage, BackendError> {
        let (commands, buffer) = (Commands::new(gpu)?, Buffer::new(gpu, len, Purpose::Host)?);
        Ok(Stage { command_buffer: commands.allocate()?, commands, buffer, filled: 0, copies: Vec::new() })
    }

    fn send(&mut self) -> Result<(), BackendError> {
        if self.copies.is_empty() {
            return Ok(());
        }
        self.filled = 0;
        self.commands.record(self.command_buffer, |to| self.copies.drain(..).for_each(|(a, b)| to.copy(a, b)))?;
        self.commands.start([self.command_buffer])
    }
}
