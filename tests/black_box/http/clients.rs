//! The official clients, unchanged, against a model split over two workers.

use std::process::Command;

use super::{MODEL, Served, list};
use crate::harness::{Outcome, Process, needed};

fn split_server() -> Served {
    let served = Served::thinking(&["--spawn", "2", "--ctx", "1024"]);
    assert_eq!(list(&served.activity()["stages"]).len(), 2);
    served
}

fn run(served: &Served, command: &mut Command) -> Outcome {
    served.home.confine(command);
    command.env("HOME", served.home.path("")).envs([("NO_PROXY", "*"), ("no_proxy", "*")]);
    Process::start(command.env("OLLAMA_HOST", served.server.url(""))).finish()
}

fn run_script(name: &str) {
    let served = split_server();
    let script = format!("{}/tests/clients/{name}", env!("CARGO_MANIFEST_DIR"));
    run(&served, Command::new(needed("BATON_TEST_PYTHON")).args(["-B", &script, &served.server.url("")])).success();
}

#[test]
#[ignore = "needs BATON_TEST_PYTHON, with tests/clients/requirements.txt installed"]
fn the_openai_package_works() {
    run_script("with_openai.py");
}

#[test]
#[ignore = "needs BATON_TEST_PYTHON, with tests/clients/requirements.txt installed"]
fn the_anthropic_package_works() {
    run_script("with_anthropic.py");
}

#[test]
#[ignore = "needs BATON_TEST_PYTHON, with tests/clients/requirements.txt installed"]
fn the_ollama_package_works() {
    run_script("with_ollama.py");
}

#[test]
#[ignore = "needs the ollama command in BATON_TEST_OLLAMA"]
fn the_ollama_command_works() {
    let served = split_server();
    let ollama = |arguments: &[&str]| run(&served, Command::new(needed("BATON_TEST_OLLAMA")).args(arguments));
    let has = |arguments: &[&str], words: &[&str]| {
        let output = ollama(arguments).success().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.iter().all(|word| output.contains(word)), "expected {words:?} in: {output}");
    };
    has(&["list"], &["qwen3:latest", "654 KB"]);
    has(&["ps"], &["qwen3:latest", "100% CPU 1024 Forever"]);
    has(
        &["show", MODEL],
        &["architecture qwen3", "context length 1024", "embedding length 64", "completion", "thinking"],
    );

    let modelfile = served
        .home
        .write("Modelfile", "FROM qwen3\nSYSTEM Be brief.\nPARAMETER num_predict 9\nPARAMETER temperature 0");
    ollama(&["create", "terse", "-f", &modelfile]).success();
    has(&["show", "terse"], &["num_predict 9", "Be brief."]);
    let answer = ollama(&["run", "terse", "Hi", "--think=false", "--verbose"]);
    assert!(answer.stderr.contains("eval count:           9 token(s)"), "{}", answer.stderr);
    let request = serde_json::json!({"model": "terse", "prompt": "Hi", "think": false, "stream": false});
    assert_eq!(answer.success().trim(), super::text(&served.call("/api/generate", request)["response"]).trim());
    has(&["run", "terse", "Hi", "--think"], &["Thinking..."]);

    has(&["ps"], &["terse:latest", "minutes from now"]);
    ollama(&["stop", "terse"]).success();
    assert!(!ollama(&["ps"]).success().contains("terse"));
    has(&["cp", "terse", "twin"], &["copied"]);
    has(&["rm", "terse", "twin"], &["deleted 'twin'"]);
    assert!(ollama(&["show", "twin"]).stderr.contains("not found"));
}
