//! The flags that several commands share.

mod devices;
mod etcd;
mod key;
mod placement;
mod store;
mod typed;

use std::{fs, path::Path};

use anyhow::{Context, Result, bail};

pub use devices::{DeviceFlags, Devices};
pub use etcd::EtcdFlags;
pub use key::KeyFlags;
pub use placement::{MOST_STREAMS, MOST_TOKENS, PlacementFlags, ShapeFlags, cache_type};
pub use store::StoreFlags;
pub use typed::Typed;

/// Reads a count that must be from 1 to `MOST`.
pub fn count<const MOST: usize>(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST).contains(count));
    count.ok_or_else(|| format!("it must be a whole number from 1 to {MOST}"))
}

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    decode_text(bytes).with_context(|| path.display().to_string())
}

/// Text as editors save it: UTF-8 with or without a byte-order mark, or PowerShell's UTF-16.
pub fn decode_text(bytes: Vec<u8>) -> Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks::<2>();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok().filter(|_| odd.is_empty())
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => String::from_utf8(rest.to_vec()).ok(),
        _ => String::from_utf8(bytes).ok(),
    };
    match text {
        Some(text) => Ok(text),
        None => bail!("it is not UTF-8 text\nhelp: save it as UTF-8"),
    }
}
