//! Launches the kernels that read a matrix: embed and the matmuls.

use baton_gpu::{Kernel, MatmulMethod, Product};
use baton_ir::{Value, WeightId};

use super::{Arguments, LANE_VALUES, Launch, Launcher};
use crate::{packing::TILE_ROWS, shader::Shader};

const EMBED_LANES: usize = 64;
/// In a workgroup of `matvec.comp` or `matmul_cooperative.comp`.
const SUBGROUPS: usize = 4;
/// Lanes along each side of a workgroup of `matmul.comp`.
const EDGE: usize = 16;

/// Rows of a matrix that lie in one allocation.
#[derive(Clone, Copy, Default)]
struct Piece {
    address: u64,
    first_row: usize,
    rows: usize,
}

/// A workgroup's shape.
struct Tiling {
    shader: Shader,
    lanes: usize,
    constants: Vec<usize>,
    rows: usize,
    tokens: usize,
}

impl Launcher<'_> {
    pub(super) fn embed(&self, table: WeightId, result: Value) -> Vec<Launch> {
        let weight = self.graph.weight(table);
        let launch = |piece: Piece| Launch {
            pipeline: self.pipeline(Shader::Embed, EMBED_LANES, weight.dtype, &[weight.cols], &[]),
            arguments: Arguments::default().addresses(&[self.batch(), piece.address, self.slot(result)]).counts(&[
                weight.cols,
                weight.row_bytes(),
                piece.first_row,
                piece.rows,
            ]),
            grid: [weight.cols.div_ceil(EMBED_LANES * LANE_VALUES), self.bucket.rows, 1],
        };
        self.pieces(table).map(launch).collect()
    }

    pub(super) fn matmul(
        &self,
        x: Value,
        products: &[Product],
        residual: Option<Value>,
        method: MatmulMethod,
    ) -> Vec<Launch> {
        let (weight, tiling) = (self.graph.weight(products[0].weight), self.tiling(method));
        let input = method.form(weight.dtype).map_or(self.slot(x), |_| self.prepared());
        let launch = |pieces: &[(&Product, Piece)]| {
            let residual = residual.map_or(0, |residual| from_row(self.slot(residual), pieces[0].1));
            let common = Arguments::default().addresses(&[self.row_count(x), input, residual]);
            let common = common.counts(&[weight.cols, weight.row_bytes()]);
            let row_tiles = pieces.iter().map(|(_, piece)| piece.rows.div_ceil(tiling.rows)).sum();
            Launch {
                pipeline: self.pipeline(tiling.shader, tiling.lanes, weight.dtype, &[weight.cols], &tiling.constants),
                arguments: (0..Kernel::MOST_PRODUCTS).fold(common, |so_far, nth| self.product(so_far, pieces.get(nth))),
                grid: match method {
                    MatmulMethod::Matvec { .. } => [row_tiles, 1, 1],
                    _ => [self.most_rows(x).div_ceil(tiling.tokens), row_tiles, 1],
                },
            }
        };
        let pieces = products.iter().flat_map(|product| self.pieces(product.weight).map(move |piece| (product, piece)));
        // A launch has one address for its residual, which each piece needs at another row.
        let together = if residual.is_some() { 1 } else { Kernel::MOST_PRODUCTS };
        pieces.collect::<Vec<_>>().chunks(together).map(launch).collect()
    }

    fn product(&self, arguments: Arguments, product: Option<&(&Product, Piece)>) -> Arguments {
        let Some(&(product, piece)) = product else {
            return arguments.addresses(&[0; 3]).counts(&[0; 2]);
        };
        let bias = product.bias.map_or(0, |bias| from_row(self.vector(Some(bias)), piece));
        let addresses = [piece.address, bias, from_row(self.slot(product.result), piece)];
        arguments.addresses(&addresses).counts(&[piece.rows, self.graph.weight(product.weight).rows])
    }

    fn tiling(&self, method: MatmulMethod) -> Tiling {
        let (lanes, scale) = (SUBGROUPS * self.variant.subgroup as usize, if self.variant.wide { 2 } else { 1 });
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

    fn pieces(&self, id: WeightId) -> impl Iterator<Item = Piece> {
        let (matrix, rows) = (self.arena.matrix(id), self.graph.weight(id).rows);
        matrix.parts.iter().zip((0..rows).step_by(matrix.units_in_part)).map(move |(part, first_row)| Piece {
            address: part.address,
            first_row,
            rows: matrix.units_in_part.min(rows - first_row),
        })
    }
}

/// Moves the address of one f32 for each row of a matrix to a piece's first.
fn from_row(address: u64, piece: Piece) -> u64 {
    address + (piece.first_row * size_of::<f32>()) as u64
}
