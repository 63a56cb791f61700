//! An OTLP receiver, over gRPC and over HTTP.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use opentelemetry_proto::tonic::{
    collector::{
        metrics::v1::ExportMetricsServiceRequest,
        trace::v1::{
            ExportTraceServiceRequest, ExportTraceServiceResponse,
            trace_service_server::{TraceService, TraceServiceServer},
        },
    },
    common::v1::{KeyValue, any_value::Value},
    trace::v1::Span,
};
use prost::Message;
use tokio::runtime::Runtime;
use tonic::{Request, Response, Status, transport::server::TcpIncoming};

#[derive(Clone, Default)]
pub struct Received {
    /// Each with the attributes of the process that sent it.
    pub spans: Vec<(Vec<KeyValue>, Span)>,
    pub metric_names: Vec<String>,
}

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Received>>);

pub struct Collector {
    pub http: String,
    pub grpc: String,
    inbox: Inbox,
    _runtime: Runtime,
}

impl Collector {
    pub fn start() -> Collector {
        let (inbox, runtime) = (Inbox::default(), Runtime::new().unwrap());
        let calls = runtime.block_on(async { TcpIncoming::bind("127.0.0.1:0".parse().unwrap()) }).unwrap();
        let posts = TcpListener::bind("127.0.0.1:0").unwrap();
        let [http, grpc] = [posts.local_addr(), calls.local_addr()].map(|bound| format!("http://{}", bound.unwrap()));
        let service = TraceServiceServer::new(inbox.clone());
        runtime.spawn(tonic::transport::Server::builder().serve_with_incoming(service, calls));
        let posted = inbox.clone();
        thread::spawn(move || posts.incoming().for_each(|stream| _ = posted.receive_post(&stream.unwrap())));
        Collector { http, grpc, inbox, _runtime: runtime }
    }

    pub fn received(&self) -> Received {
        self.inbox.0.lock().unwrap().clone()
    }
}

impl Inbox {
    /// A sender may be killed in the middle of a request.
    fn receive_post(&self, mut stream: &TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut body = vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?];
        reader.read_exact(&mut body).ok()?;
        match head[0].split(' ').nth(1)? {
            "/v1/traces" => self.keep(ExportTraceServiceRequest::decode(&*body).unwrap()),
            "/v1/metrics" => {
                let resources = ExportMetricsServiceRequest::decode(&*body).unwrap().resource_metrics.into_iter();
                let metrics = resources.flat_map(|resource| resource.scope_metrics).flat_map(|scope| scope.metrics);
                self.0.lock().unwrap().metric_names.extend(metrics.map(|metric| metric.name));
            }
            path => panic!("OTLP has no path {path}"),
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").ok()
    }

    fn keep(&self, request: ExportTraceServiceRequest) {
        for sent in request.resource_spans {
            let process = sent.resource.unwrap().attributes;
            let spans = sent.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().spans.extend(spans.map(|span| (process.clone(), span)));
        }
    }
}

#[tonic::async_trait]
impl TraceService for Inbox {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.keep(request.into_inner());
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

/// An attribute as text, which is empty if there is none.
pub fn attribute(attributes: &[KeyValue], key: &str) -> String {
    let value = attributes.iter().find(|attribute| attribute.key == key).and_then(|found| found.value.clone()?.value);
    match value {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        Some(other) => format!("{other:?}"),
        None => String::new(),
    }
}
