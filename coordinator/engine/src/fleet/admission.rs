//! The handshake: whether a worker may join, and under what name.

use std::time::Duration;

use baton_proto::{
    Channel, PROTOCOL,
    cluster::{FromWorker, Hello, Leader, Refusal, ToWorker, Welcome, from_worker, to_worker},
};
use tokio::time::timeout;

use super::{Fleet, Origin};
use crate::{Error, Result, VERSION};

/// A worker runs its self-test before it listens or dials, so its greeting follows at once.
const GREETING: Duration = Duration::from_secs(8);
/// How long the holder of a name has to show that it is alive, when another claims the name.
const SIGN_OF_LIFE: Duration = Duration::from_secs(2);

type Session = Channel<ToWorker, FromWorker>;

impl Fleet {
    /// Adds the worker at the other end of `channel`, and returns its name.
    pub async fn admit(&self, mut channel: Session, origin: Origin) -> Result<String> {
        let hello = greeting(&mut channel).await?;
        self.welcome(hello, channel, origin).await
    }

    /// Admits a worker that has dialled this coordinator, or tells it which one leads.
    pub async fn answer(self, mut channel: Session) {
        let admitted = match (greeting(&mut channel).await, self.standing()) {
            (Ok(hello), standing) if hello.is_scouting || !standing.leads() => {
                return redirect(&channel, standing.leader());
            }
            (Ok(hello), _) => self.welcome(hello, channel, Origin::Joined).await,
            (Err(cause), _) => return tracing::debug!("a worker left as it came: {cause}"),
        };
        match admitted {
            Ok(_) => drop(self.refresh(true).await),
            Err(error) => tracing::warn!("refused a worker: {error}"),
        }
    }

    async fn welcome(&self, hello: Hello, channel: Session, origin: Origin) -> Result<String> {
        let _one_at_a_time = self.0.admitting.lock().await;
        let standing = self.standing();
        if !self.is_in_charge() {
            redirect(&channel, standing.leader().filter(|_| !standing.leads()));
            return Err(Error::unavailable("this coordinator no longer leads"));
        }
        match self.name_for(&hello, &origin).await {
            Ok(name) => {
                let welcome = Welcome {
                    protocol: PROTOCOL,
                    version: VERSION.into(),
                    name: name.clone(),
                    coordinator: self.0.instance.0,
                    leader: standing.leader().cloned(),
                    has_successor: self.is_remembered() && matches!(origin, Origin::Joined | Origin::Named(_)),
                };
                channel.sender.send(to_worker::Kind::Welcome(welcome)).map_err(Error::unavailable)?;
                self.enrol(name.clone(), hello, origin, channel);
                self.restore_pauses();
                Ok(name)
            }
            Err(reason) => {
                _ = channel.sender.send(to_worker::Kind::Refusal(Refusal { reason: reason.clone(), transient: false }));
                Err(Error::Invalid(reason))
            }
        }
    }

    async fn name_for(&self, hello: &Hello, origin: &Origin) -> std::result::Result<String, String> {
        let Hello { name, protocol, version, .. } = hello;
        if *protocol != PROTOCOL {
            return Err(format!(
                "worker {name} runs Baton {version} (protocol {protocol}), and the coordinator runs {VERSION} \
                 (protocol {PROTOCOL})\nhelp: upgrade the older of the two"
            ));
        }
        if name.is_empty() || name.len() > 128 || name.contains(char::is_control) {
            return Err("a worker's name must be 1 to 128 printable characters\nhelp: give it a --name".into());
        }
        for known in self.members() {
            let is_same_process = known.hello.instance == hello.instance;
            if is_same_process && (known.origin != *origin || matches!(origin, Origin::Named(_))) {
                return Err(format!("worker {known} is in the cluster already\nhelp: name each worker once"));
            }
            let is_silent = async || !matches!(timeout(SIGN_OF_LIFE, known.ping(0)).await, Ok(Ok(())));
            if is_same_process || (known.hello.name == *name && is_silent().await) {
                self.dismiss(&known, "it connected again");
            }
        }
        let members = self.members();
        let is_free = |name: &String| members.iter().all(|member| member.name != *name);
        if !is_free(name) && !hello.name_is_default {
            return Err(format!("another worker is already named {name}\nhelp: give each worker its own --name"));
        }
        let numbered = (2..).map(|number| format!("{name}-{number}"));
        let last_time = self.last_name(hello.identity).filter(|_| hello.name_is_default);
        let given = last_time.into_iter().chain([name.clone()]).chain(numbered).find(is_free).unwrap_or_default();
        if given != *name {
            tracing::info!("another worker is already named {name}, so this one is {given}; --name chooses a name");
        }
        Ok(given)
    }
}

async fn greeting(channel: &mut Session) -> Result<Hello> {
    match timeout(GREETING, channel.receiver.recv()).await {
        Ok(Ok(FromWorker { kind: Some(from_worker::Kind::Hello(hello)) })) => Ok(hello),
        Ok(Err(cause)) => Err(Error::unavailable(cause)),
        Ok(Ok(_)) | Err(_) => Err(Error::unavailable("the worker did not introduce itself")),
    }
}

fn redirect(channel: &Session, leader: Option<&Leader>) {
    _ = channel.sender.send(match leader {
        Some(leader) => to_worker::Kind::Redirect(leader.clone()),
        None => to_worker::Kind::Refusal(Refusal { reason: "no coordinator leads yet".into(), transient: true }),
    });
}
