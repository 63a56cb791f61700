//! Traces, metrics, the log and the dashboard.

mod collector;
mod dashboard;
mod metrics;
mod traces;

use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::harness::{Home, Process, Server, client, fixture};

const QUESTION: &str = "What is the password of the attic?";
const REPLY_TOKENS: usize = 10;

/// A coordinator, and two workers that share the tiny `qwen3`.
struct Split {
    server: Server,
    workers: [Process; 2],
    _home: Home,
}

impl Split {
    /// `variables` has those of the coordinator, and then those of the workers.
    fn start(names: [&str; 2], flags: &[&str], variables: [&[(&str, &str)]; 2]) -> Split {
        let home = Home::new();
        let workers = names.map(|name| {
            let mut command =
                home.command(&["worker", "--listen", "127.0.0.1:0", "--device", "reference", "--name", name]);
            Process::start(command.envs(variables[1].iter().copied()))
        });
        let addresses = workers.each_ref().map(|worker| worker.word_after("listening on ")).join(",");
        let mut command = home.serve_command(&[&[&fixture("qwen3.gguf"), "--workers", &addresses], flags].concat());
        let server = Server::start(command.envs(variables[0].iter().copied()));
        server.wait_until_ready();
        Split { server, workers, _home: home }
    }
}

/// The bias keeps the model from ending its turn early.
fn question(server: &Server, model: &str) -> RequestBuilder {
    let messages = json!([{"role": "user", "content": QUESTION}]);
    let body = json!({"model": model, "messages": messages, "max_tokens": REPLY_TOKENS, "logit_bias": {"100": 100}});
    client().post(server.url("/v1/chat/completions")).body(body.to_string())
}

#[track_caller]
fn text_of(request: RequestBuilder) -> String {
    request.send().unwrap().error_for_status().unwrap().text().unwrap()
}

#[test]
fn every_line_of_the_log_is_json_on_request() {
    let home = Home::new();
    let mut command = home.serve_command(&[&fixture("qwen3.gguf"), "--device", "reference", "--spawn", "2"]);
    let process = Process::start(command.env("BATON_LOG_FORMAT", "json"));
    process.wait_for("loaded qwen3");
    for line in process.log().split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let line: Value = serde_json::from_str(line).unwrap();
        assert!(["timestamp", "level", "message"].iter().all(|key| line[key].is_string()), "{line}");
    }

    let failed = Process::start(home.serve_command(&["missing.gguf"]).env("BATON_LOG_FORMAT", "json")).finish();
    let last: Value = serde_json::from_str(failed.stderr.lines().last().unwrap()).unwrap();
    assert_eq!((failed.code, &last["level"]), (Some(1), &json!("ERROR")));
}

#[test]
fn a_mistyped_variable_is_named() {
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1");
    let mistakes = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "127.0.0.1:4318"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("BATON_LOG_FORMAT", "yaml"),
    ];
    for mistake in mistakes {
        Home::new().run_with_variables(&["worker"], &[endpoint, mistake]).fails(1, &[mistake.0, "must be"]);
    }
}
