//! Launches the kernels that use a cache: `heads.comp` and the attentions.

use baton_gpu::{AttentionMethod, CacheWrite, HeadOps};
use baton_ir::{DType, Pairing, State, StateId, Value};

use super::{Arguments, Launch, Launcher};
use crate::{arena::MOST_PARTS, shader::Shader};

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
        let query_heads = q.map_or(0, |q| self.graph.shape(q.x).width / key_dim);
        let [q_norm, k_norm] = [q, k].map(|ops| ops?.norm);
        let [rotates_q, rotates_k] = [q, k].map(|ops| ops.is_some_and(|ops| ops.rotary.is_some()).into());
        let is_adjacent = rotary.is_some_and(|rotary| rotary.pairing == Pairing::Adjacent);

        let values = [q.map(|q| q.x), k.map(|k| k.x), cache.map(|cache| cache.values), queries.map(|(_, to)| to)];
        let arguments = Arguments::default()
            .addresses(&[self.batch()])
            .addresses(&values.map(|value| value.map_or(0, |value| self.slot(value))))
            .addresses(&[q_norm, k_norm].map(|norm| self.vector(norm.map(|norm| norm.weight))))
            .addresses(&[rotary_id.map_or(0, |id| self.scratch(self.arena.scratch_offsets.frequencies(id)))]);
        let constants = [key_dim, value_dim, rotates_q, rotates_k, is_adjacent.into()];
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
        scale: f32,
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
        let arguments =
            Arguments::default().addresses(&[self.batch(), self.slot(q), to, self.scratch(offsets.softmaxes)]);
        Launch {
            pipeline: self.pipeline(shader, ATTENTION_LANES, dtype, &[key_dim, value_dim], &[key_dim, value_dim, own]),
            arguments: self.pool(arguments, Some(id)).counts(&[sharers, splits]).floats(&[scale]),
            grid,
        }
    }

    /// Adds the arguments from `pool` to `state_group`.
    fn pool(&self, arguments: Arguments, id: Option<StateId>) -> Arguments {
        let Some(id) = id else {
            return arguments.addresses(&[0; MOST_PARTS]).counts(&[1, 0, 0]);
        };
        let (state, pool) = (self.graph.state(id), self.arena.state(id));
        let parts: [u64; MOST_PARTS] = std::array::from_fn(|nth| pool.parts.get(nth).map_or(0, |part| part.address));
        arguments.addresses(&parts).counts(&[pool.units_in_part, state.kv_heads, state.group.0])
    }
}
