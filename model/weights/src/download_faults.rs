//! Recognises what a failed download leaves in a model file's place.

use baton_ir::Bytes;

use crate::{Error, Result, source::SourceFile};

const LFS_MARK: &str = "version https://git-lfs";
/// An LFS pointer is never longer.
const SNIFFED_BYTES: usize = 1024;

/// Refuses an empty file, a Git LFS pointer and a web page. `start` is the beginning of the file.
pub(crate) fn refuse_stand_in(file: &SourceFile, start: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(&start[..start.len().min(SNIFFED_BYTES)]).to_ascii_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let found = file.size;
    if found == 0 {
        return Err(Error::damaged(format!("{file} is empty: its download never started")));
    }
    if text.starts_with(LFS_MARK) {
        let expected = text.lines().find_map(|line| line.strip_prefix("size ")?.trim().parse().ok());
        let expected = expected.map_or("the real file".into(), |size| format!("a file of {}", exactly(size)));
        return Err(Error::Damaged {
            message: format!("{file} is a Git LFS pointer of {found} bytes, in place of {expected}"),
            help: "run `git lfs pull` in its repository, or use `baton pull`".into(),
        });
    }
    if ["<!doctype", "<html", "<head", "<body", "<?xml", "<!--"].iter().any(|mark| text.starts_with(mark)) {
        return Err(Error::Damaged {
            message: format!("{file} is an HTML page of {found} bytes, not a model's file"),
            help: "the server sent an error or a sign-in page; download the raw file, or use `baton pull`".into(),
        });
    }
    Ok(())
}

/// Refuses a file that ends before byte `needed`.
pub(crate) fn require_size(file: &SourceFile, needed: u64) -> Result<()> {
    if needed <= file.size {
        return Ok(());
    }
    let (needed, found) = (exactly(needed), exactly(file.size));
    Err(Error::damaged(format!(
        "{file} is truncated, as when a download stops early: expected {needed}, found {found}"
    )))
}

fn exactly(size: u64) -> String {
    if size < 1024 { format!("{size} bytes") } else { format!("{size} bytes ({})", Bytes(size)) }
}
