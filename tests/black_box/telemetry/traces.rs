use std::collections::{BTreeMap, BTreeSet};

use super::{
    QUESTION, REPLY_TOKENS, Split,
    collector::{Collector, attribute},
    question, text_of,
};
use crate::harness::{Home, Server, eventually, fixture, nowhere};

const TRACE: [u8; 16] = [0x4b; 16];
const CLIENT_SPAN: [u8; 8] = [0x17; 8];
const PROMPTLY: [(&str, &str); 2] = [("OTEL_BSP_SCHEDULE_DELAY", "100"), ("OTEL_METRIC_EXPORT_INTERVAL", "500")];

fn traceparent(flags: &str) -> String {
    format!("00-{}-{}-{flags}", "4b".repeat(16), "17".repeat(8))
}

fn exporting_to(endpoint: &str) -> Vec<(&str, &str)> {
    [&PROMPTLY[..], &[("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)]].concat()
}

#[test]
fn one_trace_joins_three_processes() {
    let collector = Collector::start();
    let by_grpc = [exporting_to(&collector.grpc), vec![("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]].concat();
    let split = Split::start(["desk", "attic"], &["--draft", "none"], [&exporting_to(&collector.http), &by_grpc]);
    text_of(question(&split.server, "qwen3").header("traceparent", traceparent("00")));
    text_of(question(&split.server, "qwen3").header("traceparent", traceparent("01")));

    // Decode steps 1, 2, 4 and 8 are traced. The first request was not sampled, and cached all but a part of a prompt.
    let expected = BTreeMap::from([
        (["client", "chat qwen3"], 1),
        (["chat qwen3", "queue"], 1),
        (["chat qwen3", "prefill"], 1),
        (["chat qwen3", "decode"], 1),
        (["prefill", "stage 0"], 1),
        (["prefill", "stage 1"], 1),
        (["decode", "stage 0"], 4),
        (["decode", "stage 1"], 4),
    ]);
    let received = eventually("every span and the metrics", || {
        let received = collector.received();
        let has_metrics = received.metric_names.iter().any(|name| name == "gen_ai.server.time_to_first_token");
        (received.spans.len() >= expected.values().sum() && has_metrics).then_some(received)
    });
    let spans = || received.spans.iter().map(|(_, span)| span);
    assert!(spans().all(|span| span.trace_id == TRACE));
    let names: BTreeMap<_, _> =
        spans().map(|span| (&*span.span_id, &*span.name)).chain([(&CLIENT_SPAN[..], "client")]).collect();
    let mut edges = BTreeMap::new();
    spans().for_each(|span| *edges.entry([names[&*span.parent_span_id], &span.name]).or_insert(0) += 1);
    assert_eq!(edges, expected);

    let of_processes = |key| BTreeSet::from_iter(received.spans.iter().map(|(process, _)| attribute(process, key)));
    assert_eq!(of_processes("service.instance.id").len(), 3);
    assert_eq!(of_processes("service.name"), ["baton", "baton-worker"].map(String::from).into());

    let request = &spans().find(|span| span.name == "chat qwen3").unwrap().attributes;
    assert_eq!(attribute(request, "gen_ai.operation.name"), "chat");
    assert_eq!(attribute(request, "gen_ai.usage.output_tokens"), REPLY_TOKENS.to_string());
    assert!(attribute(request, "gen_ai.response.finish_reasons").contains("length"));
    assert!(!format!("{:?}", received.spans).contains(QUESTION));
}

#[test]
fn a_prompt_is_exported_only_on_request_and_a_failure_has_its_type() {
    let (collector, home) = (Collector::start(), Home::new());
    let mut command = home.serve_command(&[&fixture("qwen3.gguf"), "--device", "reference"]);
    command.envs(exporting_to(&collector.http)).env("OTEL_SERVICE_NAME", "attic");
    let server = Server::start(command.env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true"));
    assert_eq!(question(&server, "absent").header("traceparent", "00-junk").send().unwrap().status(), 404);

    let (process, span) = eventually("the span", || collector.received().spans.pop());
    assert_eq!(attribute(&process, "service.name"), "attic");
    assert!(attribute(&span.attributes, "gen_ai.input.messages").contains(QUESTION));
    assert_eq!(attribute(&span.attributes, "error.type"), "not_found");
    assert!(span.parent_span_id.is_empty());
}

#[test]
fn a_collector_that_is_away_is_logged_and_stops_no_answer() {
    let home = Home::new();
    let mut command = home.serve_command(&[&fixture("qwen3.gguf"), "--device", "reference"]);
    let server = Server::start(command.envs(exporting_to(&format!("http://{}", nowhere()))));
    text_of(question(&server, "qwen3"));
    server.process.wait_for("ExportError");
    text_of(question(&server, "qwen3"));
}
