//! The cases, one file for each family of ops.

mod attention;
mod experts;
mod hybrids;
mod layers;
mod matmul;
mod recurrent;
mod rowwise;

use baton_ir::{DType, Weight};

use crate::Case;

/// One below, at and one above the common tile heights, and several tiles with a rest.
const AWKWARD_ROWS: [usize; 10] = [1, 2, 3, 5, 7, 8, 9, 17, 33, 70];

pub(crate) fn quick() -> Vec<Case> {
    let families = [matmul::quick, rowwise::quick, attention::quick, experts::quick, recurrent::quick, layers::quick];
    families.iter().flat_map(|cases| cases()).collect()
}

pub(crate) fn whole() -> Vec<Case> {
    let families = [
        quick,
        matmul::thorough,
        rowwise::thorough,
        attention::thorough,
        experts::thorough,
        recurrent::thorough,
        layers::thorough,
        hybrids::thorough,
    ];
    families.iter().flat_map(|cases| cases()).collect()
}

fn matrix(name: &str, dtype: DType, rows: usize, cols: usize) -> Weight {
    Weight { name: name.into(), dtype, rows, cols }
}

fn vector(name: &str, dtype: DType, len: usize) -> Weight {
    matrix(name, dtype, 1, len)
}
