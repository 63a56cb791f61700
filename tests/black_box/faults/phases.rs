//! Each kind of fault, at each stage of three, in each phase of eight answers.

use std::{
    fs::{self, File},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use serde_json::Value;

use super::{LONG_PROMPT, STREAMS, coordinator, holders, model, requests, undisturbed, wait_for_worker};
use crate::{
    completion::Stream,
    harness::{Home, Process, Server, eventually},
};

const NAMES: [&str; 3] = ["first", "middle", "last"];
/// What a row of the tiny llama takes between stages.
const ROW_BYTES: u64 = 128 * 4;
const FLAGS: [&str; 4] = ["--split", "1,2,1", "--spread", "--insecure"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Load,
    Prefill,
    Decode,
}

/// Where workers run, and how one of them is struck. Each case has its own number, from 0 to 8.
trait Assault: Sync {
    /// The address on which the server and the other workers listen.
    fn host(&self) -> &str {
        "127.0.0.1"
    }

    fn start_victim(&self, _case: usize, home: &Home, line: &str) -> Process {
        start(home, line, self.host())
    }

    fn strike(&self, case: usize, victim: &Process);

    /// Part of what the server then says of the victim.
    fn symptom(&self) -> &str;
}

struct Signal(&'static str, &'static str);

impl Assault for Signal {
    fn strike(&self, _: usize, victim: &Process) {
        victim.signal(self.0);
    }

    fn symptom(&self) -> &str {
        self.1
    }
}

fn start(home: &Home, line: &str, host: &str) -> Process {
    home.start(&format!("{line} --listen {host}:0").split(' ').collect::<Vec<_>>())
}

/// Lets a pipeline move by at most three steps at a time, because one of two of its workers is always stopped.
struct Ratchet<'a>([&'a Process; 2]);

impl Ratchet<'_> {
    fn advance_until(&self, what: &str, is_there: impl Fn() -> bool) {
        let mut gates = self.0.iter().cycle();
        let mut open = gates.next().unwrap();
        eventually(what, || {
            open.signal("STOP");
            open = gates.next().unwrap();
            open.signal("CONT");
            is_there().then_some(())
        });
    }
}

fn rows_computed(model: &Value) -> u64 {
    model["stages"][0]["work"]["onward"]["bytes"].as_u64().unwrap_or(0) / ROW_BYTES
}

fn requests_taken(server: &Server) -> usize {
    let model = model(server);
    ["running", "waiting"].iter().map(|count| model[count].as_u64().unwrap() as usize).sum()
}

/// A worker's load waits for this lock, as it would for another process that shares its cache.
fn lock_cache(home: &Home) -> File {
    fs::create_dir_all(home.path("cache/tensors-v1")).unwrap();
    let lock = File::create(home.path("cache/tensors-v1/lock")).unwrap();
    lock.lock().unwrap();
    lock
}

fn run_case(assault: &dyn Assault, case: usize, victim: usize, phase: Phase) {
    // One case at a time gets as far as its fault. They then wait out their deadlines side by side.
    static SETTING_UP: Mutex<()> = Mutex::new(());
    let (expected, turn) = (undisturbed(), SETTING_UP.lock().unwrap_or_else(PoisonError::into_inner));
    let (home, homes) = (Home::new(), NAMES.map(|_| Home::new()));
    let server = coordinator(&home, &[&FLAGS[..], &["--cluster-listen", &format!("{}:0", assault.host())]].concat());
    let cache = (phase == Phase::Load).then(|| lock_cache(&homes[victim]));
    let workers = [0, 1, 2].map(|index| {
        let line = format!("worker --join {} --name {} --device reference --insecure", server.cluster, NAMES[index]);
        let worker = match index == victim {
            true => assault.start_victim(case, &homes[index], &line),
            false => start(&homes[index], &line, assault.host()),
        };
        wait_for_worker(&server, NAMES[index]);
        worker
    });
    let others = Ratchet([1, 2].map(|offset| &workers[(victim + offset) % 3]));
    if phase == Phase::Load {
        others.0.iter().for_each(|worker| drop(worker.wait_for("loaded ")));
    } else {
        assert_eq!(holders(&server), NAMES);
        others.0[1].signal("STOP");
    }

    let begun = AtomicUsize::new(0);
    let texts: Vec<_> = thread::scope(|scope| {
        let ask = |body| {
            let stream = Stream::start(&server, &body);
            begun.fetch_add(1, SeqCst);
            stream.finish()
        };
        let streams: Vec<_> = requests().into_iter().map(|body| scope.spawn(move || ask(body))).collect();
        eventually("the requests", || (requests_taken(&server) == STREAMS).then_some(()));
        match phase {
            Phase::Load => {}
            Phase::Prefill => others.advance_until("a first step", || rows_computed(&model(&server)) > 0),
            Phase::Decode => others.advance_until("every first token", || begun.load(SeqCst) == STREAMS),
        }
        assault.strike(case, &workers[victim]);

        // It is read after the blow, and before the pipeline is let go, so the blow fell no later than this shows.
        let (model, log) = (model(&server), workers[victim].log());
        assert_eq!(requests_taken(&server), STREAMS, "{model}");
        match phase {
            Phase::Load => assert!(model["stages"][victim]["allocated"].is_null() && !log.contains("loaded "), "{log}"),
            Phase::Prefill => assert!(rows_computed(&model) < LONG_PROMPT as u64, "{model}"),
            Phase::Decode => {}
        }
        others.0.iter().for_each(|worker| worker.signal("CONT"));
        drop((cache, turn));
        streams.into_iter().map(|stream| stream.join().unwrap()).collect()
    });

    assert_eq!(texts, expected.iter().cloned().map(Ok).collect::<Vec<_>>());
    let cause = server.process.wait_for(&format!("worker {} left: ", NAMES[victim]));
    assert!(cause.contains(assault.symptom()), "{cause}");
    server.process.wait_for("llama recovered in");
    let mut survivors = holders(&server);
    survivors.push(NAMES[victim].into());
    assert!(survivors.len() == 3 && NAMES.iter().all(|name| survivors.iter().any(|holder| holder == name)));
    eventually("the pages to be free", || (model(&server)["pages"]["used"] == 0).then_some(()));
}

fn run_every_case(assault: &dyn Assault) {
    let cases =
        [Phase::Load, Phase::Prefill, Phase::Decode].into_iter().flat_map(|phase| (0..3).map(move |n| (n, phase)));
    thread::scope(|scope| {
        for (case, (victim, phase)) in cases.enumerate() {
            let named = thread::Builder::new().name(format!("the {} stage in {phase:?}", NAMES[victim]));
            named.spawn_scoped(scope, move || run_case(assault, case, victim, phase)).unwrap();
        }
    });
}

#[test]
fn eight_answers_outlive_the_death_of_any_stage_in_any_phase() {
    run_every_case(&Signal("KILL", "connection"));
}

#[test]
fn eight_answers_outlive_the_freezing_of_any_stage_in_any_phase() {
    run_every_case(&Signal("STOP", "silent"));
}

#[cfg(target_os = "linux")]
mod partitions {
    use super::*;
    use crate::networks::Network;

    /// Each victim has a host of its own.
    impl Assault for Network {
        fn host(&self) -> &str {
            "10.77.0.1"
        }

        fn start_victim(&self, case: usize, home: &Home, line: &str) -> Process {
            self.start(case + 1, home, &format!("baton {line} --listen 0.0.0.0:0"), &[])
        }

        fn strike(&self, case: usize, _: &Process) {
            self.unplug(case + 1);
        }

        fn symptom(&self) -> &str {
            "silent"
        }
    }

    #[test]
    #[ignore = "needs root and iproute2"]
    fn eight_answers_outlive_the_partition_of_any_stage_in_any_phase() {
        Network::run_on_first_host(10, |network| run_every_case(network));
    }

    #[test]
    #[ignore = "needs root, iproute2 and nftables"]
    fn neighbours_that_lose_only_each_other_are_relayed_until_they_can_link_again() {
        Network::run_on_first_host(3, |network| {
            let home = Home::new();
            let server = coordinator(&home, &["--split", "2,2", "--insecure", "--cluster-listen", "10.77.0.1:0"]);
            let workers = [0, 1].map(|index| {
                let line = format!("worker --join {} --name w{index} --device reference --insecure", server.cluster);
                let worker = network.start_victim(index, &home, &line);
                wait_for_worker(&server, &format!("w{index}"));
                worker
            });
            let (before, path) = (holders(&server), || server.status()["links"][0]["path"].take());
            assert_eq!(path(), "direct");

            network.separate(1, 2);
            assert_eq!(Stream::start(&server, &requests()[0]).finish().as_ref(), Ok(&undisturbed()[0]));
            server.process.wait_for("lost the link between workers w0 and w1");
            assert!(path() == "relayed" && holders(&server) == before);

            network.reunite(1);
            server.process.wait_for("a direct link is back");
            assert_eq!(Stream::start(&server, &requests()[1]).finish().as_ref(), Ok(&undisturbed()[1]));
            assert_eq!(path(), "direct");
            assert!(workers.iter().all(|worker| worker.log().matches("loaded llama").count() == 1));
        });
    }
}
