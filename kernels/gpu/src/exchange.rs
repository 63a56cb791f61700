//! Gets a step's tables and inputs to the card and its outputs back, each through a staging buffer.
//!
//! The copies are as long as the bucket's largest step needs, so they are recorded and submitted with its kernels.

use baton_ir::{BackendError, Batch, Candidate, Capacity, Graph, Rows, Value};

use crate::{Bucket, Buffer, Command, Driver, Extent, Location, Places, StepTable, candidates, scratch};

pub(crate) struct Exchange<D: Driver> {
    table: StepTable,
    step_table: Port<D>,
    last_rows_table: Port<D>,
    inputs: Vec<Port<D>>,
    outputs: Vec<Port<D>>,
    candidates: Port<D>,
    /// Of the latest step.
    rows: usize,
    selected: usize,
}

struct Port<D: Driver> {
    on_card: D::Range,
    staging: D::Buffer,
}

impl<D: Driver> Port<D> {
    fn new(driver: &D, on_card: D::Range) -> Result<Port<D>, BackendError> {
        Ok(Port { on_card, staging: driver.allocate(on_card.bytes(), Location::Host)? })
    }

    /// The first `len` bytes, or all that there are: on the host, and on the card.
    fn ends(&self, len: usize) -> [D::Range; 2] {
        [self.staging.whole(), self.on_card].map(|range| range.part(0, len.min(self.on_card.bytes())))
    }

    fn bytes(&self) -> &[u8] {
        self.staging.bytes(self.staging.whole()).expect("the host reaches a staging buffer")
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.staging.bytes_mut(self.staging.whole()).expect("the host reaches a staging buffer")
    }

    fn fill(&mut self, bytes: &[u8]) {
        self.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
    }
}

impl<D: Driver> Exchange<D> {
    pub fn new(
        driver: &D,
        graph: &Graph,
        capacity: &Capacity,
        places: &Places<D::Range>,
    ) -> Result<Self, BackendError> {
        let of_value = |value| Port::new(driver, places.slot(value));
        let in_scratch = |offset, len| Port::new(driver, places.scratch(offset).part(0, len));
        let offsets = places.scratch_offsets;
        let candidate_bytes = capacity.selected.min(candidates::MOST_ROWS) * candidates::ROW_BYTES;
        Ok(Exchange {
            table: StepTable::default(),
            step_table: Port::new(driver, places.scratch(offsets.step_table))?,
            last_rows_table: in_scratch(offsets.last_rows_table, offsets.step_table - offsets.last_rows_table)?,
            inputs: graph.inputs().map(of_value).collect::<Result<_, _>>()?,
            outputs: graph.outputs.iter().copied().map(of_value).collect::<Result<_, _>>()?,
            candidates: in_scratch(scratch::PARTIALS, candidate_bytes)?,
            rows: 0,
            selected: 0,
        })
    }

    pub fn write(&mut self, graph: &Graph, batch: &Batch, bucket: Bucket, inputs: &[&[f32]]) {
        self.rows = batch.rows();
        self.selected = batch.selected();
        self.step_table.fill(bytemuck::cast_slice(self.table.describe(batch, graph.groups.len())));
        if bucket.last_rows.is_some() {
            self.last_rows_table.fill(bytemuck::cast_slice(self.table.describe_last_rows(batch)));
        }
        self.inputs.iter_mut().zip(inputs).for_each(|(port, input)| port.fill(bytemuck::cast_slice(input)));
    }

    pub fn uploads<'a>(&self, graph: &Graph, bucket: Bucket) -> Vec<Command<'a, D::Range>> {
        let pages = StepTable::page_bytes(bucket.most_tiles(), graph.groups.len(), bucket.depth);
        let mut ends = vec![self.step_table.ends(StepTable::entry_bytes(bucket.rows) + pages)];
        ends.extend(bucket.last_rows.map(|rows| self.last_rows_table.ends(StepTable::entry_bytes(rows))));
        ends.extend(self.inputs.iter().zip(graph.inputs()).map(|(port, input)| port.ends(bytes(graph, input, bucket))));
        ends.into_iter().map(|[from, to]| Command::Copy { from, to }).collect()
    }

    pub fn downloads<'a>(&self, graph: &Graph, bucket: Bucket) -> Vec<Command<'a, D::Range>> {
        let of_output = |(port, &output): (&Port<D>, _)| port.ends(bytes(graph, output, bucket.tail()));
        let ends = match bucket.has_candidates {
            true => vec![self.candidates.ends(bucket.selected * candidates::ROW_BYTES)],
            false => self.outputs.iter().zip(&graph.outputs).map(of_output).collect(),
        };
        ends.into_iter().map(|[to, from]| Command::Copy { from, to }).collect()
    }

    /// Once the outputs of a step that dropped rows have arrived, puts the rows that it kept back in their places.
    pub fn spread_last_rows(&mut self, graph: &Graph) {
        for (port, shape) in self.outputs.iter_mut().zip(graph.outputs.iter().map(|&output| graph.shape(output))) {
            let len = shape.width * size_of::<f32>();
            for (row, origin) in self.table.origins().enumerate().rev().filter(|_| shape.rows == Rows::All) {
                port.bytes_mut().copy_within(row * len..(row + 1) * len, origin * len);
            }
        }
    }

    pub fn output(&self, graph: &Graph, index: usize) -> &[f32] {
        let shape = graph.shape(graph.outputs[index]);
        let rows = if shape.rows == Rows::All { self.rows } else { self.selected };
        bytemuck::cast_slice(&self.outputs[index].bytes()[..rows * shape.width * size_of::<f32>()])
    }

    pub fn candidates(&self, row: usize, found: &mut Vec<Candidate>) -> Option<f32> {
        let bytes = self.candidates.bytes().chunks_exact(candidates::ROW_BYTES).take(self.selected).nth(row)?;
        candidates::read(bytemuck::cast_slice(bytes), found)
    }
}

fn bytes(graph: &Graph, value: Value, bucket: Bucket) -> usize {
    bucket.count(graph.shape(value).rows) * graph.shape(value).width * size_of::<f32>()
}
