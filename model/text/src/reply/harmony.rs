//! The reply of gpt-oss: messages, each with a header that names its channel and, for a call, its recipient.

use super::Reader;
use super::calls::Call;
use super::cursor::{Cursor, Miss};
use super::output::Output;
use crate::syntax::Opening;

const MESSAGE: &str = "<|message|>";
const CHANNEL: &str = "<|channel|>";
const RECIPIENT: &str = "to=";
/// Each of these ends a message's text, and is read as part of the next header.
const BOUNDARIES: &[&str] = &["<|end|>", "<|start|>", CHANNEL, "<|return|>", "<|call|>"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Header,
    Reasoning,
    Answer,
}

#[derive(Debug)]
pub(super) struct Harmony {
    phase: Phase,
    has_tools: bool,
}

impl Harmony {
    pub fn new(opening: Opening, has_tools: bool) -> Self {
        let phase = match opening {
            Opening::Turn => Phase::Header,
            Opening::Reasoning => Phase::Reasoning,
            Opening::Answer => Phase::Answer,
        };
        Self { phase, has_tools }
    }

    fn header(&mut self, cursor: &mut Cursor, output: &mut Output) -> Result<(), Miss> {
        if !cursor.sees(BOUNDARIES)? && !cursor.sees(&[RECIPIENT, MESSAGE])? {
            self.phase = Phase::Answer;
            return Ok(());
        }
        let mut ahead = *cursor;
        let Some(header) = ahead.attempt(|ahead| ahead.until(MESSAGE))? else {
            // The reply ended inside a header. A few markers are no loss, but anything more is.
            if !is_only_markers(cursor.rest) {
                output.text(cursor.rest);
            }
            cursor.rest = "";
            return Ok(());
        };
        let function = word_after(header, RECIPIENT).and_then(|recipient| recipient.strip_prefix("functions."));
        self.phase = match function.filter(|_| self.has_tools) {
            Some(name) => match ahead.attempt(|ahead| Call::new(name, ahead.json()?))? {
                Some(call) => {
                    output.call(call);
                    Phase::Header
                }
                None => {
                    output.text(&format!("{RECIPIENT}functions.{name} "));
                    Phase::Answer
                }
            },
            None if word_after(header, CHANNEL) == Some("analysis") => Phase::Reasoning,
            None => Phase::Answer,
        };
        *cursor = ahead;
        Ok(())
    }
}

fn word_after<'a>(header: &'a str, marker: &str) -> Option<&'a str> {
    header.split_once(marker)?.1.split(|c: char| c.is_whitespace() || c == '<').next()
}

fn is_only_markers(header: &str) -> bool {
    const WORDS: &[&str] = &["assistant", "analysis", "commentary", "final"];
    let rest = BOUNDARIES.iter().fold(header.to_owned(), |rest, marker| rest.replace(marker, " "));
    rest.split_whitespace().all(|word| WORDS.iter().any(|known| known.starts_with(word)))
}

impl Reader for Harmony {
    fn step(&mut self, cursor: &mut Cursor, output: &mut Output) -> Result<(), Miss> {
        let boundary = match self.phase {
            Phase::Header => return self.header(cursor, output),
            Phase::Reasoning => cursor.until_marker(BOUNDARIES, |text| output.reasoning(text))?,
            Phase::Answer => cursor.until_marker(BOUNDARIES, |text| output.text(text))?,
        };
        if boundary.is_some() {
            self.phase = Phase::Header;
        }
        Ok(())
    }

    fn is_marker(&self, spelling: &str) -> bool {
        BOUNDARIES.contains(&spelling)
            || (self.phase == Phase::Header && [MESSAGE, "<|constrain|>"].contains(&spelling))
    }
}
