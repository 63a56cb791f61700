//! Everything that goes to standard error: notes, the log and progress.

mod progress;

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub use progress::{Bar, download_bar};

const LOG_VARIABLE: &str = "BATON_LOG";

/// Writes a line to standard error. Unlike `eprintln!`, it doesn't panic when the terminal has gone.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Logs Baton's own events from `usual` up, or from the level in `BATON_LOG`.
pub fn start_log(usual: LevelFilter) -> Result<()> {
    let chosen = std::env::var(LOG_VARIABLE).ok().filter(|level| !level.is_empty()).map(|level| level.parse());
    let chosen =
        chosen.transpose().ok().with_context(|| format!("{LOG_VARIABLE} must be off, error, warn, info or debug"))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("baton", chosen.unwrap_or(usual)))
        .init();
    Ok(())
}

/// The width of the terminal that shows standard output, or a usual one.
pub fn width() -> usize {
    let (_rows, columns) = console::Term::stdout().size();
    columns.into()
}
