//! Weight files and architectures.
//!
//! Internal to Baton: nothing here is a stable interface.

#[expect(dead_code)]
mod download_faults;
mod error;
mod gguf;
mod metadata;
mod source;

pub use error::{Error, Result};
pub use metadata::{MetaValue, Metadata};
pub use source::Source;

/// The metadata of any model, one that Baton cannot run and a file with only a vocabulary too.
pub fn read_metadata(path: &std::path::Path) -> Result<Metadata> {
    let (folder, name) = source::Folder::around(path)?;
    gguf::read_metadata(&folder, &name)
}
