//! Telling the caller how far a download or an import has come.

use std::{
    ops::ControlFlow,
    thread,
    time::{Duration, Instant},
};

use crate::{Error, ErrorKind, Result, manifest::StoredFile};

const INTERVAL: Duration = Duration::from_millis(100);

/// One line of Ollama's pull stream. Its closing `success` is the caller's to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Such as `pulling manifest` or `pulling model.safetensors`.
    pub status: String,
    /// Set while a file's bytes are counted; it tells one file's bar from another's.
    pub digest: Option<String>,
    pub total: u64,
    pub completed: u64,
}

/// Called about ten times a second. `Break` cancels, and what has arrived is kept for the next try.
pub type OnProgress<'a> = &'a mut dyn FnMut(Progress) -> ControlFlow<()>;

pub(crate) struct Reporter<'a> {
    callback: OnProgress<'a>,
    last: Instant,
}

impl<'a> Reporter<'a> {
    pub fn new(callback: OnProgress<'a>) -> Reporter<'a> {
        Reporter { callback, last: Instant::now() }
    }

    pub fn status(&mut self, status: &str) -> Result<()> {
        self.send(Progress { status: status.into(), digest: None, total: 0, completed: 0 })
    }

    /// Repeats the status during long work, so that the caller can cancel it.
    pub fn still(&mut self, status: &str) -> Result<()> {
        if self.last.elapsed() < INTERVAL { Ok(()) } else { self.status(status) }
    }

    pub fn wait(&mut self, status: &str) -> Result<()> {
        self.status(status)?;
        thread::sleep(INTERVAL);
        Ok(())
    }

    pub fn bytes(&mut self, verb: &str, file: &StoredFile, completed: u64) -> Result<()> {
        let status = format!("{verb} {}", file.name);
        self.send(Progress { status, digest: Some(file.digest.to_string()), total: file.size, completed })
    }

    /// As `bytes`, but only when the last report is a while ago.
    pub fn more_bytes(&mut self, verb: &str, file: &StoredFile, completed: u64) -> Result<()> {
        if self.last.elapsed() < INTERVAL { Ok(()) } else { self.bytes(verb, file, completed) }
    }

    fn send(&mut self, progress: Progress) -> Result<()> {
        self.last = Instant::now();
        match (self.callback)(progress) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::new(ErrorKind::Cancelled, "cancelled")),
        }
    }
}
