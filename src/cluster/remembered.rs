//! What a home keeps of its cluster: the key that `serve --lan` made, and where `worker` last joined.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, bail};
use baton_files::Kind;
use baton_proto::{ClusterKey, KNOWS_USERS};
use baton_store::Home;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const FORMAT: u32 = 1;
const LAN_KEY: &str = "lan-key.json";
const MEMBERSHIP: &str = "membership.json";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

#[derive(Serialize, Deserialize)]
struct LanKey {
    key: String,
}

/// The flags with which a worker last joined a coordinator.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub join: Vec<String>,
    pub key: Option<String>,
    /// That the key was traded for. The same line thus works again once it has expired.
    #[serde(default)]
    pub token: Option<String>,
    pub name: Option<String>,
    pub listen: Option<String>,
    pub advertise: Option<String>,
    pub insecure: bool,
}

/// What keeps the machine's other users out where no key is given and the system can't tell who is at the other end.
pub fn local_key(home: &Home) -> Result<Option<ClusterKey>> {
    (!KNOWS_USERS).then(|| home_key(home)).transpose()
}

/// This home's key for `--lan`, made on first use.
pub fn home_key(home: &Home) -> Result<ClusterKey> {
    let path = home.state().join(LAN_KEY);
    let kept = |LanKey { key }| key.parse().with_context(|| path.display().to_string());
    if let Some(known) = read(&path)? {
        return kept(known);
    }
    let key = ClusterKey::generate();
    match baton_files::create(&path, &encode(LanKey { key: key.reveal().into() })?, Kind::Private) {
        Ok(()) => Ok(key),
        // Another server that started just now may have made one, and shown it to its user.
        Err(cause) => kept(read(&path)?.ok_or(cause).with_context(|| format!("cannot write {}", path.display()))?),
    }
}

impl Membership {
    pub fn recall(home: &Home) -> Result<Option<Membership>> {
        read(&home.state().join(MEMBERSHIP))
    }

    pub fn remember(&self, home: &Home) -> Result<()> {
        let path = home.state().join(MEMBERSHIP);
        let written = baton_files::replace(&path, &encode(self)?, Kind::Private);
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        other => other.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // The parser's own message could quote the key.
    match serde_json::from_slice(&bytes) {
        Ok(Versioned { format: FORMAT, contents }) => Ok(Some(contents)),
        _ => {
            bail!("{} is damaged, or from a later version of Baton\nhelp: upgrade Baton, or delete it", path.display())
        }
    }
}

fn encode(contents: impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&Versioned { format: FORMAT, contents })?)
}
