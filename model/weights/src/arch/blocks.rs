//! The pieces that architectures are made of.

use baton_ir::{Activation, DType, GraphBuilder, GroupId, State, Value, Weight};

use super::Shape;
use crate::{Error, Result, tensor::Tensors};

/// One layer's tensors, by their names without `blk.N.` and `.weight`.
pub(super) struct Layer<'a> {
    pub index: usize,
    pub shape: &'a Shape,
    pub tensors: &'a Tensors,
    pub kv: DType,
}

impl Layer<'_> {
    /// A matmul, with a bias where the file has one.
    pub fn linear(&self, g: &mut GraphBuilder, name: &str, x: Value) -> Result<Value> {
        let weight = self.tensors.get(&self.name(name, "weight"))?;
        Ok(g.matmul(x, weight, self.tensors.find(&self.name(name, "bias"))))
    }

    /// RMS norm over the whole row.
    pub fn norm(&self, g: &mut GraphBuilder, name: &str, x: Value) -> Result<Value> {
        self.norm_over(self.shape.width, g, name, x)
    }

    /// RMS norm over each head of queries or keys.
    pub fn head_norm(&self, g: &mut GraphBuilder, name: &str, x: Value) -> Result<Value> {
        self.norm_over(self.shape.key_dim, g, name, x)
    }

    /// The three matmuls stand together, so that a backend prepares their input once.
    pub fn qkv(&self, g: &mut GraphBuilder, x: Value) -> Result<[Value; 3]> {
        Ok([self.linear(g, "attn_q", x)?, self.linear(g, "attn_k", x)?, self.linear(g, "attn_v", x)?])
    }

    /// Grouped-query attention with rotary positions, and its output projection.
    pub fn attention(&self, g: &mut GraphBuilder, [q, k, v]: [Value; 3]) -> Result<Value> {
        let &Shape { kv_heads, key_dim, value_dim, ref rotary, .. } = self.shape;
        let (q, k) = (g.rotary(q, rotary), g.rotary(k, rotary));
        let state = State { group: GroupId(0), dtype: self.kv, kv_heads, key_dim, value_dim };
        let heads = g.attention([q, k, v], state, 1.0 / (key_dim as f32).sqrt());
        self.linear(g, "attn_output", heads)
    }

    /// The second half of a pre-norm layer: `x + down(activation(gate(h)) * up(h))`, where `h` is `x` normed.
    pub fn add_gated_mlp(&self, g: &mut GraphBuilder, x: Value, activation: Activation) -> Result<Value> {
        let h = self.norm(g, "ffn_norm", x)?;
        let (gate, up) = (self.linear(g, "ffn_gate", h)?, self.linear(g, "ffn_up", h)?);
        let h = g.gated(gate, up, activation);
        let h = self.linear(g, "ffn_down", h)?;
        Ok(g.add(x, h))
    }

    fn norm_over(&self, len: usize, g: &mut GraphBuilder, name: &str, x: Value) -> Result<Value> {
        Ok(g.rms_norm(x, norm_weight(self.tensors, &self.name(name, "weight"), len)?, self.shape.eps))
    }

    fn name(&self, name: &str, suffix: &str) -> String {
        format!("blk.{}.{name}.{suffix}", self.index)
    }
}

/// The op norms each run of its weight's length, so a weight of another length would pass, and compute something else.
pub(super) fn norm_weight<'a>(tensors: &'a Tensors, name: &str, len: usize) -> Result<&'a Weight> {
    let weight = tensors.get(name)?;
    if weight.cols != len {
        let message = format!("the model's shapes do not agree: {name} has {} elements for {len}", weight.cols);
        return Err(Error::damaged(message));
    }
    Ok(weight)
}
