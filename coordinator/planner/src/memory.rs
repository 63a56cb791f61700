//! The exact bytes of any range of layers on any device, without building the graph of each.
//!
//! Weights and cache add up layer by layer, less the weights that two layers share. Scratch space does not add up,
//! and is sized from one real graph for each [outline](Profile::outline).

use std::{cell::OnceCell, collections::HashMap, ops::Range};

use baton_ir::{
    Bytes, Capacity, Graph,
    sizing::{self, Buffer, Footprint, Layout, Role},
};

use crate::{Cluster, PlanError, graphs::Graphs, plan::Piece, profile::Profile};

/// The first segment of each of a stage's devices.
const CARD: usize = 0;
const HOST: usize = 1;

/// Why a device cannot run a graph however much memory it has.
fn obstacle(graph: &Graph, buffers: &[Buffer], layout: &Layout) -> Option<String> {
    buffers.iter().find_map(|buffer| {
        let (what, way_out) = match buffer.role {
            Role::Matrix(id) if layout.block_bytes(graph.weight(id).dtype).is_none() => {
                return Some(format!(
                    "it cannot read {}, the type of {}",
                    graph.weight(id).dtype,
                    graph.weight(id).name
                ));
            }
            Role::Matrix(id) | Role::Vector(id) => (graph.weight(id).name.as_str(), ""),
            Role::State(_) => ("a layer's cache", ", unless --ctx or --cache-tokens is lower"),
            Role::Recurrence(_) => ("a layer's recurrent state", ", unless --streams is lower"),
            Role::Slot(_) | Role::Scratch => ("a step's scratch space", ", unless --batch-size is lower"),
        };
        (buffer.bytes > layout.largest_buffer).then(|| {
            format!("its largest buffer is {}, and {what} takes {}{way_out}", layout.largest_buffer, buffer.bytes)
        })
    })
}

/// What a piece takes on its device and on its host, by its real graphs, or why one of them cannot run it.
pub(crate) fn footprints(
    graphs: &Graphs,
    cluster: &Cluster,
    piece: &Piece,
    capacity: &Capacity,
) -> Result<Result<[Footprint; 2], String>, PlanError> {
    let layout = |device: usize| &cluster.devices[device].layout;
    let Some(host) = piece.host else {
        let own = footprint([&*graphs.of(piece.layers.clone())?], capacity, layout(piece.device));
        return Ok(own.map(|own| [own, Footprint::default()]));
    };
    let segments = graphs.segments(piece.layers.clone(), graphs.blocks(piece.hosted_layers())?)?;
    let side = |side, device| footprint(segments.iter().skip(side).step_by(2), capacity, layout(device));
    Ok(side(CARD, piece.device).and_then(|own| Ok([own, side(HOST, host.device)?])))
}

/// Of graphs that are loaded one by one.
fn footprint<'a>(
    graphs: impl IntoIterator<Item = &'a Graph>,
    capacity: &Capacity,
    layout: &Layout,
) -> Result<Footprint, String> {
    let mut all = Vec::new();
    for graph in graphs {
        let buffers = sizing::buffers(graph, capacity, layout);
        obstacle(graph, &buffers, layout).map_or(Ok(()), Err)?;
        all.extend(buffers);
    }
    Ok(Footprint::of(&all))
}

pub(crate) struct Memory<'a> {
    graphs: &'a Graphs<'a>,
    profile: &'a Profile,
    capacity: Capacity,
    /// One for each distinct layout.
    sizes: Vec<Sizes>,
    sizes_of_device: Vec<usize>,
}

struct Sizes {
    layout: Layout,
    /// The weights and cache of all the layers before each. Wide enough not to saturate.
    before: Vec<u128>,
    /// A range that includes one of these holds that many bytes only once.
    shared: Vec<(Range<usize>, Bytes)>,
    /// From each layer, where the first one with an obstacle is.
    clear_until: Vec<usize>,
    /// By outline.
    scratch: Vec<OnceCell<Bytes>>,
    /// For the card and for the host: all that the layers before each take, if each is cut around its experts.
    cut_before: [OnceCell<Vec<u128>>; 2],
}

impl<'a> Memory<'a> {
    pub fn new(graphs: &'a Graphs<'a>, profile: &'a Profile, cluster: &Cluster, capacity: Capacity) -> Memory<'a> {
        let mut sizes: Vec<Sizes> = Vec::new();
        let mut sizes_of_device = Vec::new();
        for device in &cluster.devices {
            let known = sizes.iter().position(|sizes| sizes.layout == device.layout);
            sizes_of_device.push(known.unwrap_or(sizes.len()));
            if known.is_none() {
                sizes.push(Sizes::new(profile, &capacity, &device.layout));
            }
        }
        Memory { graphs, profile, capacity, sizes, sizes_of_device }
    }

    /// `Bytes::MAX` if the device cannot run these layers at all.
    fn bytes(&self, device: usize, layers: &Range<usize>) -> Bytes {
        let sizes = &self.sizes[self.sizes_of_device[device]];
        if layers.end > sizes.clear_until[layers.start] {
            return Bytes::MAX;
        }
        let scratch = sizes.scratch[self.profile.outline(layers)].get_or_init(|| self.scratch(layers, &sizes.layout));
        sizes.held(layers) + *scratch
    }

    /// What a piece takes on each device. With a host, that is a little too much for the card, whose segments reach
    /// from one layer into the next.
    pub fn amounts(&self, piece: &Piece) -> impl Iterator<Item = (usize, Bytes)> + use<> {
        let hosted = piece.hosted_layers();
        let rest = hosted.end..piece.layers.end;
        let mut own = if rest.is_empty() { Bytes(0) } else { self.bytes(piece.device, &rest) };
        own += piece.host.map_or(Bytes(0), |_| self.cut_bytes(CARD, piece.device, &hosted));
        let host = piece.host.map(|host| (host.device, self.cut_bytes(HOST, host.device, &hosted)));
        [(piece.device, own)].into_iter().chain(host)
    }

    fn cut_bytes(&self, side: usize, device: usize, layers: &Range<usize>) -> Bytes {
        let sizes = &self.sizes[self.sizes_of_device[device]];
        let of_layer = |layer: usize| {
            let segments = self.graphs.segments(layer..layer + 1, usize::MAX).ok()?;
            Some(footprint(segments.iter().skip(side).step_by(2), &self.capacity, &sizes.layout).ok()?.total())
        };
        let before = sizes.cut_before[side].get_or_init(|| {
            let mut before = vec![0];
            for layer in 0..self.profile.layers.len() {
                before.push(before[layer] + u128::from(of_layer(layer).unwrap_or(Bytes::MAX).0));
            }
            before
        });
        u64::try_from(before[layers.end] - before[layers.start]).map_or(Bytes::MAX, Bytes)
    }

    /// For each start, the furthest end that fits in `room`.
    pub fn reach(&self, device: usize, room: Bytes) -> Vec<usize> {
        let sizes = &self.sizes[self.sizes_of_device[device]];
        let room = room.min(Bytes(u64::MAX - 1));
        let from = |start: usize| {
            let ends = start + 1..=sizes.clear_until[start];
            let furthest = start + ends.take_while(|&end| sizes.held(&(start..end)) <= room).count();
            (start + 1..=furthest).rev().find(|&end| self.bytes(device, &(start..end)) <= room).unwrap_or(start)
        };
        (0..self.profile.layers.len()).map(from).collect()
    }

    fn scratch(&self, layers: &Range<usize>, layout: &Layout) -> Bytes {
        let Ok(graph) = self.graphs.of(layers.clone()) else { return Bytes::MAX };
        footprint([&*graph], &self.capacity, layout).map_or(Bytes::MAX, |footprint| footprint.scratch)
    }
}

impl Sizes {
    fn new(profile: &Profile, capacity: &Capacity, layout: &Layout) -> Sizes {
        let count = profile.layers.len();
        let mut sizes = Sizes {
            layout: layout.clone(),
            before: vec![0],
            shared: Vec::new(),
            clear_until: vec![count; count],
            scratch: vec![OnceCell::new(); profile.outline_count],
            cut_before: Default::default(),
        };
        let mut last_user = HashMap::new();
        for (layer, graph) in profile.layers.iter().enumerate() {
            let buffers = sizing::buffers(graph, capacity, layout);
            let footprint = Footprint::of(&buffers);
            sizes.before.push(sizes.before[layer] + u128::from((footprint.weights + footprint.cache).0));
            if obstacle(graph, &buffers, layout).is_some() {
                sizes.clear_until[..=layer].iter_mut().for_each(|until| *until = layer.min(*until));
            }
            for buffer in &buffers {
                if let Role::Matrix(id) | Role::Vector(id) = buffer.role
                    && let key = (graph.weight(id).name.as_str(), buffer.role == Role::Matrix(id))
                    && let Some(earlier) = last_user.insert(key, layer)
                {
                    sizes.shared.push((earlier..layer + 1, buffer.bytes));
                }
            }
        }
        sizes
    }

    fn held(&self, layers: &Range<usize>) -> Bytes {
        let within = self.shared.iter().filter(|(users, _)| layers.start <= users.start && users.end <= layers.end);
        let twice: u128 = within.map(|(_, bytes)| u128::from(bytes.0)).sum();
        let held = (self.before[layers.end] - self.before[layers.start]).saturating_sub(twice);
        u64::try_from(held).map_or(Bytes::MAX, Bytes)
    }
}
