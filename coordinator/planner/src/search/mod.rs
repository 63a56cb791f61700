//! Finds the best chain for one replica.
//!
//! A chain's cost grows with its path, which is a sum, and with its pace, which is a maximum. Under a cap on the pace
//! the shortest path is a dynamic program (`sweep`) over the orders that a `lattice` allows. This file tries caps by
//! branch and bound until no other can do better.

mod lattice;
mod orders;
mod sweep;
mod tables;

use crate::{
    Cluster, Goal, Wish,
    memory::Memory,
    objective::{Load, Objective},
    plan::Chain,
    profile::Profile,
};
use lattice::Lattice;
use sweep::Caps;
use tables::{Site, Tables};

/// Up to this many devices, every subset and order is tried.
pub(crate) const EXACT_DEVICES: usize = 8;
/// Under `Latency`, chains within this factor of the least cost count as equally fast.
const NEAR_ENOUGH: f64 = 1.02;
/// A relative difference that is only rounding.
pub(crate) const ROUNDING: f64 = 1e-9;
/// With more devices, a relative gain that is not worth more searching.
const HEURISTIC_GRAIN: f64 = 5e-3;

pub(crate) struct Problem<'a> {
    pub cluster: &'a Cluster,
    pub profile: &'a Profile,
    pub memory: &'a Memory<'a>,
    pub wish: &'a Wish,
    pub context: usize,
    /// How many replicas share the streams.
    pub replicas: usize,
    /// Those that this replica may use.
    pub devices: &'a [usize],
    /// Whether to try every order, which is only possible up to [`EXACT_DEVICES`].
    pub exact: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub chain: Chain,
    pub cost: f64,
    load: Load,
}

impl Problem<'_> {
    /// Whether any chain fits.
    pub fn is_feasible(&self) -> bool {
        let site = Site::new(self);
        let tables = Tables::new(&site, self.objective(1));
        let fits = |lattice: &Lattice| sweep::shortest(&tables, lattice, Caps::NONE).is_some();
        self.lattices(&tables, 1, usize::MAX).iter().any(fits) || self.proportional(&site).is_some()
    }

    pub fn solve(&self) -> Option<Found> {
        let site = Site::new(self);
        let baseline = self.proportional(&site);
        let mut best = Best::below(baseline.as_ref().map_or(f64::INFINITY, |found| found.cost), baseline.clone());
        let mut winner = None;
        for (fewest, most) in self.stage_counts() {
            let tables = Tables::new(&site, self.objective(fewest));
            for lattice in self.lattices(&tables, fewest, most) {
                let before = best.cost;
                self.explore(&tables, &lattice, 0.0, Caps::NONE, &mut best);
                if best.cost < before || winner.is_none() {
                    winner = Some(lattice);
                }
            }
        }
        let least = best.found?;
        match (self.wish.goal, winner) {
            (Goal::Latency, Some(lattice)) => {
                let ceiling = (least.cost * NEAR_ENOUGH).min(baseline.map_or(f64::INFINITY, |found| found.cost));
                Some(self.most_even(&Tables::new(&site, self.objective(1)), &lattice, least, ceiling))
            }
            _ => Some(least),
        }
    }

    fn objective(&self, stages: usize) -> Objective {
        Objective::new(self.wish, self.context, self.replicas, stages)
    }

    fn grain(&self) -> f64 {
        if self.exact { ROUNDING } else { HEURISTIC_GRAIN }
    }

    /// The fewest and most stages of each class of chains that share an objective. A heuristic tries only some.
    fn stage_counts(&self) -> Vec<(usize, usize)> {
        let full = self.objective(1).most_groups().min(self.devices.len());
        let fewer = (1..full).filter(|count| self.exact || count.is_power_of_two());
        fewer.map(|count| (count, count)).chain([(full, usize::MAX)]).collect()
    }

    fn lattices(&self, tables: &Tables, fewest: usize, most: usize) -> Vec<Lattice> {
        let required: Vec<bool> = self.devices.iter().map(|&device| self.cluster.devices[device].required).collect();
        if self.exact {
            return vec![Lattice::of_subsets(&required, fewest..=most)];
        }
        orders::promising(tables).iter().map(|order| Lattice::of_order(&required, order)).collect()
    }

    /// The split in proportion to memory, which a heuristic has to match.
    fn proportional(&self, site: &Site) -> Option<Found> {
        if self.exact {
            return None;
        }
        orders::proportional(site).filter(|chain| site.holds(chain)).map(|chain| self.assess(chain))
    }

    fn assess(&self, chain: Chain) -> Found {
        let objective = self.objective(chain.len());
        let load = tables::load(self, &objective, &chain);
        Found { chain, cost: objective.cost(load), load }
    }

    /// Offers `best` the cheapest chain whose pace is above `floor` and within `caps`.
    fn explore(&self, tables: &Tables, lattice: &Lattice, floor: f64, caps: Caps, best: &mut Best) {
        let objective = &tables.objective;
        let keep = 1.0 - self.grain();
        let pace = caps.pace.min(objective.slowest_pace(best.cost * keep, 0.0));
        if pace <= floor {
            return;
        }
        let caps = Caps { path: objective.longest_path(best.cost * keep, floor), pace, ..caps };
        let Some(chain) = sweep::shortest(tables, lattice, caps) else { return };
        let load = tables::load(self, objective, &chain);
        best.offer(self.assess(chain));

        // What is left has a longer path, and so can only win by its pace.
        let top = (load.pace * keep).min(objective.slowest_pace(best.cost * keep, load.path));
        if top > floor {
            let middle = (floor + top) / 2.0;
            self.explore(tables, lattice, floor, Caps { pace: middle, ..caps }, best);
            let pace = top.min(objective.slowest_pace(best.cost * keep, load.path));
            self.explore(tables, lattice, middle, Caps { pace, ..caps }, best);
        }
    }

    /// Among the chains that cost less than `ceiling`, the cheapest of those whose slowest stage is fastest.
    fn most_even(&self, tables: &Tables, lattice: &Lattice, mut even: Found, ceiling: f64) -> Found {
        let within = |busy: f64| {
            let mut best = Best::below(ceiling, None);
            self.explore(tables, lattice, 0.0, Caps { busy, ..Caps::NONE }, &mut best);
            best.found
        };
        let mut too_low = 0.0;
        // Asking for just a little better ends the search; asking for halfway keeps it short.
        while even.load.busy > 0.0
            && let Some(better) = within(even.load.busy * (1.0 - self.grain()))
        {
            let halfway = (too_low + better.load.busy) / 2.0;
            even = within(halfway).unwrap_or_else(|| {
                too_low = halfway;
                better
            });
        }
        even
    }
}

/// The cheapest chain so far, and the cost to beat.
struct Best {
    cost: f64,
    found: Option<Found>,
}

impl Best {
    fn below(cost: f64, found: Option<Found>) -> Best {
        Best { cost, found }
    }

    fn offer(&mut self, found: Found) {
        if found.cost < self.cost * (1.0 - ROUNDING) {
            *self = Best::below(found.cost, Some(found));
        }
    }
}
