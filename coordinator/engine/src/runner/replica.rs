//! One copy of a model at work: a scheduler that feeds a pipeline.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use baton_planner::{Drift, StageCost};
use baton_proto::cluster::{self, PageTable, StepResult, span_result::Outcome};

use super::{
    intake::Jobs,
    job::{Verdict, malformed},
    rates::RateMeter,
};
use crate::{
    Error, Result,
    fleet::Fleet,
    observe::StageMeter,
    pipeline::Pipeline,
    placement::Site,
    scheduler::{Part, Scheduler, SequenceId, Step},
};

/// Holds a stage to its prediction.
pub(super) struct Watch {
    pub site: Site,
    pub cost: Option<StageCost>,
    pub drift: Drift,
}

pub(super) struct Replica {
    pub pipeline: Pipeline,
    pub scheduler: Scheduler,
    pub rates: RateMeter,
    pub work: Vec<StageMeter>,
    context: usize,
    watches: Vec<Watch>,
    /// When each step in flight was sent, and its size.
    sent: VecDeque<(Instant, baton_planner::Step)>,
}

impl Replica {
    pub fn new(pipeline: Pipeline, scheduler: Scheduler, context: usize, watches: Vec<Watch>) -> Replica {
        let work = vec![StageMeter::default(); watches.len()];
        Replica { pipeline, scheduler, rates: RateMeter::default(), work, context, watches, sent: VecDeque::new() }
    }

    /// Sends steps until the pipeline is full.
    pub fn fill(&mut self, jobs: &mut Jobs) {
        while let Some(step) = self.scheduler.next_step() {
            self.sent.push_back((Instant::now(), baton_planner::Step::of(&step.batch)));
            let step = self.wire_form(step, jobs);
            self.pipeline.send(step);
        }
    }

    /// Passes on the result of the oldest step. An error means that the pipeline can't be trusted any more.
    pub fn receive(&mut self, mut result: StepResult, jobs: &mut Jobs, fleet: &Fleet) -> Result<()> {
        let parts = self.scheduler.awaited(result.step).filter(|parts| parts.len() == result.spans.len());
        let ids: Vec<SequenceId> = parts.ok_or_else(malformed)?.iter().map(|part| part.sequence).collect();
        for (id, span) in ids.into_iter().zip(&mut result.spans) {
            if let Some(Outcome::Failure(failure)) = &span.outcome {
                let error = self.blame(failure);
                self.end(id, Err(error), jobs);
            }
        }
        let busy: Vec<Duration> = result.busy_micros.iter().copied().map(Duration::from_micros).collect();
        let parts = self.scheduler.complete(busy.iter().sum());
        self.observe(&parts, &busy, fleet);
        for (part, span) in parts.iter().zip(result.spans).filter(|(part, _)| part.wanted > 0) {
            self.advance(part, span.outcome, jobs);
        }
        Ok(())
    }

    fn wire_form(&mut self, Step { id, batch, sequences }: Step, jobs: &mut Jobs) -> cluster::Step {
        let copies = batch.copies.iter().map(|copy| cluster::PageCopy {
            group: copy.group.0 as u32,
            from: copy.from.0,
            to: copy.to.0,
        });
        let spans = batch.spans.into_iter().zip(sequences).map(|(span, sequence)| {
            let table =
                |pages: Vec<baton_ir::PageId>| PageTable { pages: pages.into_iter().map(|page| page.0).collect() };
            cluster::Span {
                want: self.want(sequence, span.selected, jobs),
                trace: jobs.get_mut(&sequence).map(|job| job.trace.step(span.tokens.len())).unwrap_or_default(),
                tokens: span.tokens,
                start: span.start as u32,
                tables: span.tables.into_iter().map(table).collect(),
            }
        });
        cluster::Step { id, copies: copies.collect(), spans: spans.collect() }
    }

    fn want(&mut self, id: SequenceId, rows: usize, jobs: &mut Jobs) -> Option<cluster::span::Want> {
        let job = jobs.get_mut(&id)?;
        job.start(self.scheduler.reused(id));
        let history = self.scheduler.history(id).filter(|_| rows > 0)?;
        job.want(&history.tokens, rows).map_err(|error| self.end(id, Err(error), jobs)).ok()
    }

    fn advance(&mut self, part: &Part, outcome: Option<Outcome>, jobs: &mut Jobs) {
        let id = part.sequence;
        let (Some(job), Some(history)) = (jobs.get_mut(&id), self.scheduler.history(id)) else { return };
        let len = history.tokens.len();
        match job.accept(outcome, part.positions.end, len) {
            Ok(Verdict::Continue) => {}
            Ok(Verdict::Extend(token)) if len + 1 < self.context => self.scheduler.extend(id, token),
            Ok(Verdict::Extend(_) | Verdict::Complete) => self.end(id, Ok(()), jobs),
            Err(error) => self.end(id, Err(error), jobs),
        }
    }

    fn end(&mut self, id: SequenceId, outcome: Result<()>, jobs: &mut Jobs) {
        self.scheduler.remove(id);
        if let (Some(job), Err(error)) = (jobs.remove(&id), outcome) {
            job.fail(error);
        }
    }

    fn blame(&self, cluster::SpanFailure { stage, cause, .. }: &cluster::SpanFailure) -> Error {
        match self.pipeline.stages().get(*stage as usize) {
            Some(spec) => Error::Failed(format!(
                "stage {stage} ({}, on {}/{}): {cause}",
                spec.title, spec.member.name, spec.device
            )),
            None => malformed(),
        }
    }

    fn observe(&mut self, parts: &[Part], busy: &[Duration], fleet: &Fleet) {
        let Some((sent, size)) = self.sent.pop_front() else { return };
        self.rates.record(parts, sent, Instant::now());
        self.work.iter_mut().zip(busy).for_each(|(meter, busy)| meter.record(*busy, size.rows as usize));
        for (Watch { site, cost, drift }, busy) in self.watches.iter_mut().zip(busy) {
            let Some(cost) = cost else { continue };
            drift.record(busy.as_secs_f64(), cost.seconds(size));
            if let Some(factor) = drift.slowdown() {
                fleet.note_slowdown(&site.member, &site.device, site.slowdown * factor);
                *drift = Drift::default();
            }
        }
    }
}
