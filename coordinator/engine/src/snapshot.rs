//! Takes the snapshot that `status.rs` describes.

use std::time::SystemTime;

use baton_proto::cluster::{self, Loaded};

use crate::{
    Activity, DeviceStatus, Draft, ExpertsStatus, LeftOutStatus, LinkSpeed, LinkStatus, ModelStatus, PlanStatus,
    Progress, Rates, StageStatus, Status, VERSION, WorkerStatus,
    engine::Parts,
    fleet::{Member, Path, availability_name},
    lock,
    observe::describe_work,
    registry::{Pin, Record},
};

pub(crate) fn status(Parts { fleet, registry, .. }: &Parts) -> Status {
    let records = registry.records();
    let is_waiting =
        |pin: &Pin| !pin.stopped && records.iter().all(|(record, _)| record.model.name() != pin.entry.name);
    let loaded = records.iter().map(|(record, retired)| model_status(record, *retired));
    let mut models: Vec<_> = loaded.chain(registry.pins().into_iter().filter(is_waiting).map(waiting)).collect();
    let mut status = Status {
        version: VERSION.into(),
        workers: fleet.members().iter().map(|member| worker_status(member, &models)).collect(),
        links: fleet.links().known().iter().filter_map(|([a, b], path)| link_status([a, b], path)).collect(),
        models: Vec::new(),
    };
    for (model, (record, _)) in models.iter_mut().zip(&records) {
        let row_bytes = record.model.weights.info().width as u64 * if record.wish.wire_f16 { 2 } else { 4 };
        describe_work(&mut model.plan.stages, &lock(&record.live).work, row_bytes, &status);
    }
    status.models = models;
    status
}

pub(crate) fn model_status(record: &Record, retired: bool) -> ModelStatus {
    let reason = lock(&record.live).trouble.clone();
    let state = match *record.progress.borrow() {
        _ if retired => "stopping",
        _ if reason.is_some() => "waiting",
        Progress::Pending | Progress::Working { .. } => "loading",
        Progress::Ready => "ready",
        Progress::Ended(_) => "stopping",
    };
    let expires = record.expires().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let live = lock(&record.live);
    ModelStatus {
        name: record.model.name().into(),
        state: state.into(),
        reason,
        expires: expires.map(|time| time.as_secs()),
        plan: plan_status(&live.placement.draft, &live.loads),
        measured: live.measured,
        activity: live.activity,
    }
}

fn waiting(pin: Pin) -> ModelStatus {
    ModelStatus {
        name: pin.entry.name,
        state: "waiting".into(),
        reason: pin.problem.map(|problem| problem.to_string()),
        expires: None,
        plan: PlanStatus::default(),
        measured: Rates::default(),
        activity: Activity::default(),
    }
}

pub(crate) fn plan_status(Draft { plan, cluster }: &Draft, loads: &[Loaded]) -> PlanStatus {
    let replicas = plan.replicas.iter().enumerate();
    let stages = replicas.flat_map(|(index, replica)| replica.stages.iter().map(move |stage| (index, stage)));
    let stages = stages.enumerate().map(|(index, (replica, stage))| {
        let device = &cluster.devices[stage.device];
        let experts = stage.hosted.as_ref().map(|hosted| ExpertsStatus {
            device: cluster.devices[hosted.device].id.clone(),
            layers: [hosted.layers.start, hosted.layers.end],
            bytes: hosted.footprint.total().0,
            streamed_from: hosted.offload.streamed_from,
        });
        let hosted = experts.as_ref().map_or(0, |experts| experts.bytes);
        StageStatus {
            experts,
            replica,
            worker: device.worker.clone(),
            device: device.id.clone(),
            backend: device.kind.name().into(),
            description: device.description.clone(),
            layers: [stage.layers.start, stage.layers.end],
            bytes: stage.footprint.total().0,
            cache_bytes: stage.footprint.cache.0,
            allocated: loads.get(index).map(|load| load.allocated.saturating_sub(hosted)),
            fetched: loads.get(index).map(|load| load.fetched),
            work: None,
        }
    });
    let left_out = plan.left_out.iter().map(|out| {
        let device = &cluster.devices[out.device];
        LeftOutStatus { worker: device.worker.clone(), device: device.id.clone(), reason: out.reason.clone() }
    });
    let predicted = plan.predicted();
    PlanStatus {
        context: plan.capacity.context,
        kv: plan.kv.name().into(),
        batch_size: plan.batch_size,
        stages: stages.collect(),
        predicted: Rates { prefill: predicted.map(|rates| rates.prefill), decode: predicted.map(|rates| rates.decode) },
        left_out: left_out.collect(),
    }
}

fn worker_status(member: &Member, models: &[ModelStatus]) -> WorkerStatus {
    let device = |device: cluster::Device| {
        let stages = models.iter().flat_map(|model| &model.plan.stages);
        let loaded = stages.filter(|stage| stage.worker == member.name && stage.allocated.is_some());
        let held = loaded.map(|stage| match &stage.experts {
            Some(experts) if experts.device == device.id => experts.bytes,
            _ => stage.allocated.filter(|_| stage.device == device.id).unwrap_or(0),
        });
        let fastest =
            |rate: fn(&cluster::speed::Matmul) -> f64| device.speed.as_ref()?.matmul.iter().map(rate).reduce(f64::max);
        DeviceStatus {
            usable: device.unusable.is_none(),
            memory: device.limit,
            allocated: held.sum(),
            bandwidth: fastest(|matmul| matmul.bytes_per_second),
            matmul_rate: fastest(|matmul| matmul.ops_per_second),
            name: device.id,
            backend: device.backend,
            description: device.description,
            reason: device.unusable,
        }
    };
    WorkerStatus {
        name: member.name.clone(),
        version: member.hello.version.clone(),
        state: availability_name(member.availability()).into(),
        link: member.link().map(link_speed),
        devices: member.report().devices.into_iter().map(device).collect(),
    }
}

fn link_status(ends: [&Member; 2], path: &Path) -> Option<LinkStatus> {
    let (kind, detail) = match path {
        Path::Direct { address, .. } => ("direct", address),
        Path::Relayed { reason } => ("relayed", reason),
        Path::Session => return None,
    };
    let between = ends.map(|end| end.name.clone());
    Some(LinkStatus { between, path: kind.into(), detail: detail.clone(), speed: link_speed(path.speed(ends)?) })
}

fn link_speed(speed: baton_proto::LinkSpeed) -> LinkSpeed {
    LinkSpeed { latency: speed.latency_seconds, bandwidth: speed.bytes_per_second }
}
