//! A model's name reaches no path and no host that the server was not given.

use std::{fs, io, net::TcpListener};

use baton_client::{Client, Code, Options, v1::*};
use serde_json::json;

use super::post;
use crate::{
    grpc::all,
    harness::{Home, Server, fixture, nowhere},
};

#[test]
fn no_route_takes_a_name_for_a_path() {
    let home = Home::new();
    let secret = home.write("secret.gguf", fs::read(fixture("llama.gguf")).unwrap());
    fs::create_dir(home.path("served")).unwrap();
    fs::copy(&secret, home.path("served/open.gguf")).unwrap();
    let mut command = home.serve_command(&["--device", "none", "--models", "served"]);
    let server = Server::start(command.current_dir(home.path("")));
    assert_eq!(post(&server, "/api/show", json!({"model": "open"})).0, 200);
    for name in
        [&secret, "./secret.gguf", "../secret", "open/../../secret.gguf", "..\\secret", &format!("file://{secret}")]
    {
        let named = ["/api/show", "/api/generate", "/api/embed", "/api/delete", "/api/pull", "/v1/completions"];
        let named = named.map(|path| (path, json!({"model": name, "prompt": "a", "input": "a", "stream": false})));
        let others = [
            ("/api/copy", json!({"source": name, "destination": "mine"})),
            ("/api/copy", json!({"source": "open", "destination": name})),
            ("/api/create", json!({"model": "mine", "from": name, "stream": false})),
            ("/api/create", json!({"model": "mine", "modelfile": format!("FROM {name}"), "stream": false})),
        ];
        for (path, body) in named.into_iter().chain(others) {
            let (status, answer) = post(&server, path, body);
            let is_refused = answer.contains("not found") || answer.contains("not a model name");
            assert!([400, 404].contains(&status) && is_refused, "{path} {name}: {answer}");
        }
    }
    assert!(home.path("secret.gguf").exists() && !home.path("models/manifests").exists());
}

#[test]
fn clients_pull_only_from_allowed_hosts() {
    let (home, other) = (Home::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (host, allowed) = (other.local_addr().unwrap(), format!("localhost:{}", nowhere().rsplit(':').next().unwrap()));
    let server = Server::start(&mut home.serve_command(&["--device", "none", "--allow-pull", &allowed]));
    let (name, help) = (format!("{host}/team/model"), format!("--allow-pull {host}"));
    let create = json!({"model": "mine", "from": name, "stream": false});
    for (path, body) in [("/api/pull", json!({"model": name, "stream": false})), ("/api/create", create)] {
        let (status, answer) = post(&server, path, body);
        assert!(status == 400 && answer.contains(&help), "{answer}");
    }
    let by_grpc = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::connect(&server.grpc, Options::default()).await.unwrap();
        all(client.pull_model(PullModelRequest { model: name })).await.unwrap_err()
    });
    assert!(by_grpc.code() == Code::PermissionDenied && by_grpc.to_string().contains(&help), "{by_grpc}");
    other.set_nonblocking(true).unwrap();
    assert_eq!(other.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);

    let (_, answer) = post(&server, "/api/pull", json!({"model": format!("{allowed}/team/model"), "stream": false}));
    assert!(answer.contains("cannot reach"), "{answer}");
}
