//! A chat template that runs away ends in an error, and the server goes on.

use serde_json::json;

use super::post;
use crate::harness::{Home, fixture};

const MEMORY: &str = "MiB of memory";
const TIME: &str = "did not finish within";

/// Each with the words of its error. On a slow machine, one that needs memory may run out of time first.
const RUNAWAYS: [(&str, &[&str]); 7] = [
    ("{{ 'x' * 10 ** 12 }}", &["too large"]),
    ("{% for i in range(10 ** 12) %}{% endfor %}", &["too many elements"]),
    ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", &["recursion limit"]),
    ("{% set n = namespace(s='x') %}{% for i in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}", &[MEMORY, TIME]),
    ("{{ range(99999) | join('x' * 99999) }}", &[MEMORY, TIME]),
    ("{% for i in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", &["wrote more than 64 MiB", TIME]),
    // One step of the engine, which takes no memory.
    ("{{ messages in [1] * 10 ** 15 }}", &[TIME]),
];

#[test]
fn a_runaway_costs_only_its_own_request() {
    let home = Home::new();
    let cases = RUNAWAYS
        .iter()
        .enumerate()
        .map(|(case, (source, _))| format!("{{% if messages[0].content == '{case}' %}}{source}{{% endif %}}"));
    let template = home.write("runaway.jinja", String::from_iter(cases) + "{{ messages[0].content }}");
    let server = home.serve(&[&fixture("llama.gguf"), "--device", "reference", "--chat-template", &template]);
    let ask = |content: &str| {
        let messages = json!([{"role": "user", "content": content}]);
        post(&server, "/v1/chat/completions", json!({"model": "llama", "messages": messages, "max_tokens": 1}))
    };
    for (case, (source, limits)) in RUNAWAYS.iter().enumerate() {
        let (_, answer) = ask(&case.to_string());
        assert!(
            answer.contains("chat template") && limits.iter().any(|limit| answer.contains(limit)),
            "{source}: {answer}"
        );
        assert!(ask("Hello").1.contains("choices"));
    }
}

#[test]
fn so_does_one_that_runs_away_while_it_is_compiled() {
    let home = Home::new();
    let chat = home.write("chat.json", r#"{"messages": []}"#);
    let constant = format!("{{{{ {} }}}}", ["'x' * 99999999"; 40].join(" + "));
    let chain = format!("{{{{ a{} }}}}", "+a".repeat(500_000));
    for source in [constant, chain] {
        let template = home.write("runaway.jinja", source);
        let outcome = home.run(&["tokenize", &fixture("llama.gguf"), "--chat", &chat, "--chat-template", &template]);
        outcome.fails(1, &["the chat template", "--chat-template FILE"]);
    }
}
