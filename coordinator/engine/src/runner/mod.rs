//! The task that owns one loaded model, from loading it to unloading it.
//!
//! Workers' pages are only a cache, so every change of plan, chosen or forced, is the same: unload, plan, load, and
//! replay each sequence's tokens.

mod advisor;
mod intake;
mod job;
mod rates;
mod replica;
mod serving;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use baton_ir::Bytes;
use baton_planner::Drift;
use baton_proto::cluster::Wire;
use baton_weights::Extents;
use futures_util::future::{join_all, try_join_all};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    Error, Progress, Result, Role,
    engine::Parts,
    error::blocking,
    lock, observe,
    pipeline::{Pipeline, Tensors},
    placement::Placement,
    progress::{Meter, Phase},
    registry::Record,
    scheduler::{Limits, Scheduler},
    survey::Survey,
};
use advisor::Advisor;
use intake::Intake;
pub(crate) use job::{Draw, Submission, Task, Update, Updates, malformed};
use replica::{Replica, Watch};
use serving::Interruption;

/// A model gives up after this many faults in `FAULT_WINDOW` that no worker's leaving explains.
const MOST_FAULTS: usize = 3;
const FAULT_WINDOW: Duration = Duration::from_secs(60);

struct Runner {
    parts: Arc<Parts>,
    record: Arc<Record>,
    intake: Intake,
    replicas: Vec<Replica>,
    faults: Vec<Instant>,
}

/// Loads a model once `victims` have gone, and serves it until it is retired or can run nowhere.
pub(crate) async fn run(
    parts: Arc<Parts>,
    record: Arc<Record>,
    inbox: mpsc::UnboundedReceiver<Vec<Submission>>,
    victims: Vec<Arc<Record>>,
) {
    let mut runner = Runner { parts, record, intake: Intake::new(inbox), replicas: Vec::new(), faults: Vec::new() };
    let outcome = runner.parts.clone().while_in_charge(runner.live(victims)).await;
    runner.end(outcome).await;
}

impl Runner {
    async fn live(&mut self, mut victims: Vec<Arc<Record>>) -> Result<()> {
        let extents = self.locate().await?;
        let (advice, mut moves) = mpsc::channel(1);
        let is_server = self.parts.config.role == Role::Server;
        let mut advising = JoinSet::new();
        if is_server {
            advising.spawn(Advisor::new(self.parts.clone(), self.record.clone(), extents.clone(), advice).run());
        }
        loop {
            let interruption = match self.load(&extents, victims).await {
                Ok(true) => self.serve(&mut moves).await,
                Ok(false) => Interruption::Finished,
                Err(error) if self.has_lost_a_worker() => Interruption::Fault(error),
                Err(error) => return Err(error),
            };
            let reason = match interruption {
                Interruption::Finished => return Ok(()),
                Interruption::Move(reason) if is_server => reason,
                Interruption::Move(reason) => return Err(Error::Unavailable(reason)),
                Interruption::Fault(error) if is_server && self.may_retry() => first_line(&error),
                Interruption::Fault(error) => return Err(error),
            };
            tracing::info!("moving {}: {reason}", self.record.model.name());
            observe::note_replan(self.record.model.name());
            self.record.progress.send_replace(Progress::Pending);
            self.unload().await;
            victims = self.place_again().await.map_err(|error| Error::Unavailable(format!("{reason}, and {error}")))?;
            _ = moves.try_recv();
        }
    }

    /// Plans the model anew, and returns the models that are to make way for it.
    async fn place_again(&self) -> Result<Vec<Arc<Record>>> {
        let _placing = self.parts.registry.placing.lock().await;
        let (parts, record) = (self.parts.clone(), self.record.clone());
        // A retired model displaces none, so no two models ever wait for each other.
        let (placement, victims) = if parts.registry.is_retired(&record) {
            (replan(&parts, &record).await?, Vec::new())
        } else {
            let survey = Survey::take(&parts, &record.model.weights, &record.model.entry.settings, false).await;
            blocking(move || parts.registry.make_room(&survey, &record.model, &record.wish, Some(record.clone())))
                .await?
        };
        lock(&self.record.live).placement = Arc::new(placement);
        let others: Vec<_> = victims.into_iter().filter(|victim| !Arc::ptr_eq(victim, &self.record)).collect();
        self.parts.registry.evict(&others, self.record.model.name());
        Ok(others)
    }

    async fn locate(&self) -> Result<Arc<Extents>> {
        let (parts, model) = (self.parts.clone(), self.record.model.clone());
        let gauge = Meter::new(self.record.progress.clone()).gauge(Phase::Converting, 0);
        let report = move |done: Bytes, total: Bytes| gauge.set(done.0, total.0);
        blocking(move || Ok(Arc::new(model.weights.locate(parts.config.home.cache(), &report)?))).await
    }

    /// Loads every replica once `victims` have gone. Returns false if the model was given up meanwhile.
    async fn load(&mut self, extents: &Extents, victims: Vec<Arc<Record>>) -> Result<bool> {
        let room = join_all(victims.into_iter().map(|victim| async move { victim.ended().await }));
        if self.intake.during(room).await.is_none() {
            return Ok(false);
        }
        let (began, placement) = (Instant::now(), self.record.placement());
        let plan = &placement.draft.plan;
        for (specs, planned) in placement.specs(&self.record.model)?.into_iter().zip(&plan.replicas) {
            let scheduler = Scheduler::new(Limits {
                capacity: plan.capacity.clone(),
                groups: plan.groups.clone(),
                streams: self.record.wish.streams.div_ceil(plan.replicas.len()),
                stages: specs.len(),
                fixed_chunks: self.parts.config.settings.chunk.is_some(),
            });
            let watches = planned.stages.iter().map(|stage| Watch {
                site: placement.sites[stage.busiest_device()].clone(),
                cost: stage.cost.clone().filter(|_| self.parts.config.role == Role::Server),
                drift: Drift::default(),
            });
            let pipeline = Pipeline::connect(&self.parts.fleet, specs).await;
            self.replicas.push(Replica::new(pipeline, scheduler, placement.context(), watches.collect()));
        }
        let meter = Meter::new(self.record.progress.clone());
        let tensors = Tensors { extents, cache: self.parts.config.home.cache(), meter: &meter };
        let wire = if self.record.wish.wire_f16 { Wire::F16 } else { Wire::F32 };
        let loads = self.replicas.iter().map(|replica| replica.pipeline.load(&tensors, &plan.capacity, wire));
        let Some(loads) = self.intake.during(try_join_all(loads)).await else { return Ok(false) };
        lock(&self.record.live).loads = loads?.concat();
        observe::note_load(self.record.model.name());
        self.record.progress.send_replace(Progress::Ready);
        self.parts.registry.changes.send_replace(());
        tracing::info!("loaded {} in {:.1?}: {}", self.record.model.name(), began.elapsed(), placement.summary());
        Ok(true)
    }

    async fn unload(&mut self) {
        let mut pipelines = Vec::new();
        for replica in self.replicas.drain(..) {
            self.intake.backlog.extend(replica.scheduler.into_histories());
            pipelines.push(replica.pipeline);
        }
        join_all(pipelines.into_iter().map(Pipeline::unload)).await;
        lock(&self.record.live).loads.clear();
    }

    fn has_lost_a_worker(&self) -> bool {
        self.record.placement().stages().any(|(_, site)| !site.member.is_ready())
    }

    fn may_retry(&mut self) -> bool {
        self.faults.retain(|at| at.elapsed() < FAULT_WINDOW);
        self.faults.extend((!self.has_lost_a_worker()).then(Instant::now));
        self.faults.len() < MOST_FAULTS
    }

    /// Fails what is left before unloading, which may have to wait for a worker that has frozen.
    async fn end(mut self, outcome: Result<()>) {
        let name = self.record.model.name().to_owned();
        match &outcome {
            Ok(()) => tracing::info!("unloading {name}"),
            Err(error) => tracing::info!("{name} has stopped: {error}"),
        }
        let error = outcome.err().unwrap_or_else(|| Error::Unavailable(format!("{name} has been unloaded")));
        self.parts.registry.retire(&self.record);
        self.intake.fail_jobs(&error);
        self.unload().await;
        self.parts.registry.remove(&self.record);
        self.record.progress.send_replace(Progress::Ended(error.clone()));
        self.intake.close(&error).await;
    }
}

/// Where a loaded model would go now, counting its own memory as free.
async fn replan(parts: &Arc<Parts>, record: &Arc<Record>) -> Result<Placement> {
    let survey = Survey::take(parts, &record.model.weights, &record.model.entry.settings, false).await;
    let (parts, own) = (parts.clone(), [record.clone()]);
    blocking(move || survey.place(&own[0].model, &own[0].wish, &parts.registry.others(&own), &own)).await
}

fn first_line(error: &Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
