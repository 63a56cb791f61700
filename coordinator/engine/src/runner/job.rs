//! A job: one sequence's demands on a model, in tokens, and the stream of what it yields.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use baton_proto::cluster::{Sampled, Sampling, TokenCount, span::Want, span_result::Outcome};
use baton_text::{Grammar, Tokenizer};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::{Error, Result, observe::JobTrace, scheduler::History};

/// How to draw a sequence's next tokens.
#[derive(Clone)]
pub(crate) struct Draw {
    /// Its counts and mask are filled in for each token.
    pub sampling: Sampling,
    pub repeat_window: usize,
    pub grammar: Option<Grammar>,
    /// Knows the tokens that end a reply. Without it, only `max_tokens` does.
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// No more than the context has room for.
    pub max_tokens: usize,
    /// How many of the tokens that it starts from belong to the reply, and not to the prompt.
    pub drawn: usize,
}

pub(crate) enum Task {
    Draw(Box<Draw>),
    /// The logits of every position.
    Logits,
    /// The hidden states of the last `rows` positions, as one sum for each step.
    Hidden {
        rows: usize,
    },
}

/// A job's stream ends without an error when the job is complete.
#[derive(Debug)]
pub(crate) enum Update {
    /// It has its first rows in a step, and this many positions came from the prefix cache.
    Started {
        at: Instant,
        reused: usize,
    },
    Token {
        at: Instant,
        sampled: Sampled,
    },
    Values(Vec<f32>),
}

pub(crate) type Updates = mpsc::UnboundedReceiver<Result<Update>>;

/// A job as it is handed to a runner.
pub(crate) struct Submission {
    pub job: Job,
    pub history: History,
}

pub(crate) struct Job {
    task: Task,
    prompt_len: usize,
    started: bool,
    pub(super) trace: JobTrace,
    updates: mpsc::UnboundedSender<Result<Update>>,
    /// The request's place in the model's queue, which its choices share.
    _place: Arc<OwnedSemaphorePermit>,
}

/// What a job needs after an output.
pub(super) enum Verdict {
    Continue,
    Extend(u32),
    Complete,
}

impl Submission {
    /// `tokens` is not empty. At most `reusable` of them may come from the prefix cache.
    pub fn new(
        tokens: Vec<u32>,
        task: Task,
        reusable: usize,
        place: Arc<OwnedSemaphorePermit>,
        trace: JobTrace,
    ) -> (Submission, Updates) {
        let (wanted, needs_logits) = match task {
            Task::Draw(_) => (1, true),
            Task::Logits => (tokens.len(), true),
            Task::Hidden { rows } => (rows, false),
        };
        let (sender, updates) = mpsc::unbounded_channel();
        let drawn = if let Task::Draw(draw) = &task { draw.drawn } else { 0 };
        let job = Job { task, prompt_len: tokens.len() - drawn, started: false, trace, updates: sender, _place: place };
        let history = History { wanted_from: tokens.len() - wanted, tokens, needs_logits, reusable };
        (Submission { job, history }, updates)
    }
}

impl Job {
    /// Whether whoever asked for it has gone.
    pub fn is_abandoned(&self) -> bool {
        self.updates.is_closed()
    }

    pub fn fail(self, error: Error) {
        _ = self.updates.send(Err(error));
    }

    pub(super) fn start(&mut self, reused: usize) {
        if !std::mem::replace(&mut self.started, true) {
            self.trace.started(self.prompt_len, reused);
            self.send(Update::Started { at: Instant::now(), reused });
        }
    }

    /// What to ask of the last `rows` rows of a span.
    pub(super) fn want(&mut self, tokens: &[u32], rows: usize) -> Result<Want> {
        let draw = match &mut self.task {
            Task::Draw(draw) => draw,
            Task::Logits => return Ok(Want::Logits(rows as u32)),
            Task::Hidden { .. } => return Ok(Want::Hidden(rows as u32)),
        };
        let mut sampling = draw.sampling.clone();
        sampling.counts = draw.counts(tokens, self.prompt_len);
        if let Some(grammar) = &mut draw.grammar {
            sampling.mask = grammar.mask().map_err(Error::failed)?;
        }
        Ok(Want::Token(sampling))
    }

    /// Passes on the output for the positions up to `end` of a sequence that has `len` tokens.
    pub(super) fn accept(&mut self, outcome: Option<Outcome>, end: usize, len: usize) -> Result<Verdict> {
        match (&mut self.task, outcome) {
            (Task::Draw(draw), Some(Outcome::Token(sampled))) => {
                let token = sampled.token;
                let is_end = draw.tokenizer.as_ref().is_some_and(|tokenizer| tokenizer.is_end(token));
                let is_last = is_end || len + 1 - self.prompt_len >= draw.max_tokens;
                if let Some(grammar) = draw.grammar.as_mut().filter(|_| !is_last) {
                    grammar.accept(token).map_err(Error::failed)?;
                }
                let at = Instant::now();
                self.trace.token(at);
                self.send(Update::Token { at, sampled });
                Ok(if is_last { Verdict::Complete } else { Verdict::Extend(token) })
            }
            (Task::Logits | Task::Hidden { .. }, Some(Outcome::Values(bytes))) => {
                self.send(Update::Values(baton_proto::floats::from_bytes(&bytes).ok_or_else(malformed)?));
                Ok(if end == len { Verdict::Complete } else { Verdict::Continue })
            }
            _ => Err(malformed()),
        }
    }

    fn send(&self, update: Update) {
        _ = self.updates.send(Ok(update));
    }
}

pub(crate) fn malformed() -> Error {
    Error::unavailable("the last stage's answer does not match the step that it was sent")
}

impl Draw {
    /// How often each token counts towards the penalties that are on.
    fn counts(&self, tokens: &[u32], prompt_len: usize) -> Vec<TokenCount> {
        let Sampling { repeat_penalty, presence_penalty, frequency_penalty, .. } = self.sampling;
        let mut counts = BTreeMap::new();
        let none = |token| TokenCount { token, recent: 0, generated: 0 };
        if repeat_penalty != 1.0 {
            for &token in &tokens[tokens.len().saturating_sub(self.repeat_window)..] {
                counts.entry(token).or_insert(none(token)).recent += 1;
            }
        }
        if presence_penalty != 0.0 || frequency_penalty != 0.0 {
            for &token in &tokens[prompt_len..] {
                counts.entry(token).or_insert(none(token)).generated += 1;
            }
        }
        counts.into_values().collect()
    }
}
