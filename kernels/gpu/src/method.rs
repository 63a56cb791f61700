//! Which kernel serves a matmul or an attention, in steps of one size.

use baton_ir::{DType, Graph, StateId, Value};

use crate::{AttentionMethod, Bucket, Choice, MATVEC_ROWS, MatmulMethod, Product, Variant, kernel::GROUP, scratch};

/// A workgroup gets at least this many positions of a split context.
const POSITIONS_A_SPLIT: usize = 256;
/// Enough workgroups to fill a large card. More splits than that only cost their merging.
const BUSY_WORKGROUPS: usize = 512;
const MOST_SPLITS: usize = 64;
/// Up to this mean, few experts have more pairs than one pass over their weights serves, and tiles would be empty.
const MATVEC_PAIRS_AN_EXPERT: usize = MATVEC_ROWS / 2;

#[derive(Clone, Copy)]
pub(crate) struct Methods<'a> {
    pub graph: &'a Graph,
    pub bucket: Bucket,
    pub variant: Variant,
}

impl Methods<'_> {
    pub fn matmul(&self, product: &Product, route: Option<Value>) -> MatmulMethod {
        let weight = self.graph.weight(product.weight);
        let takes_halves = weight.dtype != DType::F32 && weight.cols.is_multiple_of(GROUP);
        let is_sparse = |choice: Choice| choice.most_pairs(self.bucket) <= MATVEC_PAIRS_AN_EXPERT * choice.experts;
        match self.bucket.count(self.graph.shape(product.result).rows) {
            ..=1 => MatmulMethod::Matvec { rows: 1 },
            rows if rows <= MATVEC_ROWS || route.is_some_and(|route| is_sparse(Choice::of(self.graph, route))) => {
                MatmulMethod::Matvec { rows: MATVEC_ROWS }
            }
            _ if takes_halves && self.variant.fragment.is_some() => MatmulMethod::Cooperative,
            _ => MatmulMethod::Tiles,
        }
    }

    pub fn attention(&self, id: StateId, result: Value) -> AttentionMethod {
        let state = self.graph.state(id);
        if self.bucket.tiles > 0 && self.variant.has_flash_attention_for(state) {
            return self.variant.fragment.map_or(AttentionMethod::Tiles, |_| AttentionMethod::Cooperative);
        }
        let (rows, visible) = (self.bucket.rows, self.bucket.visible(self.graph.kind_of(id)));
        let wanted = (visible / POSITIONS_A_SPLIT).min(BUSY_WORKGROUPS / (rows * state.kv_heads)).min(MOST_SPLITS);
        let room = scratch::partial_rows(self.graph.shape(result).width, state.value_dim) / rows;
        AttentionMethod::Rows { splits: wanted.min(room).max(1) }
    }
}
