//! Turns a file, as editors and word processors save it, into clean TOML with the same lines.

use baton_files::{NotText, decode_text};
use unicode_normalization::UnicodeNormalization;

use super::{ClusterFileError, Parsed};

const DOUBLE_QUOTES: [char; 5] = ['“', '”', '„', '«', '»'];
const SINGLE_QUOTES: [char; 2] = ['‘', '’'];
/// Byte-order marks, zero-width spaces and the end-of-file mark of DOS.
const INVISIBLE: [char; 4] = ['\u{feff}', '\u{200b}', '\u{2060}', '\u{1a}'];
/// An error shows at most this many characters of a line.
const SHOWN: usize = 60;

pub(super) fn decode(bytes: &[u8]) -> Parsed<String> {
    let text = match decode_text(bytes) {
        Err(NotText::Utf8 { .. }) => Some(bytes.iter().map(windows_1252).collect()),
        decoded => decoded.ok(),
    };
    let Some(text) = text.filter(|text| !text.contains('\0')) else {
        return Err(ClusterFileError::new(None, "the file is not text", "save it as plain text in UTF-8"));
    };
    let text = text.replace(INVISIBLE, "").replace("\r\n", "\n").replace('\r', "\n");
    Ok(text.replace(|c: char| c.is_whitespace() && c != '\n', " ").nfc().collect())
}

/// Latin-1, and the quotes and dashes that Windows adds to it.
fn windows_1252(byte: &u8) -> char {
    match byte {
        0x84 => '„',
        0x91 => '‘',
        0x92 => '’',
        0x93 => '“',
        0x94 => '”',
        0x96 => '–',
        0x97 => '—',
        0x80..0xa0 => char::REPLACEMENT_CHARACTER,
        _ => char::from(*byte),
    }
}

/// Straightens curly quotes, puts quotes round a value that has none, and drops the fences of a pasted code block.
pub(super) fn mend(text: &str) -> String {
    text.lines().map(|line| mend_line(line).unwrap_or_else(|| line.to_owned()) + "\n").collect()
}

fn mend_line(line: &str) -> Option<String> {
    if line.starts_with("```") {
        return Some(String::new());
    }
    let (key, value) = line.split_once('=').filter(|(key, _)| key.trim().chars().all(char::is_alphanumeric))?;
    let value = value.trim_start();
    let straight = match value.chars().next()? {
        '"' if value[1..].contains('"') => return None,
        first if SINGLE_QUOTES.contains(&first) || first == '\'' => value.replace(SINGLE_QUOTES, "'"),
        first if DOUBLE_QUOTES.contains(&first) || first == '"' => value.replace(DOUBLE_QUOTES, "\""),
        '[' | '{' => value.replace(DOUBLE_QUOTES, "\"").replace(SINGLE_QUOTES, "'"),
        _ => {
            let bare = value.split('#').next().filter(|bare| !bare.contains(['"', '\'', '=']))?;
            format!("'{}'", bare.trim_end())
        }
    };
    Some(format!("{key}= {straight}"))
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

pub(super) fn syntax_error(text: &str, error: &toml::de::Error) -> ClusterFileError {
    let line = error.span().map(|span| line_at(text, span.start));
    let written = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default().trim();
    let shown: String = written.chars().filter(|c| !c.is_control()).take(SHOWN).collect();
    let help = if error.message().contains("duplicate") {
        "give each key once, and start each device with a line [[device]], in double brackets"
    } else {
        "a line is [network], [[device]], [[link]], key = \"value\" or a # comment"
    };
    ClusterFileError::new(line, format!("cannot read `{shown}`: {}", error.message()), help)
}
