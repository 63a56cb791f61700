//! Writes a graph op by op.

use crate::{
    Activation, Graph, GraphError, GraphParts, Op, Rotary, RotaryId, State, StateId, StateKind, Value, Weight, WeightId,
};

/// Collects ops. Nothing is checked until [`GraphBuilder::finish`], so an architecture reads without a `?` per op.
#[derive(Debug)]
pub struct GraphBuilder {
    parts: GraphParts,
}

impl GraphBuilder {
    /// `groups` are the whole model's, whichever of them this graph uses.
    pub fn new(groups: &[StateKind]) -> GraphBuilder {
        GraphBuilder { parts: GraphParts { groups: groups.to_vec(), ..GraphParts::default() } }
    }

    pub fn input(&mut self, width: usize) -> Value {
        self.push(Op::Input { width })
    }

    pub fn embed(&mut self, table: &Weight) -> Value {
        let table = self.weight(table);
        self.push(Op::Embed { table })
    }

    pub fn matmul(&mut self, x: Value, weight: &Weight, bias: Option<&Weight>) -> Value {
        let (weight, bias) = (self.weight(weight), bias.map(|bias| self.weight(bias)));
        self.push(Op::Matmul { x, weight, bias })
    }

    pub fn rms_norm(&mut self, x: Value, weight: &Weight, eps: f32) -> Value {
        let weight = self.weight(weight);
        self.push(Op::RmsNorm { x, weight, eps })
    }

    pub fn rotary(&mut self, x: Value, rotary: &Rotary) -> Value {
        let rotary = RotaryId(intern(&mut self.parts.rotaries, rotary));
        self.push(Op::Rotary { x, rotary })
    }

    pub fn attention(&mut self, [q, k, v]: [Value; 3], state: State, scale: f32) -> Value {
        self.parts.states.push(state);
        self.push(Op::Attention { q, k, v, state: StateId(self.parts.states.len() - 1), scale })
    }

    pub fn gated(&mut self, gate: Value, up: Value, activation: Activation) -> Value {
        self.push(Op::Gated { gate, up, activation })
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.push(Op::Add { a, b })
    }

    pub fn select_rows(&mut self, x: Value) -> Value {
        self.push(Op::SelectRows { x })
    }

    pub fn finish(mut self, outputs: &[Value]) -> Result<Graph, GraphError> {
        self.parts.outputs = outputs.to_vec();
        Graph::new(self.parts)
    }

    /// A weight that two ops use, such as a tied embedding, is stored once.
    fn weight(&mut self, weight: &Weight) -> WeightId {
        WeightId(intern(&mut self.parts.weights, weight))
    }

    fn push(&mut self, op: Op) -> Value {
        self.parts.ops.push(op);
        Value(self.parts.ops.len() - 1)
    }
}

fn intern<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T) -> usize {
    list.iter().position(|known| known == item).unwrap_or_else(|| {
        list.push(item.clone());
        list.len() - 1
    })
}
