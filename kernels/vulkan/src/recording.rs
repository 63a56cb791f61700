//! Records a bucket's kernels into command buffers, each a submission of bounded work.

use baton_gpu::Slice;
use baton_ir::BackendError;

use crate::{
    Vulkan,
    driver::{CommandBuffer, Commands, Pipeline, Timestamps},
    launch::{Launch, Step},
};

/// With `timestamps`, the start is noted and then the end of each step, and no two steps overlap.
pub(crate) fn record(
    vulkan: &Vulkan,
    commands: &Commands,
    steps: &[Step],
    timestamps: Option<&Timestamps>,
) -> Result<Vec<CommandBuffer>, BackendError> {
    let grids = |step: &Step| (step.work, step.launches.iter().map(|launch| launch.grid).collect());
    let submissions = vulkan.pacer.submissions(steps.iter().map(grids));
    let record = |(nth, slices): (usize, &Vec<Slice>)| {
        let launch = |slice: &Slice| &steps[slice.dispatch].launches[slice.launch];
        let pipelines = slices.iter().map(|slice| pipeline(vulkan, launch(slice))).collect::<Result<Vec<_>, _>>()?;
        let buffer = commands.allocate()?;
        commands.record(buffer, |recorder| {
            if nth == 0 {
                recorder.full_barrier();
                timestamps.inspect(|timestamps| recorder.timestamp(timestamps, 0));
            }
            for (slice, pipeline) in slices.iter().zip(pipelines) {
                if (slice.begins && steps[slice.dispatch].waits) || timestamps.is_some() {
                    recorder.kernel_barrier();
                }
                recorder.dispatch(pipeline, &launch(slice).arguments.0, slice.first, slice.count);
                if let Some(timestamps) = timestamps.filter(|_| slice.ends) {
                    recorder.timestamp(timestamps, slice.dispatch + 1);
                }
            }
            if nth + 1 == submissions.len() {
                recorder.full_barrier();
            }
        })?;
        Ok(buffer)
    };
    submissions.iter().enumerate().map(record).collect()
}

fn pipeline(vulkan: &Vulkan, launch: &Launch) -> Result<Pipeline, BackendError> {
    let adapter = &vulkan.gpu.adapter;
    if launch.grid.iter().zip(adapter.most_workgroups).any(|(&count, most)| count > most as usize) {
        let message =
            format!("an op needs {:?} workgroups, more than {adapter} has\nhelp: use --device cpu", launch.grid);
        return Err(BackendError::Unsupported(message));
    }
    vulkan.pipelines.get(&launch.pipeline)
}
