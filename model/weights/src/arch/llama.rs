//! Llama 1 to 3 and the models built like them: pre-norm layers of rotary attention and SwiGLU.

use baton_ir::{Activation, GraphBuilder, Value};

use super::Layer;
use crate::Result;

pub(super) fn layer(g: &mut GraphBuilder, w: &Layer, x: Value) -> Result<Value> {
    let h = w.norm(g, "attn_norm", x)?;
    let qkv = w.qkv(g, h)?;
    let h = w.attention(g, qkv)?;
    let x = g.add(x, h);
    w.add_gated_mlp(g, x, Activation::Silu)
}
