//! The graph: what one device computes for a batch.

use crate::{Bytes, DType, GraphError, Op, Rotary, Shape, shape};

/// The result of the op with this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WeightId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RotaryId(pub usize);

/// A group of states that share one pool of page ids. Every stage of a model numbers the groups alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupId(pub usize);

/// A row-major tensor in GGUF's layout. A vector is one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Weight {
    pub name: String,
    pub dtype: DType,
    pub rows: usize,
    pub cols: usize,
}

impl Weight {
    pub fn row_bytes(&self) -> usize {
        self.dtype.bytes_for(self.cols)
    }

    /// Its size in a file.
    pub fn bytes(&self) -> Bytes {
        Bytes((self.rows as u64).saturating_mul(self.row_bytes() as u64))
    }
}

/// How the states of a group grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateKind {
    /// Keys and values of every position: entry `i` of a table holds positions from `i * PAGE_TOKENS`.
    FullAttention,
}

/// One layer's paged keys and values. The order of bytes within a page is the backend's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub group: GroupId,
    pub dtype: DType,
    pub kv_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
}

impl State {
    pub fn token_bytes(&self) -> usize {
        self.kv_heads * (self.dtype.bytes_for(self.key_dim) + self.dtype.bytes_for(self.value_dim))
    }
}

/// What a graph is made of, before anything is checked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GraphParts {
    pub weights: Vec<Weight>,
    pub groups: Vec<StateKind>,
    pub states: Vec<State>,
    pub rotaries: Vec<Rotary>,
    /// In the order of execution.
    pub ops: Vec<Op>,
    /// A model's last stage has two: the normed hidden state of every row, and the logits of the selected rows.
    /// Any other stage has one, the next stage's input.
    pub outputs: Vec<Value>,
}

/// A graph whose every id and shape has been checked, so that a backend may index by them.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    parts: GraphParts,
    shapes: Vec<Shape>,
}

impl Graph {
    pub fn new(parts: GraphParts) -> Result<Graph, GraphError> {
        let shapes = shape::infer(&parts)?;
        Ok(Graph { parts, shapes })
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.shapes[value.0]
    }

    pub fn weight(&self, id: WeightId) -> &Weight {
        &self.weights[id.0]
    }

    pub fn state(&self, id: StateId) -> &State {
        &self.states[id.0]
    }

    pub fn rotary(&self, id: RotaryId) -> &Rotary {
        &self.rotaries[id.0]
    }

    /// Each op with the value that it yields.
    pub fn nodes(&self) -> impl Iterator<Item = (Value, &Op)> {
        self.ops.iter().enumerate().map(|(index, op)| (Value(index), op))
    }

    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.nodes().filter(|(_, op)| matches!(op, Op::Input { .. })).map(|(value, _)| value)
    }
}

impl std::ops::Deref for Graph {
    type Target = GraphParts;

    fn deref(&self) -> &GraphParts {
        &self.parts
    }
}
