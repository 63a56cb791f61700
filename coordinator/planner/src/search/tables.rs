//! What the search looks up again and again. Devices are numbered as in the problem's list.

use baton_ir::Bytes;

use super::{Problem, ROUNDING};
use crate::{
    Link,
    objective::{Load, Objective},
    plan::Piece,
};

/// What does not depend on the objective.
pub(super) struct Site<'a> {
    pub problem: &'a Problem<'a>,
    pub links: Vec<Vec<Link>>,
    pub coordinator_links: Vec<Link>,
    /// By device and start, the furthest end that fits if the device has its pool to itself.
    pub reach: Vec<Vec<usize>>,
}

impl<'a> Site<'a> {
    pub fn new(problem: &'a Problem<'a>) -> Site<'a> {
        let Problem { cluster, memory, devices, .. } = problem;
        let links_from = |&from: &usize| devices.iter().map(|&to| cluster.device_link(from, to)).collect();
        Site {
            problem,
            links: devices.iter().map(links_from).collect(),
            coordinator_links: devices.iter().map(|&d| cluster.coordinator_link(&cluster.devices[d].worker)).collect(),
            reach: devices.iter().map(|&device| memory.reach(device, cluster.room(device))).collect(),
        }
    }

    pub fn layers(&self) -> usize {
        self.problem.profile.layers.len()
    }

    pub fn bytes(&self, piece: &Piece) -> Bytes {
        self.problem.memory.bytes(piece.device, &piece.layers)
    }

    pub fn holds(&self, chain: &[Piece]) -> bool {
        self.problem.cluster.holds(chain.iter().map(|piece| (piece.device, self.bytes(piece))))
    }
}

pub(super) struct Tables<'a> {
    pub site: &'a Site<'a>,
    pub objective: Objective,
    /// By device, the load of all the layers before each, summed.
    pub before: Vec<Vec<Load>>,
    /// The path from each layer on, if every layer ran on the device that is fastest for it.
    pub ideal_rest: Vec<f64>,
    /// By device, the least that a layer on it adds to that ideal.
    pub excess: Vec<f64>,
}

impl<'a> Tables<'a> {
    pub fn new(site: &'a Site<'a>, objective: Objective) -> Tables<'a> {
        let Problem { profile, devices, .. } = site.problem;
        let loads_on = |&device: &usize| profile.costs[device].iter().map(|cost| objective.stage(cost)).collect();
        let loads: Vec<Vec<Load>> = devices.iter().map(loads_on).collect();
        let ideal: Vec<f64> = (0..site.layers()).map(|layer| least(loads.iter().map(|on| on[layer].path))).collect();
        let mut ideal_rest = vec![0.0; ideal.len() + 1];
        for layer in (0..ideal.len()).rev() {
            ideal_rest[layer] = ideal_rest[layer + 1] + ideal[layer];
        }
        let excess_of = |on: &Vec<Load>| least(on.iter().zip(&ideal).map(|(load, ideal)| load.path - ideal));
        Tables {
            site,
            objective,
            before: loads.iter().map(|on| running_sums(on)).collect(),
            ideal_rest,
            excess: loads.iter().map(excess_of).collect(),
        }
    }

    /// A pace that no chain beats: all devices share the work evenly, and as if layers could be cut anywhere.
    pub fn least_pace(&self) -> f64 {
        let layers = self.site.layers();
        let pace = |before: &Vec<Load>, layer: usize| before[layer + 1].pace - before[layer].pace;
        let ideal: Vec<f64> = (0..layers).map(|layer| least(self.before.iter().map(|on| pace(on, layer)))).collect();
        let slowness = |on: &Vec<Load>| least((0..layers).map(|layer| pace(on, layer) / ideal[layer]));
        let strength: f64 = self.before.iter().map(|on| slowness(on).recip()).sum();
        (ideal.iter().sum::<f64>() / strength * (1.0 - ROUNDING)).max(0.0)
    }

    /// The path of the whole model on one device.
    pub fn whole_path(&self, device: usize) -> f64 {
        self.before[device][self.site.layers()].path
    }
}

/// The load of a chain, whose pieces name devices as the cluster does.
pub(super) fn load(problem: &Problem, objective: &Objective, chain: &[Piece]) -> Load {
    let Problem { cluster, profile, .. } = problem;
    let stages = chain.iter().map(|piece| {
        let costs = &profile.costs[piece.device][piece.layers.clone()];
        costs.iter().map(|cost| objective.stage(cost)).fold(Load::default(), add)
    });
    let hops = chain.windows(2).map(|pair| {
        objective.hop(cluster.device_link(pair[0].device, pair[1].device), profile.widths[pair[0].layers.end - 1])
    });
    let ends = chain.first().into_iter().chain(chain.last()).map(|piece| {
        let link = cluster.coordinator_link(&cluster.devices[piece.device].worker);
        Load { path: objective.delay(link), ..Load::default() }
    });
    stages.chain(hops).chain(ends).fold(Load::default(), Load::then)
}

/// Two layers in one stage.
fn add(a: Load, b: Load) -> Load {
    Load { path: a.path + b.path, pace: a.pace + b.pace, busy: a.busy + b.busy }
}

fn running_sums(loads: &[Load]) -> Vec<Load> {
    let mut sums = vec![Load::default()];
    for (layer, load) in loads.iter().enumerate() {
        sums.push(add(sums[layer], *load));
    }
    sums
}

fn least(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::INFINITY, f64::min)
}
