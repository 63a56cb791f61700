//! Templates of our own, for files that have none in Jinja. The vocabulary's special tokens give the family away.

use baton_weights::Metadata;

use crate::Tokenizer;

/// The first row whose tokens are all there is taken.
const BY_TOKENS: &[(&[&str], &str)] = &[
    (&["<｜User｜>", "<｜Assistant｜>"], include_str!("builtin/deepseek-r1.jinja")),
    (&["<|im_start|>", "<|im_sep|>"], include_str!("builtin/phi-4.jinja")),
    (&["<|im_start|>", "<|im_end|>", "</think>"], include_str!("builtin/qwen3.jinja")),
    (&["<|im_start|>", "<|im_end|>"], include_str!("builtin/chatml.jinja")),
    (&["<|start_header_id|>", "<|eot_id|>"], include_str!("builtin/llama3.jinja")),
    (&["<start_of_turn>", "<end_of_turn>"], include_str!("builtin/gemma.jinja")),
    (&["<|start|>", "<|channel|>", "<|message|>"], include_str!("builtin/harmony.jinja")),
    (&["<|user|>", "<|assistant|>", "<|end|>"], include_str!("builtin/phi-3.jinja")),
    (&["[INST]", "[SYSTEM_PROMPT]", "[ARGS]"], include_str!("builtin/mistral.jinja")),
    (&["[INST]", "[/INST]"], INSTRUCT),
];
/// Llama 2 and the first Mistral models spell `[INST]` in ordinary tokens.
const INSTRUCT: &str = include_str!("builtin/instruct.jinja");
/// These have Qwen 3's tokens, and write calls in another way.
const WITH_TAGGED_CALLS: [&str; 3] = ["qwen35", "qwen35moe", "nemotron_h_moe"];

pub(super) fn for_model(metadata: &Metadata, tokenizer: &Tokenizer) -> Option<&'static str> {
    let has_all = |spellings: &[&str]| spellings.iter().all(|spelling| tokenizer.has_special(spelling));
    let architecture = metadata.string("general.architecture").unwrap_or_default();
    if WITH_TAGGED_CALLS.contains(&architecture) && has_all(&["<|im_start|>", "<|im_end|>", "</think>"]) {
        return Some(include_str!("builtin/qwen3.5.jinja"));
    }
    if let Some((_, source)) = BY_TOKENS.iter().find(|(spellings, _)| has_all(spellings)) {
        return Some(source);
    }
    let is_llama = architecture == "llama" && metadata.string("tokenizer.ggml.model") == Some("llama");
    (is_llama && has_all(&["<s>", "</s>"])).then_some(INSTRUCT)
}
