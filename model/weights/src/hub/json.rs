//! Reads a folder's text files, however an editor or a failed download left them.

use baton_ir::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, MetaValue, Result, Source, download_faults, source::SourceFile};

/// The largest tokenizer.json in use takes about 35 MiB.
const LONGEST_FILE: Bytes = Bytes::mib(256);

/// `None` where there is no such file.
pub(super) fn read<T: DeserializeOwned>(source: &dyn Source, name: &str) -> Result<Option<T>> {
    let Some(file) = SourceFile::find(source, name) else { return Ok(None) };
    let text = text(&file)?;
    serde_json::from_str(&text).map(Some).map_err(|cause| {
        let fault = if cause.is_eof() { "is truncated" } else { "is not valid" };
        Error::damaged(format!("{file} {fault}: {cause}"))
    })
}

/// Without a byte-order mark.
pub(super) fn text(file: &SourceFile) -> Result<String> {
    if file.size > LONGEST_FILE.0 {
        return Err(Error::damaged(format!("{file} has {}, and may have {LONGEST_FILE} at most", Bytes(file.size))));
    }
    let bytes = file.read(0..file.size)?;
    download_faults::refuse_stand_in(file, &bytes)?;
    let text = str::from_utf8(&bytes).map_err(|cause| Error::damaged(format!("{file} is not UTF-8 text: {cause}")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// `None` for null. What is neither a number nor a flag becomes text, which a reader of numbers then refuses.
pub(super) fn meta_value(value: &Value) -> Option<MetaValue> {
    match value {
        Value::Null => None,
        Value::Bool(flag) => Some(MetaValue::Bool(*flag)),
        Value::Number(number) if number.is_u64() => number.as_u64().map(MetaValue::Uint),
        Value::Number(number) => number.as_f64().map(|number| MetaValue::Float(number as f32)),
        Value::String(text) => Some(MetaValue::String(text.clone())),
        nested => Some(MetaValue::String(nested.to_string())),
    }
}
