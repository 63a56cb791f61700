//! Sizes of steps. Work is recorded once for each bucket, and kernels read the true sizes from the step's table.

use baton_ir::{Batch, Capacity, Rows, StateKind};

/// The most rows that one pass of a matrix-vector kernel serves.
pub const MATVEC_ROWS: usize = 8;
/// The rows of one sequence that flash attention takes together.
pub const TILE_ROWS: usize = 32;
/// Shorter contexts share a bucket.
const LEAST_DEPTH: usize = 256;
/// Where sequences have fewer rows than this on average, tiles would be mostly empty.
const FEWEST_ROWS_FOR_TILES: usize = 4;

/// Steps that are unlike enough for different variants to be the fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepClass {
    Decode,
    /// Many streams, or a few words of a prompt.
    Batch,
    Prompt,
}

impl StepClass {
    pub const ALL: [StepClass; 3] = [StepClass::Decode, StepClass::Batch, StepClass::Prompt];

    fn of(rows: usize) -> StepClass {
        match rows {
            ..=MATVEC_ROWS => StepClass::Decode,
            _ if rows <= TILE_ROWS => StepClass::Batch,
            _ => StepClass::Prompt,
        }
    }

    /// What to measure a variant with.
    pub fn typical_rows(self) -> usize {
        match self {
            StepClass::Decode => 1,
            StepClass::Batch => TILE_ROWS / 2,
            StepClass::Prompt => 8 * TILE_ROWS,
        }
    }
}

/// Upper bounds of a step, each a power of two or zero. They depend on the batch alone, so every stage of a split
/// runs the kernels that a single stage would.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub rows: usize,
    pub selected: usize,
    /// Positions in the longest sequence.
    pub depth: usize,
    /// Tiles of flash attention, or 0 where each row attends alone.
    pub tiles: usize,
}

impl Bucket {
    pub fn of(batch: &Batch) -> Bucket {
        let rows = batch.rows();
        let tiles: usize = batch.spans.iter().map(|span| span.tokens.len().div_ceil(TILE_ROWS)).sum();
        let is_tiled = rows > MATVEC_ROWS && rows >= FEWEST_ROWS_FOR_TILES * batch.spans.len();
        let depth = batch.spans.iter().map(|span| span.end()).fold(LEAST_DEPTH, usize::max);
        Bucket {
            rows: round_up(rows),
            selected: round_up(batch.selected()),
            depth: round_up(depth),
            tiles: if is_tiled { round_up(tiles) } else { 0 },
        }
    }

    /// Buckets that between them use every kernel that steps within `capacity` can.
    pub fn representatives(capacity: &Capacity) -> Vec<Bucket> {
        const SIZES: [usize; 4] = [1, 2, 2 * MATVEC_ROWS, 2 * TILE_ROWS];
        let up_to = |limit: usize| SIZES.into_iter().filter(move |&size| size <= round_up(limit));
        let mut buckets = Vec::new();
        // Many experts take many rows to fill tiles.
        let longest = Some(round_up(capacity.rows)).filter(|rows| !SIZES.contains(rows));
        for rows in up_to(capacity.rows).chain(longest) {
            for selected in up_to(capacity.selected.min(rows)).chain([0]) {
                for depth in [LEAST_DEPTH, round_up(capacity.context.max(LEAST_DEPTH))] {
                    buckets.push(Bucket { rows, selected, depth, tiles: 0 });
                    buckets.extend((rows > MATVEC_ROWS).then_some(Bucket { rows, selected, depth, tiles: 1 }));
                }
            }
        }
        buckets
    }

    pub fn class(&self) -> StepClass {
        StepClass::of(self.rows)
    }

    /// The most tiles that the step's table can list.
    pub fn most_tiles(&self) -> usize {
        if self.tiles > 0 { self.tiles } else { self.rows }
    }

    /// The most positions that a row attends to.
    pub fn visible(&self, kind: StateKind) -> usize {
        self.depth - kind.first_visible(self.depth - 1)
    }

    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.rows,
            Rows::Selected => self.selected,
        }
    }
}

fn round_up(count: usize) -> usize {
    if count == 0 { 0 } else { count.next_power_of_two() }
}
