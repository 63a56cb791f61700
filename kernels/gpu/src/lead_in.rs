//! Finds the head norms and rotations just before an attention that can be done on the way to the cache.

use baton_ir::{Graph, Op, StateId, Value};

use crate::{CacheWrite, HeadOps, Kernel, Norm};

pub(crate) struct LeadIn {
    /// The first op that the kernel covers. The last is the attention's write to its cache.
    pub first: usize,
    pub kernel: Kernel,
}

pub(crate) struct Facts<'a> {
    pub graph: &'a Graph,
    /// How often each value is read, by an op or as an output.
    pub uses: &'a [usize],
    pub slots: &'a [usize],
}

impl Facts<'_> {
    pub fn lead_in(&self, Value(attention): Value, [q, k, v]: [Value; 3], state: StateId) -> LeadIn {
        let head_dim = self.graph.state(state).key_dim;
        let mut heads = [q, k].map(|x| HeadOps { x, norm: None, rotary: None });
        let mut first = attention;
        while let Some(wider) = first.checked_sub(1).and_then(|op| self.absorb(heads, Value(op), head_dim)) {
            // The queries are written while the kernel's other workgroups still read.
            let overwrites = |x: Value| self.slots[x.0] == self.slots[q.0];
            if wider[0].x != q && [wider[0].x, wider[1].x, v].into_iter().any(overwrites) {
                break;
            }
            (heads, first) = (wider, first - 1);
        }
        let [queries, keys] = heads;
        let queries = (queries.x != q).then_some((queries, q));
        LeadIn { first, kernel: Kernel::Heads { queries, cache: Some(CacheWrite { keys, values: v, state }) } }
    }

    /// The same heads from one op further back, if that op serves them alone.
    fn absorb(&self, mut heads: [HeadOps; 2], op: Value, head_dim: usize) -> Option<[HeadOps; 2]> {
        let shared_rotary = heads[0].rotary.or(heads[1].rotary);
        let ops = heads.iter_mut().find(|ops| ops.x == op && ops.norm.is_none() && self.uses[op.0] == 1)?;
        match self.graph.ops[op.0] {
            Op::Rotary { x, rotary }
                if ops.rotary.is_none()
                    && shared_rotary.is_none_or(|shared| shared == rotary)
                    && self.graph.rotary(rotary).head_dim == head_dim =>
            {
                (ops.x, ops.rotary) = (x, Some(rotary));
            }
            Op::RmsNorm { x, weight, eps } if self.graph.weight(weight).cols == head_dim => {
                (ops.x, ops.norm) = (x, Some(Norm { weight, eps }));
            }
            _ => return None,
        }
        Some(heads)
    }
}
