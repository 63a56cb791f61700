//! A coordinator that is alone, and picks up from its file.

use std::fs;

use super::{SMALL, assert_loaded_once, join, layout, loaded};
use crate::{
    completion::{complete, request, text},
    harness::{Home, Server, eventually, fixture},
};

fn start(home: &Home, flags: &[&str]) -> Server {
    Server::start(&mut home.serve_command(&[&SMALL, flags].concat()))
}

/// Kills a server once its file has `word`, and starts another on its ports.
fn restart(home: &Home, server: Server, word: &str, flags: &[&str]) -> Server {
    eventually("the state's file", || fs::read_to_string(file(home, &server)).ok()?.contains(word).then_some(()));
    let ports = ["--http", &server.http.clone(), "--cluster-listen", &server.cluster.clone()];
    drop(server);
    start(home, &[flags, &ports].concat())
}

fn file(home: &Home, server: &Server) -> std::path::PathBuf {
    home.path(&format!("state/coordinators/{}.json", server.http.rsplit_once(':').unwrap().1))
}

#[test]
fn it_adopts_the_stages_that_its_workers_still_hold() {
    let (home, model) = (Home::new(), fixture("llama.gguf"));
    let flags = [&model, "--device", "none"];
    let first = start(&home, &flags);
    let workers = ["a", "b"].map(|name| join(&home, &first.cluster, name));
    let (before, body) = (layout(&first), request(&[5, 6, 7], 8));
    let answer = complete(&first, &body);

    let second = restart(&home, first, "outline", &flags);
    assert_eq!(layout(&second), before);
    assert_eq!(text(&complete(&second, &body)), text(&answer));
    assert_loaded_once(&workers);
}

#[test]
fn it_loads_what_was_wanted_unless_other_models_are_named() {
    let (home, flags) = (Home::new(), ["--device", "reference", "--keep-alive", "1h"]);
    home.create("llama", "");
    let first = start(&home, &flags);
    complete(&first, &request(&[5], 1));
    let second = restart(&home, first, "outline", &flags);
    assert_eq!(loaded(&second)["name"], "llama");

    let third = restart(&home, second, "outline", &[&flags[..], &[&fixture("qwen3.gguf")]].concat());
    assert_eq!(loaded(&third)["name"], "qwen3");
    assert_eq!(third.status()["models"].as_array().unwrap().len(), 1);
}

#[test]
fn a_damaged_file_is_reported_and_set_aside() {
    let (home, flags) = (Home::new(), ["--device", "none"]);
    let first = start(&home, &flags);
    let path = file(&home, &first);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, "{\"format\": 1, \"sta").unwrap();
    let second = restart(&home, first, "format", &flags);
    second.process.wait_for("is damaged");
    second.wait_until_ready();
    assert_eq!(fs::read_to_string(path.with_extension("unreadable")).unwrap(), "{\"format\": 1, \"sta");
}
