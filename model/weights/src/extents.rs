//! Where on this machine each weight's bytes lie.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    path::{Path, PathBuf},
};

use baton_ir::Bytes;

use crate::{
    Error, Result,
    cache::{Cache, Stamp},
    convert::Conversion,
    source::Folder,
    tensor::{Tensor, Tensors},
};

/// A weight's bytes, in GGUF's layout and at any alignment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Absolute.
    pub path: PathBuf,
    pub offset: u64,
    pub len: u64,
}

/// Keep it for as long as its paths may be opened: until it is dropped, no process prunes its converted tensors.
#[derive(Debug)]
pub struct Extents {
    by_name: HashMap<String, Extent>,
    _lease: Option<File>,
}

impl Extents {
    pub fn get(&self, name: &str) -> Option<&Extent> {
        self.by_name.get(name)
    }
}

/// A model's tensor files, as they were when their headers were read.
#[derive(Debug)]
pub(crate) struct LocalFiles {
    folder: Folder,
    stamps: Vec<Stamp>,
}

impl LocalFiles {
    pub fn new(folder: Folder, tensors: &Tensors) -> Result<LocalFiles> {
        let names: BTreeSet<&str> =
            tensors.iter().flat_map(|tensor| &tensor.runs).map(|run| run.file.as_str()).collect();
        let stamps = names.into_iter().map(|name| Stamp::of(&folder.path(name))).collect::<Result<_>>()?;
        Ok(LocalFiles { folder, stamps })
    }

    pub fn locate(
        &self,
        tensors: &Tensors,
        cache_dir: &Path,
        progress: &(dyn Fn(Bytes, Bytes) + Sync),
    ) -> Result<Extents> {
        self.check_unchanged()?;
        let (converted, in_place): (Vec<&Tensor>, Vec<&Tensor>) = tensors.iter().partition(|t| t.needs_conversion());
        let as_stored = |tensor: &Tensor| entry(tensor, self.folder.path(&tensor.runs[0].file), tensor.runs[0].offset);
        let mut by_name: HashMap<_, _> = in_place.into_iter().map(as_stored).collect();
        if converted.is_empty() {
            return Ok(Extents { by_name, _lease: None });
        }
        let conversion = Conversion::new(converted);
        let write = |file: &File, path: &Path| {
            conversion.write(&self.folder, file, path, progress)?;
            self.check_unchanged()
        };
        let cached = Cache::new(cache_dir)?.obtain(&self.stamps, &conversion.recipe(), conversion.len(), write)?;
        by_name.extend(conversion.places().map(|(tensor, offset)| entry(tensor, cached.path.clone(), offset)));
        Ok(Extents { by_name, _lease: Some(cached.lease) })
    }

    fn check_unchanged(&self) -> Result<()> {
        match self.stamps.iter().find(|stamp| !stamp.is_current()) {
            None => Ok(()),
            Some(stamp) => Err(Error::Damaged {
                message: format!("{} was changed or removed while the model was open", stamp.path),
                help: "load the model again".into(),
            }),
        }
    }
}

fn entry(tensor: &Tensor, path: PathBuf, offset: u64) -> (String, Extent) {
    (tensor.weight.name.clone(), Extent { path, offset, len: tensor.weight.bytes().0 })
}
