//! Safetensors of the architectures with experts or windows, with config.json as it is published.

use serde_json::{Value, json};

use crate::{
    gguf_writer::RawTensor,
    hub_writer::HubModel,
    running::{assert_matches_llama_cpp, assert_refused},
};

const MIXTRAL_NAMES: [(&str, &str); 4] =
    [("mlp.", "block_sparse_moe."), ("gate_proj", "w1"), ("up_proj", "w3"), ("down_proj", "w2")];

/// Leaves to transformers' defaults the settings that `settings` makes null.
fn with_experts(name: &str, count: usize, settings: Value) -> HubModel {
    let mut hub = HubModel::tiny(name).with(json!({"rms_norm_eps": null, "tie_word_embeddings": false})).with(settings);
    hub.raw.unstack_experts(count);
    HubModel { shards: 3, ..hub }
}

#[test]
fn mixtral_and_minimax_have_a_tensor_for_each_expert() {
    let mixtral = json!({"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2});
    let minimax =
        json!({"model_type": "minimax_m2", "num_local_experts": 8, "num_experts_per_tok": 3, "rotary_dim": 32});
    let minimax_names = [&[("gate.e_score", "e_score")], &MIXTRAL_NAMES[..]].concat();
    for (name, count, settings, respelled) in
        [("llama-moe", 4, mixtral, MIXTRAL_NAMES.to_vec()), ("minimax-m2", 8, minimax, minimax_names)]
    {
        assert_matches_llama_cpp(HubModel { respelled, ..with_experts(name, count, settings) }.write().path(), name);
    }
}

#[test]
fn qwen_and_glm_say_how_they_weigh_experts() {
    let qwen = json!({"model_type": "qwen3_moe", "num_experts": 8, "num_experts_per_tok": 3, "norm_topk_prob": true});
    assert_matches_llama_cpp(with_experts("qwen3moe", 8, qwen).write().path(), "qwen3moe");

    let glm = json!({
        "model_type": "glm4_moe", "n_routed_experts": 8, "num_experts_per_tok": 3, "routed_scaling_factor": 2.5,
        "n_group": 1, "topk_group": 1, "num_nextn_predict_layers": 1,
    });
    let mut hub = with_experts("glm4moe", 8, glm);
    hub.raw.tensors.push(RawTensor::vector("blk.4.enorm.weight", &[1.0; 64]));
    assert_matches_llama_cpp(hub.write().path(), "glm4moe");
}

/// Wraps the text model as the checkpoints with a vision tower do.
fn with_vision(mut hub: HubModel, model_type: &str) -> HubModel {
    hub.config = json!({"model_type": model_type, "text_config": hub.config, "vision_config": {"hidden_size": 8}});
    hub.raw.tensors.push(RawTensor::vector("vision", &[1.0; 8]));
    hub.respelled.push(("language_model.model.vision", "vision_tower.ln_pre.weight"));
    HubModel { prefix: "language_model.model.", ..hub }
}

#[test]
fn gemma_stores_its_norms_less_one_and_its_rotary_settings_in_two_ways() {
    let older = json!({"rope_local_base_freq": 1000.0, "rope_scaling": {"rope_type": "linear", "factor": 4.0}});
    let types = (1..=12).map(|count| if count % 6 == 0 { "full_attention" } else { "sliding_attention" });
    let newer = json!({"layer_types": Value::from_iter(types), "rope_theta": null, "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1000.0},
    }});
    let gemma = |rotary: Value| {
        let settings = json!({"model_type": "gemma3_text", "sliding_window": 8, "query_pre_attn_scalar": 32});
        let mut hub = HubModel::tiny("gemma3").with(settings).with(rotary);
        hub.raw.rename("ffn_norm", "pre_feedforward_layernorm");
        hub.raw.rename("post_ffw_norm", "post_feedforward_layernorm");
        for norm in hub.raw.tensors.iter_mut().filter(|tensor| tensor.name.ends_with("norm.weight")) {
            let (weights, _) = norm.bytes.as_chunks_mut();
            weights.iter_mut().for_each(|weight| *weight = (f32::from_le_bytes(*weight) - 1.0).to_le_bytes());
        }
        hub
    };
    assert_matches_llama_cpp(gemma(older).write().path(), "gemma3");
    assert_matches_llama_cpp(with_vision(gemma(newer), "gemma3").write().path(), "gemma3");
    assert_refused(gemma(json!({"use_bidirectional_attention": true})).write().path(), &["bidirectional"]);
}

#[test]
fn ministral_keeps_the_growth_of_its_queries_among_its_rotary_settings() {
    let settings = json!({"model_type": "ministral3", "rope_parameters": {
        "rope_type": "yarn", "factor": 128.0, "original_max_position_embeddings": 16, "mscale": 1.0,
        "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.6,
    }});
    let hub = with_vision(HubModel::tiny("mistral3").with(settings), "mistral3");
    assert_matches_llama_cpp(hub.write().path(), "mistral3");
}

#[test]
fn an_architecture_that_runs_only_from_gguf_says_so() {
    for model_type in ["gpt_oss", "qwen3_next", "qwen3_5", "qwen3_5_moe", "nemotron_h"] {
        let folder = HubModel::tiny("qwen3").with(json!({"model_type": model_type})).write();
        assert_refused(folder.path(), &[model_type, "use a GGUF file"]);
    }
}
