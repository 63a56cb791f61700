//! What the engine tells of itself: spans, metrics, and the figures that the dashboard draws.
//!
//! `docs/telemetry.md` lists them all.

mod cluster;
mod instruments;
mod job;
mod request;
mod stages;

pub(crate) use instruments::{note_load, note_recovery, note_replan};
pub(crate) use job::JobTrace;
pub(crate) use request::{Ancestry, RequestTrace};
pub(crate) use stages::{StageMeter, describe_work};
