//! The OpenAI, Ollama and Anthropic HTTP APIs.
//!
//! Internal to Baton: nothing here is a stable interface.
