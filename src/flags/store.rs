//! `--models`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use baton_store::{Home, Store, StoreOptions};
use clap::Args;

#[derive(Args, Clone, Default)]
pub struct StoreFlags {
    /// A folder of models to use in place, by their files' names; may be repeated
    #[arg(long, env = "BATON_MODELS", value_name = "DIR", help_heading = None::<&str>)]
    models: Vec<PathBuf>,
}

impl StoreFlags {
    pub fn open(&self) -> Result<Store> {
        if let Some(folder) = self.models.iter().find(|folder| !folder.is_dir()) {
            bail!("{} is not a folder\nhelp: correct --models or BATON_MODELS", folder.display());
        }
        let options = StoreOptions { model_dirs: self.models.clone(), ..StoreOptions::from_env() };
        Ok(Store::open(&Home::from_env()?, options))
    }
}
