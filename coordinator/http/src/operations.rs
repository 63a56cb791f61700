//! Routes for operators, and for Baton's own command line.

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    response::Response,
    routing::{get, post},
};
use baton_engine::{Engine, VERSION};
use serde_json::json;

use crate::{fault::Result, input::Payload, output::json, routes::App};

/// These need no key.
pub(crate) fn open_routes() -> Router<App> {
    Router::new().route("/", get(greet)).route("/healthz", get("ok\n")).route("/readyz", get(readiness))
}

pub(crate) fn routes() -> Router<App> {
    Router::new()
        .route("/baton/status", get(async |State(engine): State<Engine>| json(&engine.status())))
        .route("/baton/pause", post(async |State(engine), body| set_paused(engine, body, true).await))
        .route("/baton/resume", post(async |State(engine), body| set_paused(engine, body, false).await))
}

/// Some apps know an Ollama server by the words `Ollama is running`.
async fn greet() -> String {
    format!("Baton {VERSION} is running. Use OpenAI's or Anthropic's API, or act as if Ollama is running.\n")
}

async fn readiness(State(engine): State<Engine>) -> (StatusCode, &'static str) {
    match engine.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "a model named at start is not loaded yet; see `baton status`\n"),
    }
}

async fn set_paused(engine: Engine, body: Payload, paused: bool) -> Result<Response> {
    let worker = engine.set_paused(body.get("worker").text()?, paused).await?;
    Ok(json(&json!({"worker": worker})))
}
