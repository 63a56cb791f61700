//! Workers that stand by, come back, or keep dying.

use super::{coordinator, holders, model, requests, undisturbed, wait_for_worker};
use crate::{
    completion::Stream,
    harness::{Home, Process, Server, eventually, fixture},
};

fn join(home: &Home, server: &Server, name: &str) -> Process {
    let worker = home.start(&["worker", "--join", &server.cluster, "--name", name, "--device", "reference"]);
    wait_for_worker(server, name);
    worker
}

/// Kills a worker while the first of [`requests`] waits for it, and holds that to its answer once `then` has run.
fn kill_under_an_answer<T>(server: &Server, victim: Process, then: impl FnOnce() -> T) -> T {
    victim.signal("STOP");
    std::thread::scope(|scope| {
        let answer = scope.spawn(|| Stream::start(server, &requests()[0]).finish());
        eventually("the request", || (model(server)["running"] == 1).then_some(()));
        drop(victim);
        let outcome = then();
        assert_eq!(answer.join().unwrap().as_ref(), Ok(&undisturbed()[0]));
        outcome
    })
}

#[test]
fn an_idle_worker_has_fetched_the_lost_layers_and_the_other_stages_stay_loaded() {
    let (home, homes) = (Home::new(), [(); 3].map(|()| Home::new()));
    let server = coordinator(&home, &["--split", "3,1"]);
    let [large, small] = [(0, "large"), (1, "small")].map(|(index, name)| join(&homes[index], &server, name));
    assert_eq!(holders(&server), ["large", "small"]);
    let _idle = join(&homes[2], &server, "idle");
    server.process.wait_for("worker idle stands by with llama, layers 0-2");

    kill_under_an_answer(&server, large, || ());
    assert_eq!(holders(&server), ["idle", "small"]);
    assert_eq!(model(&server)["stages"][0]["fetched"], 0);
    assert!(small.log().contains("kept llama, layers 3-3") && !small.log().contains("unloaded"), "{}", small.log());
}

#[test]
fn an_answer_waits_for_the_only_worker_and_one_that_keeps_dying_is_held_out() {
    let home = Home::new();
    let server = coordinator(&home, &["--worker-wait", "3m"]);
    let mut only = join(&home, &server, "only");
    for deaths in 1..=2 {
        server.wait_until_ready();
        only = kill_under_an_answer(&server, only, || {
            eventually("the reason", || model(&server)["reason"].as_str()?.contains("lost worker only").then_some(()));
            assert_eq!(model(&server)["state"], "waiting");
            join(&home, &server, "only")
        });
        assert_eq!(server.process.log().contains("worker only keeps failing, and is held out for 5 s"), deaths == 2);
    }
}

#[test]
fn unnamed_workers_of_one_home_keep_their_names_when_they_restart_in_another_order() {
    let home = Home::new();
    let server = home.serve(&["--device", "none"]);
    let workers = || server.status()["workers"].as_array().unwrap().clone();
    let names = |devices: [&str; 2]| {
        eventually("an empty cluster", || workers().is_empty().then_some(()));
        let started = devices.map(|device| {
            let worker = home.start(&["worker", "--join", &server.cluster, "--device", device]);
            let has_it = |worker: &serde_json::Value| worker["devices"][0]["name"] == device;
            (worker, eventually(device, || workers().into_iter().find(has_it))["name"].take())
        });
        started.map(|(_, name)| name)
    };
    let [of_reference, of_cpu] = names(["reference", "cpu"]);
    assert_eq!(names(["cpu", "reference"]), [of_cpu, of_reference]);
}

#[test]
fn run_finishes_its_answer_on_the_workers_that_are_left() {
    let (home, model) = (Home::new(), fixture("llama.gguf"));
    let run = ["run", &model, "--raw", "Hello", "--temperature", "0", "--max-tokens", "300"];
    let alone = home.run(&[&run[..], &["--device", "reference"]].concat()).success();
    let [(first, a), (last, b)] = ["first", "last"].map(|name| home.worker(&["--name", name, "--device", "reference"]));
    let mut command = home.command(&[&run[..], &["--workers", &format!("{a},{b}"), "--split", "2,2"]].concat());
    let split = Process::start_with_input(&mut command, std::process::Stdio::null());
    first.wait_for("loaded ");
    drop(last);
    let outcome = split.finish();
    assert!(outcome.stderr.contains("lost worker last"), "{}", outcome.stderr);
    assert_eq!(outcome.success(), alone);
}

#[test]
fn a_bare_pause_reaches_spawned_workers_from_their_home_and_from_another() {
    let home = Home::new();
    let server = home.serve(&[&fixture("llama.gguf"), "--spawn", "2", "--device", "reference", "--ctx", "256"]);
    for caller in [&home, &Home::new()] {
        for (command, state) in [("pause", "paused"), ("resume", "ready")] {
            assert!(server.command(caller, &[command]).success().contains("worker-2"));
            let all_are = || server.status()["workers"].as_array().unwrap().iter().all(|w| w["state"] == state);
            eventually(state, || all_are().then_some(()));
        }
    }
}
