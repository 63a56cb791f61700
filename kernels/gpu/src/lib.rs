//! What the GPU backends share, with no driver in sight: from a graph and the size of a step to a list of fused
//! kernels, the barriers between them and the submissions that they go in.
//!
//! Internal to Baton: nothing here is a stable interface.

mod bucket;
mod cache_file;
mod chip;
pub mod codebooks;
mod dispatch;
mod experts;
mod facts;
mod fusion;
mod headroom;
mod kernel;
mod lead_in;
mod method;
pub mod packing;
mod places;
pub mod profile;
pub mod residency;
mod scratch;
mod slices;
mod step_table;
#[cfg(test)]
mod tests;
pub mod tuner;
pub mod upload;
mod variant;
mod work;
mod workload;

pub use bucket::{Bucket, MATVEC_ROWS, StepClass, TILE_ROWS};
pub use cache_file::CacheFile;
pub use chip::is_apu;
pub use dispatch::{Dispatch, dispatches};
pub use experts::Choice;
pub use headroom::{drives_display, headroom};
pub use kernel::{
    AttentionMethod, CacheWrite, Decay, Form, HeadOps, Kernel, MatmulMethod, Norm, Prepared, Product, Rule, Source,
    View,
};
pub use places::{Extent, MOST_PARTS, Parted, Places, Room};
pub use scratch::{SCRATCH_RULE, Scratch};
pub use slices::Slice;
pub use step_table::StepTable;
pub use variant::{Tuning, Variant};
pub use work::{PATIENCE, Pacer, Work, lost};
pub use workload::{Mixer, Repeating, Workload};
