//! A pipeline: one replica's stages, loaded on their workers and joined up.

pub(crate) mod hashes;
mod segments;
mod supply;

use std::{path::Path, sync::Arc};

use baton_ir::{Capacity, Graph};
use baton_proto::cluster::{
    self, Fetch, Frame, Load, Loaded, Next, StageId, Unload, Wire, from_worker, next, to_worker,
};
use baton_weights::Extents;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::mpsc;

use crate::{
    Error, Result,
    fleet::{self, Epoch, Fleet, LinkId, Member, Route, Signal},
    progress::{Meter, Phase},
};
use supply::Supply;

/// What one stage is to run, and where.
#[derive(Clone)]
pub(crate) struct StageSpec {
    pub member: Arc<Member>,
    pub device: String,
    pub graph: Arc<Graph>,
    /// The device that runs the first so many blocks of its experts.
    pub hosted: Option<(String, usize)>,
    /// For the worker's log.
    pub title: String,
}

/// Where a model's tensors come from.
pub(crate) struct Tensors<'a> {
    pub extents: &'a Extents,
    /// Baton's cache folder.
    pub cache: &'a Path,
    pub meter: &'a Meter,
}

pub(crate) struct Pipeline {
    fleet: Fleet,
    epoch: Epoch,
    stages: Vec<StageSpec>,
    nexts: Vec<Next>,
    pub signals: mpsc::UnboundedReceiver<Signal>,
}

impl Pipeline {
    /// Finds the path from each stage to the next. Nothing is loaded yet.
    pub async fn connect(fleet: &Fleet, stages: Vec<StageSpec>) -> Pipeline {
        let hops = stages.windows(2).map(|pair| hop(fleet, &pair[0].member, &pair[1].member));
        let mut nexts = join_all(hops).await;
        nexts.push(Next { route: next::Route::Result.into(), link: 0 });
        let links = nexts.iter().filter(|next| next.route() == next::Route::Link).map(|next| LinkId(next.link));
        let (sender, signals) = mpsc::unbounded_channel();
        let members = stages.iter().map(|stage| stage.member.clone()).collect();
        let epoch = fleet.routes().open(Route { stages: members, links: links.collect(), signals: sender });
        Pipeline { fleet: fleet.clone(), epoch, stages, nexts, signals }
    }

    /// Loads all stages at once.
    pub async fn load(&self, tensors: &Tensors<'_>, capacity: &Capacity, wire: Wire) -> Result<Vec<Loaded>> {
        let loads = self.stages.iter().zip(&self.nexts).enumerate().map(async |(index, (stage, next))| {
            let supply = tensors.supply(stage).await?;
            let segments = stage.segments(&supply.sources)?;
            let exchange = stage.member.begin(|request| {
                to_worker::Kind::Load(Load {
                    request,
                    stage: Some(StageId { epoch: self.epoch.0, index: index as u32 }),
                    title: stage.title.clone(),
                    segments,
                    capacity: Some(capacity.into()),
                    wire: wire.into(),
                    next: Some(*next),
                })
            });
            let gauge = tensors.meter.gauge(Phase::Loading, stage.graph.weights.iter().map(|w| w.bytes().0).sum());
            match supply.serve(exchange, |done, total| gauge.set(done, total)).await? {
                from_worker::Kind::Loaded(loaded) => Ok(loaded),
                _ => Err(Error::Unavailable(format!("worker {} did not say that it had loaded", stage.member))),
            }
        });
        try_join_all(loads).await
    }

    pub fn stages(&self) -> &[StageSpec] {
        &self.stages
    }

    pub fn send(&self, step: cluster::Step) {
        let to = Some(StageId { epoch: self.epoch.0, index: 0 });
        self.stages[0].member.send(to_worker::Kind::Frame(Frame { to, step: Some(step), ..Frame::default() }));
    }

    /// Returns once every worker that is still there has freed its stages.
    pub async fn unload(self) {
        self.fleet.routes().close(self.epoch);
        let unload = |request| to_worker::Kind::Unload(Unload { request, epoch: self.epoch.0, keep: Vec::new() });
        join_all(self.stages.iter().map(|stage| stage.member.ask(unload))).await;
    }
}

async fn hop(fleet: &Fleet, from: &Arc<Member>, to: &Arc<Member>) -> Next {
    let (route, link) = if from.session == to.session {
        (next::Route::SameWorker, 0)
    } else if let fleet::Path::Direct { link: LinkId(link), .. } = fleet.links().path(from, to).await {
        (next::Route::Link, link)
    } else {
        (next::Route::Relay, 0)
    };
    Next { route: route.into(), link }
}

impl Tensors<'_> {
    /// Has the workers put these stages' tensors on their disks, so that a later load is quick.
    pub async fn prefetch(&self, stages: &[StageSpec]) -> Result<()> {
        let fetches = stages.iter().filter(|stage| !stage.member.maps_files()).map(async |stage| {
            let supply = self.supply(stage).await?;
            let tensors = supply.sources.clone();
            supply
                .serve(stage.member.begin(|request| to_worker::Kind::Fetch(Fetch { request, tensors })), |_, _| {})
                .await
        });
        try_join_all(fetches).await.map(drop)
    }

    async fn supply(&self, stage: &StageSpec) -> Result<Supply> {
        let extent = |name: &String| {
            self.extents.get(name).cloned().ok_or_else(|| Error::Failed(format!("the model's files lack {name}")))
        };
        let extents = stage.graph.weights.iter().map(|weight| extent(&weight.name)).collect::<Result<Vec<_>>>()?;
        let gauge = self.meter.gauge(Phase::Hashing, extents.iter().map(|extent| extent.len).sum());
        Supply::new(stage.member.clone(), extents, self.cache, move |bytes| gauge.advance(bytes)).await
    }
}
