//! GGUF files.

mod cursor;
#[expect(dead_code)]
mod header;

use crate::{Error, Metadata, Result, Source, source::SourceFile};

pub(crate) fn read_metadata(source: &dyn Source, name: &str) -> Result<Metadata> {
    let missing = || Error::damaged(format!("{} is missing", source.describe(name)));
    Ok(header::parse(SourceFile::find(source, name).ok_or_else(missing)?)?.metadata)
}
