//! Turns a `Load` into a stage. Everything that can be refused is refused before a tensor is fetched.

use std::slice;

use baton_ir::{
    Bytes, Capacity, Graph, Offload, Program, Rows, WeightId,
    sizing::{self, Footprint},
};
use baton_proto::cluster::{self, Load, StageId, Wire, next::Route};

use super::{Next, Stage};
use crate::{
    device::Reservation,
    error::Fault,
    job::{Chunks, Job},
    offload::Offloaded,
    sampler::Sampler,
    system,
    tensors::{self, Gathered, MappedWeights},
};

pub(super) fn load(job: &Job, id: StageId, load: &Load, chunks: Chunks) -> Result<(Stage, Gathered), Fault> {
    let capacity = Capacity::try_from(load.capacity.as_ref().ok_or(Fault::bad_request("a load has no capacity"))?)?;
    let next = read_next(load.next.unwrap_or_default())?;
    if next != Next::Result && load.wire() == Wire::Unspecified {
        return Err(Fault::bad_request("a stage has no known type for its activations"));
    }
    let graph = Graph::try_from(load.graph.as_ref().ok_or(Fault::bad_request("a load has no graph"))?)?;
    check_outputs(&graph, next)?;
    let weights = MappedWeights::new(job, &graph, &load.tensors)?;
    let blocks: Vec<Graph> = graph.hosted().iter().map(|block| graph.block_graph(block).0).collect();
    let own = reserve(job, &load.device, slice::from_ref(&graph), &capacity)?;
    let on_host = match &load.host {
        Some(host) if !blocks.is_empty() => Some(reserve(job, host, &blocks, &Offload::host_capacity(&capacity))?),
        None if blocks.is_empty() => None,
        _ => return Err(Fault::bad_request("a stage has a host without hosted experts, or those without a host")),
    };

    let contents = tensors::contents(&load.tensors)?;
    job.begin_progress(tensors::total_size(&contents) + blocks.iter().chain([&graph]).map(loaded_weights).sum());
    let gathered = tensors::gather(job, &contents, chunks)?;

    let backend = own.device.backend.as_ref();
    let program: Box<dyn Program> = match &on_host {
        Some(host) => Box::new(Offloaded::load(backend, host.device.backend.as_ref(), &graph, &capacity, &weights)?),
        None => backend.load(&graph, &capacity, &weights)?,
    };
    job.check_wanted()?;
    gathered.lease.iter().for_each(|lease| lease.mark_loaded());
    system::release_memory();
    let reservations = [own].into_iter().chain(on_host).collect();
    let stage =
        Stage { id, graph, program, reservations, capacity, wire: load.wire(), next, sampler: Sampler::default() };
    Ok((stage, gathered))
}

pub(super) fn read_next(next: cluster::Next) -> Result<Next, Fault> {
    match next.route() {
        Route::Result => Ok(Next::Result),
        Route::SameWorker => Ok(Next::SameWorker),
        Route::Link => Ok(Next::Link(next.link)),
        Route::Relay => Ok(Next::Relay),
        Route::Unspecified => Err(Fault::bad_request("a stage has no known route for its output")),
    }
}

/// Room for these graphs on one device.
fn reserve(job: &Job, id: &str, graphs: &[Graph], capacity: &Capacity) -> Result<Reservation, Fault> {
    let device = job.shared.devices.iter().find(|device| device.id == id);
    let device = device.ok_or_else(|| Fault::NoSuchDevice(id.into()))?;
    let size = |graph| Footprint::of(&sizing::buffers(graph, capacity, &device.backend.device().layout)).total();
    device.reserve(job.session, graphs.iter().map(size).sum())
}

/// What a backend reads to load the graph.
fn loaded_weights(graph: &Graph) -> Bytes {
    let resident = (0..graph.weights.len()).map(WeightId).filter(|&id| graph.is_resident(id));
    resident.map(|id| graph.weight(id).bytes()).sum()
}

fn check_outputs(graph: &Graph, next: Next) -> Result<(), Fault> {
    let mut rows = graph.outputs.iter().map(|&output| graph.shape(output).rows);
    let suits_route = match next {
        Next::Result => rows.eq([Rows::All, Rows::Selected]),
        _ => rows.all(|rows| rows == Rows::All),
    };
    if suits_route { Ok(()) } else { Err(Fault::bad_request("a stage's outputs don't suit its route")) }
}
