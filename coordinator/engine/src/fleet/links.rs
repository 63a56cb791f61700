//! The paths between workers: a direct link where either can reach the other, else a relay through the coordinator.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use baton_proto::{
    LinkSpeed,
    cluster::{Dial, Dialled, Unlink, from_worker, to_worker},
};
use tokio::sync::OnceCell;

use super::{Member, Origin};
use crate::{Error, Result, lock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LinkId(pub u64);

#[derive(Clone, Debug)]
pub(crate) enum Path {
    Direct {
        link: LinkId,
        address: String,
        speed: LinkSpeed,
    },
    /// The reason says what to open.
    Relayed {
        reason: String,
    },
    /// One end is in the coordinator's process, so the other's session is as direct as a link would be.
    Session,
}

/// The size of frame by which the two directions are compared: a few tokens' activations.
const TYPICAL_FRAME_BYTES: f64 = 65_536.0;

struct Pair {
    ends: [Arc<Member>; 2],
    path: Arc<OnceCell<Path>>,
}

#[derive(Default)]
pub(crate) struct Links(Mutex<HashMap<[u64; 2], Pair>>);

impl Links {
    /// The path between two workers, which is found on first use and kept while both stay.
    pub async fn path(&self, a: &Arc<Member>, b: &Arc<Member>) -> Path {
        if a.is_in_process() || b.is_in_process() {
            return Path::Session;
        }
        let ends = if a.session < b.session { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] };
        let key = [ends[0].session, ends[1].session];
        let path = lock(&self.0).entry(key).or_insert_with(|| Pair { ends, path: Arc::default() }).path.clone();
        path.get_or_init(|| connect(a, b)).await.clone()
    }

    /// Every path found so far.
    pub fn known(&self) -> Vec<([Arc<Member>; 2], Path)> {
        let pairs = lock(&self.0);
        let mut known: Vec<_> = pairs.values().filter_map(|p| Some((p.ends.clone(), p.path.get()?.clone()))).collect();
        known.sort_by_key(|([a, b], _)| (a.session, b.session));
        known
    }

    /// Forgets a link that broke, so that the next plan dials again. Returns its ends, unless it was not in use.
    pub(super) fn forget(&self, lost: LinkId) -> Option<[Arc<Member>; 2]> {
        let is_lost = |pair: &Pair| matches!(pair.path.get(), Some(Path::Direct { link, .. }) if *link == lost);
        lock(&self.0).extract_if(|_, pair| is_lost(pair)).next().map(|(_, pair)| pair.ends)
    }

    pub(super) fn forget_member(&self, member: &Member) {
        lock(&self.0).retain(|sessions, _| !sessions.contains(&member.session));
    }
}

impl Path {
    /// `None` while the sessions that a relay would use are unmeasured.
    pub fn speed(&self, ends: [&Member; 2]) -> Option<LinkSpeed> {
        if let Path::Direct { speed, .. } = self {
            return Some(*speed);
        }
        let hops: Option<Vec<LinkSpeed>> =
            ends.iter().filter(|end| !end.is_in_process()).map(|end| end.link()).collect();
        hops?.into_iter().reduce(|a, b| LinkSpeed {
            latency_seconds: a.latency_seconds + b.latency_seconds,
            // A relay passes a frame on only once it has all of it.
            bytes_per_second: (a.bytes_per_second.recip() + b.bytes_per_second.recip()).recip(),
        })
    }
}

/// Has each dial the other, and keeps the faster direction.
async fn connect(a: &Arc<Member>, b: &Arc<Member>) -> Path {
    let has_own_key = |end: &Member| end.origin == Origin::Spawned { has_own_key: true };
    if has_own_key(a) != has_own_key(b) {
        return Path::Relayed { reason: "spawned workers link directly to others only with a --cluster-key".into() };
    }
    let seconds = |(_, link): &(LinkId, Dialled)| link.latency_seconds + TYPICAL_FRAME_BYTES / link.bytes_per_second;
    let (link, dialled) = match tokio::join!(dial(a, b), dial(b, a)) {
        (Ok(there), Ok(back)) => {
            let (kept, (LinkId(link), _)) =
                if seconds(&there) <= seconds(&back) { (there, back) } else { (back, there) };
            [a, b].iter().for_each(|end| end.send(to_worker::Kind::Unlink(Unlink { link })));
            kept
        }
        (Ok(only), Err(_)) | (Err(_), Ok(only)) => only,
        (Err(_), Err(_)) => {
            let reason = advice([a, b]);
            if a.is_ready() && b.is_ready() {
                tracing::warn!("{a} and {b} can't reach each other, so the coordinator relays between them: {reason}");
            }
            return Path::Relayed { reason };
        }
    };
    let speed = LinkSpeed { latency_seconds: dialled.latency_seconds, bytes_per_second: dialled.bytes_per_second };
    Path::Direct { link, address: dialled.address, speed }
}

async fn dial(from: &Arc<Member>, to: &Member) -> Result<(LinkId, Dialled)> {
    let (link, addresses) = (fastrand::u64(1..), to.addresses());
    let dial = |request| to_worker::Kind::Dial(Dial { request, link, instance: to.hello.instance, addresses });
    match from.ask(dial).await? {
        from_worker::Kind::Dialled(dialled) if dialled.bytes_per_second > 0.0 => Ok((LinkId(link), dialled)),
        _ => Err(Error::Unavailable(format!("worker {from} gave no speed for its link"))),
    }
}

fn advice(ends: [&Member; 2]) -> String {
    let port = |end: &Member| Some(format!("{} on {}", end.addresses().first()?.rsplit_once(':')?.1, end.name));
    match ends.into_iter().filter_map(port).collect::<Vec<_>>().join(" or ") {
        ports if ports.is_empty() => "start either with --listen for a direct link".into(),
        ports => format!("for a direct link, open TCP port {ports} and restart that worker"),
    }
}
