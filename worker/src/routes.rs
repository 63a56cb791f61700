//! Where a session's frames go: to its stages, over its links, or to its coordinator.

use std::{
    collections::HashMap,
    sync::{Mutex, mpsc},
};

use baton_proto::{
    Sender,
    cluster::{Done, Frame, FromWorker, LinkLost, Peer, StageId, from_worker, peer},
};
use tokio_util::sync::CancellationToken;

use crate::lock;

struct Link {
    sender: Sender<Peer>,
    /// Ends the task that reads it.
    removed: CancellationToken,
}

/// Shared by a session, its links and its stages' threads, so that a frame passes through no other task.
pub(crate) struct Routes {
    pub coordinator_id: u64,
    /// Cancelled when the session ends.
    pub ended: CancellationToken,
    coordinator: Sender<FromWorker>,
    stages: Mutex<HashMap<StageId, mpsc::Sender<Frame>>>,
    links: Mutex<HashMap<u64, Link>>,
}

impl Routes {
    pub fn new(coordinator_id: u64, coordinator: Sender<FromWorker>) -> Routes {
        let (stages, links) = Default::default();
        Routes { coordinator_id, ended: CancellationToken::new(), coordinator, stages, links }
    }

    /// If the coordinator is gone, the session learns that from its receiver and ends everything.
    pub fn tell(&self, message: from_worker::Kind) {
        let _ = self.coordinator.send(message);
    }

    pub fn done(&self, request: u64) {
        self.tell(from_worker::Kind::Done(Done { request, error: None }));
    }

    pub fn fail(&self, request: u64, error: impl ToString) {
        self.tell(from_worker::Kind::Done(Done { request, error: Some(error.to_string()) }));
    }

    pub fn add_stage(&self, stage: StageId) -> mpsc::Receiver<Frame> {
        let (sender, frames) = mpsc::channel();
        lock(&self.stages).insert(stage, sender);
        frames
    }

    /// Wakes the stage's thread, if it is waiting for a frame.
    pub fn remove_stage(&self, stage: StageId) {
        lock(&self.stages).remove(&stage);
    }

    /// Drops a stale frame.
    pub fn deliver(&self, frame: Frame) {
        if let Some(stage) = lock(&self.stages).get(&frame.to.unwrap_or_default()) {
            let _ = stage.send(frame);
        }
    }

    /// Replaces any link of that id. The token is cancelled when this one is removed or replaced in its turn.
    pub fn add_link(&self, link: u64, sender: Sender<Peer>) -> CancellationToken {
        let removed = self.ended.child_token();
        if let Some(earlier) = lock(&self.links).insert(link, Link { sender, removed: removed.clone() }) {
            earlier.removed.cancel();
        }
        removed
    }

    pub fn remove_link(&self, link: u64) {
        if let Some(link) = lock(&self.links).remove(&link) {
            link.removed.cancel();
        }
    }

    pub fn lose_link(&self, link: u64, cause: String) {
        self.remove_link(link);
        self.tell(from_worker::Kind::LinkLost(LinkLost { link, cause }));
    }

    pub fn send_on_link(&self, link: u64, frame: Frame) {
        let sent = lock(&self.links).get(&link).map(|link| link.sender.send(peer::Kind::Frame(frame)));
        if sent != Some(Ok(())) {
            self.lose_link(link, "the link is not open".into());
        }
    }
}
