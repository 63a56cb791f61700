//! Steps that carry guesses at a lone stream's next tokens.
//!
//! While they are in flight nothing else is sent or admitted, and the sequence's history and seat tell only what has
//! been verified. So a wrong guess is never offered to the prefix cache, a window lets go of no page that going back
//! needs, and a change of plan replays the same history as ever.

use std::collections::VecDeque;

use baton_ir::{Batch, Span, StateKind};

use super::{Part, Scheduler, SequenceId, Step, cache::Writer, sequence::Sequence};

#[derive(Debug)]
pub(super) struct Venture {
    sequence: SequenceId,
    /// Sent, for the positions from the end of the history.
    guesses: VecDeque<u32>,
    /// Where the steps end that are in flight or done and rest on no wrong guess, and where the done ones do.
    sent: usize,
    landed: usize,
    /// Earlier steps rest on a wrong guess. They run to their end, and are discarded.
    first_live: u64,
}

/// How many guesses were sent, and how many of them were right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct GuessCounts {
    pub sent: u64,
    pub right: u64,
}

/// Room for guesses in the next step.
pub struct Opening<'a> {
    pub sequence: SequenceId,
    pub tokens: &'a [u32],
    /// The guesses in flight, which follow `tokens`.
    pub sent: Vec<u32>,
    pub room: usize,
}

impl Scheduler {
    /// Several streams fill a pipeline better than guesses do, and a recurrent state cannot be taken back.
    pub fn opening(&self) -> Option<Opening<'_>> {
        let (&id, sequence) = self.sequences.first_key_value().filter(|_| self.sequences.len() == 1)?;
        let is_free = match &self.venture {
            Some(venture) => venture.sequence == id && self.in_flight.len() < self.limits.stages,
            None => self.in_flight.is_empty() && sequence.unsent() == 1,
        };
        if !is_free || !sequence.is_decoding() || self.limits.groups.contains(&StateKind::Recurrent) {
            return None;
        }
        let (capacity, venture) = (&self.limits.capacity, self.venture.as_ref());
        let rows = capacity.selected.min(capacity.rows).min(crate::draft::STEP_ROWS);
        let unsent = venture.map_or(1, |venture| sequence.len().saturating_sub(venture.sent));
        let sent = venture.map(|venture| venture.guesses.iter().copied().collect()).unwrap_or_default();
        Some(Opening { sequence: id, tokens: &sequence.history.tokens, sent, room: rows.saturating_sub(unsent) })
    }

    /// Fills an [`Opening`] with the sequence's last token, if that is unsent, and the guesses that find a page.
    pub fn guess_step(&mut self, id: SequenceId, guesses: &[u32]) -> Option<Step> {
        let Sequence { history, seat, .. } = self.sequences.get_mut(&id)?;
        let seat = seat.as_mut()?;
        let start = self.venture.as_ref().map_or(seat.sent, |venture| venture.sent);
        let known = history.tokens.get(start..).unwrap_or_default();
        let end = self.cache.cover(seat, self.limits.capacity.context.min(start + known.len() + guesses.len()));
        let rows = end.checked_sub(start).filter(|&rows| rows > 0)?;
        let guesses = &guesses[..rows - known.len()];

        let fresh = Venture { sequence: id, guesses: VecDeque::new(), sent: 0, landed: 0, first_live: 0 };
        let venture = self.venture.get_or_insert(fresh);
        venture.guesses.extend(guesses);
        venture.sent = end;
        self.guesses.sent += guesses.len() as u64;
        let span =
            Span { tokens: [known, guesses].concat(), start, tables: self.cache.entries(seat, end), selected: rows };
        let batch = Batch { copies: std::mem::take(&mut self.cache.copies), spans: vec![span] };
        Some(self.launch(batch, vec![Part { sequence: id, positions: start..end, wanted: rows }]))
    }

    pub fn is_guessing(&self) -> bool {
        self.venture.is_some()
    }

    /// Whether a step in flight rests on a wrong guess, so that nothing of it counts, not even a failure.
    pub fn is_discarded(&self, step: u64) -> bool {
        self.venture.as_ref().is_some_and(|venture| step < venture.first_live)
    }

    /// The sequence that is being guessed at, with all of its guesses in flight.
    pub fn guessed_text(&self) -> Option<Vec<u32>> {
        let venture = self.venture.as_ref()?;
        Some(self.history(venture.sequence)?.tokens.iter().chain(&venture.guesses).copied().collect())
    }

    pub fn guesses(&self) -> GuessCounts {
        self.guesses
    }

    /// After [`Scheduler::complete`]: whether the step's next draw counts, because its row had the right token.
    /// If so, the sequence must be extended or removed. When there are no more draws, [`Scheduler::conclude`] follows.
    pub fn verify(&mut self) -> bool {
        let Some(venture) = &self.venture else { return false };
        let Some(Sequence { history, digests, asked, seat: Some(seat), .. }) =
            self.sequences.get_mut(&venture.sequence)
        else {
            return false;
        };
        let row = seat.sent..seat.sent + 1;
        if row.end > venture.landed {
            return false;
        }
        (seat.sent, seat.confirmed, *asked, history.wanted_from) = (row.end, row.end, row.end, row.end);
        let writer = Writer { sequence: venture.sequence, step: self.next_step };
        self.cache.sent(writer, seat, digests.text(&history.tokens), &row);
        self.cache.confirm(writer.step);
        true
    }

    /// Ends the venture if that was its last step, and gives back the pages that only guesses needed.
    pub fn conclude(&mut self) {
        let Some(venture) = &mut self.venture else { return };
        let sequence = self.sequences.get_mut(&venture.sequence);
        let seated = sequence.and_then(|sequence| Some((sequence.len(), sequence.seat.as_mut()?)));
        if let Some((len, seat)) = seated {
            if seat.sent < venture.landed {
                // A draw is missing, so its row is computed again.
                venture.go_back(seat.sent, self.next_step);
            }
            if self.in_flight.is_empty() {
                self.cache.trim(seat);
                self.cache.grow(seat, len);
            }
        }
        self.venture.take_if(|_| self.in_flight.is_empty());
    }
}

impl Venture {
    /// Notes that a step has passed every stage. A discarded one then wants no rows.
    pub fn land(&mut self, step: u64, part: &mut Part) {
        if step < self.first_live {
            part.wanted = 0;
        } else {
            self.landed = part.positions.end;
        }
    }

    /// Whether the token drawn for `position` was the one guessed. If not, all later rows are void.
    pub fn judge(&mut self, token: u32, position: usize, next_step: u64) -> bool {
        let was_right = self.guesses.pop_front() == Some(token);
        if !was_right {
            self.go_back(position, next_step);
        }
        was_right
    }

    fn go_back(&mut self, position: usize, next_step: u64) {
        self.guesses.clear();
        (self.sent, self.landed, self.first_live) = (position, position, next_step);
    }
}

impl std::iter::Sum for GuessCounts {
    fn sum<I: Iterator<Item = GuessCounts>>(counts: I) -> GuessCounts {
        counts.fold(GuessCounts::default(), |a, b| GuessCounts { sent: a.sent + b.sent, right: a.right + b.right })
    }
}
