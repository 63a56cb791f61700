//! What the scheduler knows of one sequence.

use baton_ir::PAGE_TOKENS;

use super::{
    group::Table,
    marks::Marks,
    text::{Digests, Text},
};
use crate::Scope;

/// Ids rise with arrival, so the lowest is the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SequenceId(pub u64);

/// What a sequence may take from others through the prefix cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sharing {
    pub scope: Scope,
    /// A hit that counted to the token would let a client read another's prompt, by guessing a token at a time.
    pub whole_pages: bool,
}

impl Sharing {
    /// The last position up to this one from which such a sequence may go on.
    pub(super) fn floor(self, position: usize) -> usize {
        if self.whole_pages { position - position % PAGE_TOKENS } else { position }
    }
}

/// A sequence as it enters a scheduler, or leaves one for another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    pub tokens: Vec<u32>,
    /// The first position whose output is still wanted.
    pub wanted_from: usize,
    /// Whether each wanted row goes through the model's head, which has room for few.
    pub needs_logits: bool,
    /// The most positions that may come from the prefix cache. With no more than it has tokens, it is taken to stand
    /// alone, and no checkpoints are made on its way.
    pub reusable: usize,
    pub sharing: Sharing,
}

/// How far the prompts that are being read have come, in tokens. What the prefix cache had is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Reading {
    pub done: usize,
    pub total: usize,
}

impl std::iter::Sum for Reading {
    fn sum<I: Iterator<Item = Reading>>(parts: I) -> Reading {
        parts.fold(Reading::default(), |a, b| Reading { done: a.done + b.done, total: a.total + b.total })
    }
}

#[derive(Debug)]
pub(super) struct Sequence {
    pub history: History,
    pub digests: Digests,
    /// Steps in flight will bring the outputs from `history.wanted_from` up to here.
    pub asked: usize,
    /// `None` while it waits.
    pub seat: Option<Seat>,
    /// How many positions came from the prefix cache when it was first admitted.
    pub reused: Option<usize>,
}

/// A running sequence's place in the cache.
#[derive(Debug)]
pub(super) struct Seat {
    /// For each group.
    pub tables: Vec<Table>,
    pub marks: Marks,
    /// The step at which it was admitted. Results of earlier steps say nothing of these pages.
    pub since: u64,
    /// Positions that came from the prefix cache then.
    pub hit: usize,
    /// Positions that are cached or on their way.
    pub sent: usize,
    /// Positions that every stage has written.
    pub confirmed: usize,
}

impl Sequence {
    pub fn new(history: History) -> Sequence {
        Sequence {
            digests: Digests::of(&history.tokens, history.sharing.scope),
            asked: history.wanted_from,
            history,
            seat: None,
            reused: None,
        }
    }

    pub fn text(&self) -> Text<'_> {
        self.digests.text(&self.history.tokens)
    }

    pub fn len(&self) -> usize {
        self.history.tokens.len()
    }

    /// Whether it has an output yet to ask for. Otherwise it is waiting for a result, or for its next token.
    pub fn is_ready(&self) -> bool {
        self.asked < self.len()
    }

    /// The rows that a step could take from it now.
    pub fn unsent(&self) -> usize {
        self.seat.as_ref().map_or(0, |seat| self.len() - seat.sent)
    }

    /// The rows that its present seat has to compute in all.
    pub fn fresh(&self) -> usize {
        self.seat.as_ref().map_or(0, |seat| self.len() - seat.hit)
    }

    /// `None` while it waits, and once it decodes.
    pub fn reading(&self) -> Option<Reading> {
        let seat = self.seat.as_ref().filter(|_| !self.is_decoding())?;
        Some(Reading { done: seat.confirmed.saturating_sub(seat.hit), total: self.fresh() })
    }

    pub fn is_decoding(&self) -> bool {
        self.seat.as_ref().is_some_and(|seat| self.len() - seat.confirmed <= 1)
    }

    /// Whether all of its prompt is on the way, and it will then decode.
    pub fn awaits_first_token(&self) -> bool {
        self.history.needs_logits && self.seat.is_some() && self.unsent() == 0
    }

    /// The tokens that the cache may supply: a wanted position must be computed.
    pub fn reusable(&self) -> Text<'_> {
        self.text().until(self.asked.min(self.history.reusable))
    }
}
