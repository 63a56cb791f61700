//! What a home keeps of its cluster: the key that `serve --lan` made, and where `worker` last joined.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use baton_proto::ClusterKey;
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
    pub name: Option<String>,
    pub listen: Option<String>,
    pub advertise: Option<String>,
    pub insecure: bool,
}

/// This home's key for `--lan`, made on first use.
pub fn lan_key(home: &Home) -> Result<ClusterKey> {
    let path = home.state().join(LAN_KEY);
    if let Some(LanKey { key }) = read(&path)? {
        return key.parse().with_context(|| path.display().to_string());
    }
    let key = ClusterKey::generate();
    write(&path, LanKey { key: key.reveal().into() })?;
    Ok(key)
}

impl Membership {
    pub fn recall(home: &Home) -> Result<Option<Membership>> {
        read(&home.state().join(MEMBERSHIP))
    }

    pub fn remember(&self, home: &Home) -> Result<()> {
        write(&home.state().join(MEMBERSHIP), self)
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

/// Writes atomically, and for the owner's eyes only.
fn write(path: &Path, contents: impl Serialize) -> Result<()> {
    let attempt = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec_pretty(&Versioned { format: FORMAT, contents })?)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
