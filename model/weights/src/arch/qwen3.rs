//! Qwen 3: Llama's layer, with each head of the queries and keys normed before it is rotated.

use baton_ir::{Activation, GraphBuilder, Value};

use super::Layer;
use crate::Result;

pub(super) fn layer(g: &mut GraphBuilder, w: &Layer, x: Value) -> Result<Value> {
    let h = w.norm(g, "attn_norm", x)?;
    let [q, k, v] = w.qkv(g, h)?;
    let q = w.head_norm(g, "attn_q_norm", q)?;
    let k = w.head_norm(g, "attn_k_norm", k)?;
    let h = w.attention(g, [q, k, v])?;
    let x = g.add(x, h);
    w.add_gated_mlp(g, x, Activation::Silu)
}
