//! The ops. `baton-reference` defines each one's arithmetic; this file defines what it means.

use crate::{
    Activation, Columns, DeltaHeads, Function, RecurrenceId, RotaryId, Routing, ScaleGrowth, ScanHeads, StateId, Value,
    WeightId,
};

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
    /// `x / sqrt(mean(x^2) + eps) * weight`, over each run of the weight's row length: a whole row, or one head.
    /// A weight of several rows gives them to the runs by turns.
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
    /// the row's own included, as far back as the state's group keeps. Consecutive query heads share a KV head.
    /// Scores are `scale * dot(q, k)`.
    Attention {
        q: Value,
        k: Value,
        v: Value,
        state: StateId,
        scale: f32,
        growth: Option<ScaleGrowth>,
        /// For each query head, one more score in the softmax, which is not scaled and has no value.
        sinks: Option<WeightId>,
    },
    /// Combines `gate` and `up` element by element. A gate of width 1 serves the whole row.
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
    Map {
        x: Value,
        function: Function,
    },
    /// Keeps some of each row's elements, in order.
    Slice {
        x: Value,
        columns: Columns,
    },
    /// Chooses each row's experts. It yields their numbers, the best first, and then their weights.
    ///
    /// They are ranked by score plus `bias`, or with no bias by logit, and the lower number wins a tie. The bias is no
    /// part of a weight. Whatever the logits hold, NaN too, the numbers are distinct and name experts that exist.
    Route {
        logits: Value,
        bias: Option<WeightId>,
        routing: Routing,
    },
    /// A matmul with each expert that `route`, a [`Op::Route`], chose for the row. The results stand side by side.
    ///
    /// `weight` holds the experts' matrices one below another, and `bias` a row for each. `x` is one input for all
    /// of a row's experts, or one for each, side by side.
    ExpertMatmul {
        x: Value,
        route: Value,
        weight: WeightId,
        bias: Option<WeightId>,
    },
    /// The sum of the experts' results, which stand side by side in `x`, each times its weight in `route`.
    Combine {
        x: Value,
        route: Value,
    },
    /// SiLU of a causal convolution of each element with its own past, which is zero before position 0.
    ///
    /// `weight` has a row of taps for each element, the oldest first. The state keeps all inputs but one.
    Convolve {
        x: Value,
        weight: WeightId,
        bias: Option<WeightId>,
        state: RecurrenceId,
    },
    /// The gated delta rule. A row of `x` is the queries, the keys and the values; `beta` and `step` have an element
    /// for each value head, as `step_bias` and `rate` do. For each head and position:
    ///
    /// ```text
    /// k = k / sqrt(sum(k^2) + eps)        q likewise, and divided by sqrt(key_dim)
    /// S = S * exp(rate * softplus(step + step_bias))
    /// S = S + outer(k, sigmoid(beta) * (v - k S))
    /// y = q S
    /// ```
    DeltaRule {
        x: Value,
        beta: Value,
        step: Value,
        step_bias: WeightId,
        rate: WeightId,
        state: RecurrenceId,
        heads: DeltaHeads,
        eps: f32,
    },
    /// Mamba-2's selective scan. A row of `x` is the heads' inputs `u`, the groups' `B` and the groups' `C`; `step`
    /// and the three weights have an element for each head. For each head and position:
    ///
    /// ```text
    /// dt = softplus(step + step_bias)
    /// S = S * exp(rate * dt) + outer(dt * u, B)
    /// y = S C + skip * u
    /// ```
    Scan {
        x: Value,
        step: Value,
        step_bias: WeightId,
        rate: WeightId,
        skip: WeightId,
        state: RecurrenceId,
        heads: ScanHeads,
    },
}

impl Op {
    /// Every name that [`Op::name`] gives. A worker lists them in its handshake.
    pub const NAMES: [&str; 17] = [
        "input",
        "embed",
        "matmul",
        "rms_norm",
        "rotary",
        "attention",
        "gated",
        "add",
        "select_rows",
        "map",
        "slice",
        "route",
        "expert_matmul",
        "combine",
        "convolve",
        "delta_rule",
        "scan",
    ];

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
            Op::Map { .. } => "map",
            Op::Slice { .. } => "slice",
            Op::Route { .. } => "route",
            Op::ExpertMatmul { .. } => "expert_matmul",
            Op::Combine { .. } => "combine",
            Op::Convolve { .. } => "convolve",
            Op::DeltaRule { .. } => "delta_rule",
            Op::Scan { .. } => "scan",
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
            Op::Map { x, .. } | Op::Slice { x, .. } | Op::Convolve { x, .. } | Op::Route { logits: x, .. } => vec![x],
            Op::ExpertMatmul { x, route, .. } | Op::Combine { x, route } => vec![x, route],
            Op::DeltaRule { x, beta, step, .. } => vec![x, beta, step],
            Op::Scan { x, step, .. } => vec![x, step],
        }
    }

    /// The weight that the op reads packed.
    pub fn matrix(&self) -> Option<WeightId> {
        match *self {
            Op::Embed { table: weight } | Op::Matmul { weight, .. } | Op::ExpertMatmul { weight, .. } => Some(weight),
            _ => None,
        }
    }

    /// The weights that the op reads as f32.
    pub fn vectors(&self) -> Vec<WeightId> {
        match *self {
            Op::Matmul { bias, .. } | Op::ExpertMatmul { bias, .. } | Op::Route { bias, .. } => Vec::from_iter(bias),
            Op::Attention { sinks, .. } => Vec::from_iter(sinks),
            Op::RmsNorm { weight, .. } => vec![weight],
            Op::Convolve { weight, bias, .. } => [weight].into_iter().chain(bias).collect(),
            Op::DeltaRule { step_bias, rate, .. } => vec![step_bias, rate],
            Op::Scan { step_bias, rate, skip, .. } => vec![step_bias, rate, skip],
            _ => vec![],
        }
    }
}
