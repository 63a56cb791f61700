//! The ops. `baton-reference` defines each one's arithmetic; this file defines what it means.

use crate::{RotaryId, StateId, Value, WeightId};

/// One step of a graph. It yields one value: a row-major matrix of f32 with a row for each row of the batch.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// Activations from the segment before. Inputs are fed in the order in which they stand in the graph.
    Input {
        width: usize,
    },
    /// The table's row for each token.
    Embed {
        table: WeightId,
    },
    /// `x * transpose(weight) + bias`.
    Matmul {
        x: Value,
        weight: WeightId,
        bias: Option<WeightId>,
    },
    /// `x / sqrt(mean(x^2) + eps) * weight`, over each run of the weight's length: a whole row, or one head.
    RmsNorm {
        x: Value,
        weight: WeightId,
        eps: f32,
    },
    /// Rotates each head by the row's position.
    Rotary {
        x: Value,
        rotary: RotaryId,
    },
    /// Writes each row's `k` and `v` to the state's pages, then attends causally over the stored (rounded) values,
    /// the row's own included. Consecutive query heads share a KV head. Scores are `scale * dot(q, k)`.
    Attention {
        q: Value,
        k: Value,
        v: Value,
        state: StateId,
        scale: f32,
    },
    /// `activation(gate) * up`.
    Gated {
        gate: Value,
        up: Value,
        activation: Activation,
    },
    Add {
        a: Value,
        b: Value,
    },
    /// Keeps the last [`Span::selected`](crate::Span::selected) rows of each span, which may be none at all.
    SelectRows {
        x: Value,
    },
}

impl Op {
    /// Every name that [`Op::name`] gives. A worker lists them in its handshake.
    pub const NAMES: [&str; 9] =
        ["input", "embed", "matmul", "rms_norm", "rotary", "attention", "gated", "add", "select_rows"];

    pub fn name(&self) -> &'static str {
        match self {
            Op::Input { .. } => "input",
            Op::Embed { .. } => "embed",
            Op::Matmul { .. } => "matmul",
            Op::RmsNorm { .. } => "rms_norm",
            Op::Rotary { .. } => "rotary",
            Op::Attention { .. } => "attention",
            Op::Gated { .. } => "gated",
            Op::Add { .. } => "add",
            Op::SelectRows { .. } => "select_rows",
        }
    }

    /// The values that the op reads.
    pub fn operands(&self) -> Vec<Value> {
        match *self {
            Op::Input { .. } | Op::Embed { .. } => vec![],
            Op::Matmul { x, .. } | Op::RmsNorm { x, .. } | Op::Rotary { x, .. } | Op::SelectRows { x } => vec![x],
            Op::Attention { q, k, v, .. } => vec![q, k, v],
            Op::Gated { gate, up, .. } => vec![gate, up],
            Op::Add { a, b } => vec![a, b],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
}

/// A rotary embedding, which the layers of a graph share.
#[derive(Clone, Debug, PartialEq)]
pub struct Rotary {
    pub head_dim: usize,
    pub pairing: Pairing,
    /// Pair `i` turns by the f32 product `position as f32 * frequencies[i]`. Elements past the pairs are unchanged.
    pub frequencies: Vec<f32>,
    /// Multiplies both sine and cosine, as YaRN needs.
    pub magnitude: f32,
}

/// Which two elements of a head form pair `i` of `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// `2i` and `2i + 1`.
    Adjacent,
    /// `i` and `i + n`.
    Halves,
}
