//! Places a model's layers for a given size of cache: by search, or as they must go where there is no choice.

use baton_ir::{Bytes, Capacity, DType, StateKind, sizing};

use crate::{
    Cluster, Model, PlanError, Wish,
    graphs::Graphs,
    memory::{Memory, obstacle},
    plan::{Chain, Piece},
    pools::CacheSize,
    profile::Profile,
    replicas,
    search::{EXACT_DEVICES, Problem},
};

pub(crate) struct Placer<'a> {
    pub graphs: Graphs<'a>,
    pub wish: &'a Wish,
    pub choice: Choice,
}

pub(crate) enum Choice {
    /// One device, or `--split`. Only the graphs of the stages are ever built, which keeps a start quick.
    Fixed(Chain),
    Open(Profile),
}

impl<'a> Placer<'a> {
    pub fn new(model: &Model<'a>, cluster: &Cluster, wish: &'a Wish, kv: DType) -> Result<Placer<'a>, PlanError> {
        let graphs = Graphs::new(model, kv);
        let choice = match &wish.split {
            Some(split) => Choice::Fixed(chain_of(split)),
            None if cluster.devices.len() == 1 => Choice::Fixed(chain_of(&[model.layers])),
            None => Choice::Open(Profile::new(&graphs, &cluster.planning_speeds())?),
        };
        Ok(Placer { graphs, wish, choice })
    }

    pub fn capacity(&self, size: CacheSize) -> Result<Capacity, PlanError> {
        Ok(size.capacity(self.wish, &self.groups()?))
    }

    /// Any of the model's graphs lists them all.
    pub fn groups(&self) -> Result<Vec<StateKind>, PlanError> {
        let layers = match &self.choice {
            Choice::Fixed(chain) => chain[0].layers.clone(),
            Choice::Open(_) => 0..1,
        };
        Ok(self.graphs.of(layers)?.groups.clone())
    }

    /// The best replicas, or `None` if nothing fits.
    pub fn place(&self, cluster: &Cluster, size: CacheSize) -> Result<Option<Vec<Chain>>, PlanError> {
        let chains = match &self.choice {
            Choice::Fixed(chain) => Some(vec![chain.clone()]),
            Choice::Open(profile) => self.search(profile, cluster, size, replicas::arrange)?,
        };
        match chains {
            Some(chains) if self.holds(cluster, &chains, size)? => Ok(Some(chains)),
            _ => Ok(None),
        }
    }

    /// Whether anything fits, which is quicker to tell than what is best.
    pub fn fits(&self, cluster: &Cluster, size: CacheSize) -> Result<bool, PlanError> {
        match &self.choice {
            Choice::Fixed(chain) => self.holds(cluster, std::slice::from_ref(chain), size),
            Choice::Open(profile) => self.search(profile, cluster, size, |problem| problem.is_feasible()),
        }
    }

    /// Whether these replicas fit, by their stages' real graphs.
    pub fn holds(&self, cluster: &Cluster, chains: &[Chain], size: CacheSize) -> Result<bool, PlanError> {
        let capacity = self.capacity(size)?;
        let mut amounts = Vec::new();
        for piece in chains.iter().flatten() {
            amounts.push((piece.device, self.need(cluster, piece, &capacity)?.unwrap_or(Bytes::MAX)));
        }
        Ok(cluster.holds(amounts))
    }

    /// The bytes that a piece takes, or why its device cannot run it.
    pub fn need(
        &self,
        cluster: &Cluster,
        piece: &Piece,
        capacity: &Capacity,
    ) -> Result<Result<Bytes, String>, PlanError> {
        let graph = self.graphs.of(piece.layers.clone())?;
        let layout = &cluster.devices[piece.device].layout;
        let buffers = sizing::buffers(&graph, capacity, layout);
        Ok(obstacle(&graph, &buffers, layout).map_or_else(|| Ok(sizing::Footprint::of(&buffers).total()), Err))
    }

    /// The least that any one layer takes on a device, or why it can run none.
    pub fn least_need(
        &self,
        cluster: &Cluster,
        device: usize,
        capacity: &Capacity,
    ) -> Result<Result<Bytes, String>, PlanError> {
        let layer = |layer| self.need(cluster, &Piece { device, layers: layer..layer + 1 }, capacity);
        // `Ok` sorts before `Err`.
        (1..self.graphs.model.layers).try_fold(layer(0)?, |least, index| Ok(least.min(layer(index)?)))
    }

    fn search<T>(
        &self,
        profile: &Profile,
        cluster: &Cluster,
        size: CacheSize,
        solve: impl FnOnce(&Problem) -> T,
    ) -> Result<T, PlanError> {
        let memory = Memory::new(&self.graphs, profile, cluster, self.capacity(size)?);
        let devices: Vec<usize> = (0..cluster.devices.len()).collect();
        Ok(solve(&Problem {
            cluster,
            profile,
            memory: &memory,
            wish: self.wish,
            context: size.context,
            replicas: 1,
            devices: &devices,
            exact: devices.len() <= EXACT_DEVICES,
        }))
    }
}

fn chain_of(split: &[usize]) -> Chain {
    let mut end = 0;
    let piece = |(device, count): (usize, &usize)| {
        end += count;
        Piece { device, layers: end - count..end }
    };
    split.iter().enumerate().map(piece).collect()
}
