//! Qwen 2 and 2.5: Llama's layer. Its biases on queries, keys and values come with the file.

pub(super) use super::llama::layer;
