//! Qwen 2 and 2.5: Llama's dense layer. Its biases on queries, keys and values come with the file.

use baton_ir::Pairing;

use super::{Architecture, llama::LLAMA};

pub(super) const QWEN2: Architecture =
    Architecture { name: "qwen2", hub_names: &["qwen2"], pairing: Some(Pairing::Halves), follows: &[], ..LLAMA };
