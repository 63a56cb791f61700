//! The jobs for which two engines' kernels are compared.

use std::fmt;

use baton_gpu::hot::TYPES;
use baton_ir::DType;

/// Those for which llama.cpp's matvec is compiled.
const MATVEC_ROWS: [u32; 4] = [1, 2, 4, 8];

/// All are those of an 8B model: 4,096 columns, and heads of 128 in groups of four over an f16 cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Job {
    Matvec { dtype: DType, rows: u32 },
    Matmul(DType),
    PromptAttention,
    DecodeAttention,
}

impl Job {
    pub fn all() -> impl Iterator<Item = Job> {
        let matvecs = TYPES.into_iter().flat_map(|dtype| MATVEC_ROWS.map(|rows| Job::Matvec { dtype, rows }));
        matvecs.chain(TYPES.map(Job::Matmul)).chain([Job::PromptAttention, Job::DecodeAttention])
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Job::Matvec { dtype, rows: 1 } => write!(f, "matvec {dtype}"),
            Job::Matvec { dtype, rows } => write!(f, "matvec {dtype}, {rows} rows"),
            Job::Matmul(dtype) => write!(f, "matmul {dtype}"),
            Job::PromptAttention => f.write_str("prompt attention"),
            Job::DecodeAttention => f.write_str("decode attention"),
        }
    }
}
