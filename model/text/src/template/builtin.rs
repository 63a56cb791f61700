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
    (&["<|user|>", "<|assistant|>", "<|end|>"], include_str!("builtin/phi-3.jinja")),
    (&["[INST]", "[/INST]"], INSTRUCT),
];
/// Llama 2 and the first Mistral models spell `[INST]` in ordinary tokens.
const INSTRUCT: &str = include_str!("builtin/instruct.jinja");

pub(super) fn for_model(metadata: &Metadata, tokenizer: &Tokenizer) -> Option<&'static str> {
    let has_all = |spellings: &[&str]| spellings.iter().all(|spelling| tokenizer.has_special(spelling));
    if let Some((_, source)) = BY_TOKENS.iter().find(|(spellings, _)| has_all(spellings)) {
        return Some(source);
    }
    let is_llama = |key| metadata.string(key) == Some("llama");
    (is_llama("general.architecture") && is_llama("tokenizer.ggml.model") && has_all(&["<s>", "</s>"]))
        .then_some(INSTRUCT)
}
