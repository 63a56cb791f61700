//! Ollama's variables as defaults.

use serde_json::json;

use crate::harness::{Home, Process, Server, client, fixture};

fn serve(home: &Home, flags: &[&str], variables: &[(&str, &str)]) -> Server {
    let server = Server::start(home.serve_command(flags).envs(variables.iter().copied()));
    server.wait_until_ready();
    server
}

#[test]
fn serve_takes_ollamas_variables_and_lists_the_rest() {
    let home = Home::new();
    home.create("tiny", "");
    let variables = [
        ("BATON_HTTP", ""),
        ("BATON_KV", ""),
        ("BATON_API_KEY", ""),
        ("OLLAMA_HOST", "\"http://localhost:0/\""),
        ("OLLAMA_ORIGINS", "https://a.example, https://*.b.example"),
        ("OLLAMA_CONTEXT_LENGTH", "96"),
        ("OLLAMA_KV_CACHE_TYPE", "Q8_0"),
        ("OLLAMA_KEEP_ALIVE", "-1"),
        ("OLLAMA_SCHED_SPREAD", "1"),
        ("OLLAMA_FLASH_ATTENTION", "1"),
        ("OLLAMA_API_KEY", "secret"),
    ];
    let server = serve(&home, &["--device", "cpu,reference"], &variables);
    assert!(server.process.wait_for("taken from").contains("OLLAMA_HOST=http://localhost:0/"));
    assert!(server.process.wait_for("ignored").ends_with(": OLLAMA_API_KEY, OLLAMA_FLASH_ATTENTION"));

    server.command(&home, &["run", "tiny", "Hi", "--max-tokens", "1"]).success();
    let model = &server.status()["models"][0];
    assert_eq!(json!([model["context"], model["kv"], model["expires"]]), json!([96, "q8_0", null]));
    assert_eq!(model["stages"].as_array().unwrap().len(), 2);
    let from = |origin| client().get(server.url("/api/tags")).header("origin", origin).send().unwrap().status();
    assert_eq!([from("https://chat.b.example"), from("https://c.example")], [200, 403]);
}

#[test]
fn batons_own_settings_come_first() {
    let variables = [
        ("OLLAMA_HOST", "no address"),
        ("OLLAMA_CONTEXT_LENGTH", "96"),
        ("OLLAMA_KV_CACHE_TYPE", "q8_0"),
        ("BATON_KV", "f32"),
    ];
    let home = Home::new();
    let server = serve(&home, &[&fixture("llama.gguf"), "--ctx", "64"], &variables);
    let model = &server.status()["models"][0];
    assert_eq!(json!([model["context"], model["kv"]]), json!([64, "f32"]));
    assert!(server.process.wait_for("overruled").contains("OLLAMA_HOST"));
}

#[test]
fn the_context_length_is_cut_to_the_trained_one_and_parallel_means_streams() {
    let (home, model) = (Home::new(), fixture("llama.gguf"));
    let trained = baton_weights::Model::open(model.as_ref(), None).unwrap().info().trained_context;
    let ran =
        home.run_with_variables(&["run", &model, "Hi", "--max-tokens", "1"], &[("OLLAMA_CONTEXT_LENGTH", "1000000")]);
    assert!(ran.stderr.contains(&format!("context {trained},")), "{}", ran.stderr);

    let bytes = |flags: &[&str], variables: &[(&str, &str)]| {
        home.run_with_variables(&[&["plan", &model, "--json"], flags].concat(), variables).json()["stages"][0]["bytes"]
            .take()
    };
    let parallel = bytes(&[], &[("OLLAMA_NUM_PARALLEL", "200")]);
    assert_eq!(parallel, bytes(&["--streams", "200"], &[]));
    assert_ne!(parallel, bytes(&[], &[("OLLAMA_NUM_PARALLEL", "0")]));
}

#[test]
fn a_bad_value_or_an_open_host_is_refused_by_the_variables_name() {
    let home = Home::new();
    let start = |name, value| {
        Process::start(home.serve_command(&[]).envs([
            ("BATON_HTTP", ""),
            ("OLLAMA_HOST", "127.0.0.1:0"),
            (name, value),
        ]))
        .finish()
    };
    let cases = [
        ("OLLAMA_HOST", "localhost:66000"),
        ("OLLAMA_CONTEXT_LENGTH", "lots"),
        ("OLLAMA_KV_CACHE_TYPE", "q5_0"),
        ("OLLAMA_KEEP_ALIVE", "soon"),
        ("OLLAMA_NUM_PARALLEL", "-2"),
        ("OLLAMA_SCHED_SPREAD", "maybe"),
    ];
    cases.into_iter().for_each(|(name, value)| start(name, value).fails(2, &[name, value, "help:"]));
    for open in ["0.0.0.0:0", ":0", "[::]:0"] {
        start("OLLAMA_HOST", open).fails(1, &["OLLAMA_HOST", "--api-key", "--open-api"]);
    }
}
