//! Everything that goes to standard error: notes, the log and progress.

mod log;
mod progress;

use std::{
    fmt::Display,
    io::{self, Write},
};

pub use log::start_log;
pub use progress::{Bar, download_bar};

/// Writes a line to standard error. Unlike `eprintln!`, it doesn't panic when the terminal has gone.
pub fn note(line: impl Display) {
    if log::is_json() {
        return tracing::info!("{line}");
    }
    _ = writeln!(io::stderr(), "{line}");
}

/// Says why a command failed.
pub fn complain(error: impl Display) {
    if log::is_json() { tracing::error!("{error:#}") } else { note(format_args!("error: {error:#}")) }
}

/// The width of the terminal that shows standard output, or a usual one.
pub fn width() -> usize {
    let (_rows, columns) = console::Term::stdout().size();
    columns.into()
}
