//! The generations that one HTTP request started, read as one.

use baton_engine::{Choice, Engine, Event, Generation, Request};

use super::Totals;
use crate::fault::Result;

/// They all run at once, and are read in turn. Their choices are numbered through.
pub(crate) struct Run {
    /// Each with the number of its first choice.
    generations: Vec<(usize, Generation)>,
    current: usize,
}

impl Run {
    pub async fn start(engine: &Engine, requests: impl IntoIterator<Item = Request>) -> Result<Run> {
        let (mut generations, mut first) = (Vec::new(), 0);
        for request in requests {
            let choices = request.choices;
            generations.push((first, engine.generate(request).await?));
            first += choices;
        }
        Ok(Run { generations, current: 0 })
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        loop {
            let (first, generation) = self.generations.get_mut(self.current)?;
            match generation.next().await {
                Some(Ok(mut event)) => {
                    let (Event::Output { choice, .. } | Event::Finished { choice, .. }) = &mut event;
                    *choice += *first;
                    return Some(Ok(event));
                }
                Some(Err(error)) => return Some(Err(error.into())),
                None => self.current += 1,
            }
        }
    }

    pub fn prompt_tokens(&self) -> Vec<u32> {
        self.generations.iter().flat_map(|(_, generation)| generation.prompt_tokens()).copied().collect()
    }

    /// The timings are the last generation's.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for (_, generation) in &self.generations {
            let usage = generation.usage();
            totals.usage.prompt += usage.prompt;
            totals.usage.cached += usage.cached;
            totals.usage.completion += usage.completion;
            totals.timings = generation.timings();
        }
        totals
    }
}

/// Each choice's events, put together.
pub(crate) fn choices(events: &[Event]) -> Vec<Choice> {
    let count = events.iter().map(|event| event.choice() + 1).max().unwrap_or(0);
    let mut choices = vec![Choice::default(); count];
    events.iter().for_each(|event| choices[event.choice()].absorb(event));
    choices
}
