//! `--cluster-key` and `--cluster-key-file`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use baton_proto::ClusterKey;
use clap::Args;

use super::read_text;

/// The key is kept as text here because clap would print a value that it failed to parse.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub struct KeyFlags {
    /// The key that authenticates and encrypts every link; `baton key` makes one
    #[arg(long, env = "BATON_CLUSTER_KEY", hide_env_values = true, value_name = "KEY", allow_hyphen_values = true)]
    cluster_key: Option<String>,
    /// A file that holds the key, which keeps it out of the process list
    #[arg(long, env = "BATON_CLUSTER_KEY_FILE", value_name = "FILE", conflicts_with = "cluster_key")]
    cluster_key_file: Option<PathBuf>,
}

impl KeyFlags {
    pub fn key(&self) -> Result<Option<ClusterKey>> {
        if let Some(path) = &self.cluster_key_file {
            return read_text(path)?.trim().parse().map(Some).with_context(|| path.display().to_string());
        }
        Ok(self.cluster_key.as_deref().map(|key| key.trim().parse()).transpose()?)
    }
}
