//! Loaded stages that belong to no plan, and wait for a `Load` that is equal to theirs.
//!
//! This is how a stage outlasts a change of plan, and a change of coordinator.

use std::{
    sync::{Arc, Condvar, Mutex},
    thread,
    time::{Duration, Instant},
};

use baton_proto::cluster::{Load, Next, next::Route};

use super::Stage;
use crate::{lock, system, tensors::Gathered, worker::Shared};

const KEPT_FOR: Duration = Duration::from_secs(60);
/// How long a load waits for stages that are to be kept and are still in their last step.
const LAST_STEP: Duration = Duration::from_secs(10);
/// A lost coordinator could not let its steps end first, so its stages have this long from its loss.
const ORPHANS_LAST_STEP: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Shelf {
    stock: Mutex<Stock>,
    arrival: Condvar,
}

#[derive(Default)]
struct Stock {
    items: Vec<Item>,
    /// How many [`Place`]s are out.
    awaited: usize,
    orphans_due: Option<Instant>,
}

struct Item {
    recipe: Load,
    stage: Stage,
    gathered: Gathered,
    since: Instant,
}

/// Held for a stage that is to be kept, from when it is stopped until its thread has ended.
pub(crate) struct Place(Arc<Shared>);

/// What makes two loads give the same programs.
fn recipe(load: &Load) -> Load {
    let is_last = load.next.is_some_and(|next| next.route() == Route::Result);
    Load { request: 0, stage: None, title: String::new(), next: is_last.then(Next::default), ..load.clone() }
}

fn devices(load: &Load) -> impl Iterator<Item = &String> {
    [&load.device].into_iter().chain(&load.host)
}

impl Shelf {
    /// Returns until when loads wait for the stages of a session that has just ended.
    pub fn expect_orphans(&self) -> Instant {
        *lock(&self.stock).orphans_due.insert(Instant::now() + ORPHANS_LAST_STEP)
    }

    /// The stage that `load` would make. If there is none, the devices that `load` names are cleared for it.
    pub(super) fn take(&self, load: &Load) -> Option<(Stage, Gathered)> {
        let wanted = recipe(load);
        let find = |stock: &Stock| stock.items.iter().position(|item| item.recipe == wanted);
        let may_come = |stock: &mut Stock| stock.awaited > 0 && find(stock).is_none();
        let (stock, now) = (lock(&self.stock), Instant::now());
        let patience = stock.orphans_due.map_or(LAST_STEP, |due| due.saturating_duration_since(now).max(LAST_STEP));
        let (mut stock, _) = self.arrival.wait_timeout_while(stock, patience, may_come).ok()?;
        if let Some(index) = find(&stock) {
            let Item { stage, gathered, .. } = stock.items.swap_remove(index);
            return Some((stage, gathered));
        }
        stock.items.retain(|item| devices(&item.recipe).all(|held| devices(load).all(|needed| needed != held)));
        None
    }
}

impl Place {
    pub fn new(shared: &Arc<Shared>) -> Place {
        lock(&shared.shelf.stock).awaited += 1;
        Place(shared.clone())
    }

    /// The stage is dropped when its time is up, or when the worker is paused or drains.
    pub(super) fn fill(self, load: &Load, mut stage: Stage, gathered: Gathered) {
        stage.hand_to(None);
        lock(&self.0.shelf.stock).items.push(Item { recipe: recipe(load), stage, gathered, since: Instant::now() });
        let shared = Arc::downgrade(&self.0);
        let watch = move || {
            while shared.upgrade().is_some_and(|shared| sweep(&shared)) {
                thread::sleep(POLL);
            }
            system::release_memory();
        };
        if thread::Builder::new().name("shelf".into()).spawn(watch).is_err() {
            lock(&self.0.shelf.stock).items.clear();
        }
    }
}

/// Returns whether anything is left.
fn sweep(shared: &Shared) -> bool {
    let (is_ready, items) = (shared.check_ready().is_ok(), &mut lock(&shared.shelf.stock).items);
    items.retain(|item| is_ready && item.since.elapsed() < KEPT_FOR);
    !items.is_empty()
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.0.shelf.stock).awaited -= 1;
        self.0.shelf.arrival.notify_all();
    }
}
