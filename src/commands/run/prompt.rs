//! Puts the prompt together from the arguments and standard input.

use std::{
    io::{self, BufRead, IsTerminal, Read},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use crate::{flags::decode_text, terminal::note};

const STANDARD_INPUT: &str = "-";
/// How long a pipe may stay silent beside a prompt. Scripts and services often leave one open that never says anything.
const PIPE_PATIENCE: Duration = Duration::from_millis(250);

/// Piped text goes before the words, as in Ollama, or wherever a `-` stands. `None` asks for a chat.
pub fn read(words: &[String]) -> Result<Option<String>> {
    let is_terminal = io::stdin().is_terminal();
    if words.is_empty() && is_terminal {
        return Ok(None);
    }
    let is_placed = words.iter().any(|word| word == STANDARD_INPUT);
    let mut parts = Vec::new();
    if words.is_empty() || (!is_placed && !is_terminal && has_piped_text()) {
        parts.push(read_input()?);
    }
    let word = |word: &String| if word == STANDARD_INPUT { read_input() } else { Ok(word.clone()) };
    parts.push(words.iter().map(word).collect::<Result<Vec<_>>>()?.join(" "));
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() {
        bail!("the prompt is empty\nhelp: give one after the model's name, or on standard input");
    }
    Ok(Some(parts.join("\n\n")))
}

fn has_piped_text() -> bool {
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || sender.send(io::stdin().lock().fill_buf().is_ok_and(|bytes| !bytes.is_empty())));
    answer.recv_timeout(PIPE_PATIENCE).unwrap_or_else(|_| {
        note("standard input has said nothing, and is not part of the prompt; a `-` in the prompt waits for it");
        false
    })
}

/// Standard input, less the line end that `echo` and editors add.
fn read_input() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    let text = decode_text(bytes).context("standard input")?;
    Ok(text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(&text).to_owned())
}
