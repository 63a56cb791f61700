//! A proxy that ends TLS in front of a server, and the Rust client's way through it.

use std::{fs, net::TcpListener, process::Command, sync::Arc, thread};

use baton_client::{Client, Code, Options, Tls};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{io::copy_bidirectional, net::TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{refused, start};
use crate::harness::{Home, Process};

const SERVER_NAME: &str = "baton.test";

/// Starts a proxy for `upstream` that asks who is calling, and returns its address.
///
/// It writes `ca.pem` in the home, and `leaf.pem` and `leaf.key`, which serve both ends.
pub fn proxy(home: &Home, upstream: &str) -> String {
    certificate(home, "ca", "-addext basicConstraints=critical,CA:TRUE");
    let extensions = format!("-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{SERVER_NAME}");
    certificate(home, "leaf", &format!("-CA ca.pem -CAkey ca.key {extensions}"));
    let (acceptor, upstream) = (TlsAcceptor::from(Arc::new(config(home))), upstream.to_owned());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    listener.set_nonblocking(true).unwrap();
    let forward = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((socket, _)) = listener.accept().await {
            let (handshake, upstream) = (acceptor.accept(socket), upstream.clone());
            tokio::spawn(async move {
                copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(upstream).await?).await
            });
        }
    };
    thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(forward));
    address
}

pub fn certificate(home: &Home, name: &str, flags: &str) {
    // An empty configuration keeps the system's default extensions out.
    let config = home.write("openssl.cnf", "");
    let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
    let arguments = format!("req -x509 -days 2 -subj /CN={name} -out {name}.pem {key} {flags}");
    let mut openssl = Command::new("openssl");
    Process::start(openssl.args(arguments.split(' ')).args(["-config", &config]).current_dir(home.path("")))
        .finish()
        .success();
}

#[allow(deprecated, reason = "ring is the provider that the workspace builds")]
fn config(home: &Home) -> ServerConfig {
    let certificate = |name| CertificateDer::from_pem_file(home.path(name)).unwrap();
    let (provider, mut roots) = (Arc::new(ring::default_provider()), RootCertStore::empty());
    roots.add(certificate("ca.pem")).unwrap();
    let callers = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(callers)
        .with_single_cert(vec![certificate("leaf.pem")], PrivateKeyDer::from_pem_file(home.path("leaf.key")).unwrap())
        .unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    config
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn the_rust_client_speaks_tls_and_checks_the_certificate() {
    let home = Home::new();
    let server = start(&home, &["--device", "none", "--api-key", "sesame"]);
    let address = proxy(&home, &server.grpc);
    let list =
        async |tls| Client::connect(&address, Options::default().api_key("sesame").tls(tls)).await?.list_models().await;
    let [ca, certificate, key] = ["ca.pem", "leaf.pem", "leaf.key"].map(|name| fs::read(home.path(name)).unwrap());
    let known = Tls::default().identity(certificate, key);

    assert_eq!(list(known.clone().ca(&ca).server_name(SERVER_NAME)).await.unwrap().models, []);
    refused(list(known.clone().ca(&ca)).await, Code::Unavailable, "not valid for name");
    refused(list(known.server_name(SERVER_NAME)).await, Code::Unavailable, "UnknownIssuer");
}
