//! The kernels that every GPU backend has. Each does one op, or several that are fused.

use baton_ir::{Activation, DType, RotaryId, StateId, Value, WeightId};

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
        result: Value,
        keeps_floats: bool,
        prepares: Option<Form>,
    },
    /// Matrices of one type on one input, which is the prepared one where the method has a form.
    Matmul {
        x: Value,
        products: Vec<Product>,
        /// Added to the only product.
        residual: Option<Value>,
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
        result: Value,
        method: AttentionMethod,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The result is in its slot already, and is only prepared.
    Itself,
    Norm(Value, Norm),
    Gated {
        gate: Value,
        up: Value,
        activation: Activation,
    },
    Add(Value, Value),
    Select(Value),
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
    pub x: Value,
    pub norm: Option<Norm>,
    pub rotary: Option<RotaryId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheWrite {
    pub keys: HeadOps,
    pub values: Value,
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

impl Kernel {
    /// The matrices that one matmul kernel takes.
    pub const MOST_PRODUCTS: usize = 3;
}
