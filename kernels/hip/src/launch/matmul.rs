//! Launches the kernels that read a matrix: embed and the matmuls.

use baton_gpu::{Choice, Kernel, MATVEC_ROWS, MatmulMethod, Product, codebooks, packing::TILE_ROWS};
use baton_ir::{DType, Value, Weight, WeightId};

use super::{Arguments, Launch, Launcher};

const EMBED_LANES: usize = 64;

/// A workgroup's shape.
pub(super) struct Tiling {
    lanes: usize,
    rows: usize,
    pub tokens: usize,
    is_wide: bool,
}

/// The `Kind` of the type's decoder.
fn kind(dtype: DType) -> &'static str {
    use DType::*;
    match dtype {
        F32 | F16 | BF16 => "floats",
        Q2K | Q3K | Q6K | IQ2XS | IQ2S | IQ1M => "sides",
        Q8_0 | Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q4K | Q5K | IQ4NL | IQ4XS | MXFP4 | IQ3XXS | IQ3S | IQ2XXS | IQ1S => {
            "groups"
        }
    }
}

impl Launcher<'_> {
    pub(super) fn embed(&self, table: WeightId, result: Value) -> Launch {
        let weight = self.graph.weight(table);
        let arguments = Arguments::default().addresses([self.step(), self.matrix(table), self.slot(result)]);
        Launch {
            kernel: "embed_rows".into(),
            lanes: EMBED_LANES,
            arguments: self.packing(arguments, weight),
            grid: [weight.cols.div_ceil(8 * EMBED_LANES), self.bucket.rows, 1],
        }
    }

    pub(super) fn matmul(
        &self,
        x: Value,
        route: Option<Value>,
        products: &[Product],
        residual: Option<Value>,
        method: MatmulMethod,
    ) -> Launch {
        let (weight, offsets) = (self.graph.weight(products[0].weight), self.places.scratch_offsets);
        let (choice, dtype) = (route.map(|route| Choice::of(self.graph, route)), weight.dtype);
        let Tiling { lanes, rows, tokens, is_wide } = self.tiling(method, choice);
        let height = |product: &Product| self.graph.weight(product.weight).rows / self.graph.experts(product.weight);
        let row_tiles = products.iter().map(|product| height(product).div_ceil(rows)).sum();
        let token_tiles = choice.map_or(self.most_rows(x).div_ceil(tokens), |c| c.most_bundles(self.bucket, tokens));

        let mut arguments = Arguments::default().addresses([
            self.row_count(x),
            method.form(dtype).map_or(self.slot(x), |_| self.scratch(offsets.prepared)),
            residual.map_or(0, |residual| self.slot(residual)),
            route.map_or(0, |route| self.slot(route)),
            route.filter(|_| method.needs_grouping()).map_or(0, |_| self.scratch(offsets.grouping)),
        ]);
        for product in (0..Kernel::MOST_PRODUCTS).map(|nth| products.get(nth)) {
            let addresses = product.map(|p| [self.matrix(p.weight), self.vector(p.bias), self.slot(p.result)]);
            arguments = arguments.addresses(addresses.unwrap_or_default()).counts([product.map_or(0, height)]);
        }
        let tokens_an_input = choice.filter(|_| self.width(x) == weight.cols).map_or(1, |choice| choice.chosen);
        let width = if is_wide { "wide" } else { "narrow" };
        let (kernel, grid) = match method {
            MatmulMethod::Matvec { rows: 1 } => (format!("matvec_{dtype}"), [row_tiles, token_tiles, 1]),
            MatmulMethod::Matvec { .. } => (format!("matvecs_{}", kind(dtype)), [row_tiles, token_tiles, 1]),
            MatmulMethod::Tiles => (format!("matmul_{}_{width}", kind(dtype)), [token_tiles, row_tiles, 1]),
            MatmulMethod::Cooperative => (format!("matmul_wmma_{width}"), [token_tiles, row_tiles, 1]),
        };
        Launch { kernel, lanes, arguments: self.packing(arguments, weight).counts([tokens_an_input]), grid }
    }

    /// Experts get wide tiles only where they would fill half of one, on average.
    pub(super) fn tiling(&self, method: MatmulMethod, choice: Option<Choice>) -> Tiling {
        let [narrow, wide] = match method {
            MatmulMethod::Matvec { rows: 1 } => [[128, TILE_ROWS, 1]; 2],
            MatmulMethod::Matvec { .. } => [[64, TILE_ROWS, MATVEC_ROWS]; 2],
            MatmulMethod::Tiles => [[256, 64, 32], [256, 128, 64]],
            MatmulMethod::Cooperative => [[128, 64, 32], [256, 128, 128]],
        };
        let is_filled = |choice: Choice| 2 * choice.most_pairs(self.bucket) >= choice.experts * wide[2];
        let is_wide = self.variant.wide && choice.is_none_or(is_filled);
        let [lanes, rows, tokens] = if is_wide { wide } else { narrow };
        Tiling { lanes, rows, tokens, is_wide }
    }

    fn matrix(&self, id: WeightId) -> usize {
        self.places.matrix(id).parts[0].address()
    }

    fn packing(&self, arguments: Arguments, weight: &Weight) -> Arguments {
        let codebook = codebooks::offset(weight.dtype).map_or(0, |offset| self.scratch(offset));
        arguments
            .addresses([codebook])
            .counts([weight.dtype.id() as usize, weight.cols, weight.row_bytes()])
            .addresses([])
    }
}
