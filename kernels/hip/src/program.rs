//! A loaded graph. Its kernels are recorded when a bucket first occurs, and replayed from then on.

use std::time::{Duration, Instant};

use baton_gpu::{
    Bucket, Dispatch, Kernel, Places, Room, Slice, StepClass, Work, profile::Timed, residency::IDLE, upload,
};
use baton_ir::{BackendError, Batch, Bytes, Capacity, Graph, Program, Readback, WeightSource};

use crate::{
    Hip,
    driver::{Buffer, Call, Range, Recording, Stream},
    exchange::{Exchange, Stage},
    launch::{self, Launch},
    timing,
};

/// Graphs take some of the card's memory, for which a plan leaves only the driver's headroom.
const MOST_BUCKETS: usize = 48;

pub(crate) struct Replayer {
    /// First, since it must be dropped before all that its work uses.
    stream: Stream,
    /// The one that was last used comes first.
    recorded: Vec<(Bucket, Vec<Recording>)>,
    exchange: Exchange,
    pub places: Places<Range>,
    _allocations: Vec<Buffer>,
    hip: Hip,
    graph: Graph,
    capacity: Capacity,
    last_step: Instant,
}

impl Replayer {
    pub fn load(
        hip: &Hip,
        graph: &Graph,
        capacity: &Capacity,
        weights: &dyn WeightSource,
    ) -> Result<Replayer, BackendError> {
        let (gpu, mut allocations) = (&hip.gpu, Vec::new());
        let stream = Stream::new(gpu)?;
        let room = Room { free: gpu.memory().free, largest_allocation: usize::MAX, keeps_outputs_apart: false };
        let places = Places::allocate(graph, capacity, &hip.device.layout, room, |len, _| {
            allocations.push(Buffer::new(gpu, len)?);
            Ok(allocations[allocations.len() - 1].whole())
        })?;
        upload::fill_through_stages(graph, &places, weights, |len| Stage::new(gpu, len))?;
        let mut replayer = Replayer {
            stream,
            recorded: Vec::new(),
            exchange: Exchange::new(gpu, graph, &places)?,
            places,
            _allocations: allocations,
            hip: hip.clone(),
            graph: graph.clone(),
            capacity: capacity.clone(),
            last_step: Instant::now(),
        };
        timing::check_residency(hip, &mut replayer.stream, &replayer.places);
        Ok(replayer)
    }

    pub fn launches(&self, bucket: Bucket) -> Vec<(Dispatch, Launch)> {
        launch::launches(&self.graph, &self.places, bucket, self.hip.tuning.of(bucket.class()))
    }

    /// Puts the bucket's recordings first. The stream must be idle, since others may be dropped.
    fn prepare(&mut self, bucket: Bucket) -> Result<(), BackendError> {
        if let Some(index) = self.recorded.iter().position(|(known, _)| *known == bucket) {
            self.recorded[..=index].rotate_right(1);
            return Ok(());
        }
        self.recorded.truncate(MOST_BUCKETS - 1);
        let record = |calls| match bucket.class() {
            // Its kernels take far longer than their launches.
            StepClass::Prompt => Recording::plain(calls),
            StepClass::Decode | StepClass::Batch => Recording::as_graph(&self.hip.gpu, calls),
        };
        let recordings = self.submissions(&self.launches(bucket))?.into_iter().map(record).collect();
        self.recorded.insert(0, (bucket, recordings));
        Ok(())
    }

    /// The calls of each submission.
    pub fn submissions(&self, launches: &[(Dispatch, Launch)]) -> Result<Vec<Vec<Call>>, BackendError> {
        let grids = launches.iter().map(|(dispatch, launch)| (dispatch.work, vec![launch.grid]));
        let call = |slice: Slice| self.hip.module.call(&launches[slice.dispatch].1, slice);
        self.hip.pacer.submissions(grids).into_iter().map(|slices| slices.into_iter().map(call).collect()).collect()
    }
}

impl Timed for Replayer {
    fn time_again(&mut self, bucket: Bucket) -> Result<Vec<(Kernel, Work, Duration)>, BackendError> {
        let launches = self.launches(bucket);
        let each: Vec<_> = launches.chunks(1).map(|one| self.submissions(one)).collect::<Result<_, _>>()?;
        let times = self.stream.time_each(each, |stream, submissions| {
            submissions.into_iter().try_for_each(|calls| stream.submit(&mut Recording::plain(calls)))
        })?;
        Ok(launches.into_iter().zip(times).map(|((each, _), time)| (each.kernel, each.work, time)).collect())
    }
}

impl Program for Replayer {
    fn submit(&mut self, batch: &Batch, inputs: &[&[f32]], _: Readback) -> Result<(), BackendError> {
        batch.check(&self.graph, &self.capacity, inputs)?;
        if self.last_step.elapsed() > IDLE {
            timing::check_residency(&self.hip, &mut self.stream, &self.places);
        }
        self.prepare(Bucket::of(batch))?;
        self.exchange.send(&mut self.stream, &self.graph, batch, inputs)?;
        for copy in batch.copies.iter().filter(|copy| copy.from != copy.to) {
            for pool in self.places.pools(&self.graph, copy.group) {
                self.stream.copy(pool.units(copy.from.0 as usize, 1), pool.units(copy.to.0 as usize, 1))?;
            }
        }
        self.recorded[0].1.iter_mut().try_for_each(|each| self.stream.submit(each))?;
        self.exchange.receive(&mut self.stream, &self.graph, batch)?;
        self.last_step = Instant::now();
        Ok(())
    }

    fn output(&self, index: usize) -> &[f32] {
        self.exchange.output(index)
    }

    fn allocated(&self) -> Bytes {
        self.places.allocated()
    }
}
