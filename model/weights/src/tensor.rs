//! A model's tensors: where each is stored, and what it must become.

use std::collections::BTreeMap;

use baton_ir::{DType, Weight};

use crate::{Error, Result, download_faults, source::SourceFile};

pub(crate) const EMBEDDING: &str = "token_embd.weight";
pub(crate) const OUTPUT: &str = "output.weight";

#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    /// As graphs name it, with the type that it has after conversion.
    pub weight: Weight,
    pub stored: DType,
    pub file: String,
    pub offset: u64,
    pub interleave: Option<Interleave>,
}

/// Reorders a projection's outputs, so that the rotary pair `i` and `i + rotated / 2` of each head becomes adjacent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interleave {
    pub head_dim: usize,
    pub rotated: usize,
}

impl Tensor {
    /// Checks that the tensor lies within `file`. Of `dimensions`, the length of a row comes first.
    pub fn new(name: String, dtype: DType, dimensions: &[u64], file: &SourceFile, offset: u64) -> Result<Tensor> {
        let elements = dimensions.iter().try_fold(1usize, |product, &side| product.checked_mul(side.try_into().ok()?));
        let cols = dimensions.first().map_or(1, |&cols| cols as usize);
        let is_possible = |elements: &usize| (1..usize::MAX / size_of::<f32>()).contains(elements);
        let Some(elements) = elements.filter(is_possible).filter(|_| cols.is_multiple_of(dtype.block_len())) else {
            let message = format!("{file} is damaged: {name} has the shape {dimensions:?}, impossible in {dtype}");
            return Err(Error::damaged(message));
        };
        let weight = Weight { name, dtype, rows: elements / cols, cols };
        Ok(Tensor { weight, stored: dtype, file: file.name.to_owned(), offset, interleave: None })
    }

    pub fn stored_row_bytes(&self) -> usize {
        self.stored.bytes_for(self.weight.cols)
    }

    pub fn stored_bytes(&self) -> u64 {
        (self.weight.rows * self.stored_row_bytes()) as u64
    }

    pub fn needs_conversion(&self) -> bool {
        self.stored != self.weight.dtype || self.interleave.is_some()
    }
}

/// Tensors by their names in GGUF.
#[derive(Debug, Default)]
pub(crate) struct Tensors(BTreeMap<String, Tensor>);

impl Tensors {
    /// Adds one file's tensors, and refuses a file that is too short for them.
    pub fn add_file(&mut self, file: &SourceFile, tensors: Vec<Tensor>) -> Result<()> {
        let end = tensors.iter().map(|tensor| tensor.offset.saturating_add(tensor.stored_bytes())).max();
        download_faults::require_size(file, end.unwrap_or(0))?;
        for tensor in tensors {
            if let Some(twin) = self.0.insert(tensor.weight.name.clone(), tensor) {
                return Err(Error::damaged(format!("{file} repeats the tensor {}", twin.weight.name)));
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        self.0.remove(name)
    }

    pub fn find(&self, name: &str) -> Option<&Weight> {
        self.0.get(name).map(|tensor| &tensor.weight)
    }

    pub fn get(&self, name: &str) -> Result<&Weight> {
        self.find(name).ok_or_else(|| Error::damaged(format!("the model lacks the tensor {name}")))
    }

    /// The matrix that gives the logits. A model with tied embeddings has none of its own.
    pub fn head(&self) -> Result<&Weight> {
        self.find(OUTPUT).map_or_else(|| self.get(EMBEDDING), Ok)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tensor> {
        self.0.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.0.values_mut()
    }

    pub fn weights(&self) -> impl Iterator<Item = &Weight> {
        self.iter().map(|tensor| &tensor.weight)
    }
}
