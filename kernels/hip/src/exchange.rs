//! What crosses the bus, through pinned memory: weights, a step's table and inputs, and its outputs.

use std::sync::Arc;

use baton_gpu::{Extent, Places, StepTable, upload};
use baton_ir::{BackendError, Batch, Graph, Rows};

use crate::driver::{Gpu, Pinned, Range, Stream};

pub(crate) struct Exchange {
    table: StepTable,
    /// The step's table, and then the graph's inputs.
    inward: Vec<(Range, Pinned)>,
    /// With the bytes of the latest step.
    outward: Vec<(Range, Pinned, usize)>,
}

impl Exchange {
    pub fn new(gpu: &Arc<Gpu>, graph: &Graph, places: &Places<Range>) -> Result<Exchange, BackendError> {
        let twin = |range: Range| Pinned::new(gpu, range.bytes());
        let inward = [places.scratch(places.scratch_offsets.step_table)].into_iter();
        let inward = inward.chain(graph.inputs().map(|input| places.slot(input)));
        let outward = graph.outputs.iter().map(|&output| places.slot(output));
        Ok(Exchange {
            table: StepTable::default(),
            inward: inward.map(|range| twin(range).map(|twin| (range, twin))).collect::<Result<_, _>>()?,
            outward: outward.map(|range| twin(range).map(|twin| (range, twin, 0))).collect::<Result<_, _>>()?,
        })
    }

    pub fn send(
        &mut self,
        stream: &mut Stream,
        graph: &Graph,
        batch: &Batch,
        inputs: &[&[f32]],
    ) -> Result<(), BackendError> {
        let table: &[u8] = bytemuck::cast_slice(self.table.describe(batch, graph.groups.len()));
        let inputs = inputs.iter().map(|input| bytemuck::cast_slice(input));
        self.inward.iter_mut().zip([table].into_iter().chain(inputs)).try_for_each(|((range, twin), bytes)| {
            twin.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
            stream.upload(twin, 0, range.part(0, bytes.len()))
        })
    }

    /// Waits for the step.
    pub fn receive(&mut self, stream: &mut Stream, graph: &Graph, batch: &Batch) -> Result<(), BackendError> {
        for ((range, twin, filled), shape) in self.outward.iter_mut().zip(graph.outputs.iter().map(|&v| graph.shape(v)))
        {
            *filled =
                size_of::<f32>() * shape.width * if shape.rows == Rows::All { batch.rows() } else { batch.selected() };
            stream.download(range.part(0, *filled), twin)?;
        }
        stream.wait()
    }

    pub fn output(&self, index: usize) -> &[f32] {
        let (_, twin, filled) = &self.outward[index];
        bytemuck::cast_slice(&twin.bytes()[..*filled])
    }
}

pub(crate) struct Stage(Stream, Pinned);

impl Stage {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Stage, BackendError> {
        Ok(Stage(Stream::new(gpu)?, Pinned::new(gpu, len)?))
    }
}

impl upload::Stage<Range> for Stage {
    fn bytes(&mut self) -> &mut [u8] {
        self.1.bytes_mut()
    }

    fn send(&mut self, copies: &[(usize, Range)]) -> Result<(), BackendError> {
        copies.iter().try_for_each(|&(offset, to)| self.0.upload(&self.1, offset, to))
    }

    fn wait(&mut self) -> Result<(), BackendError> {
        self.0.wait()
    }
}
