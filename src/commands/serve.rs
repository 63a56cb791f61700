//! `baton serve`.

use std::{convert::Infallible, io, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, bail};
use baton_engine::{Config, Engine, Role, Settings};
use baton_proto::{ClusterKey, Listener, reachable_addresses};
use baton_store::KeepAlive;
use clap::{Args, builder::BoolishValueParser};
use tokio::{
    net::TcpListener,
    sync::{oneshot, watch},
    task::JoinSet,
};

use super::print;
use crate::{
    address::{self, Address, CLUSTER_PORT, GRPC_PORT, HTTP_PORT},
    cluster::{self, Coordinator, remembered},
    flags::{PlacementFlags, read_text},
    ollama_env::{self, OllamaEnv},
    signals::Termination,
    terminal::note,
};

const STREAMS: usize = 16;
/// How long running requests have to finish. It is within the 30 s that Kubernetes allows by default.
const GRACE: Duration = Duration::from_secs(25);
/// The first request must find the models named at start, but a download must not hold up the health checks.
const FINDING: Duration = Duration::from_secs(5);
/// How long the errors of requests that were cut short have to reach their clients.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Arguments {
    /// Models to load at start and keep. Others in the store load on their first request
    #[arg(value_name = "MODEL")]
    names: Vec<String>,
    /// Where the OpenAI, Ollama and Anthropic APIs listen [default: OLLAMA_HOST, else 127.0.0.1:11434]
    #[arg(long, env = "BATON_HTTP", value_name = "ADDR")]
    http: Option<Address>,
    /// Where the gRPC API listens [default: 127.0.0.1:7340]
    #[arg(long, env = "BATON_GRPC", value_name = "ADDR", value_parser = address::to_listen::<GRPC_PORT>)]
    grpc: Option<String>,
    /// Where workers join [default: 127.0.0.1:7342, or every interface with --lan]
    #[arg(long, env = "BATON_CLUSTER_LISTEN", value_name = "ADDR", value_parser = address::to_listen::<CLUSTER_PORT>)]
    cluster_listen: Option<String>,
    /// Let workers join from the network, with a key that is made and kept
    #[arg(long, env = "BATON_LAN", value_parser = BoolishValueParser::new())]
    lan: bool,
    /// Allow cluster links beyond loopback with no key, which anyone on the network can read and use
    #[arg(long, env = "BATON_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    /// The key that clients of both APIs must send
    #[arg(long, env = "BATON_API_KEY", hide_env_values = true, value_name = "KEY", allow_hyphen_values = true)]
    api_key: Option<String>,
    /// Serve the APIs beyond loopback with no key
    #[arg(long, env = "BATON_OPEN_API", value_parser = BoolishValueParser::new())]
    open_api: bool,
    /// A further name by which clients may address this server
    #[arg(long, env = "BATON_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// A further origin whose web pages may call the APIs
    #[arg(long, env = "BATON_ALLOW_ORIGIN", value_name = "URL", value_delimiter = ',')]
    allow_origin: Vec<String>,
    /// How long a model stays after its last request: `5m`, `1h`, or -1 for ever [default: 5m]
    #[arg(long, env = "BATON_KEEP_ALIVE", value_name = "TIME", allow_hyphen_values = true)]
    keep_alive: Option<KeepAlive>,
    /// How many requests may wait for each model before more get status 429 [default: 128]
    #[arg(long, env = "BATON_QUEUE", value_name = "N")]
    queue: Option<u16>,
    /// A Jinja template to use in place of the models'
    #[arg(long, env = "BATON_CHAT_TEMPLATE", value_name = "FILE")]
    chat_template: Option<PathBuf>,
    #[command(flatten)]
    placement: PlacementFlags,
}

pub async fn run(mut arguments: Arguments) -> Result<()> {
    let mut ollama = OllamaEnv::read();
    let config = config(&arguments, &mut ollama)?;
    let ollama_host = ollama.host(arguments.http.is_some())?;
    arguments.allow_origin.extend(ollama.origins(!arguments.allow_origin.is_empty())?.unwrap_or_default());
    ollama.log();
    let http = bind_http(ollama_host, &arguments).await?;
    let grpc_address = arguments.grpc.clone().unwrap_or_else(|| usual_or_free("--grpc", GRPC_PORT));
    let grpc = bind_api("--grpc", &grpc_address, "--grpc", &arguments).await?;
    let cluster_address = arguments.cluster_listen.clone().unwrap_or_else(|| match arguments.lan {
        // Workers remember this port, so it must be the same at every start.
        true => format!("0.0.0.0:{CLUSTER_PORT}"),
        false => usual_or_free("--cluster-listen", CLUSTER_PORT),
    });
    let workers = Listener::bind(&cluster_address, config.key.as_ref(), arguments.insecure).await?;

    let coordinator = Coordinator::start(config.clone(), &arguments.placement).await?;
    let (engine, mut termination) = (&coordinator.engine, Termination::catch()?);
    engine.set_starting(true);
    engine.publish_metrics();
    let (pinned, all_pinned) = oneshot::channel();
    let mut keeping = Box::pin(keep_loaded(engine, &arguments.names, pinned));
    tokio::select! {
        Err(error) = &mut keeping => return Err(error),
        _ = tokio::time::timeout(FINDING, all_pinned) => {}
    }
    let addresses = (http.local_addr()?, grpc.local_addr()?, workers.local_addr());
    engine.accept_workers(workers);
    let joining = baton_http::Joining {
        addresses: reachable_addresses(addresses.2),
        is_open: !addresses.2.ip().is_loopback(),
        needs_key: config.key.is_some(),
    };
    let (stop, stopping) = watch::channel(());
    let mut apis = Box::pin(serve_apis(engine, http, grpc, &arguments, joining, stopping));
    tracing::info!("listening: HTTP on {}, gRPC on {}, workers on {}", addresses.0, addresses.1, addresses.2);
    if arguments.lan {
        invite(addresses.2, config.key.as_ref(), arguments.placement.key.key()?.is_some())?;
    }

    tokio::select! {
        () = termination.asked() => tracing::info!("finishing the running requests; ask again to stop at once"),
        Err(error) = keeping => return Err(error),
        outcome = &mut apis => return outcome,
    }
    drop(stop);
    let mut finished = Box::pin(async { tokio::join!(apis, engine.shut_down()) });
    tokio::select! {
        (outcome, ()) = &mut finished => return outcome,
        () = tokio::time::sleep(GRACE) => {}
        () = termination.asked() => {}
    }
    tracing::warn!("ending the requests that are still running with an error");
    engine.abort();
    _ = tokio::time::timeout(LAST_WORDS, finished).await;
    Ok(())
}

/// Downloads the models named at start, and keeps them loaded until one proves unable ever to run.
async fn keep_loaded(engine: &Engine, names: &[String], pinned: oneshot::Sender<()>) -> Result<Infallible> {
    let mut failures = JoinSet::new();
    for name in names {
        let entry = cluster::obtain(engine.store(), name).await?;
        let (engine, name) = (engine.clone(), entry.name.clone());
        engine.pin(entry)?;
        failures.spawn(async move { engine.keep_loaded(&name).await });
    }
    engine.set_starting(false);
    drop(pinned);
    match failures.join_next().await {
        Some(failure) => Err(failure?.into()),
        None => std::future::pending().await,
    }
}

/// What a server plans with where its flags say nothing.
pub fn defaults(flags: &PlacementFlags, ollama: &mut OllamaEnv) -> Result<Settings> {
    Ok(Settings { streams: ollama.streams(&flags.shape)?.unwrap_or(STREAMS), ..ollama.settings(&flags.shape)? })
}

fn config(arguments: &Arguments, ollama: &mut OllamaEnv) -> Result<Config> {
    let usual = defaults(&arguments.placement, ollama)?;
    let keep_alive = ollama.keep_alive(arguments.keep_alive.is_some())?.or(arguments.keep_alive);
    let settings = Settings {
        // The first model's spare cache could take the memory that the next one needs.
        spare_cache: arguments.names.len() < 2,
        queue: arguments.queue.map_or(usual.queue, usize::from),
        keep_alive: keep_alive.unwrap_or(usual.keep_alive),
        chat_template: arguments.chat_template.as_deref().map(read_text).transpose()?,
        ..usual
    };
    let config = cluster::config(&arguments.placement, settings)?;
    if arguments.api_key.as_ref().is_some_and(|key| key.trim().is_empty()) {
        bail!("the API key is empty\nhelp: `baton key` makes a strong one");
    }
    let key = match config.key {
        None if arguments.lan && !arguments.insecure => Some(remembered::lan_key(&config.home)?),
        given => given,
    };
    Ok(Config { role: Role::Server, key, ..config })
}

/// A loopback address with its usual port, or with any if that is taken, so that a second server needs only `--http`.
fn usual_or_free(flag: &str, port: u16) -> String {
    let usual = format!("127.0.0.1:{port}");
    if std::net::TcpListener::bind(&usual).is_ok() {
        return usual;
    }
    tracing::warn!("{usual} is taken, so a free port stands in for it; {flag} chooses one");
    "127.0.0.1:0".into()
}

async fn bind_http(ollama_host: Option<Address>, arguments: &Arguments) -> Result<TcpListener> {
    let source = if ollama_host.is_some() { ollama_env::HOST } else { "--http" };
    let address = ollama_host.or(arguments.http.clone()).unwrap_or_default();
    if address.is_https() {
        tracing::warn!("{source} says https, but Baton serves plain HTTP; TLS needs a reverse proxy in front");
    }
    bind_api("--http", &address.to_serve(), source, arguments).await
}

/// `source` is the flag or variable that gave the address.
async fn bind_api(flag: &str, address: &str, source: &str, arguments: &Arguments) -> Result<TcpListener> {
    let unusable = |cause: io::Error| match cause.kind() {
        io::ErrorKind::AddrInUse if address.ends_with(&format!(":{HTTP_PORT}")) => anyhow!(
            "{address} is taken, most likely by Ollama or another Baton\n\
             help: stop it (`sudo systemctl stop ollama`, or quit the app), or use {flag} 127.0.0.1:11435"
        ),
        io::ErrorKind::AddrInUse => {
            anyhow!("{address} is taken\nhelp: stop what listens there, or give {flag} another port")
        }
        _ => anyhow!("cannot listen on {source} {address}: {cause}\nhelp: give {flag} an address of this machine"),
    };
    let found: Vec<SocketAddr> = tokio::net::lookup_host(address).await.map_err(unusable)?.collect();
    let is_exposed = found.iter().any(|address| !address.ip().to_canonical().is_loopback());
    if is_exposed && arguments.api_key.is_none() && !arguments.open_api {
        bail!(
            "{source} {address} would let anyone on the network use this server and delete its models\n\
             help: add --api-key KEY (`baton key` makes one), or --open-api if you trust the network, or use {flag} 127.0.0.1:PORT"
        );
    }
    TcpListener::bind(found.as_slice()).await.map_err(unusable)
}

/// Serves until `stopping` closes and the running requests have finished.
async fn serve_apis(
    engine: &Engine,
    http: TcpListener,
    grpc: TcpListener,
    arguments: &Arguments,
    joining: baton_http::Joining,
    stopping: watch::Receiver<()>,
) -> Result<()> {
    let stopped = |mut stopping: watch::Receiver<()>| async move { _ = stopping.changed().await };
    let http_options = baton_http::Options {
        api_key: arguments.api_key.clone(),
        allowed_hosts: arguments.allow_host.clone(),
        allowed_origins: arguments.allow_origin.clone(),
        joining,
    };
    let grpc_options = baton_grpc::Options { api_key: arguments.api_key.clone() };
    let http = tokio::spawn(baton_http::serve(http, engine.clone(), http_options, stopped(stopping.clone())));
    tokio::spawn(baton_grpc::serve(grpc, engine.clone(), grpc_options, stopped(stopping))).await??;
    Ok(http.await?)
}

/// Prints the line to paste on other machines. It is a result, not a log line: it may hold the key.
fn invite(address: SocketAddr, key: Option<&ClusterKey>, user_has_key: bool) -> Result<()> {
    let proof = match key {
        Some(_) if user_has_key => "--cluster-key YOUR_KEY".into(),
        Some(key) => format!("--cluster-key {}", key.reveal()),
        None => "--insecure".into(),
    };
    note("To add a machine, run this on it:");
    print(format_args!("baton worker --join {} {proof}", reachable_addresses(address).join(",")))
}
