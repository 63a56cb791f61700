//! The paths between workers: a direct link where either can reach the other, else a relay through the coordinator.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use baton_proto::{
    LinkSpeed,
    cluster::{Dial, Dialled, Unlink, from_worker, to_worker},
};
use tokio::sync::{OnceCell, watch};

use super::{Member, Origin, vet};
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

/// A worker measures a peer's addresses one after another.
const DIAL_PATIENCE: Duration = Duration::from_secs(60);
/// Relayed workers dial each other again after this. It doubles with each attempt, so a link that keeps breaking
/// interrupts answers ever more rarely.
const FIRST_REDIAL: Duration = Duration::from_secs(2);
const LAST_REDIAL: Duration = Duration::from_secs(120);

struct Pair {
    ends: [Arc<Member>; 2],
    path: Arc<OnceCell<Path>>,
    /// The link that was last given up. Both ends report it, one after the other.
    broken: Option<LinkId>,
    redial_after: Duration,
}

impl Pair {
    fn set(&mut self, path: Path) {
        self.path = Arc::new(path.into());
    }

    fn uses(&self, wanted: LinkId) -> bool {
        matches!(self.path.get(), Some(Path::Direct { link, .. }) if *link == wanted)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Links {
    pairs: Arc<Mutex<HashMap<[u64; 2], Pair>>>,
    mended: watch::Sender<()>,
}

fn key(a: &Member, b: &Member) -> [u64; 2] {
    [a.session.min(b.session), a.session.max(b.session)]
}

impl Links {
    /// The path between two workers, which is found on first use and kept while both stay.
    pub async fn path(&self, a: &Arc<Member>, b: &Arc<Member>) -> Path {
        if a.is_in_process() || b.is_in_process() {
            return Path::Session;
        }
        let ends = if a.session < b.session { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] };
        let new = || Pair { ends, path: Arc::default(), broken: None, redial_after: FIRST_REDIAL };
        let path = lock(&self.pairs).entry(key(a, b)).or_insert_with(new).path.clone();
        path.get_or_init(|| self.first_path(a, b)).await.clone()
    }

    pub fn is_direct(&self, a: &Member, b: &Member) -> bool {
        matches!(lock(&self.pairs).get(&key(a, b)).and_then(|pair| pair.path.get()), Some(Path::Direct { .. }))
    }

    /// Changes when a relay has become a direct link.
    pub fn mended(&self) -> watch::Receiver<()> {
        self.mended.subscribe()
    }

    /// Every path found so far.
    pub fn known(&self) -> Vec<([Arc<Member>; 2], Path)> {
        let pairs = lock(&self.pairs);
        let mut known: Vec<_> = pairs.values().filter_map(|p| Some((p.ends.clone(), p.path.get()?.clone()))).collect();
        known.sort_by_key(|([a, b], _)| (a.session, b.session));
        known
    }

    pub(super) fn ends(&self, link: LinkId) -> Option<[Arc<Member>; 2]> {
        let pairs = lock(&self.pairs);
        pairs.values().find(|pair| pair.uses(link) || pair.broken == Some(link)).map(|pair| pair.ends.clone())
    }

    /// Relays in the place of a link that broke, so that the next plan need not wait for a dial to fail.
    pub fn give_up(&self, link: LinkId) {
        if let Some((key, pair)) = lock(&self.pairs).iter_mut().find(|(_, pair)| pair.uses(link)) {
            pair.ends.iter().for_each(|end| end.send(to_worker::Kind::Unlink(Unlink { link: link.0 })));
            pair.set(Path::Relayed { reason: format!("their link broke; {}", advice([&pair.ends[0], &pair.ends[1]])) });
            pair.broken = Some(link);
            tokio::spawn(self.clone().redial(*key));
        }
    }

    /// Forgets the pairs of which a worker is gone.
    pub(super) fn prune(&self) {
        lock(&self.pairs).retain(|_, pair| !pair.ends.iter().any(|end| end.is_lost()));
    }

    async fn first_path(&self, a: &Arc<Member>, b: &Arc<Member>) -> Path {
        let has_own_key = |end: &Member| end.origin == Origin::Spawned { has_own_key: true };
        if has_own_key(a) != has_own_key(b) {
            return Path::Relayed {
                reason: "spawned workers link directly to others only with a --cluster-key".into(),
            };
        }
        connect(a, b).await.unwrap_or_else(|| {
            let reason = advice([a, b]);
            if a.is_ready() && b.is_ready() {
                tracing::warn!("{a} and {b} can't reach each other, so the coordinator relays between them: {reason}");
            }
            tokio::spawn(self.clone().redial(key(a, b)));
            Path::Relayed { reason }
        })
    }

    /// Ends once the pair has a direct link or is gone.
    async fn redial(self, key: [u64; 2]) {
        let next_attempt = || {
            self.prune();
            lock(&self.pairs).get_mut(&key).map(|pair| {
                let pause = pair.redial_after;
                pair.redial_after = (2 * pause).min(LAST_REDIAL);
                (pause, pair.ends.clone())
            })
        };
        while let Some((pause, [a, b])) = next_attempt() {
            tokio::time::sleep(pause).await;
            if let Some(path) = connect(&a, &b).await {
                tracing::info!("workers {a} and {b} now have a direct link");
                lock(&self.pairs).entry(key).and_modify(|pair| pair.set(path));
                return self.mended.send_replace(());
            }
        }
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
async fn connect(a: &Arc<Member>, b: &Arc<Member>) -> Option<Path> {
    let seconds = |(_, link): &(LinkId, Dialled)| link.latency_seconds + TYPICAL_FRAME_BYTES / link.bytes_per_second;
    let (link, dialled) = match tokio::join!(dial(a, b), dial(b, a)) {
        (Ok(there), Ok(back)) => {
            let (kept, (LinkId(link), _)) =
                if seconds(&there) <= seconds(&back) { (there, back) } else { (back, there) };
            [a, b].iter().for_each(|end| end.send(to_worker::Kind::Unlink(Unlink { link })));
            kept
        }
        (Ok(only), Err(_)) | (Err(_), Ok(only)) => only,
        (Err(_), Err(_)) => return None,
    };
    let speed = LinkSpeed { latency_seconds: dialled.latency_seconds, bytes_per_second: dialled.bytes_per_second };
    Some(Path::Direct { link, address: dialled.address, speed })
}

async fn dial(from: &Arc<Member>, to: &Member) -> Result<(LinkId, Dialled)> {
    let (link, addresses) = (fastrand::u64(1..), to.addresses());
    let dial = |request| to_worker::Kind::Dial(Dial { request, link, instance: to.hello.instance, addresses });
    match from.begin(DIAL_PATIENCE, dial).next().await? {
        from_worker::Kind::Dialled(dialled)
            if vet::is_rate(dialled.bytes_per_second) && vet::is_time(dialled.latency_seconds) =>
        {
            Ok((LinkId(link), dialled))
        }
        _ => Err(Error::Unavailable(format!("worker {from} gave no speed for its link"))),
    }
}

fn advice(ends: [&Member; 2]) -> String {
    let port = |end: &Member| Some(format!("{} on {}", end.addresses().first()?.rsplit_once(':')?.1, end.name));
    match ends.into_iter().filter_map(port).collect::<Vec<_>>().join(" or ") {
        ports if ports.is_empty() => "start either with --listen for a direct link".into(),
        ports => format!("for a direct link, open TCP port {ports}"),
    }
}
