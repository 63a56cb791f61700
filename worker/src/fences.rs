//! The latest leader that this worker has seen of each cluster. It obeys no earlier one, also after a restart.

use std::time::Instant;

use baton_proto::cluster::Leader;
use tokio::sync::watch;

use crate::state::State;

/// Beyond this many, the cluster whose leader was seen first is forgotten.
const MOST_CLUSTERS: usize = 16;

#[derive(Clone)]
pub(crate) struct Sighting {
    pub leader: Leader,
    /// When it was last known to hold its lease.
    pub at: Instant,
}

pub(crate) struct Fences {
    seen: watch::Sender<Vec<Sighting>>,
    state: Option<State>,
}

impl Fences {
    pub fn new(state: Option<State>) -> Fences {
        let seen = state.iter().flat_map(State::fences).map(|leader| Sighting { leader, at: Instant::now() });
        Fences { seen: watch::Sender::new(seen.collect()), state }
    }

    /// Changes when a fence has risen, and counts as changed at first.
    pub fn changes(&self) -> watch::Receiver<Vec<Sighting>> {
        let mut changes = self.seen.subscribe();
        changes.mark_changed();
        changes
    }

    pub fn latest(&self, cluster: u64) -> Option<Sighting> {
        self.seen.borrow().iter().find(|seen| seen.leader.cluster == cluster).cloned()
    }

    /// The leader that has replaced this one, if any is known.
    pub fn above(&self, leader: &Leader) -> Option<Leader> {
        self.latest(leader.cluster).map(|seen| seen.leader).filter(|latest| latest.outranks(leader))
    }

    /// Notes a leader, or fails with the one that has replaced it. A new fence is on disk before anyone acts on it.
    pub fn raise(&self, leader: &Leader) -> Result<(), Leader> {
        let mut outcome = Ok(());
        self.seen.send_if_modified(|seen| {
            let sighting = Sighting { leader: leader.clone(), at: Instant::now() };
            match seen.iter_mut().find(|known| known.leader.cluster == leader.cluster) {
                Some(known) if known.leader.outranks(leader) => {
                    outcome = Err(known.leader.clone());
                    return false;
                }
                Some(known) if known.leader.revision == leader.revision => {
                    *known = sighting;
                    return false;
                }
                Some(known) => *known = sighting,
                None => seen.push(sighting),
            }
            seen.drain(..seen.len().saturating_sub(MOST_CLUSTERS));
            let leaders = seen.iter().map(|seen| &seen.leader);
            if let Some(Err(error)) = self.state.as_ref().map(|state| state.set_fences(leaders)) {
                tracing::warn!("after a restart this worker won't know which coordinator leads: {error}");
            }
            true
        });
        outcome
    }
}
