//! Turns a kernel into a launch: a function of `device/kernels.hip`, its arguments and a grid of workgroups.

mod attention;
mod experts;
mod matmul;
mod recurrent;
mod rowwise;

use baton_gpu::{Bucket, Dispatch, Extent, Kernel, Places, StepTable, Variant, View};
use baton_ir::{Columns, Graph, Value, WeightId};

use crate::driver::Range;

pub(crate) struct Launch {
    pub kernel: String,
    pub lanes: usize,
    pub arguments: Arguments,
    pub grid: [usize; 3],
}

/// A stream runs one kernel at a time, so no dispatch has to ask to wait.
pub(crate) fn launches(
    graph: &Graph,
    places: &Places<Range>,
    bucket: Bucket,
    variant: Variant,
) -> Vec<(Dispatch, Launch)> {
    let launcher = Launcher { graph, places, bucket, variant };
    let with_launch = |dispatch: Dispatch| {
        let launch = launcher.launch(&dispatch.kernel);
        (dispatch, launch)
    };
    baton_gpu::dispatches(graph, &places.slots, bucket, variant).into_iter().map(with_launch).collect()
}

/// A kernel's struct, member by member. Each lies at a multiple of its size, as in C.
#[derive(Default)]
pub(crate) struct Arguments(Vec<u8>);

impl Arguments {
    /// With the padding that ends the struct.
    pub fn bytes(&self) -> Vec<u8> {
        Arguments(self.0.clone()).addresses([]).0
    }

    /// Also ends a struct within the struct, since each of those has an address.
    fn addresses<const N: usize>(mut self, addresses: [usize; N]) -> Arguments {
        self.0.resize(self.0.len().next_multiple_of(size_of::<u64>()), 0);
        self.0.extend(addresses.into_iter().flat_map(|address| (address as u64).to_le_bytes()));
        self
    }

    fn counts<const N: usize>(mut self, counts: [usize; N]) -> Arguments {
        self.0.extend(counts.into_iter().flat_map(|count| (count as u32).to_le_bytes()));
        self
    }

    fn floats<const N: usize>(mut self, floats: [f32; N]) -> Arguments {
        self.0.extend(floats.into_iter().flat_map(f32::to_le_bytes));
        self
    }

    fn view(self, Rows { address, stride, period, len }: Rows) -> Arguments {
        self.addresses([address]).counts([stride, period, len]).addresses([])
    }
}

/// `View` in `values.h`.
#[derive(Clone, Copy, Default)]
struct Rows {
    address: usize,
    stride: usize,
    period: usize,
    len: usize,
}

impl Rows {
    /// For a kernel that only wants the address.
    fn at(address: usize) -> Rows {
        Rows { address, ..Rows::default() }
    }
}

struct Launcher<'a> {
    graph: &'a Graph,
    places: &'a Places<Range>,
    bucket: Bucket,
    variant: Variant,
}

impl Launcher<'_> {
    fn launch(&self, kernel: &Kernel) -> Launch {
        match *kernel {
            Kernel::Embed { table, result } => self.embed(table, result),
            Kernel::Rowwise { source, residual, result, keeps_floats, prepares } => {
                self.rowwise(source, residual, result, keeps_floats, prepares)
            }
            Kernel::Matmul { x, ref products, residual, method } => self.matmul(x, None, products, residual, method),
            Kernel::Experts { x, route, ref products, method } => self.matmul(x, Some(route), products, None, method),
            Kernel::Route { logits, bias, routing, result } => self.route(logits, bias, routing, result),
            Kernel::Group { route, method } => self.group(route, method),
            Kernel::Heads { queries, cache } => self.heads(queries, cache),
            Kernel::Attention { q, state, scale, growth, sinks, result, method } => {
                self.attention([q, result], state, (scale, growth), sinks, method)
            }
            Kernel::Convolve { x, weight, bias, state, result } => self.convolve(x, weight, bias, state, result),
            Kernel::Recur { x, decay, rule, state, result } => self.recur(x, decay, rule, state, result),
        }
    }

    fn slot(&self, value: Value) -> usize {
        self.places.slot(value).address()
    }

    fn view(&self, view: View) -> Rows {
        let Columns { period, start, len } = view.columns(self.graph);
        let address = self.places.slot(view.of).part(start * size_of::<f32>(), 0).address();
        Rows { address, stride: self.width(view.of), period, len }
    }

    /// Zero for none.
    fn vector(&self, id: impl Into<Option<WeightId>>) -> usize {
        id.into().and_then(|id| self.places.vector(id)).map_or(0, Range::address)
    }

    fn scratch(&self, offset: usize) -> usize {
        self.places.scratch(offset).address()
    }

    fn step(&self) -> usize {
        self.scratch(self.places.scratch_offsets.step_table)
    }

    /// Where the step's table says how many rows `value` has.
    fn row_count(&self, value: Value) -> usize {
        self.step() + StepTable::count_offset(self.graph.shape(value).rows)
    }

    fn most_rows(&self, value: Value) -> usize {
        self.bucket.count(self.graph.shape(value).rows)
    }

    fn width(&self, value: Value) -> usize {
        self.graph.shape(value).width
    }
}
