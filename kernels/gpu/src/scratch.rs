//! What lies where in a program's scratch buffer.

use baton_ir::{
    BackendError, Bytes, Capacity, Graph, RotaryId,
    sizing::{self, ScratchRule},
};

use crate::{codebooks, experts, step_table};

/// Partial attentions have this much for their sums, and a quarter of it for their softmaxes.
const PARTIAL_SUM_BYTES: usize = 4 << 20;
const SOFTMAX_BYTES: usize = PARTIAL_SUM_BYTES / 4;
/// The frequencies of the widest head.
const ROTARY_BYTES: usize = 1024;
const MOST_ROTARIES: usize = 64;
const FIXED_PARTS: usize = codebooks::BYTES + PARTIAL_SUM_BYTES + SOFTMAX_BYTES + MOST_ROTARIES * ROTARY_BYTES;
const ALIGNMENT: usize = 16;

pub const SCRATCH_RULE: ScratchRule = ScratchRule {
    fixed: Bytes((FIXED_PARTS + ALIGNMENT + experts::HEADER_BYTES + step_table::HEADER_BYTES) as u64),
    // An f16, and room for scales.
    per_matmul_element: 3,
    per_attention_element: 0,
    per_row: step_table::ENTRY_BYTES,
    per_table_entry: size_of::<u32>(),
    per_chosen_expert: experts::ENTRY_BYTES,
    per_expert: 0,
    per_recurrent_element: 0,
};

/// Offsets in bytes. The [`codebooks`] come first.
#[derive(Clone, Copy, Debug)]
pub struct Scratch {
    pub partial_sums: usize,
    pub softmaxes: usize,
    frequencies: usize,
    pub grouping: usize,
    pub prepared: usize,
    /// It comes last, and has the rest.
    pub step_table: usize,
}

impl Scratch {
    pub fn new(graph: &Graph, capacity: &Capacity) -> Result<Scratch, BackendError> {
        if graph.rotaries.len() > MOST_ROTARIES {
            let message = format!("a stage on a card can have {MOST_ROTARIES} rotary tables\nhelp: use --device cpu");
            return Err(BackendError::Unsupported(message));
        }
        let widest = sizing::Widest::of(graph);
        let prepared = FIXED_PARTS + experts::HEADER_BYTES + capacity.rows * widest.chosen * experts::ENTRY_BYTES;
        let prepared_bytes = capacity.rows * widest.matmul * SCRATCH_RULE.per_matmul_element;
        Ok(Scratch {
            partial_sums: codebooks::BYTES,
            softmaxes: codebooks::BYTES + PARTIAL_SUM_BYTES,
            frequencies: codebooks::BYTES + PARTIAL_SUM_BYTES + SOFTMAX_BYTES,
            grouping: FIXED_PARTS,
            prepared,
            step_table: prepared + prepared_bytes.next_multiple_of(ALIGNMENT),
        })
    }

    pub fn frequencies(&self, RotaryId(rotary): RotaryId) -> usize {
        self.frequencies + rotary * ROTARY_BYTES
    }
}

/// How many partial results of an attention fit. They are merged 8 values of one head at a time, so that a head's
/// two softmax figures take at most a quarter of the room of its sums.
pub(crate) fn partial_rows(width: usize, head_dim: usize) -> usize {
    if head_dim.is_multiple_of(8) { PARTIAL_SUM_BYTES / (width * size_of::<f32>()) } else { 0 }
}
