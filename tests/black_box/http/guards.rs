//! Who may ask, and how much.

use reqwest::Method;
use serde_json::json;

use super::{
    Served,
    dialects::{APIS, Api},
    merged, refused, script, sent,
};
use crate::harness::client;

#[test]
fn the_key_guards_everything_but_health_checks_and_the_greeting() {
    let served = Served::new(&["--api-key", "sesame"]);
    for path in ["/", "/healthz", "/readyz"] {
        sent(served.get(path), 200);
    }
    for path in ["/v1/models", "/api/tags", "/api/version", "/baton/status"] {
        refused(served.get(path), 401, &["wants an API key"]);
    }
    refused(served.post("/baton/pause", ""), 401, &[]);
    for api in APIS {
        let request = || served.post(api.path(), api.request("Hi", script("a")));
        for wrong in ["sesam", "sesame!", "SESAME"] {
            refused(request().bearer_auth(wrong).header("x-api-key", wrong), 401, &["wrong"]);
        }
        sent(request().bearer_auth("sesame"), 200);
        sent(request().bearer_auth("stale").header("x-api-key", "sesame"), 200);
    }
    assert_eq!(refused(served.post("/v1/messages", ""), 401, &[])["error"]["type"], "authentication_error");
    assert_eq!(refused(served.get("/v1/models"), 401, &[])["error"]["code"], "invalid_api_key");
    sent(served.get("/api/tags").bearer_auth("sesame").header("host", "models.example.com"), 200);
    let preflight = client().request(Method::OPTIONS, served.server.url("/api/chat"));
    sent(preflight.header("origin", "http://localhost:3000"), 204);
}

#[test]
fn a_public_name_for_the_server_must_be_allowed() {
    let served = Served::new(&["--allow-host", "models.example.com,*.example.org"]);
    let tags = |host| served.get("/api/tags").header("host", host);
    for host in ["localhost:11434", "[::1]:80", "192.168.1.7", "desk", "desk.local", "host.docker.internal:1"] {
        sent(tags(host), 200);
    }
    for host in ["Models.Example.com:443", "a.example.org"] {
        sent(tags(host), 200);
    }
    for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com", "a.example.org.example.net"] {
        refused(tags(host), 403, &[&format!("--allow-host {host}")]);
    }
}

#[test]
fn only_local_pages_apps_and_allowed_origins_may_call() {
    let served = Served::new(&["--allow-origin", "https://chat.example.com/,chrome-extension://*"]);
    let chat = |origin| served.post("/api/chat", Api::Ollama.request("Hi", script("a"))).header("origin", origin);
    let local = ["http://localhost:5173", "https://127.0.0.1", "http://[::1]:8", "vscode-webview://1a", "app://x.md"];
    for origin in local.into_iter().chain(["https://chat.example.com", "chrome-extension://abc"]) {
        assert_eq!(sent(chat(origin), 200).headers()["access-control-allow-origin"], origin);
    }
    sent(chat("http://desk.local:11434").header("host", "desk.local:11434"), 200);
    for origin in ["https://example.com", "http://chat.example.com", "http://localhost.example.com", "null"] {
        assert!(!sent(chat(origin), 403).headers().contains_key("access-control-allow-origin"));
    }

    let preflight = client().request(Method::OPTIONS, served.server.url("/v1/chat/completions"));
    let preflight = preflight.header("origin", local[0]).header("access-control-request-method", "POST");
    let granted = sent(preflight.header("access-control-request-headers", "authorization,x-stainless-os"), 204);
    assert_eq!(granted.headers()["access-control-allow-headers"], "authorization,x-stainless-os");
    assert!(granted.headers()["access-control-allow-methods"].to_str().unwrap().contains("POST"));
    let failed = sent(served.post("/v1/messages", "{").header("origin", local[0]), 400);
    assert_eq!(failed.headers()["access-control-allow-origin"], local[0]);
}

#[test]
fn a_request_past_a_limit_is_refused_and_one_below_it_is_served() {
    let served = Served::new(&[]);
    let with = |extra: String| {
        let request = merged(Api::Chat.request("Hi", script("a")), json!({"extra": "EXTRA"})).to_string();
        served.post(Api::Chat.path(), request.replace("\"EXTRA\"", &extra))
    };
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    sent(with(nested(99)), 200);
    sent(with(format!("\"\\\"{}\"", "[".repeat(4 << 20))), 200);
    refused(with(nested(100_000)), 400, &["nests", "100"]);
    refused(with(format!("[{}0]", "0,".repeat(2_000_000))), 400, &["2000000 values"]);
    refused(with(format!("[{}0]", "0,".repeat(1_500_000))), 413, &["384 MiB"]);
    refused(with(" ".repeat(64 << 20)), 413, &["64 MiB"]);
    let messages = vec![json!({"role": "user", "content": ""}); 16_385];
    refused(served.post("/api/chat", json!({"model": "qwen3", "messages": messages})), 400, &["16384 messages"]);
}
