//! Watches the cluster for a reason to move a running model, and fetches its tensors ahead of a move or a fault.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use baton_ir::{Bytes, PAGE_TOKENS};
use baton_planner::{Proposal, Replanner, Verdict};
use baton_proto::cluster::Availability;
use baton_weights::Extents;
use tokio::{sync::mpsc, task::JoinSet};

use super::{mending, moving::Move, standby};
use crate::{
    Progress, Result, engine::Parts, error::blocking, lock, pipeline::Tensors, placement::Placement, progress::Meter,
    registry::Record, survey::Survey,
};

/// How often a better plan is looked at again while it is under consideration.
const CONSIDERING: Duration = Duration::from_secs(2);
/// How often otherwise, for what changes without notice: free memory, and a slow spell being forgotten.
const AT_REST: Duration = Duration::from_secs(60);
/// A longer context is worth a move to a plan that costs up to this many times as much.
const CONTEXT_PRICE: f64 = 1.25;

pub(super) struct Advisor {
    parts: Arc<Parts>,
    record: Arc<Record>,
    extents: Arc<Extents>,
    replanner: Replanner,
    /// The sessions and layers that were last fetched ahead.
    prefetched: Vec<(u64, Range<usize>)>,
    /// The sessions and stages that idle workers were last told to prepare for, and the task that supplies them.
    standby: (Vec<(u64, String)>, JoinSet<()>),
    moves: mpsc::Sender<Move>,
}

impl Advisor {
    pub fn new(parts: Arc<Parts>, record: Arc<Record>, extents: Arc<Extents>, moves: mpsc::Sender<Move>) -> Advisor {
        Advisor {
            parts,
            record,
            extents,
            replanner: Replanner::default(),
            prefetched: Vec::new(),
            standby: Default::default(),
            moves,
        }
    }

    /// Runs until it is aborted.
    pub async fn run(mut self) {
        let (mut workers, mut models) = (self.parts.fleet.changes(), self.parts.registry.changes.subscribe());
        loop {
            let is_serving = *self.record.progress.borrow() == Progress::Ready;
            if !is_serving {
                // A load needs the bandwidth more.
                self.standby = Default::default();
            }
            let pause = if is_serving { self.look().await } else { AT_REST };
            tokio::select! {
                _ = workers.changed() => {}
                _ = models.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Acts on the cluster as it is, and returns how soon to look again.
    async fn look(&mut self) -> Duration {
        let current = self.record.placement();
        let is_draining = |availability| availability == Availability::Draining;
        let leaving = current.stages().map(|(_, site)| &site.member).find(|member| is_draining(member.availability()));
        let survey = Arc::new(Survey::for_model(&self.parts, &self.record.model).await);
        if let Some(member) = leaving {
            let change = Move::forced(format!("worker {member} is leaving"));
            match self.work_out(&survey, |parts, survey, own| mending::forced(&parts.registry, survey, own)).await {
                Ok(candidate) => self.move_to(&candidate, &current, change).await,
                Err(_) => self.parts.registry.retire(&self.record),
            }
            return AT_REST;
        }
        self.prepare_idle_workers(&survey).await;
        let candidate =
            self.work_out(&survey, |parts, survey, own| mending::best(&parts.registry, survey, own, &own.wish)).await;
        let Some((candidate, proposal)) = candidate.ok().and_then(|new| self.propose(&current, &new).map(|p| (new, p)))
        else {
            return AT_REST;
        };
        match self.replanner.consider(Instant::now(), &proposal) {
            Verdict::Stay => return AT_REST,
            Verdict::Wait => {}
            Verdict::Prepare => _ = self.prefetch(&candidate).await,
            Verdict::Move => {
                let gain = proposal.current_cost / proposal.candidate_cost;
                let faster = || format!("another plan is {gain:.1} times as fast");
                let reason = self.other_gain(&current, &candidate).unwrap_or_else(faster);
                self.move_to(&candidate, &current, Move { reason, is_chosen: true }).await;
            }
        }
        CONSIDERING
    }

    /// Plans away from the threads that pass tokens on.
    async fn work_out<T: Send + 'static>(
        &self,
        survey: &Arc<Survey>,
        plan: fn(&Parts, &Survey, &Arc<Record>) -> Result<T>,
    ) -> Result<T> {
        let (parts, survey, record) = (self.parts.clone(), survey.clone(), self.record.clone());
        blocking(move || plan(&parts, &survey, &record)).await
    }

    async fn prepare_idle_workers(&mut self, survey: &Arc<Survey>) {
        let specs = self.work_out(survey, standby::stages).await.unwrap_or_default();
        let stages: Vec<_> = specs.iter().map(|spec| (spec.member.session, spec.title.clone())).collect();
        if stages == self.standby.0 {
            return;
        }
        self.standby = (stages, JoinSet::new());
        let (parts, extents) = (self.parts.clone(), self.extents.clone());
        self.standby.1.spawn(async move {
            let tensors = Tensors { extents: &extents, cache: parts.config.home.cache(), meter: &Meter::default() };
            for spec in specs {
                match tensors.prefetch(std::slice::from_ref(&spec)).await {
                    Ok(()) => tracing::info!("worker {} stands by with {}", spec.member, spec.title),
                    Err(error) => tracing::warn!("{} could not be fetched ahead: {error}", spec.title),
                }
            }
        });
    }

    /// What a move would gain and cost. A shorter context is never worth one.
    fn propose(&self, current: &Placement, candidate: &Placement) -> Option<Proposal> {
        if candidate.context() < current.context() {
            return None;
        }
        let current_cost = match self.other_gain(current, candidate) {
            Some(_) => f64::INFINITY,
            None => candidate.cost_of(current, &self.record.model, &self.record.wish)?,
        };
        let fetching = || candidate.stages().filter(|(_, site)| !site.member.maps_files());
        let lacking = fetching().map(|(stage, site)| {
            let held = current.stages().filter(|(_, old)| old.member.session == site.member.session);
            let kept: usize =
                held.map(|(old, _)| old.layers.clone().filter(|layer| stage.layers.contains(layer)).count()).sum();
            Bytes(stage.weights().0 / stage.layers.len() as u64 * stage.layers.len().saturating_sub(kept) as u64)
        });
        let slowest_link = fetching().filter_map(|(_, site)| site.member.link()).map(|link| link.bytes_per_second);
        let activity = lock(&self.record.live).activity;
        // Of the idle pages, few would be asked for again: at most one conversation's are counted.
        let lost_tokens =
            activity.pages.used * PAGE_TOKENS + (activity.pages.cached * PAGE_TOKENS).min(current.context());
        Some(Proposal {
            current_cost,
            candidate_cost: candidate.draft.plan.cost,
            transfer: lacking.sum(),
            transfer_bytes_per_second: slowest_link.fold(f64::INFINITY, f64::min),
            lost_tokens,
            prefill_tokens_per_second: candidate.draft.plan.predicted()?.prefill,
            quiet: activity.running + activity.waiting == 0,
        })
    }

    async fn move_to(&mut self, candidate: &Placement, current: &Arc<Placement>, change: Move) {
        match self.prefetch(candidate).await {
            // A fault may have moved the model meanwhile.
            Ok(()) if Arc::ptr_eq(current, &self.record.placement()) => _ = self.moves.try_send(change),
            Ok(()) => {}
            Err(error) => tracing::warn!("{} stays where it is: {error}", self.record.model.name()),
        }
        self.replanner.moved(Instant::now());
    }

    /// What makes a move worthwhile though it is no faster.
    fn other_gain(&self, current: &Placement, candidate: &Placement) -> Option<String> {
        if let Some(site) = candidate.gains_required(current) {
            return Some(format!("{}/{} is to take part", site.member.name, site.device));
        }
        let affordable = CONTEXT_PRICE * candidate.cost_of(current, &self.record.model, &self.record.wish)?;
        let gains_context = candidate.context() > current.context() && candidate.draft.plan.cost <= affordable;
        gains_context.then(|| format!("a context of {} now fits", candidate.context()))
    }

    /// A worker hashes what it has already, so the same stages are not asked for twice in a row.
    async fn prefetch(&mut self, candidate: &Placement) -> Result<()> {
        let stages: Vec<_> =
            candidate.stages().map(|(stage, site)| (site.member.session, stage.layers.clone())).collect();
        if stages != self.prefetched {
            let (cache, meter) = (self.parts.config.home.cache(), &Meter::default());
            let specs = candidate.specs(&self.record.model)?.concat();
            Tensors { extents: &self.extents, cache, meter }.prefetch(&specs).await?;
            self.prefetched = stages;
        }
        Ok(())
    }
}
