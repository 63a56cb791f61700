//! Launches the kernels that carry a state from row to row.

use baton_gpu::{Decay, Rule, View};
use baton_ir::{DType, DeltaHeads, RecurrenceId, ScanHeads, Sharing, Value, WeightId};

use super::{Arguments, Launch, Launcher, Operand};
use crate::shader::Shader;

const CONVOLVE_LANES: usize = 64;
const RECUR_LANES: usize = 128;
/// The lanes of `recur.comp` that share one element's state.
const TEAM: usize = 4;

impl Launcher<'_> {
    pub(super) fn convolve(
        &self,
        x: View,
        weight: WeightId,
        bias: Option<WeightId>,
        state: RecurrenceId,
        result: Value,
    ) -> Launch {
        let (width, taps) = (self.graph.weight(weight).rows, self.graph.weight(weight).cols);
        Launch {
            pipeline: self.pipeline(Shader::Convolve, CONVOLVE_LANES, DType::F32, &[], &[taps]),
            arguments: Arguments::default()
                .addresses(&[self.batch()])
                .operands(&[self.operand(x)])
                .addresses(&[self.vector(Some(weight)), self.vector(bias), self.slot(result)])
                .pool(self.arena.recurrence(state), self.graph.recurrence(state).group)
                .counts(&[width]),
            grid: [width.div_ceil(CONVOLVE_LANES), self.bucket.most_tiles(), 1],
        }
    }

    pub(super) fn recur(&self, x: Value, decay: Decay, rule: Rule, state: RecurrenceId, result: Value) -> Launch {
        let ([heads, head_dim, keys, dim], sharing, second, eps) = match rule {
            Rule::Delta { beta, heads: DeltaHeads { key_heads, value_heads, key_dim, value_dim, sharing }, eps } => {
                ([value_heads, value_dim, key_heads, key_dim], sharing, self.operand(beta), eps)
            }
            Rule::Scan { skip, heads: ScanHeads { heads, head_dim, groups, state_dim } } => {
                let skip = Operand { address: self.vector(Some(skip)), ..Operand::default() };
                ([heads, head_dim, groups, state_dim], Sharing::Consecutive, skip, 0.0)
            }
        };
        let neighbours = if sharing == Sharing::Consecutive { heads / keys } else { 1 };
        let constants = [dim, matches!(rule, Rule::Delta { .. }).into(), neighbours];
        Launch {
            pipeline: self.pipeline(Shader::Recur, RECUR_LANES, DType::F32, &[dim, heads * head_dim], &constants),
            arguments: Arguments::default()
                .addresses(&[self.batch(), self.slot(x)])
                .operands(&[self.operand(decay.step), second])
                .addresses(&[self.vector(Some(decay.bias)), self.vector(Some(decay.rate)), self.slot(result)])
                .pool(self.arena.recurrence(state), self.graph.recurrence(state).group)
                .counts(&[heads, head_dim, keys])
                .floats(&[eps]),
            grid: [head_dim.div_ceil(RECUR_LANES / TEAM), heads, self.bucket.most_tiles()],
        }
    }
}
