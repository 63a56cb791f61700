//! A model's sizes and constants.

use baton_ir::{Pairing, Rotary};

use super::{Keys, rotary};
use crate::{Error, MetaValue, Result};

/// Keys that change the arithmetic in a way that no architecture here follows, unless they are zero.
const UNFOLLOWED: [(&str, &str); 12] = [
    ("expert_count", "a mixture of experts"),
    ("nextn_predict_layers", "draft layers"),
    ("attention.max_alibi_bias", "ALiBi"),
    ("attention.clamp_kqv", "clamped attention"),
    ("attention.scale", "its own attention scale"),
    ("attention.temperature_scale", "an attention temperature"),
    ("attn_logit_softcapping", "a soft cap on attention"),
    ("final_logit_softcapping", "a soft cap on logits"),
    ("embedding_scale", "scaled embeddings"),
    ("residual_scale", "scaled residuals"),
    ("rope.scaling.alpha", "NTK rotary scaling"),
    ("rope.scaling.yarn_log_multiplier", "a variant of YaRN"),
];

#[derive(Debug)]
pub(crate) struct Shape {
    pub layers: usize,
    pub width: usize,
    pub context: usize,
    pub kv_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
    pub eps: f32,
    pub rotary: Rotary,
}

impl Shape {
    pub fn read(keys: Keys, pairing: Pairing) -> Result<Shape> {
        const EPS: &str = "attention.layer_norm_rms_epsilon";
        let (width, context) = (keys.size("embedding_length", None)?, keys.size("context_length", None)?);
        refuse_unfollowed(keys, context)?;
        let heads = keys.size("attention.head_count", None)?;
        let key_dim = keys.size("attention.key_length", Some(width / heads))?;
        Ok(Shape {
            layers: keys.size("block_count", None)?,
            width,
            context,
            kv_heads: keys.size("attention.head_count_kv", Some(heads))?,
            key_dim,
            value_dim: keys.size("attention.value_length", Some(key_dim))?,
            eps: keys.number(EPS)?.ok_or_else(|| keys.missing(EPS))?,
            rotary: rotary::read(keys, key_dim, pairing, context)?,
        })
    }

    /// Slows each rotary pair by its own factor, which is how Llama 3 extends its context.
    pub fn divide_frequencies(&mut self, factors: &[f32]) -> Result<()> {
        let frequencies = &mut self.rotary.frequencies;
        if factors.len() != frequencies.len() || !factors.iter().all(|factor| *factor > 0.0) {
            let message = format!("the model's rotary factors are not {} positive numbers", frequencies.len());
            return Err(Error::damaged(message));
        }
        frequencies.iter_mut().zip(factors).for_each(|(frequency, factor)| *frequency /= factor);
        Ok(())
    }
}

fn refuse_unfollowed(keys: Keys, context: usize) -> Result<()> {
    for (key, feature) in UNFOLLOWED {
        if let Some(number) = keys.number(key)? {
            return Err(Error::lacking(format_args!("{feature} ({} is {number})", keys.name(key))));
        }
    }
    if let Some(window) = keys.count("attention.sliding_window")?.filter(|window| (1..context).contains(window)) {
        return Err(Error::lacking(format_args!("a sliding window of {window} tokens")));
    }
    if keys.get("attention.causal") == Some(&MetaValue::Bool(false)) {
        return Err(Error::lacking("bidirectional attention"));
    }
    Ok(())
}
