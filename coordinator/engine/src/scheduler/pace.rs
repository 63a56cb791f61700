//! How many rows of a prompt go in one step.

use std::time::Duration;

use baton_ir::PAGE_TOKENS;
use baton_planner::SMALLEST_CHUNK;

/// The pause between two tokens of a running stream that a prompt beside it aims not to exceed.
const TOKEN_GAP: Duration = Duration::from_millis(250);
/// Below this, matmuls are bound by reading the weights, and a prompt would crawl for little gain.
const FEWEST_ROWS: usize = 32;
/// A pipeline stands partly idle while it fills and drains. With this many chunks a stage, that is a small share.
const CHUNKS_PER_STAGE: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Pace {
    seconds_per_row: Option<f64>,
}

impl Pace {
    /// Learns from a step that kept all stages together busy for `busy`.
    pub fn observe(&mut self, rows: usize, busy: Duration) {
        if rows >= FEWEST_ROWS {
            let latest = busy.as_secs_f64() / rows as f64;
            self.seconds_per_row = Some(self.seconds_per_row.map_or(latest, |known| (known + latest) / 2.0));
        }
    }

    /// The prompt rows that may share a step with running streams.
    pub fn rows_beside_streams(&self) -> usize {
        let affordable = self.seconds_per_row.map_or(0.0, |seconds| TOKEN_GAP.as_secs_f64() / seconds);
        (affordable as usize / FEWEST_ROWS * FEWEST_ROWS).max(FEWEST_ROWS)
    }
}

/// The chunk in which `rows` of a prompt flow through `stages`. It doesn't depend on timing, so a lone request is
/// computed the same way every time.
pub(super) fn pipeline_chunk(rows: usize, stages: usize) -> usize {
    match stages {
        1 => rows,
        _ => rows.div_ceil(stages * CHUNKS_PER_STAGE).next_multiple_of(PAGE_TOKENS).max(SMALLEST_CHUNK),
    }
}
