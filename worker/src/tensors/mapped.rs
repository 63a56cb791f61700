//! Shows a backend its weights through memory maps that last for one visit, so that they are never resident twice.

use std::{fs::File, io, ops::Range, path::PathBuf};

use baton_ir::{Graph, WeightId, WeightSource};
use baton_proto::cluster::{TensorSource, tensor_source::Place};
use memmap2::{Mmap, MmapOptions};

use super::parse_hash;
use crate::{error::Fault, job::Job};

struct Location {
    path: PathBuf,
    offset: u64,
    rows: usize,
    row_bytes: usize,
}

/// It holds no file open, since a model may have more tensors than a process has descriptors.
pub(crate) struct MappedWeights<'a> {
    job: &'a Job,
    locations: Vec<Location>,
}

impl<'a> MappedWeights<'a> {
    /// Touches no file, so it can refuse a bad request before anything is fetched.
    pub fn new(job: &'a Job, graph: &Graph, sources: &[TensorSource]) -> Result<MappedWeights<'a>, Fault> {
        if !graph.weights.iter().map(|weight| weight.bytes().0).eq(sources.iter().map(|source| source.size)) {
            return Err(Fault::bad_request("a segment's tensors don't have the sizes of its graph's weights"));
        }
        let mut locations = Vec::new();
        for (weight, source) in graph.weights.iter().zip(sources) {
            let (path, offset) = match &source.place {
                Some(Place::Hash(hash)) => (job.shared.cache.path(&parse_hash(hash)?), 0),
                Some(Place::File(file)) if job.shared.maps_files => (PathBuf::from(&file.path), file.offset),
                Some(Place::File(_)) => return Err(Fault::bad_request("this worker reads no files but its cache")),
                None => return Err(Fault::bad_request("a tensor has no source")),
            };
            locations.push(Location { path, offset, rows: weight.rows, row_bytes: weight.row_bytes() });
        }
        Ok(MappedWeights { job, locations })
    }
}

impl Location {
    #[allow(unsafe_code)]
    fn map(&self, rows: Range<usize>) -> io::Result<Mmap> {
        let file = File::open(&self.path)?;
        let (found, needed) = (file.metadata()?.len(), self.offset.saturating_add((self.rows * self.row_bytes) as u64));
        if found < needed {
            let cause = format!("the file has {found} bytes, and the tensor ends at byte {needed}");
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
        }
        let mut options = MmapOptions::new();
        options.offset(self.offset + (rows.start * self.row_bytes) as u64).len(rows.len() * self.row_bytes).populate();
        // SAFETY: the range was within the file a moment ago, and the map lasts for one visit. Baton replaces cached
        // tensors and stored models by renaming, never in place, and any bytes are valid as weights.
        unsafe { options.map(&file) }
    }
}

impl WeightSource for MappedWeights<'_> {
    fn read(&self, weight: WeightId, rows: Range<usize>, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        self.job.check_wanted().map_err(io::Error::other)?;
        let location = self.locations.get(weight.0).filter(|location| rows.end <= location.rows);
        let location = location.ok_or(io::ErrorKind::InvalidInput)?;
        let in_file = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", location.path.display()));
        let map = location.map(rows).map_err(in_file)?;
        visit(&map);
        self.job.advance(map.len() as u64);
        Ok(())
    }
}
