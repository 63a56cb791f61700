//! Architectures: each is a function from a layer's tensors to ops.

mod blocks;
mod keys;
mod llama;
mod qwen2;
mod qwen3;
mod rotary;
mod shape;

use std::{collections::HashSet, ops::Range};

use baton_ir::{DType, Graph, GraphBuilder, Pairing, StateKind, Value};

use self::blocks::{Layer, norm_weight};
pub(crate) use self::{keys::Keys, shape::Shape};
use crate::{
    Error, Metadata, Result,
    tensor::{EMBEDDING, Tensors},
};

const ARCHITECTURES: [Architecture; 3] = [
    Architecture { name: "llama", hub_names: &["llama", "mistral"], pairing: Pairing::Adjacent, layer: llama::layer },
    Architecture { name: "qwen2", hub_names: &["qwen2"], pairing: Pairing::Halves, layer: qwen2::layer },
    Architecture { name: "qwen3", hub_names: &["qwen3"], pairing: Pairing::Halves, layer: qwen3::layer },
];

#[derive(Debug)]
pub(crate) struct Architecture {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// Values of `model_type` in config.json.
    hub_names: &'static [&'static str],
    /// Of the rotary embedding, in GGUF's layout. Safetensors always pair halves.
    pub pairing: Pairing,
    layer: fn(&mut GraphBuilder, &Layer, Value) -> Result<Value>,
}

impl Architecture {
    pub fn of(metadata: &Metadata) -> Result<&'static Architecture> {
        if metadata.string("general.type") == Some("adapter") {
            return Err(Error::unsupported("the file is an adapter, not a model", "merge it into its base model"));
        }
        let name = metadata.string("general.architecture");
        let name = name.ok_or_else(|| Error::damaged("the model does not name its architecture"))?;
        ARCHITECTURES.iter().find(|known| known.name == name).ok_or_else(|| {
            let known = ARCHITECTURES.map(|known| known.name).join(", ");
            Error::unsupported(
                format!("the model has the architecture `{name}`, which Baton does not support"),
                format!("choose a model with one of these: {known}"),
            )
        })
    }

    pub fn of_hub_name(model_type: &str) -> Option<&'static Architecture> {
        ARCHITECTURES.iter().find(|known| known.hub_names.contains(&model_type))
    }

    pub fn graph(&self, shape: &Shape, tensors: &Tensors, layers: Range<usize>, kv: DType) -> Result<Graph> {
        let mut g = GraphBuilder::new(&[StateKind::FullAttention]);
        let mut x = if layers.start == 0 { g.embed(tensors.get(EMBEDDING)?) } else { g.input(shape.width) };
        for index in layers.clone() {
            x = (self.layer)(&mut g, &Layer { index, shape, tensors, kv }, x)?;
        }
        let mut outputs = vec![x];
        if layers.end == shape.layers {
            let hidden = g.rms_norm(x, norm_weight(tensors, "output_norm.weight", shape.width)?, shape.eps);
            let selected = g.select_rows(hidden);
            outputs = vec![hidden, g.matmul(selected, tensors.head()?, tensors.find("output.bias"))];
        }
        g.finish(&outputs).map_err(|cause| Error::damaged(format!("the model's shapes do not agree: {cause}")))
    }

    /// Builds the whole model once. A tensor that no op reads would change the result if it were read, so is refused.
    pub fn check(&self, shape: &Shape, tensors: &Tensors) -> Result<()> {
        let graph = self.graph(shape, tensors, 0..shape.layers, DType::F32)?;
        let used: HashSet<&str> = graph.weights.iter().map(|weight| weight.name.as_str()).collect();
        if let Some(unused) = tensors.weights().find(|weight| !used.contains(weight.name.as_str())) {
            return Err(Error::lacking(format_args!("a variant of {} with the tensor {}", self.name, unused.name)));
        }
        let (embedding, head) = (tensors.get(EMBEDDING)?, tensors.head()?);
        if (embedding.rows, embedding.cols) != (head.rows, shape.width) {
            return Err(Error::damaged(format!(
                "the model's shapes do not agree: {EMBEDDING} is {} x {}, for {} logits and a width of {}",
                embedding.rows, embedding.cols, head.rows, shape.width
            )));
        }
        Ok(())
    }
}
