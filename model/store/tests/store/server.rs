//! A small HTTP server on loopback, which records what it is asked and can misbehave.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

#[derive(Clone, Debug)]
pub struct Request {
    /// With the query.
    pub path: String,
    headers: HashMap<String, String>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

#[derive(Clone, Copy)]
pub enum Pace {
    Whole,
    /// Hangs up after this many bytes of the body.
    Cut(usize),
    /// Falls silent after this many, and keeps the connection.
    Stall(usize),
    /// Sends the body in ten pieces, with this pause before each.
    Trickle(Duration),
}

pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    pace: Pace,
}

impl Reply {
    pub fn status(status: u16) -> Reply {
        Reply { status, headers: Vec::new(), body: Vec::new(), pace: Pace::Whole }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Reply {
        Reply { body: body.into(), ..Reply::status(200) }
    }

    /// The part of `contents` that the request's `Range` asks for.
    pub fn file(request: &Request, contents: &[u8]) -> Reply {
        let Some(range) = request.header("range") else { return Reply::ok(contents) };
        let (first, last) = range.strip_prefix("bytes=").unwrap().split_once('-').unwrap();
        let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap_or(contents.len() - 1));
        let reply = Reply { body: contents[first..=last].to_vec(), ..Reply::status(206) };
        reply.header("content-range", format!("bytes {first}-{last}/{}", contents.len()))
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Reply {
        self.headers.push((name, value.into()));
        self
    }

    pub fn pace(self, pace: Pace) -> Reply {
        Reply { pace, ..self }
    }

    fn send(self, mut stream: &TcpStream) -> io::Result<()> {
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let (status, len) = (self.status, self.body.len());
        write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: {len}\r\nconnection: close\r\n{headers}\r\n")?;
        match self.pace {
            Pace::Whole => stream.write_all(&self.body),
            Pace::Cut(sent) => stream.write_all(&self.body[..sent.min(len)]),
            Pace::Stall(sent) => {
                stream.write_all(&self.body[..sent])?;
                stream.peek(&mut [0]).map(drop)
            }
            Pace::Trickle(pause) => self.body.chunks(len.div_ceil(10)).try_for_each(|piece| {
                thread::sleep(pause);
                stream.write_all(piece)
            }),
        }
    }
}

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let (answer, seen) = (Arc::new(answer), server.seen.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (answer, seen) = (answer.clone(), seen.clone());
                thread::spawn(move || {
                    let request = read_request(&stream)?;
                    seen.lock().unwrap().push(request.clone());
                    answer(&request).send(&stream).ok()
                });
            }
        });
        server
    }

    /// The requests so far whose path holds `part`.
    pub fn requests(&self, part: &str) -> Vec<Request> {
        self.seen.lock().unwrap().iter().filter(|request| request.path.contains(part)).cloned().collect()
    }

    /// The `Range` of each such request, empty where it had none.
    pub fn ranges(&self, part: &str) -> Vec<String> {
        self.requests(part).iter().map(|request| request.header("range").unwrap_or_default().to_owned()).collect()
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let path = lines.next()?.split(' ').nth(1)?.to_owned();
    let headers =
        lines.filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into())));
    Some(Request { path, headers: headers.collect() })
}
