//! Greedy completions of a set length, for tests of what lies behind the APIs.

use std::io::{BufRead, BufReader, Lines};

use reqwest::blocking::Response;
use serde_json::{Value, json};

use crate::harness::{Server, client};

/// The tiny models' end tokens are banned, so that an answer is as long as asked.
pub fn request(prompt: &[u32], tokens: usize) -> Value {
    json!({"model": "llama", "prompt": prompt, "max_tokens": tokens, "temperature": 0, "logit_bias": {"0": -100, "2": -100}})
}

pub fn post(server: &Server, body: &Value) -> Response {
    client().post(server.url("/v1/completions")).body(body.to_string()).send().unwrap()
}

/// The whole reply, which must be a success.
pub fn complete(server: &Server, body: &Value) -> Value {
    let reply: Value = serde_json::from_str(&post(server, body).text().unwrap()).unwrap();
    assert_eq!(reply["usage"]["completion_tokens"], body["max_tokens"], "{reply}");
    reply
}

pub fn text(reply: &Value) -> &str {
    reply["choices"][0]["text"].as_str().unwrap()
}

pub struct Stream {
    lines: Lines<BufReader<Response>>,
    text: String,
}

impl Stream {
    /// Returns once the first text has come.
    pub fn start(server: &Server, body: &Value) -> Stream {
        let mut body = body.clone();
        body["stream"] = true.into();
        let mut stream = Stream { lines: BufReader::new(post(server, &body)).lines(), text: String::new() };
        while stream.text.is_empty() {
            assert_eq!(stream.read(), Ok(true));
        }
        stream
    }

    /// All of its text, or the message of the error that ended it.
    pub fn finish(mut self) -> Result<String, String> {
        while self.read()? {}
        Ok(self.text)
    }

    /// Reads a line, and returns whether more will follow.
    fn read(&mut self) -> Result<bool, String> {
        let line = self.lines.next().expect("the stream broke off").unwrap();
        let Some(data) = line.strip_prefix("data: ") else { return Ok(true) };
        let Ok(event) = serde_json::from_str::<Value>(data) else { return Ok(data != "[DONE]") };
        self.text += event["choices"][0]["text"].as_str().unwrap_or_default();
        event["error"]["message"].as_str().map_or(Ok(true), |message| Err(message.into()))
    }
}
