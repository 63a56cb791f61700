//! From the bytes that an editor or a shell saved to text with `\n` between its lines.

use crate::{Error, Result};

/// Old DOS tools end a file with it.
const END_OF_FILE: char = '\x1a';

pub(super) fn text(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [b'G', b'G', b'U', b'F', ..] => {
            return Err(Error::invalid("this is a model, not a Modelfile").help("name it after FROM in a Modelfile"));
        }
        // PowerShell's `>` writes UTF-16. Without a byte-order mark, the zero half of the first letter gives it away.
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(END_OF_FILE).replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf8(bytes: &[u8]) -> Result<String> {
    String::from_utf8(bytes.to_vec()).map_err(|cause| {
        let line = 1 + bytes[..cause.utf8_error().valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        Error::invalid(format!("line {line}: this is not UTF-8 text")).help("save the file as UTF-8")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
    text.filter(|text| rest.is_empty() && !text.contains('\0'))
        .ok_or_else(|| Error::invalid("this is neither UTF-8 nor UTF-16 text").help("save the file as UTF-8"))
}
