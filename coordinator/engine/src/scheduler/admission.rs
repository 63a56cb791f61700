//! Which waiting sequences get a seat, and which running ones lose theirs.

use baton_ir::PAGE_TOKENS;

use super::{
    Scheduler, SequenceId,
    cache::Writer,
    marks::Marks,
    sequence::{Seat, Sequence},
    text::common_prefix,
};

impl Scheduler {
    /// Seats waiting sequences in order of arrival. One that lacks pages holds back all later ones, or a stream of
    /// short prompts could starve a long one.
    pub(super) fn admit(&mut self) {
        let mut running = self.running();
        for id in self.ids(|sequence| sequence.seat.is_none()) {
            let sequence = &self.sequences[&id];
            if running >= self.limits.streams || !sequence.is_ready() {
                break;
            }
            let hit = self.cache.hit(sequence.reusable(), sequence.history.sharing);
            if let Some((leader, common)) = self.leader(sequence, hit.len()) {
                let seat = self.sequences.get_mut(&leader).and_then(|leader| leader.seat.as_mut());
                seat.into_iter().filter(|seat| seat.sent < common).for_each(|seat| seat.marks.add(common));
                continue;
            }
            // A page to spare for each running stream keeps the newcomer from being preempted straight away.
            if !self.cache.admits(hit, sequence.len(), running) {
                break;
            }
            let marks = Marks::new(&sequence.history, hit.len(), self.cache.fork(sequence.reusable()));
            let (tables, hit) = (self.cache.grant(hit, sequence.len(), &marks), hit.len());
            let seat = Seat { tables, marks, since: self.next_step, hit, sent: hit, confirmed: hit };
            self.sequences.entry(id).and_modify(|sequence| {
                sequence.seat = Some(seat);
                sequence.reused.get_or_insert(hit);
            });
            running += 1;
        }
    }

    /// A running sequence that is about to cache a good deal more of this one than the `cached` positions, and how far.
    fn leader(&self, sequence: &Sequence, cached: usize) -> Option<(SequenceId, usize)> {
        let (tokens, sharing) = (sequence.reusable().tokens, sequence.history.sharing);
        let may_lead = |other: &Sequence| !other.is_decoding() && other.history.sharing.scope == sharing.scope;
        self.sequences.iter().filter(|(_, other)| may_lead(other)).find_map(|(&id, other)| {
            let confirmed = other.seat.as_ref()?.confirmed;
            let common = sharing.floor(common_prefix(&other.history.tokens, tokens));
            (common >= cached + PAGE_TOKENS && common > confirmed).then_some((id, common))
        })
    }

    /// Finds pages for a stream's next row, preempting the youngest sequences if it must, and at worst itself.
    pub(super) fn make_room(&mut self, id: SequenceId) -> bool {
        while let Some(Sequence { seat: Some(seat), history, .. }) = self.sequences.get_mut(&id) {
            if self.cache.grow(seat, history.tokens.len()) {
                return true;
            }
            let youngest = self.ids(|sequence| sequence.seat.is_some()).pop().unwrap_or(id);
            self.unseat(youngest);
            self.preemptions += 1;
        }
        false
    }

    pub(super) fn unseat(&mut self, id: SequenceId) {
        if let Some(sequence) = self.sequences.get_mut(&id)
            && let Some(seat) = sequence.seat.take()
        {
            let latest = Writer { sequence: id, step: self.next_step.saturating_sub(1) };
            self.cache.release(latest, seat, sequence.text());
        }
    }
}
