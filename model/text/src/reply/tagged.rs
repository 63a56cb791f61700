//! The reply of every family but gpt-oss: perhaps reasoning between two tags, then text with calls among it.

use super::Reader;
use super::calls::CallReader;
use super::cursor::{Cursor, Miss};
use super::output::Output;
use crate::syntax::{Opening, ReasoningSyntax};

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Reasoning can only start here.
    Start(ReasoningSyntax),
    Reasoning(ReasoningSyntax),
    /// Where a call needs no marker.
    BareCalls,
    Answer,
}

#[derive(Debug)]
pub(super) struct Tagged {
    phase: Phase,
    calls: Option<CallReader>,
}

impl Tagged {
    pub fn new(opening: Opening, reasoning: Option<ReasoningSyntax>, calls: Option<CallReader>) -> Self {
        let phase = match (opening, reasoning) {
            (Opening::Turn, Some(tags)) => Phase::Start(tags),
            (Opening::Reasoning, Some(tags)) => Phase::Reasoning(tags),
            _ => Phase::BareCalls,
        };
        Self { phase, calls }
    }

    fn start(&mut self, tags: ReasoningSyntax, cursor: &mut Cursor) -> Result<(), Miss> {
        self.phase = if cursor.eat(tags.open)? { Phase::Reasoning(tags) } else { Phase::BareCalls };
        Ok(())
    }

    fn reasoning(&mut self, tags: ReasoningSyntax, cursor: &mut Cursor, output: &mut Output) -> Result<(), Miss> {
        if cursor.until_marker(&[tags.close], |text| output.reasoning(text))?.is_some() {
            cursor.expect(tags.close)?;
            output.end_reasoning();
            self.phase = Phase::BareCalls;
        }
        Ok(())
    }

    fn bare_calls(&mut self, cursor: &mut Cursor, output: &mut Output) -> Result<(), Miss> {
        let calls = self.calls.as_ref().filter(|calls| calls.openers().is_empty());
        if !calls.map_or(Ok(false), |calls| take_calls(calls, cursor, output))? {
            self.phase = Phase::Answer;
        }
        Ok(())
    }

    fn answer(&self, cursor: &mut Cursor, output: &mut Output) -> Result<(), Miss> {
        let openers = self.calls.as_ref().map_or(&[][..], CallReader::openers);
        if let (Some(opener), Some(calls)) = (cursor.until_marker(openers, |text| output.text(text))?, &self.calls)
            && !take_calls(calls, cursor, output)?
        {
            cursor.expect(opener)?;
            output.text(opener);
        }
        Ok(())
    }
}

/// Leaves the cursor where it was unless calls were read.
fn take_calls(reader: &CallReader, cursor: &mut Cursor, output: &mut Output) -> Result<bool, Miss> {
    let Some(calls) = cursor.attempt(|cursor| reader.read(cursor))? else { return Ok(false) };
    calls.into_iter().for_each(|call| output.call(call));
    Ok(true)
}

impl Reader for Tagged {
    fn step(&mut self, cursor: &mut Cursor, output: &mut Output) -> Result<(), Miss> {
        match self.phase {
            Phase::Start(tags) => self.start(tags, cursor),
            Phase::Reasoning(tags) => self.reasoning(tags, cursor, output),
            Phase::BareCalls => self.bare_calls(cursor, output),
            Phase::Answer => self.answer(cursor, output),
        }
    }

    fn is_marker(&self, spelling: &str) -> bool {
        let of_reasoning = match self.phase {
            Phase::Start(tags) | Phase::Reasoning(tags) => spelling == tags.open || spelling == tags.close,
            Phase::BareCalls | Phase::Answer => false,
        };
        of_reasoning || self.calls.as_ref().is_some_and(|calls| calls.is_marker(spelling))
    }
}
