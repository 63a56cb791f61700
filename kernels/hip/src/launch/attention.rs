//! Launches the kernels that use a cache: that of `heads.h`, and the attentions.

use baton_gpu::{AttentionMethod, CacheWrite, HeadOps};
use baton_ir::{PAGE_TOKENS, Pairing, ScaleGrowth, State, StateId, StateKind, Value, WeightId};

use super::{Arguments, Launch, Launcher, Rows};

const HEAD_LANES: usize = 64;
const ATTENTION_LANES: usize = 128;
const FLASH_HEADS: usize = 2;
/// The widest heads of each flash kernel.
const FLASH_DIMS: [usize; 2] = [128, 256];
const NO_WINDOW: usize = 1 << 31;

impl Launcher<'_> {
    pub(super) fn heads(&self, queries: Option<(HeadOps, Value)>, cache: Option<CacheWrite>) -> Launch {
        let values = cache.map(|cache| HeadOps { x: cache.values, norm: None, rotary: None });
        let inputs = [queries.map(|(ops, _)| ops), cache.map(|cache| cache.keys), values];
        let rotary_id = inputs.into_iter().find_map(|ops| ops?.rotary);
        let (rotary, state) = (rotary_id.map(|id| self.graph.rotary(id)), cache.map(|c| self.graph.state(c.state)));
        let head_dim = state.map(|state| state.key_dim).or(rotary.map(|rotary| rotary.head_dim));
        let head_dim = head_dim.expect("heads without a cache are rotated");
        let query_heads = queries.map_or(0, |(_, result)| self.width(result) / head_dim);

        let mut arguments = Arguments::default().addresses([self.step()]);
        for ops in inputs {
            let norm = ops.and_then(|ops| ops.norm);
            arguments = arguments
                .view(ops.map_or(Rows::default(), |ops| self.view(ops.x)))
                .addresses([self.vector(norm.map(|norm| norm.weight))])
                .floats([norm.map_or(0.0, |norm| norm.eps)])
                .counts([ops.is_some_and(|ops| ops.rotary.is_some()).into()]);
        }
        let frequencies = rotary_id.map_or(0, |id| self.scratch(self.places.scratch_offsets.frequencies(id)));
        arguments = arguments.addresses([queries.map_or(0, |(_, result)| self.slot(result)), frequencies]);
        arguments = match cache {
            Some(cache) => self.pool(arguments, cache.state),
            None => arguments.addresses([0]).counts([0, 0, 0, head_dim, 0, 0]),
        };
        let is_adjacent = rotary.is_some_and(|rotary| rotary.pairing == Pairing::Adjacent);
        Launch {
            kernel: "write_heads".into(),
            lanes: HEAD_LANES,
            arguments: arguments
                .counts([query_heads, rotary.map_or(0, |rotary| rotary.frequencies.len()), is_adjacent.into()])
                .floats([rotary.map_or(1.0, |rotary| rotary.magnitude)]),
            grid: [query_heads + 2 * state.map_or(0, |state| state.kv_heads), self.bucket.rows, 1],
        }
    }

    pub(super) fn attention(
        &self,
        [q, result]: [Value; 2],
        id: StateId,
        (scale, growth): (f32, Option<ScaleGrowth>),
        sinks: Option<WeightId>,
        method: AttentionMethod,
    ) -> Launch {
        let &State { dtype, kv_heads, key_dim, value_dim, .. } = self.graph.state(id);
        let (sharers, offsets) = (self.width(q) / key_dim / kv_heads, self.places.scratch_offsets);
        let splits = if let AttentionMethod::Rows { splits } = method { splits } else { 1 };
        let tiles = [kv_heads * sharers.div_ceil(FLASH_HEADS), self.bucket.tiles, 1];
        let (kernel, grid) = match (method, FLASH_DIMS.into_iter().find(|&dim| dim >= key_dim.max(value_dim))) {
            (AttentionMethod::Tiles, Some(dim)) => (format!("flash_dot_{dim}"), tiles),
            (AttentionMethod::Cooperative, Some(dim)) => (format!("flash_wmma_{dim}"), tiles),
            _ => {
                let heads = if sharers > 4 { 8 } else { 4 };
                (format!("attention_{dtype}_{heads}"), [kv_heads * sharers.div_ceil(heads), splits, self.bucket.rows])
            }
        };
        let window = match self.graph.kind_of(id) {
            StateKind::Window { tokens } => tokens.min(NO_WINDOW),
            StateKind::FullAttention | StateKind::Recurrent => NO_WINDOW,
        };
        let ScaleGrowth { rate, period } = growth.unwrap_or(ScaleGrowth { rate: 0.0, period: 1 });
        let to = if splits > 1 { self.scratch(offsets.partial_sums) } else { self.slot(result) };
        let addresses = [self.step(), self.slot(q), to, self.scratch(offsets.softmaxes), self.vector(sinks)];
        let arguments = self.pool(Arguments::default().addresses(addresses), id);
        let arguments = arguments.counts([sharers, splits, window, period]).floats([rate, scale]);
        Launch { kernel, lanes: ATTENTION_LANES, arguments, grid }
    }

    fn pool(&self, arguments: Arguments, id: StateId) -> Arguments {
        let &State { group, dtype, kv_heads, key_dim, value_dim } = self.graph.state(id);
        let counts = [dtype.id() as usize, group.0, kv_heads, key_dim, value_dim, dtype.bytes_for(PAGE_TOKENS)];
        arguments.addresses([self.places.state(id).parts[0].address()]).counts(counts)
    }
}
