//! A handle on a model that is loaded or loading, through which jobs reach its runner.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use baton_text::{Extent, Length};
use baton_weights::ModelInfo;
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};

use crate::{
    Error, ModelStatus, Progress, Result, Scope,
    error::blocking,
    observe::{Ancestry, JobTrace},
    registry::Record,
    runner::{Draw, Submission, Task, Update, Updates},
    scheduler::Sharing,
    snapshot,
};

/// A prompt that is too long by up to this many tokens is still told its exact length.
const COUNTED_EXCESS: usize = 1 << 16;

/// The model stays loaded while any handle on it is held.
#[derive(Clone)]
pub struct Handle {
    pub(crate) record: Arc<Record>,
    pub(crate) inbox: mpsc::UnboundedSender<Vec<Submission>>,
    /// Of the request that it was taken for. Other jobs, such as a draft model's, are neither traced nor counted.
    pub(crate) ancestry: Option<Ancestry>,
    /// Of the jobs that go through it.
    pub(crate) sharing: Sharing,
}

/// One timed run of the benchmark: each prompt is read, and then continued greedily whatever it says.
#[derive(Clone, Debug)]
pub struct Trial {
    pub prompts: Vec<Vec<u32>>,
    /// This many tokens of each prompt are put in the cache before the clock starts. No others come from there.
    pub depth: usize,
    pub new_tokens: usize,
}

impl Handle {
    pub(crate) fn new(record: Arc<Record>, inbox: mpsc::UnboundedSender<Vec<Submission>>) -> Handle {
        Handle { record, inbox, ancestry: None, sharing: Sharing::default() }
    }

    /// For a client's request, which must learn nothing of other scopes' prompts and little of its own scope's.
    pub(crate) fn scoped(self, scope: Scope) -> Handle {
        Handle { sharing: Sharing { scope, whole_pages: true }, ..self }
    }

    /// How much of a prompt is worth tokenizing.
    pub(crate) fn extent(&self) -> Extent {
        Extent::UpTo(self.context() + COUNTED_EXCESS)
    }

    pub fn info(&self) -> &ModelInfo {
        self.record.model.weights.info()
    }

    /// The longest sequence.
    pub fn context(&self) -> usize {
        self.record.placement().context()
    }

    pub fn status(&self) -> ModelStatus {
        snapshot::model_status(&self.record, false)
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.record.progress.subscribe()
    }

    /// Waits for the loading to end.
    pub async fn ready(&self) -> Result<()> {
        self.record.ready().await
    }

    /// Builds the tokenizer now, so that it is done while the workers load, and holds any draft model to it.
    pub async fn prepare_text(&self) -> Result<()> {
        let model = self.record.model.clone();
        blocking(move || model.tokenizer().and_then(|_| model.check_drafting())).await
    }

    /// Shows `visit` the logits of every position of `tokens`, some whole rows at a time. Nothing cached is used.
    pub async fn logits<E: From<Error>>(
        &self,
        tokens: Vec<u32>,
        mut visit: impl FnMut(&[f32]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.record.model.check_tokens(&tokens)?;
        self.check_room(tokens.len(), 0)?;
        for mut updates in self.submit([(tokens, Task::Logits)], 0, &self.take_place()?)? {
            while let Some(update) = updates.recv().await {
                if let Update::Values(rows) = update? {
                    visit(&rows)?;
                }
            }
        }
        Ok(())
    }

    /// How long a trial takes, from handing it over to its last token.
    pub async fn time(&self, Trial { prompts, depth, new_tokens }: Trial) -> Result<Duration> {
        prompts.iter().try_for_each(|prompt| self.check_room(prompt.len(), new_tokens))?;
        let draw = Draw::greedy(new_tokens);
        let contexts =
            prompts.iter().filter(|_| depth > 0).map(|prompt| (prompt[..depth].to_vec(), Task::Hidden { rows: 1 }));
        for mut updates in self.submit(contexts, depth, &self.take_place()?)? {
            while updates.recv().await.transpose()?.is_some() {}
        }
        let jobs = prompts.into_iter().map(|prompt| (prompt, Task::Draw(Box::new(draw.clone()))));
        let began = Instant::now();
        for mut updates in self.submit(jobs, depth, &self.take_place()?)? {
            while let Some(update) = updates.recv().await {
                if matches!(update?, Update::Started { reused, .. } if reused != depth) {
                    return Err(Error::invalid(
                        "the cache can't hold every stream's depth\nhelp: raise --cache-tokens",
                    ));
                }
            }
        }
        Ok(began.elapsed())
    }

    /// A place in the model's queue.
    pub(crate) fn take_place(&self) -> Result<Arc<OwnedSemaphorePermit>> {
        let busy = |_| Error::Busy { model: self.record.model.name().into(), requests: self.record.places };
        self.record.queue.clone().try_acquire_owned().map(Arc::new).map_err(busy)
    }

    /// Refuses a prompt that is empty, or leaves no room for `reply` tokens.
    pub(crate) fn check_room(&self, prompt: usize, reply: usize) -> Result<()> {
        match prompt {
            0 => Err(Error::invalid("the prompt is empty")),
            _ if prompt + reply > self.context() => Err(self.record.context_full(Length::Exactly(prompt))),
            _ => Ok(()),
        }
    }

    /// Queues jobs, which reach the scheduler together.
    pub(crate) fn submit(
        &self,
        jobs: impl IntoIterator<Item = (Vec<u32>, Task)>,
        reusable: usize,
        place: &Arc<OwnedSemaphorePermit>,
    ) -> Result<Vec<Updates>> {
        let trace = || self.ancestry.clone().map(|ancestry| JobTrace::new(self.record.model.name(), ancestry));
        let jobs = jobs.into_iter().map(|(tokens, task)| {
            let drafter = task
                .may_guess()
                .then(|| self.record.model.drafting().start(&tokens, self.info().vocabulary, self.sharing));
            let (mut submission, updates) =
                Submission::new(tokens, task, reusable, self.sharing, place.clone(), trace());
            submission.job.drafter = drafter.flatten();
            (submission, updates)
        });
        let (submissions, updates) = jobs.unzip();
        self.inbox.send(submissions).map_err(|_| match &*self.record.progress.borrow() {
            Progress::Ended(error) => error.clone(),
            _ => Error::Unavailable(format!("{} has stopped", self.record.model.name())),
        })?;
        Ok(updates)
    }
}
