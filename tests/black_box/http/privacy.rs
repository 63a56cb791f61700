//! What one request can learn of another through the prefix cache.

use serde_json::{Value, json};

use super::{MODEL, PAGE_TOKENS, Served, json_of, merged, refused};

fn prompt(pin: &str) -> String {
    format!("{}The PIN is {pin}.{}", "~".repeat(70), "^".repeat(40))
}

fn cached(served: &Served, key: &str, prompt: &str, more: Value) -> u64 {
    let request = merged(json!({"model": MODEL, "prompt": prompt, "max_tokens": 1}), more);
    let reply = json_of(served.post("/v1/completions", request).bearer_auth(key), 200);
    reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
}

#[test]
fn a_guess_that_is_partly_right_looks_like_any_other() {
    let served = Served::new(&[]);
    cached(&served, "", &prompt("493817"), json!({}));
    for guess in ["000000", "400000", "490000", "493000", "493800", "493810"] {
        assert_eq!(cached(&served, "", &prompt(guess), json!({})), 2 * PAGE_TOKENS, "{guess}");
    }
    assert_eq!(cached(&served, "", &prompt("493817"), json!({})), 3 * PAGE_TOKENS);
}

#[test]
fn keys_and_salts_share_nothing() {
    let served = Served::new(&["--api-key", "one", "--api-key", "two"]);
    let scopes = [
        ("one", json!({})),
        ("two", json!({})),
        ("one", json!({"cache_salt": "a"})),
        ("two", json!({"cache_salt": "a"})),
    ];
    for expected in [0, 3 * PAGE_TOKENS] {
        for (key, salt) in &scopes {
            assert_eq!(cached(&served, key, &prompt("493817"), salt.clone()), expected, "{key} {salt}");
        }
    }
    let embedding = json!({"model": MODEL, "input": prompt("493817"), "cache_salt": "b"});
    json_of(served.post("/v1/embeddings", embedding).bearer_auth("one"), 200);
    assert_eq!(cached(&served, "two", &prompt("493817"), json!({"cache_salt": "b"})), 0);
    refused(served.get("/v1/models").bearer_auth("three"), 401, &["wrong"]);
}
