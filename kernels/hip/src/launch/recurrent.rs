//! Launches the kernels of `recurrent.h`.

use baton_gpu::{Decay, Rule, View};
use baton_ir::{DeltaHeads, RecurrenceId, ScanHeads, Sharing, Value, WeightId};

use super::{Arguments, Launch, Launcher, Rows};

const CONVOLVE_LANES: usize = 64;
const RECUR_LANES: usize = 256;
/// The elements of a result that one workgroup has.
const RECUR_ELEMENTS: usize = 32;

impl Launcher<'_> {
    pub(super) fn convolve(
        &self,
        x: View,
        weight: WeightId,
        bias: Option<WeightId>,
        state: RecurrenceId,
        result: Value,
    ) -> Launch {
        let arguments = Arguments::default().addresses([self.step()]).view(self.view(x));
        let arguments = arguments.addresses([self.vector(weight), self.vector(bias), self.slot(result)]);
        Launch {
            kernel: "convolve_tiles".into(),
            lanes: CONVOLVE_LANES,
            arguments: self.recurrence(arguments, state).counts([self.width(result), self.graph.weight(weight).cols]),
            grid: [self.width(result).div_ceil(CONVOLVE_LANES), self.bucket.most_tiles(), 1],
        }
    }

    pub(super) fn recur(&self, x: Value, decay: Decay, rule: Rule, state: RecurrenceId, result: Value) -> Launch {
        // Where the keys, queries and values start, and how heads share keys.
        let ([heads, key_dim, value_dim], starts, sharing) = match rule {
            Rule::Delta { heads: DeltaHeads { key_heads, value_heads, key_dim, value_dim, sharing }, .. } => {
                let sharers = if sharing == Sharing::Consecutive { value_heads / key_heads } else { 1 };
                let keys = key_heads * key_dim;
                ([value_heads, key_dim, value_dim], [keys, 0, 2 * keys], [sharers, key_heads])
            }
            Rule::Scan { heads: ScanHeads { heads, head_dim, groups, state_dim }, .. } => {
                let inputs = heads * head_dim;
                ([heads, state_dim, head_dim], [inputs, inputs + groups * state_dim, 0], [heads / groups, groups])
            }
        };
        let (beta, skip, eps) = match rule {
            Rule::Delta { beta, eps, .. } => (self.view(beta), 0, eps),
            Rule::Scan { skip, .. } => (Rows::default(), self.vector(skip), 0.0),
        };
        let arguments = Arguments::default()
            .addresses([self.step(), self.slot(x)])
            .view(self.view(decay.step))
            .view(beta)
            .addresses([skip, self.vector(decay.bias), self.vector(decay.rate), self.slot(result)]);
        let arguments = self.recurrence(arguments, state).counts([self.width(x), heads, key_dim, value_dim]);
        Launch {
            kernel: if key_dim <= 128 { "recur_128" } else { "recur_256" }.into(),
            lanes: RECUR_LANES,
            arguments: arguments.counts(starts).counts(sharing).floats([eps]),
            grid: [value_dim.div_ceil(RECUR_ELEMENTS), heads, self.bucket.most_tiles()],
        }
    }

    fn recurrence(&self, arguments: Arguments, id: RecurrenceId) -> Arguments {
        let state = self.graph.recurrence(id);
        arguments.addresses([self.places.recurrence(id).parts[0].address()]).counts([state.group.0, state.len])
    }
}
