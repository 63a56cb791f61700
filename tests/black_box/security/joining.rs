//! Who may join a cluster, and what is shown of its key.

use std::{
    fs,
    os::unix::{fs::chown, process::CommandExt},
    process::Command,
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::harness::{Home, Process, eventually, fixture};

#[test]
fn the_pasted_line_has_a_token_that_expires_and_the_worker_rejoins_without_it() {
    let (home, attic) = (Home::new(), Home::new());
    let server = home.serve(&["--lan", "--device", "none"]);
    let start =
        |line: &str| attic.start(&line.split_whitespace().skip(1).chain(["--device", "reference"]).collect::<Vec<_>>());
    let invite =
        |lifetime| home.run(&["invite", "--cluster-listen", &server.cluster, "--valid-for", lifetime]).success();
    let printed = eventually("the line", || Some(server.process.output()).filter(|line| line.ends_with('\n')));
    // A worker stores the key a moment after it logs that it has joined.
    let join = |line: &str| {
        let (worker, token) = (start(line), line.split_whitespace().last().unwrap());
        let stored = || fs::read_to_string(attic.path("state/membership.json")).ok();
        eventually("the stored key", || stored().filter(|membership| membership.contains(token)));
        worker
    };
    let brief = invite("0s");
    let worker = join(&printed);

    let kept: Value = serde_json::from_slice(&fs::read(home.path("state/lan-key.json")).unwrap()).unwrap();
    let shown = [printed.clone(), server.process.log(), worker.log(), brief.clone()].concat();
    assert!(!shown.contains(kept["key"].as_str().unwrap()) && printed.lines().count() == 1, "{shown}");
    drop(worker);
    start("baton worker").wait_for("joined the coordinator");

    thread::sleep(Duration::from_secs(1));
    start(&brief).finish().fails(1, &["has expired", "baton invite"]);
    let used = invite("3s");
    drop(join(&used));
    thread::sleep(Duration::from_secs(4));
    start(&used).wait_for("joined the coordinator");
}

#[test]
#[ignore = "needs root, to run as other users"]
fn with_no_key_only_the_same_user_is_let_in_or_dialled() {
    let program = Home::new();
    fs::set_permissions(program.path(""), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_baton"), program.path("baton")).unwrap();
    let model = program.write("m.gguf", fs::read(fixture("llama.gguf")).unwrap());
    let start = |user: u32, arguments: &[&str]| {
        let (home, mut command) = (Home::new(), Command::new(program.path("baton")));
        fs::remove_dir_all(home.path("cache")).unwrap();
        chown(home.path(""), Some(user), Some(user)).unwrap();
        home.confine(command.args(arguments).uid(user).gid(user));
        command.envs(["BATON_HTTP", "BATON_GRPC", "BATON_CLUSTER_LISTEN"].map(|variable| (variable, "127.0.0.1:0")));
        (Process::start(&mut command), home)
    };
    let (ada, bob) = (64_001, 64_002);
    let (server, _home) = start(ada, &["serve", "--device", "none", "--api-key", "secret"]);
    let join =
        ["worker", "--join", &server.word_after("workers on "), "--device", "reference", "--listen", "127.0.0.1:0"];
    start(bob, &join).0.finish().fails(1, &["another user's"]);
    // Root's server is one that the worker itself has no doubt about.
    let (roots, _home) = start(0, &["serve", "--device", "none"]);
    start(bob, &["worker", "--join", &roots.word_after("workers on ")]).0.finish().fails(1, &["another user's"]);
    roots.wait_for("refused a connection");

    let (worker, _home) = start(ada, &join);
    let address = worker.word_after("listening on ");
    worker.wait_for("joined the coordinator");
    start(bob, &["run", &model, "Hi", "--workers", &address]).0.finish().fails(1, &["another user's"]);
}
