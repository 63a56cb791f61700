//! Finds the request that keeps killing stages, among those that merely were in flight beside it.

use std::collections::BTreeMap;

use crate::scheduler::SequenceId;

/// A sequence that was in flight at this many faults, and got no further in between, is tried alone.
const STRIKES: u32 = 2;

struct Record {
    strikes: u32,
    /// It is cleared once it has been computed up to this position.
    mark: usize,
}

#[derive(Default)]
pub(super) struct Suspects {
    records: BTreeMap<SequenceId, Record>,
}

impl Suspects {
    /// Notes a fault, given the furthest position in flight of each sequence. Returns the one that is proven guilty.
    pub fn strike(&mut self, in_flight: &BTreeMap<SequenceId, usize>) -> Option<SequenceId> {
        if let Some(id) = self.on_trial().filter(|id| in_flight.keys().eq([id])) {
            self.records.remove(&id);
            return Some(id);
        }
        for (&id, &end) in in_flight {
            let record = self.records.entry(id).or_insert(Record { strikes: 0, mark: 0 });
            *record = Record { strikes: record.strikes + 1, mark: record.mark.max(end) };
        }
        None
    }

    /// Notes that every stage has computed a sequence up to `end`.
    pub fn passed(&mut self, id: SequenceId, end: usize) {
        if self.records.get(&id).is_some_and(|record| record.mark <= end) {
            self.records.remove(&id);
        }
    }

    pub fn retain(&mut self, is_running: impl Fn(&SequenceId) -> bool) {
        self.records.retain(|id, _| is_running(id));
    }

    /// While there is one, no other sequence may be started. The one with most strikes goes first.
    pub fn on_trial(&self) -> Option<SequenceId> {
        let accused = self.records.iter().filter(|(_, record)| record.strikes >= STRIKES);
        accused.max_by_key(|(_, record)| record.strikes).map(|(id, _)| *id)
    }
}
