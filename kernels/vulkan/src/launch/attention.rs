//! Launches the kernels that use a cache: `heads.comp` and the attentions.

use baton_gpu::{AttentionMethod, CacheWrite, HeadOps};
use baton_ir::{DType, GroupId, Pairing, ScaleGrowth, State, StateId, Value, WeightId};

use super::{Arguments, Launch, Launcher};
use crate::{arena::Parted, shader::Shader};

const HEAD_LANES: usize = 64;
const ATTENTION_LANES: usize = 128;
/// The query heads whose sums fit one lane's registers.
const MOST_SHARERS: usize = 8;

impl Launcher<'_> {
    pub(super) fn heads(&self, queries: Option<(HeadOps, Value)>, cache: Option<CacheWrite>) -> Launch {
        let [q, k] = [queries.map(|(ops, _)| ops), cache.map(|cache| cache.keys)];
        let rotary_id = [q, k].into_iter().find_map(|ops| ops?.rotary);
        let rotary = rotary_id.map(|id| self.graph.rotary(id));
        let (dtype, kv_heads, key_dim, value_dim) = match cache.map(|cache| self.graph.state(cache.state)) {
            Some(&State { dtype, kv_heads, key_dim, value_dim, .. }) => (dtype, kv_heads, key_dim, value_dim),
            None => (DType::F32, 0, rotary.expect("heads without a cache are rotated").head_dim, 1),
        };
        let query_heads = q.map_or(0, |q| q.x.width(self.graph) / key_dim);
        let [q_norm, k_norm] = [q, k].map(|ops| ops?.norm);
        let [rotates_q, rotates_k] = [q, k].map(|ops| ops.is_some_and(|ops| ops.rotary.is_some()).into());
        let is_adjacent = rotary.is_some_and(|rotary| rotary.pairing == Pairing::Adjacent);

        let views = [q.map(|q| q.x), k.map(|k| k.x), cache.map(|cache| cache.values)];
        let arguments = Arguments::default()
            .addresses(&[self.batch()])
            .addresses(&views.map(|view| view.map_or(0, |view| self.operand(view).address)))
            .addresses(&[queries.map_or(0, |(_, to)| self.slot(to))])
            .addresses(&[q_norm, k_norm].map(|norm| self.vector(norm.map(|norm| norm.weight))))
            .addresses(&[rotary_id.map_or(0, |id| self.scratch(self.arena.scratch_offsets.frequencies(id)))]);
        let slices =
            views.map(|view| view.and_then(|view| view.columns).map_or([1, 1], |slice| [slice.period, slice.len]));
        let constants =
            [&[key_dim, value_dim, rotates_q, rotates_k, is_adjacent.into()], slices.as_flattened()].concat();
        Launch {
            pipeline: self.pipeline(Shader::Heads, HEAD_LANES, dtype, &[], &constants),
            arguments: self
                .pool(arguments, cache.map(|cache| cache.state))
                .counts(&[query_heads, rotary.map_or(0, |rotary| rotary.frequencies.len())])
                .floats(&[rotary.map_or(1.0, |rotary| rotary.magnitude)])
                .floats(&[q_norm, k_norm].map(|norm| norm.map_or(0.0, |norm| norm.eps))),
            grid: [query_heads + 2 * kv_heads, self.bucket.rows, 1],
        }
    }

    pub(super) fn attention(
        &self,
        q: Value,
        id: StateId,
        (scale, growth): (f32, Option<ScaleGrowth>),
        sinks: Option<WeightId>,
        result: Value,
        method: AttentionMethod,
    ) -> Launch {
        let &State { dtype, kv_heads, key_dim, value_dim, .. } = self.graph.state(id);
        let heads = self.graph.shape(q).width / key_dim;
        let (sharers, tiles) = (heads / kv_heads, [heads, self.bucket.tiles, 1]);
        let (shader, own, splits, grid) = match (method, self.variant.fragment) {
            (AttentionMethod::Rows { splits }, _) => {
                let together = sharers.div_ceil(sharers.div_ceil(MOST_SHARERS));
                let grid = [kv_heads * sharers.div_ceil(together), splits, self.bucket.rows];
                (Shader::AttentionRows, together, splits, grid)
            }
            (AttentionMethod::Cooperative, Some(edge)) => (Shader::AttentionCooperative, edge as usize, 1, tiles),
            _ => (Shader::AttentionTiles, 0, 1, tiles),
        };
        let offsets = self.arena.scratch_offsets;
        let to = if splits > 1 { self.scratch(offsets.partial_sums) } else { self.slot(result) };
        let arguments = Arguments::default().addresses(&[
            self.batch(),
            self.slot(q),
            to,
            self.scratch(offsets.softmaxes),
            self.vector(sinks),
        ]);
        let window = self.bucket.visible(self.graph.kind_of(id));
        let ScaleGrowth { rate, period } = growth.unwrap_or(ScaleGrowth { rate: 0.0, period: 1 });
        Launch {
            pipeline: self.pipeline(shader, ATTENTION_LANES, dtype, &[key_dim, value_dim], &[key_dim, value_dim, own]),
            arguments: self.pool(arguments, Some(id)).counts(&[sharers, splits, window, period]).floats(&[rate, scale]),
            grid,
        }
    }

    /// Adds the arguments from `pool` to `kv_heads`.
    fn pool(&self, arguments: Arguments, id: Option<StateId>) -> Arguments {
        let Some(id) = id else {
            return arguments.pool(&Parted::NONE, GroupId(0)).counts(&[0]);
        };
        let state = self.graph.state(id);
        arguments.pool(self.arena.state(id), state.group).counts(&[state.kv_heads])
    }
}
