//! A server that answers as a test tells it to, in place of Ollama, a registry or a Baton gone wrong.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::Value;

/// It lives as long as the tests do.
pub struct StandIn {
    pub address: String,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl StandIn {
    /// `answer` gets a request's path and a connection on which the headers of status 200 have been sent.
    pub fn start(answer: impl Fn(&str, &mut TcpStream) + Send + 'static) -> StandIn {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stand_in = StandIn { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = stand_in.requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let (path, body) = read_request(&stream);
                requests.lock().unwrap().push((path.clone(), body));
                stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").unwrap();
                answer(&path, &mut stream);
            }
        });
        stand_in
    }

    /// One that passes for Baton, and knows every model.
    pub fn baton(answer: impl Fn(&str, &mut TcpStream) + Send + 'static) -> StandIn {
        StandIn::start(move |path, stream| match path {
            "/api/version" => write!(stream, r#"{{"version": "0.24.0", "baton": "0.1.0"}}"#).unwrap(),
            "/api/show" | "/api/generate" => write!(stream, "{{}}").unwrap(),
            _ => answer(path, stream),
        })
    }

    /// Each request's path and JSON body so far.
    pub fn requests(&self) -> Vec<(String, Value)> {
        self.requests.lock().unwrap().clone()
    }
}

fn read_request(stream: &TcpStream) -> (String, Value) {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).unwrap();
    (head[0].split(' ').nth(1).unwrap().into(), serde_json::from_slice(&body).unwrap_or_default())
}
