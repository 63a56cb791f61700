//! Gets a step's table and inputs to the device, and its outputs back.
//!
//! On unified memory the host uses the arena itself. A card has a twin of each of those ranges in host memory, and
//! copies just the bytes that the step fills.

use std::sync::Arc;

use baton_gpu::StepTable;
use baton_ir::{BackendError, Batch, Graph, PageCopy, Rows};

use crate::{
    arena::Arena,
    budget::Purpose,
    driver::{Buffer, CommandBuffer, Commands, Gpu, Range},
};

pub(crate) struct Exchange {
    table: StepTable,
    /// The step's table, and then the graph's inputs.
    inward: Vec<Port>,
    outward: Vec<Port>,
    before: CommandBuffer,
    after: CommandBuffer,
}

struct Port {
    on_device: Range,
    twin: Option<Buffer>,
    /// The bytes of the latest step.
    filled: usize,
}

impl Port {
    /// The filled part on the device, and in the twin.
    fn ends(&self) -> Option<(Range, Range)> {
        self.twin.as_ref().map(|twin| (self.on_device.part(0, self.filled), twin.whole().part(0, self.filled)))
    }
}

impl Exchange {
    pub fn new(gpu: &Arc<Gpu>, graph: &Graph, arena: &Arena, commands: &Commands) -> Result<Exchange, BackendError> {
        let port = |on_device: Range| {
            let twin = (!gpu.adapter.is_unified).then(|| Buffer::new(gpu, on_device.len, Purpose::Host));
            Ok::<_, BackendError>(Port { on_device, twin: twin.transpose()?, filled: 0 })
        };
        let inputs = graph.inputs().map(|input| arena.slot(input));
        let inward = [arena.scratch(arena.scratch_offsets.step_table)].into_iter().chain(inputs);
        Ok(Exchange {
            table: StepTable::default(),
            inward: inward.map(port).collect::<Result<_, _>>()?,
            outward: graph.outputs.iter().map(|&output| port(arena.slot(output))).collect::<Result<_, _>>()?,
            before: commands.allocate()?,
            after: commands.allocate()?,
        })
    }

    pub fn write(&mut self, graph: &Graph, arena: &mut Arena, batch: &Batch, inputs: &[&[f32]]) {
        let table: &[u8] = bytemuck::cast_slice(self.table.describe(batch, graph.groups.len()));
        let contents = [table].into_iter().chain(inputs.iter().map(|input| bytemuck::cast_slice(input)));
        for (port, bytes) in self.inward.iter_mut().zip(contents) {
            port.filled = bytes.len();
            let to = match &mut port.twin {
                Some(twin) => twin.bytes_mut(twin.whole()),
                None => arena.bytes_mut(port.on_device),
            };
            to.expect("a port is mapped")[..bytes.len()].copy_from_slice(bytes);
        }
        for (port, &output) in self.outward.iter_mut().zip(&graph.outputs) {
            let shape = graph.shape(output);
            let rows = if shape.rows == Rows::All { batch.rows() } else { batch.selected() };
            port.filled = rows * shape.width * size_of::<f32>();
        }
    }

    /// The copies that go before and after the step's kernels, if there are any.
    pub fn record(
        &self,
        graph: &Graph,
        arena: &Arena,
        pages: &[PageCopy],
        commands: &Commands,
    ) -> Result<[Option<CommandBuffer>; 2], BackendError> {
        let has_twins = self.inward[0].twin.is_some();
        let (before, after) =
            ((has_twins || !pages.is_empty()).then_some(self.before), has_twins.then_some(self.after));
        if let Some(before) = before {
            commands.record(before, |recorder| {
                recorder.full_barrier();
                self.inward.iter().filter_map(Port::ends).for_each(|(device, host)| recorder.copy(host, device));
                for copy in pages.iter().filter(|copy| copy.from != copy.to) {
                    for pool in arena.pools(graph, copy.group) {
                        let [from, to] = [copy.from, copy.to].map(|id| pool.units(id.0 as usize, 1));
                        recorder.copy(from, to);
                    }
                    // The next copy may read this one's page.
                    recorder.full_barrier();
                }
            })?;
        }
        if let Some(after) = after {
            commands.record(after, |recorder| {
                self.outward.iter().filter_map(Port::ends).for_each(|(device, host)| recorder.copy(device, host));
                recorder.full_barrier();
            })?;
        }
        Ok([before, after])
    }

    pub fn output<'a>(&'a self, arena: &'a Arena, index: usize) -> &'a [f32] {
        let Port { on_device, twin, filled } = &self.outward[index];
        let bytes = twin.as_ref().map_or_else(|| arena.bytes(*on_device), |twin| twin.bytes(twin.whole()));
        bytemuck::cast_slice(&bytes.expect("a port is mapped")[..*filled])
    }
}
