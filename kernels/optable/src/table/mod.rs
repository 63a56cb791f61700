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
    [matmul::quick(), rowwise::quick(), attention::quick(), layers::quick()].into_iter().flatten().collect()
}

pub(crate) fn whole() -> Vec<Case> {
    [
        quick(),
        attention::quick_windows(),
        rowwise::quick_functions(),
        experts::quick(),
        recurrent::quick(),
        attention::windows(),
        rowwise::more_functions(),
        experts::thorough(),
        recurrent::thorough(),
        hybrids::thorough(),
        matmul::thorough(),
        rowwise::thorough(),
        attention::thorough(),
        layers::thorough(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn matrix(name: &str, dtype: DType, rows: usize, cols: usize) -> Weight {
    Weight { name: name.into(), dtype, rows, cols }
}

fn vector(name: &str, dtype: DType, len: usize) -> Weight {
    matrix(name, dtype, 1, len)
}
