//! `baton stop`.

use anyhow::{Result, bail};
use baton_engine::Status;
use baton_store::{Entry, name_key};
use clap::Args;

use super::print;
use crate::server::ServerFlags;

#[derive(Args)]
pub struct Arguments {
    /// A model in `baton ps`
    model: String,
    #[command(flatten)]
    server: ServerFlags,
}

pub async fn run(Arguments { model, server }: Arguments) -> Result<()> {
    let server = server.connect().await?;
    let Status { models, .. } = server.get("/baton/status").await?;
    let find = |name: &str| models.iter().find(|loaded| name_key(&loaded.name) == name_key(name));
    // Whoever started it by its path may well stop it so.
    let loaded = find(&model).or_else(|| find(&Entry::from_path(&model).ok()?.name));
    if !server.unload(loaded.map_or(&model, |loaded| &loaded.name)).await? {
        bail!("the server has no model named {model}\nhelp: `baton ps` shows those that are loaded");
    }
    match loaded.map(|loaded| loaded.activity.running + loaded.activity.waiting) {
        None => print(format_args!("{model} is not loaded")),
        Some(0) => print(format_args!("stopped {model}")),
        Some(_) => print(format_args!("stopping {model} once its requests have finished")),
    }
}
