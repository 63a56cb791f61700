//! `baton worker`.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail};
use baton_ir::Bytes;
use baton_proto::{ClusterKey, LinkError, Listener};
use baton_store::Home;
use baton_worker::{Config, Worker, system};
use clap::{Args, builder::BoolishValueParser};
use tokio::net::TcpListener;

use crate::{
    Usage,
    address::{self, CLUSTER_PORT, HEALTH_PORT, WORKER_PORT},
    cluster::{DEFAULT_CACHE_SIZE, remembered::Membership, spawn, worker_config},
    flags::{DeviceFlags, KeyFlags},
    signals::Termination,
};

#[derive(Args)]
pub struct Arguments {
    /// Coordinators to join, by their cluster ports. A later `baton worker` with no --join or --listen remembers them
    #[arg(long, env = "BATON_JOIN", value_name = "ADDR,ADDR", value_delimiter = ',')]
    #[arg(value_parser = address::to_dial::<CLUSTER_PORT>)]
    join: Vec<String>,
    /// Where coordinators and other workers reach this one [default: 127.0.0.1:7341, or every interface when it joins another machine]
    #[arg(long, env = "BATON_LISTEN", value_name = "ADDR", value_parser = address::to_listen::<WORKER_PORT>)]
    listen: Option<String>,
    /// An address for other workers to try first, where this machine can't see it, as behind a NAT
    #[arg(long, env = "BATON_ADVERTISE", value_name = "ADDR")]
    advertise: Option<String>,
    /// What to call this worker [default: the host's name]
    #[arg(long, env = "BATON_NAME")]
    name: Option<String>,
    /// The most that cached tensors may take on disk [default: 100GiB]
    #[arg(long, env = "BATON_CACHE_SIZE", value_name = "SIZE")]
    cache_size: Option<Bytes>,
    /// Allow links beyond loopback with no key, which anyone on the network can read and use
    #[arg(long, env = "BATON_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    /// Where to answer /healthz, and /readyz once a coordinator has admitted this worker [usual port: 7343]
    #[arg(long, env = "BATON_HEALTH", value_name = "ADDR", value_parser = address::to_listen::<HEALTH_PORT>)]
    health: Option<String>,
    /// Live as the child of `--spawn`
    #[arg(long, hide = true)]
    pub spawned: bool,
    #[command(flatten)]
    devices: DeviceFlags,
    #[command(flatten)]
    key: KeyFlags,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    if arguments.spawned {
        return spawn::live(arguments.name.unwrap_or_default(), &arguments.devices).await;
    }
    let home = Home::from_env()?;
    let membership = membership(&arguments, &home)?;
    let key: Option<ClusterKey> = membership.key.as_deref().map(str::parse).transpose()?;
    let name = membership.name.clone().unwrap_or_else(system::host_name);
    let config = Config {
        state_dir: Some(home.state().to_owned()),
        cache_size: arguments.cache_size.unwrap_or(DEFAULT_CACHE_SIZE),
        maps_files: false,
        ..worker_config(name.clone(), &home, &arguments.devices, key.clone())?
    };
    if config.devices.is_empty() {
        bail!(Usage("a worker with --device none has nothing to lend".into()));
    }
    let devices =
        config.devices.iter().map(|device| format!("{} ({})", device.id, device.backend.device().description));
    let devices = devices.collect::<Vec<_>>().join(", ");
    let listener = bind(&membership, key.as_ref()).await?;
    let (address, worker) = (listener.local_addr(), Worker::new(config)?);
    let mut termination = Termination::catch()?;
    worker.listen(listener, membership.advertise.clone()).await;
    tracing::info!("worker {name} lends {devices}, and is listening on {address}");
    if let Some(address) = &arguments.health {
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen on --health {address}"))?;
        // A worker that joins nobody must be ready before a coordinator can dial it.
        let (worker, is_dialled) = (worker.clone(), membership.join.is_empty());
        tokio::spawn(baton_http::serve_probes(listener, move || is_dialled || worker.has_coordinator()));
    }

    let joined = async {
        if membership.join.is_empty() {
            return std::future::pending().await;
        }
        let remember = async {
            worker.welcomed().await;
            if let Err(error) = membership.remember(&home) {
                tracing::warn!("the next start needs --join again: {error:#}");
            }
            std::future::pending().await
        };
        tokio::select! {
            outcome = worker.join(&membership.join) => outcome,
            never = remember => never,
        }
    };
    let drained = async {
        termination.asked().await;
        tracing::info!("draining; ask again to stop at once");
        tokio::select! {
            () = worker.drain() => {}
            () = termination.asked() => {}
        }
    };
    tokio::select! {
        outcome = joined => Ok(outcome?),
        () = drained => Ok(()),
    }
}

/// The flags, filled in from the last join where they say neither whom to join nor where to listen.
fn membership(arguments: &Arguments, home: &Home) -> Result<Membership> {
    let is_bare = arguments.join.is_empty() && arguments.listen.is_none();
    let last = if is_bare { Membership::recall(home)?.unwrap_or_default() } else { Membership::default() };
    if !last.join.is_empty() {
        tracing::info!("joining {} as last time; --join or --listen starts afresh", last.join.join(", "));
    }
    Ok(Membership {
        join: if is_bare { last.join } else { arguments.join.clone() },
        key: arguments.key.key()?.map(|key| key.reveal().into()).or(last.key),
        name: arguments.name.clone().or(last.name),
        listen: arguments.listen.clone().or(last.listen),
        advertise: arguments.advertise.clone().or(last.advertise),
        insecure: arguments.insecure || last.insecure,
    })
}

async fn bind(membership: &Membership, key: Option<&ClusterKey>) -> Result<Listener> {
    let bind = async |address: String| Listener::bind(&address, key, membership.insecure).await;
    if let Some(address) = &membership.listen {
        return Ok(bind(address.clone()).await?);
    }
    let is_open = (key.is_some() || membership.insecure) && !membership.join.iter().all(|address| is_loopback(address));
    let host = if is_open { "0.0.0.0" } else { "127.0.0.1" };
    match bind(format!("{host}:{WORKER_PORT}")).await {
        // A worker that joins tells the coordinator its port, so any will do.
        Err(LinkError::PortTaken { .. }) if !membership.join.is_empty() => Ok(bind(format!("{host}:0")).await?),
        outcome => Ok(outcome?),
    }
}

fn is_loopback(address: &str) -> bool {
    address.trim().to_socket_addrs().is_ok_and(|mut found| found.all(|address: SocketAddr| address.ip().is_loopback()))
}
