//! Launches the kernels of `routing.h`.

use baton_gpu::{Choice, MatmulMethod};
use baton_ir::{Routing, Scoring, Value, WeightId};

use super::{Arguments, Launch, Launcher};

const GROUPING_LANES: usize = 256;

impl Launcher<'_> {
    pub(super) fn route(&self, logits: Value, bias: Option<WeightId>, routing: Routing, result: Value) -> Launch {
        let Routing { chosen, scoring, normalise, scale } = routing;
        Launch {
            kernel: "route_rows".into(),
            lanes: self.variant.subgroup as usize,
            arguments: Arguments::default()
                .addresses([self.step(), self.slot(logits), self.vector(bias), self.slot(result)])
                .counts([self.width(logits), chosen, (scoring == Scoring::Softmax).into(), normalise.into()])
                .floats([scale]),
            grid: [self.bucket.rows, 1, 1],
        }
    }

    pub(super) fn group(&self, route: Value, method: MatmulMethod) -> Launch {
        let choice = Choice::of(self.graph, route);
        Launch {
            kernel: "group_pairs".into(),
            lanes: GROUPING_LANES,
            arguments: Arguments::default()
                .addresses([self.step(), self.slot(route), self.scratch(self.places.scratch_offsets.grouping)])
                .counts([choice.chosen, self.tiling(method, Some(choice)).tokens]),
            grid: [1; 3],
        }
    }
}
