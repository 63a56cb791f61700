//! A loaded graph. Its kernels are recorded when a bucket first occurs, and replayed from then on.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use baton_gpu::{Bucket, Kernel, Work, profile::Timed, residency::IDLE};
use baton_ir::{BackendError, Batch, Bytes, Capacity, Graph, Program, Readback, WeightSource};

use crate::{
    Vulkan,
    arena::Arena,
    driver::{CommandBuffer, Commands, Timestamps},
    exchange::Exchange,
    launch::{self, Step},
    recording::record,
    residency,
    upload::upload,
};

pub(crate) struct Replayer {
    /// First, since it must be dropped before all that its commands use.
    commands: Commands,
    recorded: HashMap<Bucket, Vec<CommandBuffer>>,
    exchange: Exchange,
    arena: Arena,
    vulkan: Vulkan,
    graph: Graph,
    capacity: Capacity,
    last_step: Instant,
}

impl Replayer {
    /// Compiles what the graph can need, so that no request waits for a compiler.
    pub fn load(
        vulkan: &Vulkan,
        graph: &Graph,
        capacity: &Capacity,
        weights: &dyn WeightSource,
    ) -> Result<Replayer, BackendError> {
        let gpu = &vulkan.gpu;
        gpu.check()?;
        let arena = Arena::allocate(gpu, graph, capacity, &vulkan.device.layout)?;
        let commands = Commands::new(gpu)?;
        let mut replayer = Replayer {
            exchange: Exchange::new(gpu, graph, &arena, &commands)?,
            commands,
            recorded: HashMap::new(),
            arena,
            vulkan: vulkan.clone(),
            graph: graph.clone(),
            capacity: capacity.clone(),
            last_step: Instant::now(),
        };
        for step in Bucket::representatives(capacity).into_iter().flat_map(|bucket| replayer.steps(bucket)) {
            step.launches.iter().try_for_each(|launch| vulkan.pipelines.get(&launch.pipeline).map(drop))?;
        }
        vulkan.pipelines.save();
        upload(gpu, graph, &mut replayer.arena, weights)?;
        residency::check(vulkan, &replayer.arena);
        Ok(replayer)
    }

    pub fn steps(&self, bucket: Bucket) -> Vec<Step> {
        launch::steps(&self.graph, &self.arena, bucket, self.vulkan.tuning.of(bucket.class()))
    }
}

impl Timed for Replayer {
    fn time_again(&mut self, bucket: Bucket) -> Result<Vec<(Kernel, Work, Duration)>, BackendError> {
        let steps = self.steps(bucket);
        let timestamps = Timestamps::new(&self.vulkan.gpu, steps.len() + 1)?;
        let buffers = record(&self.vulkan, &self.commands, &steps, Some(&timestamps))?;
        self.commands.run(buffers)?;
        Ok(steps.into_iter().zip(timestamps.intervals()?).map(|(step, time)| (step.kernel, step.work, time)).collect())
    }
}

impl Program for Replayer {
    fn submit(&mut self, batch: &Batch, inputs: &[&[f32]], _: Readback) -> Result<(), BackendError> {
        batch.check(&self.graph, &self.capacity, inputs)?;
        self.vulkan.gpu.check()?;
        if self.last_step.elapsed() > IDLE {
            residency::check(&self.vulkan, &self.arena);
        }
        let bucket = Bucket::of(batch);
        if !self.recorded.contains_key(&bucket) {
            let buffers = record(&self.vulkan, &self.commands, &self.steps(bucket), None)?;
            self.recorded.insert(bucket, buffers);
        }
        self.exchange.write(&self.graph, &mut self.arena, batch, inputs);
        let [before, after] = self.exchange.record(&self.graph, &self.arena, &batch.copies, &self.commands)?;
        self.commands.run(before.into_iter().chain(self.recorded[&bucket].iter().copied()).chain(after))?;
        self.last_step = Instant::now();
        Ok(())
    }

    fn output(&self, index: usize) -> &[f32] {
        self.exchange.output(&self.arena, index)
    }

    fn allocated(&self) -> Bytes {
        self.arena.allocated()
    }
}
