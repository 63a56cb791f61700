//! The log, as text or as JSON.

use std::{
    env, io,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result, bail};
use baton_telemetry::events::Recorder;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

const LEVEL_VARIABLE: &str = "BATON_LOG";
const FORMAT_VARIABLE: &str = "BATON_LOG_FORMAT";

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Whether standard error must hold nothing but lines of JSON.
pub(super) fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Logs Baton's own events from `usual` up, or from the level in `BATON_LOG`, and the failures of exporters.
pub fn start_log(usual: LevelFilter) -> Result<()> {
    let read = |name| env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty());
    let chosen = read(LEVEL_VARIABLE).map(|level| level.parse()).transpose().ok();
    let level = chosen.with_context(|| format!("{LEVEL_VARIABLE} must be off, error, warn, info or debug"))?;
    let level = level.unwrap_or(usual);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match read(FORMAT_VARIABLE).as_deref() {
        None | Some("text") => lines.boxed(),
        Some("json") => {
            // A command that is quiet by default has notes to show, and keeps them as they are.
            IS_JSON.store(level >= LevelFilter::INFO, Ordering::Relaxed);
            lines.json().flatten_event(true).boxed()
        }
        Some(_) => bail!("{FORMAT_VARIABLE} must be text or json"),
    };
    let shown = Targets::new().with_target("baton", level).with_target("opentelemetry", level.min(LevelFilter::WARN));
    let remembered = Targets::new().with_target("baton", LevelFilter::INFO);
    tracing_subscriber::registry().with(lines.with_filter(shown)).with(Recorder.with_filter(remembered)).init();
    Ok(())
}
