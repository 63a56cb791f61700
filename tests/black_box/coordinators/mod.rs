//! Coordinators that follow one another: after a restart, and by election.

#[cfg(unix)]
mod etcd;
mod fences;
mod restart;

use serde_json::Value;

use crate::harness::{Home, Process, Server, eventually};

/// On `reference`, with these flags, two workers of [`join`] just hold the tiny llama.
const SMALL: [&str; 6] = ["--ctx", "1024", "--cache-tokens", "1024", "--streams", "2"];
const HALF: [&str; 4] = ["--device", "reference", "--memory", "2.3MiB"];

fn join(home: &Home, addresses: &str, name: &str) -> Process {
    home.start(&[&["worker", "--join", addresses, "--name", name], &HALF[..]].concat())
}

/// The status of the only model, once that is ready.
fn loaded(server: &Server) -> Value {
    eventually("the model", || Some(server.status()["models"][0].clone()).filter(|model| model["state"] == "ready"))
}

/// Each stage's worker and layers.
fn layout(server: &Server) -> Vec<String> {
    let stage = |stage: &Value| format!("{} {}", stage["worker"], stage["layers"]);
    loaded(server)["stages"].as_array().unwrap().iter().map(stage).collect()
}

#[track_caller]
fn assert_loaded_once(workers: &[Process]) {
    for log in workers.iter().map(Process::log) {
        assert!(log.matches("loaded llama").count() == 1 && log.contains("kept llama"), "{log}");
    }
}
