//! Gets a stage's tensors onto this machine's disk, and from there to a backend.

mod cache;
mod mapped;
mod transfer;

use std::collections::HashSet;

use baton_ir::Bytes;
use baton_proto::cluster::{Done, TensorSource, from_worker, tensor_source::Place};
pub(crate) use cache::Cache;
pub(crate) use mapped::MappedWeights;
pub(crate) use transfer::{Gathered, gather};

use crate::{
    error::Fault,
    job::{Chunks, Job},
};

/// A tensor as the cache knows it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Content {
    hash: blake3::Hash,
    size: u64,
}

fn parse_hash(bytes: &[u8]) -> Result<blake3::Hash, Fault> {
    blake3::Hash::from_slice(bytes).map_err(|_| Fault::bad_request("a tensor's hash does not have 32 bytes"))
}

/// Those that go through the cache, each once.
pub(crate) fn contents<'a>(sources: impl IntoIterator<Item = &'a TensorSource>) -> Result<Vec<Content>, Fault> {
    let (mut contents, mut seen) = (Vec::new(), HashSet::new());
    for source in sources {
        if let Some(Place::Hash(hash)) = &source.place {
            let content = Content { hash: parse_hash(hash)?, size: source.size };
            if seen.insert(content.hash) {
                contents.push(content);
            }
        }
    }
    Ok(contents)
}

pub(crate) fn total_size(contents: &[Content]) -> Bytes {
    contents.iter().map(|content| Bytes(content.size)).sum()
}

/// Answers a `Fetch`.
pub(crate) fn fetch(job: &Job, sources: &[TensorSource], chunks: Chunks) -> Option<from_worker::Kind> {
    let gathered = Fault::catch(|| {
        let contents = contents(sources)?;
        job.begin_progress(total_size(&contents));
        gather(job, &contents, chunks)
    });
    match &gathered {
        Ok(gathered) => tracing::info!("ahead of a load, {gathered}"),
        Err(fault) => tracing::warn!("could not fetch tensors: {fault}"),
    }
    Some(from_worker::Kind::Done(Done { request: job.request, error: gathered.err().map(|fault| fault.to_string()) }))
}
