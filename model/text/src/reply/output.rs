//! Collects deltas. The whitespace that only sets markers apart is dropped here, and stop strings end the answer.

use serde_json::Value;

use super::calls::Call;
use super::stops::Stops;
use crate::Delta;

const ID_CHARACTERS: usize = 24;

/// Where whitespace is layout, not content.
#[derive(Default)]
pub(super) struct Trimming {
    pub reasoning_start: bool,
    pub answer_start: bool,
    pub before_calls: bool,
}

#[derive(Debug)]
struct Trimmer {
    skips_leading: bool,
    holds_trailing: bool,
    /// Whitespace that goes out only if more text follows.
    held: String,
}

impl Trimmer {
    fn pass(&mut self, mut text: &str) -> String {
        if self.skips_leading {
            text = text.trim_start();
            self.skips_leading = text.is_empty();
        }
        let body = if self.holds_trailing { text.trim_end() } else { text };
        let passed = if body.is_empty() { String::new() } else { std::mem::take(&mut self.held) + body };
        self.held.push_str(&text[body.len()..]);
        passed
    }
}

#[derive(Debug)]
pub(super) struct Output {
    pub stops: Stops,
    reasoning: Trimmer,
    answer: Trimmer,
    calls: usize,
    max_calls: usize,
    deltas: Vec<Delta>,
}

impl Output {
    pub fn new(stop: &[String], trimming: Trimming, max_calls: usize) -> Self {
        let trimmer = |skips_leading, holds_trailing| Trimmer { skips_leading, holds_trailing, held: String::new() };
        Self {
            stops: Stops::new(stop),
            reasoning: trimmer(trimming.reasoning_start, true),
            answer: trimmer(trimming.answer_start, trimming.before_calls),
            calls: 0,
            max_calls,
            deltas: Vec::new(),
        }
    }

    pub fn reasoning(&mut self, text: &str) {
        let text = self.reasoning.pass(text);
        if !text.is_empty() && self.stops.hit().is_none() {
            self.deltas.push(Delta::Reasoning(text));
        }
    }

    pub fn end_reasoning(&mut self) {
        self.answer.skips_leading = true;
    }

    pub fn text(&mut self, text: &str) {
        let text = self.stops.push(&self.answer.pass(text));
        self.emit_text(text);
    }

    pub fn call(&mut self, call: Call) {
        self.answer.skips_leading = true;
        if self.stops.hit().is_some() || self.calls == self.max_calls {
            return;
        }
        let before = self.stops.release();
        self.emit_text(before);
        let index = self.calls;
        self.calls += 1;
        self.deltas.push(Delta::ToolCall { index, id: call.id.unwrap_or_else(fresh_id), name: call.name });
        self.deltas.push(Delta::ToolArguments { index, json: Value::Object(call.arguments).to_string() });
    }

    pub fn has_calls(&self) -> bool {
        self.calls > 0
    }

    pub fn finish(&mut self) {
        let trailing = std::mem::take(&mut self.answer.held);
        let text = self.stops.push(if self.has_calls() { "" } else { &trailing }) + &self.stops.release();
        self.emit_text(text);
    }

    pub fn take(&mut self) -> Vec<Delta> {
        std::mem::take(&mut self.deltas)
    }

    fn emit_text(&mut self, text: String) {
        match self.deltas.last_mut() {
            _ if text.is_empty() => {}
            Some(Delta::Text(earlier)) => earlier.push_str(&text),
            _ => self.deltas.push(Delta::Text(text)),
        }
    }
}

fn fresh_id() -> String {
    "call_".chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(ID_CHARACTERS)).collect()
}
