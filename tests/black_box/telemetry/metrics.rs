use std::{collections::BTreeSet, fs, process::Command};

use serde_json::Value;

use super::{REPLY_TOKENS, Split, question, text_of};
use crate::harness::{Process, Server, client, eventually, needed};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
const KEY: &str = "open-sesame";

/// A split model that has answered twice and refused once.
fn used() -> Split {
    let split = Split::start(["desk", "attic"], &["--api-key", KEY], [&[], &[]]);
    (0..2).for_each(|_| _ = text_of(question(&split.server, "qwen3").bearer_auth(KEY)));
    assert_eq!(question(&split.server, "made-up").bearer_auth(KEY).send().unwrap().status(), 404);
    eventually("the requests to be counted", || {
        (sum(&scrape(&split.server), "gen_ai_server_request_duration_seconds_count", "") == 3.0).then_some(())
    });
    split
}

fn scrape(server: &Server) -> String {
    text_of(client().get(server.url("/metrics")).bearer_auth(KEY))
}

/// Of the series of one metric whose labels have this text.
fn sum(metrics: &str, name: &str, label: &str) -> f64 {
    let series = metrics.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} "));
    series.filter(|(labels, _)| labels.contains(label)).map(|(_, value)| value.parse::<f64>().unwrap()).sum()
}

fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("baton_") || word.starts_with("gen_ai_server_")).collect()
}

#[test]
fn the_metrics_tell_what_happened() {
    let split = used();
    assert_eq!(client().get(split.server.url("/metrics")).send().unwrap().status(), 401);
    let metrics = scrape(&split.server);
    let sum = |name, label| sum(&metrics, name, label);
    assert_eq!(sum("baton_generated_tokens_total", "qwen3"), 2.0 * REPLY_TOKENS as f64);
    assert_eq!(sum("gen_ai_server_time_to_first_token_seconds_count", "qwen3"), 2.0);
    assert_eq!(sum("gen_ai_server_request_duration_seconds_count", r#"error_type="not_found""#), 1.0);
    assert!(!metrics.contains("made-up"));
    let (prompt, cached) = (sum("baton_prompt_tokens_total", ""), sum("baton_prompt_cached_tokens_total", ""));
    assert_eq!(cached, ((prompt / 2.0 - 1.0) / 32.0).floor() * 32.0);
    for worker in ["desk", "attic"] {
        for name in ["baton_stage_busy_seconds_total", "baton_device_memory_used_bytes", "baton_link_delay_seconds"] {
            assert!(sum(name, worker) > 0.0, "{name} of {worker} in\n{metrics}");
        }
    }
    assert!(sum("baton_link_sent_bytes_total", r#"from="desk""#) > 0.0);
    assert_eq!(sum("baton_recoveries_total", ""), 0.0);

    let Split { server, workers: [_desk, attic], _home } = split;
    drop(attic);
    text_of(question(&server, "qwen3").bearer_auth(KEY));
    let metrics = scrape(&server);
    assert!(
        ["baton_recoveries_total", "baton_replans_total"].iter().all(|name| self::sum(&metrics, name, "qwen3") >= 1.0)
    );
    assert!(!metrics.contains("attic"), "{metrics}");
}

#[test]
fn grafana_the_rules_and_the_manual_name_only_metrics_that_exist() {
    let metrics = scrape(&used().server);
    let existing = names_in(&metrics);
    let [grafana, rules, manual] = ["grafana/baton.json", "prometheus/rules.yaml", "../docs/telemetry.md"]
        .map(|path| fs::read_to_string(format!("{DEPLOY}/{path}")).unwrap());
    for text in [&grafana, &rules, &manual] {
        let named = names_in(text);
        assert!(named.len() > 5 && named.is_subset(&existing), "{:?}", named.difference(&existing));
    }
    let families = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(Vec::from_iter(families.filter(|name| *name != "target_info" && !manual.contains(name))), [""; 0]);
}

#[test]
#[ignore = "needs promtool, named by BATON_TEST_PROMTOOL"]
fn promtool_accepts_the_metrics_the_rules_and_grafanas_queries() {
    let promtool = |arguments: &[&str], input: &str| {
        let mut process =
            Process::start(Command::new(needed("BATON_TEST_PROMTOOL")).args(arguments).current_dir(DEPLOY));
        process.send(input);
        process.finish().success();
    };
    promtool(&["check", "metrics"], &scrape(&used().server));
    promtool(&["check", "rules", "prometheus/rules.yaml"], "");
    promtool(&["test", "rules", "prometheus/rules-test.yaml"], "");

    let grafana: Value =
        serde_json::from_str(&fs::read_to_string(format!("{DEPLOY}/grafana/baton.json")).unwrap()).unwrap();
    let targets = grafana["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(index, target): (usize, &Value)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        serde_json::json!({"record": format!("query_{index}"), "expr": query})
    };
    let as_rules =
        serde_json::json!({"groups": [{"name": "grafana", "rules": Value::from_iter(targets.enumerate().map(rule))}]});
    promtool(&["check", "rules", "/dev/stdin"], &as_rules.to_string());
}
