//! Branch and bound over the cap on a chain's pace.

use super::{
    Found,
    lattice::Lattice,
    sweep::{self, Caps},
    tables::{self, Tables},
};

#[derive(Clone)]
pub(super) struct Hunt<'a> {
    tables: &'a Tables<'a>,
    lattice: &'a Lattice,
    /// A figure has to shrink by this factor to count as better.
    better: f64,
    /// The cost to beat.
    ceiling: f64,
    best: Option<Found>,
    /// Any chain below the first ceiling will do.
    hasty: bool,
}

impl<'a> Hunt<'a> {
    pub fn new(tables: &'a Tables<'a>, lattice: &'a Lattice, grain: f64, ceiling: f64) -> Hunt<'a> {
        Hunt { tables, lattice, better: 1.0 - grain, ceiling, best: None, hasty: false }
    }

    /// The cheapest chain below the ceiling in which no stage works for longer than `busy`.
    pub fn cheapest(mut self, busy: f64) -> Option<Found> {
        self.explore(self.tables.least_pace(), Caps { busy, ..Caps::NONE });
        self.best
    }

    /// Among the chains below the ceiling, the cheapest of those whose slowest stage is fastest.
    pub fn most_even(self, least: Found) -> Found {
        let any = |busy: f64| Hunt { hasty: true, ..self.clone() }.cheapest(busy);
        let mut even = least.clone();
        let mut too_low = 0.0;
        // Asking for just a little better ends the search; asking for halfway keeps it short.
        while even.load.busy > 0.0
            && let Some(better) = any(even.load.busy * self.better)
        {
            let halfway = better.load.busy.midpoint(too_low);
            even = any(halfway).unwrap_or_else(|| {
                too_low = halfway;
                better
            });
        }
        if even.chain == least.chain {
            return least;
        }
        let busy = even.load.busy / self.better;
        Hunt { ceiling: even.cost, ..self }.cheapest(busy).unwrap_or(even)
    }

    /// Looks among the chains whose pace is above `floor` and within `caps`.
    fn explore(&mut self, floor: f64, caps: Caps) {
        let objective = &self.tables.objective;
        let goal = self.ceiling * self.better;
        let pace = caps.pace.min(objective.slowest_pace(goal, self.tables.ideal_rest[0]));
        if pace < floor || (self.hasty && self.best.is_some()) {
            return;
        }
        let caps = Caps { path: objective.longest_path(goal, floor), pace, ..caps };
        let Some(chain) = sweep::shortest(self.tables, self.lattice, caps) else { return };
        let load = tables::load(self.tables.site.problem, objective, &chain);
        let cost = objective.cost(load);
        if cost < goal {
            (self.ceiling, self.best) = (cost, Some(Found { chain, cost, load }));
        }

        // What is left has a longer path, and so can only win by its pace.
        let top =
            |hunt: &Hunt| (load.pace * hunt.better).min(objective.slowest_pace(hunt.ceiling * hunt.better, load.path));
        if top(self) > floor {
            let middle = top(self).midpoint(floor);
            self.explore(floor, Caps { pace: middle, ..caps });
            self.explore(middle, Caps { pace: top(self), ..caps });
        }
    }
}
