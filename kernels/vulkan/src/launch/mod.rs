//! Turns a kernel into what a dispatch needs: a pipeline, its arguments and a grid of workgroups.

mod attention;
mod experts;
mod matmul;
mod recurrent;
mod rowwise;

use baton_gpu::{Bucket, Dispatch, Kernel, StepTable, Variant, View, Work};
use baton_ir::{Columns, DType, Graph, GroupId, Value, WeightId};

use crate::{
    arena::{Arena, MOST_PARTS, Parted},
    shader::{Shader, Specialised},
};

/// What a lane loads at a time. Rows of other lengths take a slower path.
const LANE_VALUES: usize = 8;

pub(crate) struct Launch {
    pub pipeline: Specialised,
    pub arguments: Arguments,
    pub grid: [usize; 3],
}

/// The launches of one dispatch: more than one only where a matrix has parts.
pub(crate) struct Step {
    pub launches: Vec<Launch>,
    pub kernel: Kernel,
    pub waits: bool,
    pub work: Work,
}

pub(crate) fn steps(graph: &Graph, arena: &Arena, bucket: Bucket, variant: Variant) -> Vec<Step> {
    let launcher = Launcher { graph, arena, bucket, variant };
    let step = |Dispatch { kernel, waits, work }| Step { launches: launcher.launches(&kernel), kernel, waits, work };
    baton_gpu::dispatches(graph, &arena.slots, bucket, variant).into_iter().map(step).collect()
}

/// Push constants, in the order in which the shader declares them. Addresses come first, so nothing is padded.
#[derive(Default)]
pub(crate) struct Arguments(pub Vec<u8>);

impl Arguments {
    fn addresses(mut self, addresses: &[u64]) -> Arguments {
        self.0.extend_from_slice(bytemuck::cast_slice(addresses));
        self
    }

    fn counts(mut self, counts: &[usize]) -> Arguments {
        self.0.extend(counts.iter().flat_map(|&count| (count as u32).to_ne_bytes()));
        self
    }

    fn floats(mut self, floats: &[f32]) -> Arguments {
        self.0.extend_from_slice(bytemuck::cast_slice(floats));
        self
    }

    fn operands(self, operands: &[Operand]) -> Arguments {
        operands.iter().fold(self, |so_far, each| so_far.addresses(&[each.address]).counts(&[each.period, each.len]))
    }

    /// `pool`, `pages_in_part` and `state_group`.
    fn pool(self, pool: &Parted, group: GroupId) -> Arguments {
        let parts: [u64; MOST_PARTS] = std::array::from_fn(|nth| pool.parts.get(nth).map_or(0, |part| part.address));
        self.addresses(&parts).counts(&[pool.units_in_part, group.0])
    }
}

/// The shaders' `View`.
#[derive(Clone, Copy, Default)]
struct Operand {
    /// Of the element at `start`.
    address: u64,
    start: usize,
    period: usize,
    len: usize,
}

impl Operand {
    /// What must be multiples of 8 for it to be read 8 values at a time.
    fn lengths(&self) -> [usize; 3] {
        [self.start, self.period, self.len]
    }
}

struct Launcher<'a> {
    graph: &'a Graph,
    arena: &'a Arena,
    bucket: Bucket,
    variant: Variant,
}

impl Launcher<'_> {
    fn launches(&self, kernel: &Kernel) -> Vec<Launch> {
        match *kernel {
            Kernel::Embed { table, result } => self.embed(table, result),
            Kernel::Rowwise { source, residual, result, keeps_floats, prepares } => {
                vec![self.rowwise(source, residual, result, keeps_floats, prepares)]
            }
            Kernel::Matmul { x, ref products, residual, method } => self.matmul(x, products, residual, method),
            Kernel::Heads { queries, cache } => vec![self.heads(queries, cache)],
            Kernel::Attention { q, state, scale, growth, sinks, result, method } => {
                vec![self.attention(q, state, (scale, growth), sinks, result, method)]
            }
            Kernel::Route { logits, bias, routing, result } => vec![self.route(logits, bias, routing, result)],
            Kernel::Group { route, method } => vec![self.group(route, method)],
            Kernel::Experts { x, route, ref products, method } => self.experts(x, route, products, method),
            Kernel::Convolve { x, weight, bias, state, result } => vec![self.convolve(x, weight, bias, state, result)],
            Kernel::Recur { x, decay, rule, state, result } => vec![self.recur(x, decay, rule, state, result)],
        }
    }

    /// `lengths` are those of the rows that it reads 8 values at a time.
    fn pipeline(&self, shader: Shader, lanes: usize, dtype: DType, lengths: &[usize], own: &[usize]) -> Specialised {
        Specialised {
            shader,
            lanes: lanes as u32,
            subgroup: self.variant.subgroup,
            dtype,
            is_aligned: lengths.iter().all(|len| len.is_multiple_of(LANE_VALUES)),
            own: own.iter().map(|&constant| constant as u32).collect(),
        }
    }

    fn slot(&self, value: Value) -> u64 {
        self.arena.slot(value).address
    }

    fn slot_from(&self, value: Value, element: usize) -> u64 {
        self.slot(value) + (element * size_of::<f32>()) as u64
    }

    fn operand(&self, view: View) -> Operand {
        let Columns { period, start, len } = view.columns(self.graph);
        Operand { address: self.slot_from(view.of, start), start, period, len }
    }

    /// Zero for none.
    fn vector(&self, id: Option<WeightId>) -> u64 {
        id.and_then(|id| self.arena.vector(id)).map_or(0, |vector| vector.address)
    }

    fn vector_from(&self, id: WeightId, element: usize) -> u64 {
        self.vector(Some(id)) + (element * size_of::<f32>()) as u64
    }

    fn scratch(&self, offset: usize) -> u64 {
        self.arena.scratch(offset).address
    }

    fn batch(&self) -> u64 {
        self.scratch(self.arena.scratch_offsets.step_table)
    }

    fn prepared(&self) -> u64 {
        self.scratch(self.arena.scratch_offsets.prepared)
    }

    /// Where the step's table says how many rows `value` has.
    fn row_count(&self, value: Value) -> u64 {
        self.scratch(self.row_count_offset(value))
    }

    fn row_count_offset(&self, value: Value) -> usize {
        self.arena.scratch_offsets.step_table + StepTable::count_offset(self.graph.shape(value).rows)
    }

    fn most_rows(&self, value: Value) -> usize {
        self.bucket.count(self.graph.shape(value).rows)
    }
}
