//! Launches the kernels that read a matrix: embed and the matmuls.

use std::{array, ops::Range};

use baton_gpu::{Kernel, MatmulMethod, Product, codebooks, packing::TILE_ROWS};
use baton_ir::{Value, Weight, WeightId};

use super::{Arguments, LANE_VALUES, Launch, Launcher};
use crate::shader::{Shader, Specialised};

const EMBED_LANES: usize = 64;
/// In a workgroup of `matvec.comp` or `matmul_cooperative.comp`.
const SUBGROUPS: usize = 4;
/// Lanes along each side of a workgroup of `matmul.comp`.
const EDGE: usize = 16;

/// Rows of a matrix that lie in one allocation, with the addresses of the first one's bias and result.
#[derive(Clone, Copy, Default)]
pub(super) struct Piece {
    pub matrix: u64,
    pub bias: u64,
    pub result: u64,
    pub rows: usize,
}

/// A workgroup's shape.
pub(super) struct Tiling {
    shader: Shader,
    lanes: usize,
    constants: Vec<usize>,
    rows: usize,
    pub tokens: usize,
}

/// What the matrices are multiplied by, as `products.glsl` names it.
pub(super) struct Tokens {
    pub offset: usize,
    pub bundles: usize,
    pub sharers: usize,
    pub experts: Range<usize>,
}

impl Launcher<'_> {
    pub(super) fn embed(&self, table: WeightId, result: Value) -> Vec<Launch> {
        let weight = self.graph.weight(table);
        let launch = |(address, rows): (u64, Range<usize>)| Launch {
            pipeline: self.reading(weight, Shader::Embed, EMBED_LANES, &[]),
            arguments: Arguments::default()
                .addresses(&[self.batch(), self.scratch(0), address, self.slot(result)])
                .counts(&[weight.cols, rows.start, rows.len()]),
            grid: [weight.cols.div_ceil(EMBED_LANES * LANE_VALUES), self.bucket.rows, 1],
        };
        self.parts(table).map(launch).collect()
    }

    pub(super) fn matmul(
        &self,
        x: Value,
        products: &[Product],
        residual: Option<Value>,
        method: MatmulMethod,
    ) -> Vec<Launch> {
        let (weight, tiling) = (self.graph.weight(products[0].weight), self.tiling(method, self.variant.wide));
        let piece = |product: &Product, (matrix, rows): (u64, Range<usize>)| Piece {
            matrix,
            bias: product.bias.map_or(0, |bias| self.vector_from(bias, rows.start)),
            result: self.slot_from(product.result, rows.start),
            rows: rows.len(),
        };
        let launch = |pieces: &[Piece], first_row, whole_rows| {
            let bundles = self.most_rows(x).div_ceil(tiling.tokens);
            let tokens = Tokens { offset: self.row_count_offset(x), bundles, sharers: 0, experts: 0..0 };
            let residual = residual.map_or(0, |residual| self.slot_from(residual, first_row));
            self.multiply(&tiling, weight, [self.input(x, weight, method), residual], pieces, whole_rows, tokens)
        };
        // Whole matrices share a launch, and each part of any other has its own.
        let (mut launches, mut whole) = (Vec::new(), Vec::new());
        for product in products {
            let all_rows = self.graph.weight(product.weight).rows;
            for (matrix, rows) in self.parts(product.weight) {
                let (first_row, piece) = (rows.start, piece(product, (matrix, rows)));
                if piece.rows == all_rows {
                    whole.push(piece);
                } else {
                    launches.push(launch(&[piece], first_row, all_rows));
                }
            }
        }
        launches.extend((!whole.is_empty()).then(|| launch(&whole, 0, 0)));
        launches
    }

    /// `operands` are the input, and the residual or the route.
    pub(super) fn multiply(
        &self,
        tiling: &Tiling,
        weight: &Weight,
        operands: [u64; 2],
        pieces: &[Piece],
        whole_rows: usize,
        Tokens { offset, bundles, sharers, experts }: Tokens,
    ) -> Launch {
        let row_tiles = pieces.iter().map(|piece| piece.rows.div_ceil(tiling.rows)).sum();
        let pieces: [Piece; Kernel::MOST_PRODUCTS] = array::from_fn(|nth| pieces.get(nth).copied().unwrap_or_default());
        Launch {
            pipeline: self.reading(weight, tiling.shader, tiling.lanes, &tiling.constants),
            arguments: Arguments::default()
                .addresses(&[self.scratch(0)])
                .addresses(&operands)
                .addresses(&pieces.map(|piece| piece.matrix))
                .addresses(&pieces.map(|piece| piece.bias))
                .addresses(&pieces.map(|piece| piece.result))
                .counts(&pieces.map(|piece| piece.rows))
                .counts(&[whole_rows, weight.cols, offset, sharers, experts.start | experts.len() << 16]),
            grid: if tiling.shader == Shader::Matvec { [row_tiles, bundles, 1] } else { [bundles, row_tiles, 1] },
        }
    }

    pub(super) fn input(&self, x: Value, weight: &Weight, method: MatmulMethod) -> u64 {
        method.form(weight.dtype).map_or(self.slot(x), |_| self.prepared())
    }

    pub(super) fn tiling(&self, method: MatmulMethod, is_wide: bool) -> Tiling {
        let (lanes, scale) = (SUBGROUPS * self.variant.subgroup as usize, if is_wide { 2 } else { 1 });
        match (method, self.variant.fragment) {
            (MatmulMethod::Matvec { rows: tokens }, _) => {
                Tiling { shader: Shader::Matvec, lanes, constants: vec![tokens], rows: TILE_ROWS, tokens }
            }
            (MatmulMethod::Cooperative, Some(edge)) => {
                // Fragments for each subgroup, of which there are two along each side.
                let (edge, rows, tokens) = (edge as usize, 2 * scale, scale);
                let (shader, constants) = (Shader::MatmulCooperative, vec![rows, tokens, edge]);
                Tiling { shader, lanes, constants, rows: 2 * edge * rows, tokens: 2 * edge * tokens }
            }
            _ => {
                // For each lane.
                let (rows, tokens) = (4 * scale, 2 * scale);
                let (shader, constants) = (Shader::Matmul, vec![rows, tokens]);
                Tiling { shader, lanes: EDGE * EDGE, constants, rows: EDGE * rows, tokens: EDGE * tokens }
            }
        }
    }

    /// A shader that includes `weights.glsl`, whose constants come before its own.
    fn reading(
        &self,
        &Weight { dtype, cols, .. }: &Weight,
        shader: Shader,
        lanes: usize,
        own: &[usize],
    ) -> Specialised {
        let format = [dtype.bytes_for(256), codebooks::offset(dtype).unwrap_or(0)];
        self.pipeline(shader, lanes, dtype, &[cols], &[&format, own].concat())
    }

    /// The address and the rows of each.
    fn parts(&self, id: WeightId) -> impl Iterator<Item = (u64, Range<usize>)> {
        let (matrix, rows) = (self.arena.matrix(id), self.graph.weight(id).rows);
        let ranges =
            (0..rows).step_by(matrix.units_in_part).map(move |first| first..rows.min(first + matrix.units_in_part));
        matrix.parts.iter().map(|part| part.address).zip(ranges)
    }
}
