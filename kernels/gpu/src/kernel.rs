//! The kernels that every GPU backend has. Each does one op, or several that are fused.

use baton_ir::{
    Activation, Columns, DType, DeltaHeads, Function, Graph, RecurrenceId, RotaryId, Routing, ScaleGrowth, ScanHeads,
    StateId, Value, WeightId,
};

/// The values that share a scale in [`Form::Bytes`].
pub(crate) const GROUP: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Kernel {
    Embed {
        table: WeightId,
        result: Value,
    },
    /// Computes `result` row by row. It may go to its slot, to the prepared input, or to both.
    Rowwise {
        source: Source,
        /// Added to what the source gives.
        residual: Option<Value>,
        result: Value,
        keeps_floats: bool,
        prepares: Option<Prepared>,
    },
    /// Matrices of one type on one input, which is the prepared one where the method has a form.
    Matmul {
        x: Value,
        products: Vec<Product>,
        /// Added to the only product.
        residual: Option<Value>,
        method: MatmulMethod,
    },
    Route {
        logits: Value,
        bias: Option<WeightId>,
        routing: Routing,
        result: Value,
    },
    /// Sorts a route's pairs into bundles of as many as a workgroup of `method` takes. `experts.rs` has the layout.
    Group {
        route: Value,
        method: MatmulMethod,
    },
    /// Like `Matmul`, with experts' matrices of one type and shape. It reads the grouping where the method needs one.
    Experts {
        x: Value,
        route: Value,
        products: Vec<Product>,
        method: MatmulMethod,
    },
    /// Norms and rotates queries into the value beside them, and does the same to keys on their way to the cache.
    Heads {
        queries: Option<(HeadOps, Value)>,
        cache: Option<CacheWrite>,
    },
    /// Over keys and values that are already in the cache.
    Attention {
        q: Value,
        state: StateId,
        scale: f32,
        growth: Option<ScaleGrowth>,
        sinks: Option<WeightId>,
        result: Value,
        method: AttentionMethod,
    },
    /// Tile by tile. A sequence's first tile reads its state, and leaves the new one.
    Convolve {
        x: View,
        weight: WeightId,
        bias: Option<WeightId>,
        state: RecurrenceId,
        result: Value,
    },
    /// Takes each sequence's state through all its rows, in the workgroups of its first tile.
    Recur {
        x: Value,
        decay: Decay,
        rule: Rule,
        state: RecurrenceId,
        result: Value,
    },
}

/// A value, or a slice that is read in place: element `i` of a row is at `i / len * period + start + i % len`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub of: Value,
    pub columns: Option<Columns>,
}

impl View {
    pub fn whole(of: Value) -> View {
        View { of, columns: None }
    }

    /// All of a row, where it is no slice.
    pub fn columns(self, graph: &Graph) -> Columns {
        let width = graph.shape(self.of).width;
        self.columns.unwrap_or(Columns { period: width, start: 0, len: width })
    }

    pub fn width(self, graph: &Graph) -> usize {
        let Columns { period, len, .. } = self.columns(graph);
        graph.shape(self.of).width / period * len
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// A slice, or the result itself where that is only prepared.
    Copy(View),
    Norm(View, Norm),
    Gated {
        gate: View,
        up: View,
        activation: Activation,
    },
    Add(Value, Value),
    Select(Value),
    Map(View, Function),
    Combine {
        x: Value,
        route: Value,
    },
    /// Joins the parts of an attention that was split.
    Merge {
        splits: usize,
        head_dim: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub weight: WeightId,
    pub eps: f32,
}

/// A matmul's input, as rows of `cols`. Where each of a row's experts has an input of its own, that is a row a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prepared {
    pub form: Form,
    pub cols: usize,
}

/// How a matmul's input is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// 8 bits, with a scale for each 32.
    Bytes,
    /// 15 bits in a coarse and a fine byte, with a scale for each 32.
    BytePairs,
    /// f16, with a scale for each row.
    Halves,
}

impl Form {
    pub fn has_group_scales(self) -> bool {
        self != Form::Halves
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Product {
    pub weight: WeightId,
    pub bias: Option<WeightId>,
    pub result: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatmulMethod {
    /// One pass over the weights for up to this many rows.
    Matvec {
        rows: usize,
    },
    /// Integer dot products, or f32 for float weights.
    Tiles,
    Cooperative,
}

impl MatmulMethod {
    /// Whether experts are reached through [`Kernel::Group`], and not straight from the route.
    pub fn needs_grouping(self) -> bool {
        self != MatmulMethod::Matvec { rows: 1 }
    }

    /// `None` where it reads f32.
    pub fn form(self, dtype: DType) -> Option<Form> {
        match self {
            MatmulMethod::Cooperative => Some(Form::Halves),
            _ if dtype.block_len() == 1 => None,
            // A layer rounds four times, and at 8 bits that can cost one row over 2%. A single row waits for memory,
            // which leaves time for twice the dot products.
            MatmulMethod::Matvec { rows: 1 } => Some(Form::BytePairs),
            _ => Some(Form::Bytes),
        }
    }
}

/// What is done to each head of `x`, in this order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeadOps {
    pub x: View,
    pub norm: Option<Norm>,
    pub rotary: Option<RotaryId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheWrite {
    pub keys: HeadOps,
    pub values: View,
    pub state: StateId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionMethod {
    /// Each row alone. With more than one split of its context, the result is partial until it is merged.
    Rows {
        splits: usize,
    },
    Tiles,
    Cooperative,
}

/// A head keeps `exp(rate * softplus(step + bias))` of its state at each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decay {
    pub step: View,
    pub bias: WeightId,
    pub rate: WeightId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Delta { beta: View, heads: DeltaHeads, eps: f32 },
    Scan { skip: WeightId, heads: ScanHeads },
}

impl Kernel {
    /// The matrices that one matmul kernel takes.
    pub const MOST_PRODUCTS: usize = 3;
}
