//! What `pull`, `create` and `cp` say of the model that they have stored.

use anyhow::Result;
use baton_engine::{Card, Settings};
use baton_store::Entry;

use super::print;
use crate::terminal::note;

pub fn announce(verb: &str, entry: Entry) -> Result<()> {
    let Card { entry, info, .. } = Card::read(entry, &Settings::default());
    if let Err(reason) = info {
        note(format_args!("warning: {} cannot run: {reason}", entry.name));
    }
    print(format_args!("{verb} {} ({})", entry.name, entry.size))
}
