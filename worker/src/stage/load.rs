//! Turns a `Load` into a stage. Everything that can be refused is refused before a tensor is fetched.

use baton_ir::{
    Bytes, Capacity, Graph, Rows,
    sizing::{self, Footprint},
};
use baton_proto::cluster::{self, Load, StageId, Wire, next::Route};

use super::{Next, Segment, Stage};
use crate::{
    device::Reservation,
    error::Fault,
    job::{Chunks, Job},
    sampler::Sampler,
    system,
    tensors::{self, Gathered, MappedWeights},
};

/// A segment that was checked and has its room.
struct Admitted<'a> {
    graph: Graph,
    weights: MappedWeights<'a>,
    reservation: Reservation,
}

pub(super) fn load(job: &Job, id: StageId, load: &Load, chunks: Chunks) -> Result<(Stage, Gathered), Fault> {
    let capacity = Capacity::try_from(load.capacity.as_ref().ok_or(Fault::bad_request("a load has no capacity"))?)?;
    let next = read_next(load.next.unwrap_or_default())?;
    if next != Next::Result && load.wire() == Wire::Unspecified {
        return Err(Fault::bad_request("a stage has no known type for its activations"));
    }
    let admitted = load.segments.iter().map(|segment| admit(job, segment, &capacity)).collect::<Result<Vec<_>, _>>()?;
    check_chain(&admitted, next)?;

    let sources = || load.segments.iter().flat_map(|segment| &segment.tensors);
    let contents = tensors::contents(sources())?;
    job.begin_progress(tensors::total_size(&contents) + sources().map(|source| Bytes(source.size)).sum());
    let gathered = tensors::gather(job, &contents, chunks)?;

    let mut segments = Vec::new();
    for Admitted { graph, weights, reservation } in admitted {
        let program = reservation.device.backend.load(&graph, &capacity, &weights)?;
        segments.push(Segment { graph, program, reservation });
    }
    job.check_wanted()?;
    gathered.lease.iter().for_each(|lease| lease.mark_loaded());
    system::release_memory();
    Ok((Stage { id, segments, capacity, wire: load.wire(), next, sampler: Sampler::default() }, gathered))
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

fn admit<'a>(job: &'a Job, segment: &cluster::Segment, capacity: &Capacity) -> Result<Admitted<'a>, Fault> {
    let graph = Graph::try_from(segment.graph.as_ref().ok_or(Fault::bad_request("a segment has no graph"))?)?;
    let weights = MappedWeights::new(job, &graph, &segment.tensors)?;
    let device = job.shared.devices.iter().find(|device| device.id == segment.device);
    let device = device.ok_or_else(|| Fault::NoSuchDevice(segment.device.clone()))?;
    let buffers = sizing::buffers(&graph, capacity, &device.backend.device().layout);
    let reservation = device.reserve(job.session, Footprint::of(&buffers).total())?;
    Ok(Admitted { graph, weights, reservation })
}

fn check_chain(segments: &[Admitted], next: Next) -> Result<(), Fault> {
    for [Admitted { graph: before, .. }, Admitted { graph: after, .. }] in segments.array_windows() {
        let outputs = before.outputs.iter().map(|&output| before.shape(output));
        if !outputs.eq(after.inputs().map(|input| after.shape(input))) {
            return Err(Fault::bad_request("a segment's outputs are not the next one's inputs"));
        }
    }
    let last = &segments.last().ok_or(Fault::bad_request("a stage has no segment"))?.graph;
    let mut rows = last.outputs.iter().map(|&output| last.shape(output).rows);
    let suits_route = match next {
        Next::Result => rows.eq([Rows::All, Rows::Selected]),
        _ => rows.all(|rows| rows == Rows::All),
    };
    if suits_route { Ok(()) } else { Err(Fault::bad_request("a stage's outputs don't suit its route")) }
}
