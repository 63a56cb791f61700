//! Fills an arena with weights. On unified memory they are packed in place. Otherwise they pass through two staging
//! buffers, of which the card copies one while the host reads and packs into the other.

use std::{mem, sync::Arc};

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
    let largest = graph.weights.iter().map(|weight| TILE_ROWS * weight.row_bytes()).fold(READ_BYTES, usize::max);
    let stage = || Stage::new(gpu, 2 * largest);
    let stages = if gpu.adapter.is_unified { None } else { Some([stage()?, stage()?]) };
    let mut uploader = Uploader { arena, stages };
    for (nth, rotary) in graph.rotaries.iter().enumerate() {
        let bytes: &[u8] = bytemuck::cast_slice(&rotary.frequencies);
        let to = uploader.arena.scratch(uploader.arena.scratch_offsets.frequencies(RotaryId(nth)));
        uploader.reach(to.part(0, bytes.len()))?.copy_from_slice(bytes);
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
        let mut floats = vec![0.0; if vector.is_some() { weight.cols } else { 0 }];
        let mut first = 0;
        while first < weight.rows {
            let end_of_part = if is_matrix { (first + 1).next_multiple_of(matrix.units_in_part) } else { weight.rows };
            let end = weight.rows.min(first + rows_a_read).min(end_of_part);
            let to = is_matrix.then(|| matrix.units(first, (end - first).next_multiple_of(TILE_ROWS)));
            let mut packed = to.map(|to| self.reach(to)).transpose()?;
            let mut keep = |bytes: &[u8]| {
                if let Some(packed) = &mut packed {
                    packing::pack(weight.dtype, weight.row_bytes(), bytes, packed);
                }
                if vector.is_some() {
                    baton_quant::dequantize(weight.dtype, bytes, &mut floats);
                }
            };
            let read = source.read(id, first..end, &mut keep);
            read.map_err(|source| BackendError::Weight { name: weight.name.clone(), source })?;
            first = end;
        }
        if let Some(to) = vector {
            self.reach(to.part(0, size_of_val(&floats[..])))?.copy_from_slice(bytemuck::cast_slice(&floats));
        }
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
