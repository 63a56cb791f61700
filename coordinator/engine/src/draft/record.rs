//! How far ahead guessing has lately paid.

/// A row costs a CPU up to a third of a step, and a GPU far less. So a guess with this chance is always worth its row.
const LEAST_CHANCE: f64 = 0.4;
/// The weight that the past keeps at each new guess.
const MEMORY: f64 = 0.98;

/// It counts guesses that were only made as well as those that were sent, so backing off does not blind it.
#[derive(Debug, Default)]
pub(super) struct Record {
    right: f64,
    made: f64,
}

impl Record {
    pub fn note(&mut self, was_right: bool) {
        self.right = self.right * MEMORY + f64::from(u8::from(was_right));
        self.made = self.made * MEMORY + 1.0;
    }

    /// How many guesses in a row are still likely enough to be all right.
    pub fn depth(&self) -> usize {
        let chance = (self.right + 1.0) / (self.made + 2.0);
        (LEAST_CHANCE.ln() / chance.ln()) as usize
    }
}
