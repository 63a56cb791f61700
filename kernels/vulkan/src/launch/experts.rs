//! Launches the kernels that choose experts, sort rows by them and multiply by them.

use baton_gpu::{Choice, MatmulMethod, Product, packing};
use baton_ir::{DType, Routing, Scoring, Value, WeightId};

use super::{
    Arguments, Launch, Launcher,
    matmul::{Piece, Tiling, Tokens},
};
use crate::shader::Shader;

const GROUP_LANES: usize = 256;

impl Launcher<'_> {
    pub(super) fn route(&self, logits: Value, bias: Option<WeightId>, routing: Routing, result: Value) -> Launch {
        let Routing { chosen, scoring, normalise, scale } = routing;
        Launch {
            pipeline: self.pipeline(Shader::Route, self.variant.subgroup as usize, DType::F32, &[], &[]),
            arguments: Arguments::default()
                .addresses(&[self.batch(), self.slot(logits), self.vector(bias), self.slot(result)])
                .counts(&[
                    self.graph.shape(logits).width,
                    chosen,
                    (scoring == Scoring::Softmax).into(),
                    normalise.into(),
                ])
                .floats(&[scale]),
            grid: [self.bucket.rows, 1, 1],
        }
    }

    pub(super) fn group(&self, route: Value, method: MatmulMethod) -> Launch {
        let Choice { experts, chosen } = Choice::of(self.graph, route);
        Launch {
            pipeline: self.pipeline(Shader::Group, GROUP_LANES, DType::F32, &[], &[]),
            arguments: Arguments::default()
                .addresses(&[self.batch(), self.slot(route), self.scratch(self.arena.scratch_offsets.grouping)])
                .counts(&[experts, chosen, self.expert_tiling(method).tokens]),
            grid: [1; 3],
        }
    }

    /// One launch for each part of the matrices, which are cut alike, between experts.
    pub(super) fn experts(&self, x: Value, route: Value, products: &[Product], method: MatmulMethod) -> Vec<Launch> {
        let (choice, tiling) = (Choice::of(self.graph, route), self.expert_tiling(method));
        let (weight, matrix) = (self.graph.weight(products[0].weight), self.arena.matrix(products[0].weight));
        let rows = weight.rows / choice.experts;
        let in_part = matrix.units_in_part / rows.next_multiple_of(packing::TILE_ROWS);
        let launch = |(part, first): (usize, usize)| {
            let piece = |product: &Product| Piece {
                matrix: self.arena.matrix(product.weight).parts[part].address,
                bias: product.bias.map_or(0, |bias| self.vector_from(bias, first * rows)),
                result: self.slot(product.result),
                rows,
            };
            let tokens = Tokens {
                offset: self.arena.scratch_offsets.grouping,
                bundles: choice.most_bundles(self.bucket, tiling.tokens),
                sharers: if self.graph.shape(x).width == weight.cols { choice.chosen } else { 1 },
                experts: first..choice.experts.min(first + in_part),
            };
            let pieces: Vec<_> = products.iter().map(piece).collect();
            self.multiply(&tiling, weight, [self.input(x, weight, method), self.slot(route)], &pieces, 0, tokens)
        };
        (0..choice.experts).step_by(in_part).enumerate().map(launch).collect()
    }

    /// An expert seldom has the pairs to fill a wide tile.
    fn expert_tiling(&self, method: MatmulMethod) -> Tiling {
        self.tiling(method, false)
    }
}
