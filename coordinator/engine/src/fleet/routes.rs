//! Where a worker's results, relayed frames and faults go: to the pipeline of their epoch, or nowhere if it is stale.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use baton_proto::cluster::{Frame, StageFailed, StepResult, to_worker};
use tokio::sync::mpsc;

use super::{Member, links::LinkId};
use crate::{Error, lock};

/// Names one loading of one pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Epoch(pub u64);

#[derive(Debug)]
pub(crate) enum Signal {
    Result(StepResult),
    /// The pipeline can run no more steps.
    Fault(Error),
}

pub(crate) struct Route {
    /// The worker of each stage.
    pub stages: Vec<Arc<Member>>,
    pub links: Vec<LinkId>,
    pub signals: mpsc::UnboundedSender<Signal>,
}

impl Route {
    fn is_at(&self, stage: usize, member: &Member) -> bool {
        self.stages.get(stage).is_some_and(|holder| holder.session == member.session)
    }

    fn fail(&self, error: Error) {
        _ = self.signals.send(Signal::Fault(error));
    }
}

#[derive(Default)]
pub(crate) struct Routes(Mutex<HashMap<Epoch, Route>>);

impl Routes {
    /// Epochs are random, so that those of coordinators which share a worker don't collide.
    pub fn open(&self, route: Route) -> Epoch {
        let epoch = Epoch(fastrand::u64(1..));
        lock(&self.0).insert(epoch, route);
        epoch
    }

    pub fn close(&self, epoch: Epoch) {
        lock(&self.0).remove(&epoch);
    }

    pub(super) fn result(&self, from: &Member, result: StepResult) {
        let routes = lock(&self.0);
        if let Some(route) = routes.get(&Epoch(result.epoch)).filter(|route| route.is_at(route.stages.len() - 1, from))
        {
            _ = route.signals.send(Signal::Result(result));
        }
    }

    pub(super) fn relay(&self, from: &Member, frame: Frame) {
        let Some(to) = frame.to else { return };
        let (routes, stage) = (lock(&self.0), to.index as usize);
        let route = routes.get(&Epoch(to.epoch)).filter(|route| stage > 0 && route.is_at(stage - 1, from));
        if let Some(next) = route.and_then(|route| route.stages.get(stage)) {
            next.send(to_worker::Kind::Frame(frame));
        }
    }

    pub(super) fn stage_failed(&self, from: &Member, StageFailed { stage, cause }: StageFailed) {
        let Some(stage) = stage else { return };
        if let Some(route) = lock(&self.0).get(&Epoch(stage.epoch)).filter(|r| r.is_at(stage.index as usize, from)) {
            route.fail(Error::Unavailable(format!("stage {} on worker {from} failed: {cause}", stage.index)));
        }
    }

    pub(super) fn link_lost(&self, link: LinkId, error: &Error) {
        lock(&self.0).values().filter(|route| route.links.contains(&link)).for_each(|route| route.fail(error.clone()));
    }

    pub(super) fn member_lost(&self, member: &Member) {
        for route in lock(&self.0).values() {
            if route.stages.iter().any(|holder| holder.session == member.session) {
                route.fail(member.loss());
            }
        }
    }
}
