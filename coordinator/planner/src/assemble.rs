//! Sizes and times chains from their stages' real graphs.

use baton_ir::{Capacity, sizing};

use crate::{
    Bottleneck, Cluster, PlanError, Replica, Speed, Stage, StageCost, Wish,
    graphs::{Graphs, output_width},
    objective::{Leg, Objective, Route, joint_cost},
    plan::{Chain, Piece},
};

pub(crate) struct Assembly<'a> {
    pub graphs: &'a Graphs<'a>,
    pub cluster: &'a Cluster,
    pub wish: &'a Wish,
    pub chains: &'a [Chain],
    pub context: usize,
}

impl Assembly<'_> {
    pub fn cost(&self) -> Result<f64, PlanError> {
        let speeds = self.cluster.planning_speeds();
        let cost = |chain: &Chain| {
            let objective = self.objective(chain);
            let route = self.route(chain, chain.iter().map(|piece| &speeds[piece.device]))?;
            Ok(objective.cost(objective.load(&route)))
        };
        Ok(joint_cost(self.chains.iter().map(cost).collect::<Result<Vec<_>, PlanError>>()?))
    }

    pub fn replicas(&self, capacity: &Capacity) -> Result<Vec<Replica>, PlanError> {
        self.chains.iter().map(|chain| self.replica(chain, capacity)).collect()
    }

    pub fn objective(&self, chain: &Chain) -> Objective {
        Objective::new(self.wish, self.context, self.chains.len(), chain.len())
    }

    fn replica(&self, chain: &Chain, capacity: &Capacity) -> Result<Replica, PlanError> {
        let objective = self.objective(chain);
        let speeds: Option<Vec<_>> = chain.iter().map(|piece| self.cluster.devices[piece.device].measured()).collect();
        let route = speeds.map(|speeds| self.route(chain, speeds.into_iter())).transpose()?;
        Ok(Replica {
            stages: chain.iter().map(|piece| self.stage(piece, capacity, &objective)).collect::<Result<_, _>>()?,
            predicted: route.as_ref().map(|route| objective.rates(route)),
            bottleneck: route.and_then(|route| bottleneck(&route, &objective)),
        })
    }

    fn stage(&self, piece: &Piece, capacity: &Capacity, objective: &Objective) -> Result<Stage, PlanError> {
        let device = &self.cluster.devices[piece.device];
        let graph = self.graphs.of(piece.layers.clone())?;
        let cost = device.measured().map(|speed| StageCost::new(&graph, piece.layers.len(), speed));
        Ok(Stage {
            device: piece.device,
            layers: piece.layers.clone(),
            footprint: sizing::Footprint::of(&sizing::buffers(&graph, capacity, &device.layout)),
            decode_seconds: cost.as_ref().map(|cost| cost.seconds(objective.shallow_step())),
            prefill_seconds: cost.as_ref().map(|cost| cost.seconds(objective.chunk) / objective.chunk.rows),
            cost,
        })
    }

    fn route<'s>(&self, chain: &Chain, speeds: impl Iterator<Item = &'s Speed>) -> Result<Route, PlanError> {
        let mut legs = Vec::new();
        for (index, (piece, speed)) in chain.iter().zip(speeds).enumerate() {
            let graph = self.graphs.of(piece.layers.clone())?;
            let link = chain.get(index + 1).map(|next| self.cluster.device_link(piece.device, next.device));
            let onward = link.map(|link| (link, output_width(&graph)));
            legs.push(Leg { cost: StageCost::new(&graph, piece.layers.len(), speed), onward });
        }
        let end = |index: usize| self.cluster.coordinator_link(&self.cluster.devices[chain[index].device].worker);
        Ok(Route { legs, ends: [end(0), end(chain.len() - 1)] })
    }
}

fn bottleneck(route: &Route, objective: &Objective) -> Option<Bottleneck> {
    let parts = route.legs.iter().enumerate().flat_map(|(index, leg)| {
        let link = leg.onward.map(|(link, width)| (objective.hop_busy(link, width), Bottleneck::Link(index)));
        link.into_iter().chain([(objective.stage(&leg.cost).busy, Bottleneck::Stage(index))])
    });
    parts.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, part)| part)
}
