//! Reflection, and `grpcurl` and `buf` unchanged.

use std::process::Command;

use futures_util::stream;
use serde_json::{Deserializer, Value, json};
use tonic_reflection::pb::{v1, v1alpha};

use super::{ENDLESS_FLAGS, answer_of_run, channel, start};
use crate::harness::{Home, Outcome, Process, eventually, fixture};

#[tokio::test]
async fn both_versions_of_reflection_list_the_service() {
    let home = Home::new();
    let server = start(&home, &["--device", "none"]);

    let message_request = Some(v1::server_reflection_request::MessageRequest::ListServices(String::new()));
    let requests = stream::iter([v1::ServerReflectionRequest { message_request, ..Default::default() }]);
    let mut client = v1::server_reflection_client::ServerReflectionClient::new(channel(&server).await);
    let answer = client.server_reflection_info(requests).await.unwrap().into_inner().message().await;
    assert!(format!("{answer:?}").contains("baton.v1.BatonService"), "{answer:?}");

    let message_request = Some(v1alpha::server_reflection_request::MessageRequest::ListServices(String::new()));
    let requests = stream::iter([v1alpha::ServerReflectionRequest { message_request, ..Default::default() }]);
    let mut client = v1alpha::server_reflection_client::ServerReflectionClient::new(channel(&server).await);
    let answer = client.server_reflection_info(requests).await.unwrap().into_inner().message().await;
    assert!(format!("{answer:?}").contains("baton.v1.BatonService"), "{answer:?}");
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_finds_the_service_and_streams_a_chat_from_two_workers() {
    let home = Home::new();
    let flags = [&fixture("llama.gguf"), "--spawn", "2", "--api-key", "sesame"];
    let server = start(&home, &[&flags[..], &ENDLESS_FLAGS[..2]].concat());
    let grpcurl = |flags: &[&str], words: &[&str]| -> Outcome {
        Process::start(Command::new("grpcurl").arg("-plaintext").args(flags).arg(&server.grpc).args(words)).finish()
    };
    let key = ["-H", "authorization: bearer sesame"];
    let call = |method, request: Value| grpcurl(&[&key[..], &["-d", &request.to_string()]].concat(), &[method]);

    assert!(grpcurl(&[], &["list"]).stderr.contains("Unauthenticated"));
    let services = grpcurl(&key, &["list"]).success();
    assert!(services.contains("baton.v1.BatonService\n") && services.contains("grpc.health.v1.Health\n"), "{services}");
    let described = grpcurl(&key, &["describe", "baton.v1.BatonService"]).success();
    assert!(described.contains("rpc Chat ( .baton.v1.ChatRequest ) returns ( stream .baton.v1.ChatResponse )"));
    eventually("the service to be healthy", || {
        let health = call("grpc.health.v1.Health/Check", json!({"service": "baton.v1.BatonService"})).json();
        (health["status"] == "SERVING").then_some(())
    });
    let cluster = call("baton.v1.BatonService/GetCluster", json!({})).json();
    assert_eq!(cluster["cluster"]["models"][0]["stages"].as_array().unwrap().len(), 2);

    let messages = json!([{"role": "ROLE_USER", "content": "Hello"}]);
    let chat =
        json!({"model": "llama", "messages": messages, "options": {"temperature": 1, "seed": 7, "max_tokens": 16}});
    let output = call("baton.v1.BatonService/Chat", chat).success();
    let pieces: Vec<Value> = Deserializer::from_str(&output).into_iter().map(Result::unwrap).collect();
    let text: String = pieces.iter().filter_map(|piece| piece["text"].as_str()).collect();
    assert_eq!(text.trim(), answer_of_run(&home));
    assert_eq!(pieces.last().unwrap()["finish"]["reason"], "FINISH_REASON_LENGTH");
}

#[test]
#[ignore = "needs buf"]
fn the_protocols_pass_bufs_standard_lint() {
    let outcome =
        Process::start(Command::new("buf").args(["lint", concat!(env!("CARGO_MANIFEST_DIR"), "/proto")])).finish();
    assert_eq!(outcome.stdout, "");
    outcome.success();
}
