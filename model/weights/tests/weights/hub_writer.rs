//! Writes the tiny models out in Hugging Face's layout.

use std::{fs, path::Path};

use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::gguf_writer::{RawModel, RawTensor};

pub const QWEN2_PATTERN: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub struct HubModel {
    pub raw: RawModel,
    pub config: Value,
    pub tokenizer: Value,
    pub shards: usize,
    /// What stands before every tensor's name but the head's.
    pub prefix: &'static str,
    /// Parts of the usual names, and what this model has in their place.
    pub respelled: Vec<(&'static str, &'static str)>,
}

impl HubModel {
    pub fn tiny(name: &str) -> HubModel {
        let raw = RawModel::tiny(name);
        let architecture = raw.metadata.string("general.architecture").unwrap();
        let size = |key: &str| raw.metadata.uint(&format!("{architecture}.{key}"));
        let number = |key: &str| raw.metadata.float(&format!("{architecture}.{key}"));
        let mut config = json!({
            "architectures": ["TinyForCausalLM"], "model_type": name, "hidden_act": "silu", "vocab_size": 384,
            "num_hidden_layers": size("block_count"), "hidden_size": size("embedding_length"),
            "max_position_embeddings": size("context_length"), "head_dim": size("attention.key_length"),
            "num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": name != "qwen2",
            "rms_norm_eps": number("attention.layer_norm_rms_epsilon"), "rope_theta": number("rope.freq_base"),
            "rope_scaling": null, "bos_token_id": 0, "eos_token_id": 2,
        });
        if name == "llama" {
            config["rope_scaling"] = json!({
                "rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64,
                "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            });
        }
        let tokens = raw.metadata.strings("tokenizer.ggml.tokens").unwrap().iter().zip(0..);
        let added = tokens.clone().take(3).map(|(token, id)| json!({"id": id, "content": token, "special": true}));
        let tokenizer = json!({
            "added_tokens": Value::from_iter(added), "normalizer": {"type": "NFC"}, "pre_tokenizer": split_by(QWEN2_PATTERN),
            "model": {
                "type": "BPE", "vocab": Value::from_iter(tokens.skip(3)),
                "merges": raw.metadata.strings("tokenizer.ggml.merges").unwrap_or_default(),
            },
        });
        HubModel { raw, config, tokenizer, shards: 1, prefix: "model.", respelled: vec![] }
    }

    pub fn with(mut self, settings: Value) -> HubModel {
        self.config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        self
    }

    pub fn write(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        write_json(folder.path(), "config.json", &self.config);
        write_json(folder.path(), "tokenizer.json", &self.tokenizer);
        let mut index = json!({"weight_map": {}});
        for (shard, tensors) in self.raw.tensors.chunks(self.raw.tensors.len().div_ceil(self.shards)).enumerate() {
            let numbered = format!("model-0000{}-of-0000{}.safetensors", shard + 1, self.shards);
            let file = if self.shards == 1 { "model.safetensors" } else { &numbered };
            let contents: Vec<_> = tensors.iter().map(|tensor| self.in_hub_order(tensor)).collect();
            let views = tensors.iter().zip(&contents).map(|(tensor, bytes)| {
                let name = self.hub_name(&tensor.name);
                index["weight_map"][&name] = file.into();
                let dtype = [Dtype::F32, Dtype::F16, Dtype::F8_E4M3][tensor.type_id as usize];
                (name, TensorView::new(dtype, tensor.dimensions.iter().rev().copied().collect(), bytes).unwrap())
            });
            fs::write(folder.path().join(file), safetensors::serialize(views, None).unwrap()).unwrap();
        }
        if self.shards > 1 {
            write_json(folder.path(), "model.safetensors.index.json", &index);
        }
        folder
    }

    /// For Llama and Mistral, each head's even rotary outputs go before its odd ones.
    fn in_hub_order(&self, tensor: &RawTensor) -> Vec<u8> {
        let rotated = ["llama", "mistral3"]
            .iter()
            .find_map(|name| self.raw.metadata.uint(&format!("{name}.rope.dimension_count")));
        let is_rotated = tensor.name.contains("attn_q") || tensor.name.contains("attn_k");
        let Some(rotated) = rotated.filter(|_| is_rotated).map(|rotated| rotated as usize) else {
            return tensor.bytes.clone();
        };
        let outputs: Vec<_> = tensor.bytes.chunks(tensor.bytes.len() / tensor.dimensions.last().unwrap()).collect();
        let order = (0..rotated).step_by(2).chain((1..rotated).step_by(2)).chain(rotated..32);
        outputs.chunks(32).flat_map(|head| order.clone().flat_map(|place| head[place])).copied().collect()
    }

    fn hub_name(&self, name: &str) -> String {
        if name == "output.weight" {
            return "lm_head.weight".into();
        }
        let name = name.replace("exp_probs_b.bias", "mlp.gate.e_score_correction_bias");
        let words = Vec::from_iter(name.split('.'));
        if let [_, layer, matrix, expert, _] = words[..]
            && expert.parse::<usize>().is_ok()
        {
            return self
                .spelled(&format!("layers.{layer}.mlp.experts.{expert}.{}_proj.weight", &matrix["ffn_".len()..]));
        }
        let words = words.into_iter().map(|word| match word.split_once('_') {
            Some(("token", "embd")) => "embed_tokens".into(),
            Some(("output", "norm")) => "norm".into(),
            Some(("attn", "norm")) => "input_layernorm".into(),
            Some(("ffn", "gate_inp")) => "mlp.gate".into(),
            Some(("ffn", matrix)) if matrix.ends_with("_shexp") => {
                format!("mlp.shared_experts.{}", matrix.replace("shexp", "proj"))
            }
            Some(("ffn", "norm") | ("post", "attention_norm")) => "post_attention_layernorm".into(),
            Some(("attn", norm @ ("q_norm" | "k_norm"))) => format!("self_attn.{norm}"),
            Some(("attn", matrix)) => format!("self_attn.{}_proj", &matrix[..1]),
            Some(("ffn", matrix)) => format!("mlp.{matrix}_proj"),
            _ => word.replace("blk", "layers"),
        });
        self.spelled(&words.collect::<Vec<_>>().join("."))
    }

    fn spelled(&self, name: &str) -> String {
        self.respelled.iter().fold(format!("{}{name}", self.prefix), |name, (usual, own)| name.replace(usual, own))
    }
}

pub fn split_by(pattern: &str) -> Value {
    json!({"type": "Sequence", "pretokenizers": [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false},
        {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
    ]})
}

pub fn write_json(folder: &Path, name: &str, value: &Value) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, value.to_string()).unwrap();
}
