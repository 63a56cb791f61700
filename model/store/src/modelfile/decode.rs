//! From the bytes that an editor or a shell saved to text with `\n` between its lines.

use baton_files::decode_text;

use crate::{Error, Result};

/// Old DOS tools end a file with it.
const END_OF_FILE: char = '\x1a';

pub(super) fn text(bytes: &[u8]) -> Result<String> {
    if bytes.starts_with(b"GGUF") {
        return Err(Error::invalid("this is a model, not a Modelfile").help("name it after FROM in a Modelfile"));
    }
    let text = decode_text(bytes).map_err(|fault| Error::invalid(fault.to_string()).help("save the file as UTF-8"))?;
    Ok(text.trim_end_matches(END_OF_FILE).replace("\r\n", "\n").replace('\r', "\n"))
}
