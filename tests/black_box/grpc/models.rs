//! Managing models, and following the cluster.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use baton_client::{Client, Code, Stream, v1::*};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{all, connect, greedy, hello, refused, start};
use crate::harness::{Home, Server, fixture};

/// Serves one model, `tiny`, as an Ollama registry does. Returns its URL.
fn registry(weights: Vec<u8>) -> String {
    let digest: String = Sha256::digest(&weights).iter().map(|byte| format!("{byte:02x}")).collect();
    let digest = format!("sha256:{digest}");
    let layer = json!({"mediaType": "application/vnd.ollama.image.model", "digest": digest, "size": weights.len()});
    let manifest = json!({"schemaVersion": 2, "layers": [layer]}).to_string();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = match head.split(' ').nth(1).and_then(|path| path.strip_prefix("/v2/library/tiny/")) {
                Some("manifests/latest") => ("200 OK", manifest.as_bytes()),
                Some(blob) if blob.ends_with(&digest) => ("200 OK", weights.as_slice()),
                _ => ("404 Not Found", &[][..]),
            };
            _ = write!(socket, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            _ = socket.write_all(body);
        }
    });
    url
}

async fn names(client: &Client) -> Vec<String> {
    let mut names: Vec<_> = client.list_models().await.unwrap().models.into_iter().map(|model| model.name).collect();
    names.sort();
    names
}

async fn next_where(changes: &mut Stream<WatchClusterResponse>, holds: impl Fn(&Cluster) -> bool) -> Cluster {
    loop {
        if let Some(cluster) = changes.next().await.unwrap().unwrap().cluster.filter(&holds) {
            return cluster;
        }
    }
}

#[tokio::test]
async fn a_pulled_model_answers_and_can_be_copied_and_deleted() {
    let (home, weights) = (Home::new(), fs::read(fixture("qwen3.gguf")).unwrap());
    let size = weights.len() as u64;
    let server = Server::start(home.serve_command(&[]).env("BATON_REGISTRY", registry(weights)));
    let client = connect(&server).await;
    let pull = |model: &str| all(client.pull_model(PullModelRequest { model: model.into() }));
    refused(pull("huge").await, Code::NotFound, "huge");

    let mut steps = pull("tiny").await.unwrap();
    let model = steps.pop().unwrap().model.unwrap();
    assert!(steps.iter().any(|step| step.progress.as_ref().unwrap().total_bytes == size));
    assert_eq!((model.name.as_str(), model.size_bytes, model.origin()), ("tiny", size, ModelOrigin::Store));
    assert_eq!(model.info.unwrap().architecture, "qwen3");
    all(client.chat(hello("tiny", greedy(2)))).await.unwrap();

    client.copy_model(CopyModelRequest { source: "tiny".into(), destination: "twin".into() }).await.unwrap();
    assert_eq!(names(&client).await, ["tiny", "twin"]);
    client.delete_model(DeleteModelRequest { model: "tiny".into() }).await.unwrap();
    assert_eq!(names(&client).await, ["twin"]);
    assert_eq!(client.get_cluster().await.unwrap().cluster.unwrap().models, []);
    refused(client.delete_model(DeleteModelRequest { model: "tiny".into() }).await, Code::NotFound, "tiny");
}

#[tokio::test]
async fn a_created_model_keeps_its_settings() {
    let home = Home::new();
    let server = start(&home, &[&fixture("llama.gguf")]);
    let client = connect(&server).await;
    let parameter = |name: &str, value: &str| Parameter { name: name.into(), value: value.into() };
    let settings = ModelSettings {
        system: Some("Be brief.".into()),
        messages: vec![ChatMessage::new(Role::User, "Hi"), ChatMessage::new(Role::Assistant, "Yes?")],
        parameters: vec![parameter("temperature", "0"), parameter("num_predict", "3"), parameter("stop", "\n\n\n")],
        ..Default::default()
    };
    let create = |base: &str, further: Parameter| {
        let mut settings = settings.clone();
        settings.parameters.push(further);
        all(client.create_model(CreateModelRequest {
            model: "brief".into(),
            base: base.into(),
            settings: Some(settings),
        }))
    };
    refused(create("llama", parameter("temprature", "1")).await, Code::InvalidArgument, "did you mean");
    refused(create(&fixture("qwen2.gguf"), parameter("top_k", "1")).await, Code::InvalidArgument, "not a model name");
    let last = create("llama", parameter("num_gpu", "1")).await.unwrap().pop().unwrap();
    assert!(matches!(last.warnings.as_slice(), [warning] if warning.contains("num_gpu")));

    let shown = client.show_model(ShowModelRequest { model: "brief".into() }).await.unwrap();
    assert_eq!((shown.settings, shown.model), (Some(settings), last.model));
    assert!(shown.chat_template.contains("<|im_start|>"));
    let reply = all(client.chat(hello("brief", GenerationOptions::default()))).await.unwrap();
    assert_eq!(reply.last().unwrap().usage.unwrap().completion_tokens, 3);
    refused(client.delete_model(DeleteModelRequest { model: "llama".into() }).await, Code::FailedPrecondition, "never");
}

#[tokio::test]
async fn a_listing_says_why_a_model_cannot_run() {
    let home = Home::new();
    fs::create_dir(home.path("folder")).unwrap();
    home.write("folder/cut.gguf", &fs::read(fixture("llama.gguf")).unwrap()[..100_000]);
    let server = start(&home, &["--device", "none", "--models", home.path("folder").to_str().unwrap()]);
    let client = connect(&server).await;
    let model = client.list_models().await.unwrap().models.remove(0);
    assert_eq!((model.origin(), &model.info), (ModelOrigin::Folder, &None));
    assert!(model.problem.contains("cut.gguf"), "{}", model.problem);
    refused(client.delete_model(DeleteModelRequest { model: "cut".into() }).await, Code::FailedPrecondition, "never");
}

#[tokio::test]
async fn a_watcher_sees_models_load_and_workers_pause() {
    let home = Home::new();
    let server = start(&home, &["--models", &fixture(""), "--spawn", "2", "--split", "1,3", "--device", "reference"]);
    let client = connect(&server).await;
    let mut changes = client.watch_cluster().await.unwrap();
    let worker = next_where(&mut changes, |cluster| cluster.workers.len() == 2).await.workers.remove(0).name;

    let load = Some(LoadOptions { keep_alive_seconds: Some(-1.0), context_tokens: None });
    let load = || all(client.load_model(LoadModelRequest { model: "llama".into(), load }));
    let model = load().await.unwrap().pop().unwrap().model.unwrap();
    let layers: Vec<_> = model.stages.iter().map(|stage| stage.first_layer..stage.end_layer).collect();
    assert_eq!((model.state(), model.expires_unix_seconds, layers), (ModelState::Ready, None, vec![0..1, 1..4]));
    next_where(&mut changes, |cluster| cluster.models.iter().any(|model| model.state() == ModelState::Ready)).await;

    let unload = |model: &str| client.unload_model(UnloadModelRequest { model: model.into() });
    assert!(unload("llama").await.unwrap().was_loaded);
    assert!(!unload("llama").await.unwrap().was_loaded);
    refused(unload("absent").await, Code::NotFound, "absent");
    next_where(&mut changes, |cluster| cluster.models.is_empty()).await;

    let all_ready = |cluster: &Cluster| cluster.workers.iter().all(|worker| worker.state() == WorkerState::Ready);
    client.pause_worker(PauseWorkerRequest { worker: worker.clone() }).await.unwrap();
    assert_eq!(next_where(&mut changes, |cluster| !all_ready(cluster)).await.workers[0].state(), WorkerState::Paused);
    refused(load().await, Code::FailedPrecondition, "paused");
    client.resume_worker(ResumeWorkerRequest { worker: worker.clone() }).await.unwrap();
    next_where(&mut changes, all_ready).await;
    refused(client.pause_worker(PauseWorkerRequest { worker: "nobody".into() }).await, Code::NotFound, &worker);
}
