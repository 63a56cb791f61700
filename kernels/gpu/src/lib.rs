//! What the GPU backends share, with no driver in sight: from a graph and the size of a step to a list of fused
//! kernels, the barriers between them and the submissions that they go in.
//!
//! Internal to Baton: nothing here is a stable interface.

mod bucket;
mod dispatch;
mod fusion;
mod kernel;
mod lead_in;
mod scratch;
mod step_table;
#[cfg(test)]
mod tests;
mod variant;
mod work;

pub use bucket::{Bucket, MATVEC_ROWS, StepClass, TILE_ROWS};
pub use dispatch::{Dispatch, dispatches};
pub use kernel::{AttentionMethod, CacheWrite, Form, HeadOps, Kernel, MatmulMethod, Norm, Product, Source};
pub use scratch::{SCRATCH_RULE, Scratch};
pub use step_table::StepTable;
pub use variant::{Tuning, Variant};
pub use work::{Pacer, Work};
