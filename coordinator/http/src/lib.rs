//! The OpenAI, Ollama and Anthropic HTTP APIs.
//!
//! Internal to Baton: nothing here is a stable interface.

pub struct Options {
    pub api_key: Option<String>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
}

/// Has no routes yet.
pub async fn serve(_: tokio::net::TcpListener, _: baton_engine::Engine, _: Options, end: impl Future<Output = ()>) {
    end.await
}
