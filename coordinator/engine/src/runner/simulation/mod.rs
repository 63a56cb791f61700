//! Seeded runs in which clients are answered by workers that crash, stall, hang, lie and are cut off.

mod cluster;
mod coordinator;

use std::{mem::discriminant, ops::Range, sync::Arc, time::Duration};

use fastrand::Rng;
use tokio::sync::{Semaphore, mpsc::error::TryRecvError};

use super::{Draw, Submission, Task, Update, Updates};
use crate::{Error, fleet::Cause};
use cluster::{Mishap, POISON, Worker, answer};
use coordinator::{CONTEXT, Coordinator, STEP};

/// Clients arrive and mishaps begin in this many steps of the clock.
const BUSY_STEPS: u32 = 80;
/// A run that takes longer has hung.
const LONGEST_RUN: Duration = Duration::from_secs(3600);
const PLACES: usize = 100;
const EVERY_MISHAP: [Mishap; 8] = {
    use Mishap::*;
    [Delay, Crash, Partition, CutLink, Hang, LostDevice, LostFrame, Nonsense]
};

struct Scenario {
    mishaps: &'static [Mishap],
    count: Range<usize>,
    /// Workers beyond those that the model needs.
    spares: Range<usize>,
    has_poison: bool,
}

#[derive(Debug, Default)]
struct Tally {
    whole: usize,
    /// Ended because the model could run nowhere.
    unserved: usize,
    /// Ended for causing faults.
    convicted: usize,
    causes: Vec<Cause>,
}

struct Client {
    updates: Updates,
    /// The tokens that it has yet to get, the last first.
    awaited: Vec<u32>,
    is_poison: bool,
}

impl Client {
    fn arrive(coordinator: &mut Coordinator, places: &Arc<Semaphore>, is_poison: bool, rng: &mut Rng) -> Client {
        // Some prompts share a prefix, and so pages.
        let mut prompt = vec![1; rng.usize(..2) * 36];
        prompt.extend((0..rng.usize(1..30)).map(|_| rng.u32(..POISON)));
        prompt.extend(is_poison.then_some(POISON));
        let max_tokens = rng.usize(1..24).min(CONTEXT - prompt.len());
        let awaited = answer(&prompt, max_tokens).into_iter().rev().collect();
        let task = Task::Draw(Box::new(Draw::greedy(max_tokens)));
        let place = places.clone().try_acquire_owned().unwrap();
        let (submission, updates) =
            Submission::new(prompt, task, usize::MAX, Default::default(), Arc::new(place), None);
        coordinator.dispatcher.intake.admit(submission);
        Client { updates, awaited, is_poison }
    }

    /// Returns whether more is to come.
    fn read(&mut self, tally: &mut Tally, has_misjudged: bool, seed: u64) -> bool {
        loop {
            match self.updates.try_recv() {
                Ok(Ok(Update::Token { sampled, .. })) => {
                    assert_eq!(Some(sampled.token), self.awaited.pop(), "seed {seed}")
                }
                Ok(Ok(_)) => {}
                Err(TryRecvError::Empty) => return true,
                Err(TryRecvError::Disconnected) => {
                    assert!(self.awaited.is_empty() && !self.is_poison, "seed {seed}: it ended early, with no error");
                    tally.whole += 1;
                    return false;
                }
                Ok(Err(Error::Failed(_))) => {
                    assert!(self.is_poison || has_misjudged, "seed {seed}: it was failed for another's fault");
                    tally.convicted += 1;
                    return false;
                }
                Ok(Err(_)) => {
                    tally.unserved += 1;
                    return false;
                }
            }
        }
    }
}

fn run(scenario: &Scenario, seed: u64, tally: &mut Tally) {
    let rng = &mut Rng::with_seed(seed);
    let (stages, places) = (rng.usize(1..=3), Arc::new(Semaphore::new(PLACES)));
    let mut workers: Vec<_> = (0..stages + rng.usize(scenario.spares.clone())).map(|_| Worker::default()).collect();
    let mut coordinator = Coordinator::new(stages, rng.usize(1..=8));
    let moments = |count: usize, rng: &mut Rng| (0..count).map(|_| rng.u32(..BUSY_STEPS)).collect::<Vec<_>>();
    let (arrivals, departures) = (moments(rng.usize(1..=8), rng), moments(rng.usize(..2), rng));
    let mishaps = moments(rng.usize(scenario.count.clone()), rng);
    let (mut clients, mut is_poison) = (Vec::<Client>::new(), scenario.has_poison);
    for step in 0.. {
        let now = STEP * step;
        assert!(now < LONGEST_RUN, "seed {seed}: {} clients still wait", clients.len());
        for _ in arrivals.iter().filter(|&&at| at == step) {
            clients.push(Client::arrive(&mut coordinator, &places, std::mem::take(&mut is_poison), rng));
        }
        if departures.contains(&step) && clients.last().is_some_and(|client| !client.is_poison) {
            clients.pop();
        }
        for _ in mishaps.iter().filter(|&&at| at == step) {
            let (victim, mishap) = (rng.usize(..workers.len()), *rng.choice(scenario.mishaps).unwrap());
            let lasts = Duration::from_secs(*rng.choice(&[1, 5, 20, 60, 600]).unwrap());
            workers[victim].mishap = Some((mishap, now, now + lasts));
        }
        coordinator.advance(&mut workers, now, rng);
        clients.retain_mut(|client| client.read(tally, coordinator.has_misjudged, seed));
        if coordinator.dispatcher.intake.jobs.is_empty() {
            let mut replicas = coordinator.dispatcher.replicas.iter();
            assert!(replicas.all(|replica| replica.scheduler.pages().used == 0), "seed {seed}: a page has leaked");
            assert!(clients.is_empty() && places.available_permits() == PLACES, "seed {seed}");
            if step >= BUSY_STEPS {
                break;
            }
        }
    }
    tally.causes.extend(coordinator.causes);
}

fn tally(runs: u64, scenario: Scenario) -> Tally {
    let mut tally = Tally::default();
    (0..runs).for_each(|seed| run(&scenario, seed, &mut tally));
    tally
}

#[test]
fn whatever_befalls_the_workers_nothing_hangs_no_token_is_lost_and_no_page_leaks() {
    let Tally { whole, unserved, convicted, causes } =
        tally(1000, Scenario { mishaps: &EVERY_MISHAP, count: 1..7, spares: 0..3, has_poison: false });
    assert!(unserved > 100 && whole > 2 * unserved && whole > 10 * convicted, "{whole}, {unserved}, {convicted}");
    for cause in [Cause::Died, Cause::CutOff, Cause::Failed(0), Cause::Hung(0), Cause::Lost(0)] {
        assert!(
            causes.iter().filter(|&seen| discriminant(seen) == discriminant(&cause)).count() > 20,
            "too few runs had {cause:?}"
        );
    }
}

#[test]
fn with_a_spare_worker_every_answer_outlives_any_one_mishap() {
    let tally = tally(300, Scenario { mishaps: &EVERY_MISHAP, count: 1..2, spares: 1..3, has_poison: false });
    assert!(tally.unserved + tally.convicted == 0 && tally.causes.len() > 100, "{tally:?}");
}

#[test]
fn a_slow_worker_is_no_fault() {
    let tally = tally(50, Scenario { mishaps: &[Mishap::Delay], count: 1..4, spares: 0..1, has_poison: false });
    assert!(tally.causes.is_empty() && tally.whole > 100, "{tally:?}");
}

/// It takes a fourth death where a request that was tried first, and cleared, is still running beside it at the third.
#[test]
fn a_request_that_kills_its_stage_is_failed_alone_after_three_or_four_deaths() {
    let (scenario, mut tally) =
        (Scenario { mishaps: &[], count: 0..1, spares: 1..3, has_poison: true }, Tally::default());
    for seed in 0..100 {
        run(&scenario, seed, &mut tally);
        let deaths = std::mem::take(&mut tally.causes).len();
        assert!((3..=4).contains(&deaths), "seed {seed}: {deaths} deaths");
    }
    assert!(tally.convicted == 100 && tally.unserved == 0 && tally.whole > 200, "{tally:?}");
}
