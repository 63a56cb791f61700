//! Dials a coordinator, and dials again whenever the session ends.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use baton_proto::LinkError;
use tokio::time::{sleep, timeout};

use crate::{Error, session::Session, worker::Shared};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const WELCOME_DEADLINE: Duration = Duration::from_secs(10);

struct Coordinator {
    address: String,
    /// Logged once, however often it recurs.
    last_failure: String,
}

/// The addresses take turns. They may be several coordinators, or several ways to one.
pub(crate) async fn stay_joined(shared: &Arc<Shared>, addresses: Vec<String>) -> Result<(), Error> {
    addresses.iter().try_for_each(|address| check_form(address))?;
    let mut turns: VecDeque<_> =
        addresses.into_iter().map(|address| Coordinator { address, last_failure: String::new() }).collect();
    let mut retry = FIRST_RETRY;
    while let Some(mut coordinator) = turns.pop_front() {
        let address = &coordinator.address;
        match open(shared, address).await {
            Ok(session) => {
                tracing::info!("joined the coordinator at {address}");
                // In a task of its own, so that steps don't wait for whatever thread polls this future.
                if let Ok(Err(cause)) = tokio::spawn(session.run()).await {
                    tracing::warn!("lost the coordinator at {address}: {cause}");
                }
                coordinator.last_failure.clear();
                turns.push_front(coordinator);
                retry = FIRST_RETRY;
            }
            Err(error) if is_lasting(&error) && turns.is_empty() => return Err(error),
            Err(error) if is_lasting(&error) => tracing::warn!("giving up on {address}: {error}"),
            Err(error) => {
                if coordinator.last_failure != error.to_string() {
                    tracing::warn!("will keep trying to join {address}: {error}");
                    coordinator.last_failure = error.to_string();
                }
                turns.push_back(coordinator);
            }
        }
        sleep(retry).await;
        retry = (retry * 2).min(LONGEST_RETRY);
    }
    Ok(())
}

/// A name that doesn't resolve may do so later, but a missing port will stay missing.
fn check_form(address: &str) -> Result<(), LinkError> {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => Ok(()),
        _ => Err(LinkError::BadAddress { address: address.into(), cause: "it needs a host and a port".into() }),
    }
}

async fn open(shared: &Arc<Shared>, address: &str) -> Result<Session, Error> {
    let channel = baton_proto::join(address, shared.key.as_ref()).await?;
    let unanswered = |_| LinkError::Unreachable { address: address.into(), cause: "it sent no welcome".into() };
    timeout(WELCOME_DEADLINE, Session::open(shared.clone(), channel)).await.map_err(unanswered)?
}

fn is_lasting(error: &Error) -> bool {
    match error {
        Error::Link(error) => error.is_key_mismatch(),
        Error::Refused { transient, .. } => !transient,
        _ => true,
    }
}
