//! Records a bucket's kernels into command buffers, each a submission of bounded work.

use baton_ir::BackendError;

use crate::{
    Vulkan,
    driver::{CommandBuffer, Commands, Pipeline, Timestamps},
    launch::{Launch, Step},
};

/// Some or all of a launch's workgroups.
struct Slice<'a> {
    pipeline: Pipeline,
    launch: &'a Launch,
    first: [u32; 3],
    count: [u32; 3],
    waits: bool,
    /// How many steps have ended with it, if one has.
    ends: Option<usize>,
}

/// With `timestamps`, the start is noted and then the end of each step, and no two steps overlap.
pub(crate) fn record(
    vulkan: &Vulkan,
    commands: &Commands,
    steps: &[Step],
    timestamps: Option<&Timestamps>,
) -> Result<Vec<CommandBuffer>, BackendError> {
    let submissions = submissions(vulkan, steps)?;
    let record = |(nth, slices): (usize, &Vec<Slice>)| {
        let buffer = commands.allocate()?;
        commands.record(buffer, |recorder| {
            if nth == 0 {
                recorder.full_barrier();
                timestamps.inspect(|timestamps| recorder.timestamp(timestamps, 0));
            }
            for slice in slices {
                if slice.waits || timestamps.is_some() {
                    recorder.kernel_barrier();
                }
                recorder.dispatch(slice.pipeline, &slice.launch.arguments.0, slice.first, slice.count);
                timestamps.zip(slice.ends).inspect(|(timestamps, ended)| recorder.timestamp(timestamps, *ended));
            }
            if nth + 1 == submissions.len() {
                recorder.full_barrier();
            }
        })?;
        Ok(buffer)
    };
    submissions.iter().enumerate().map(record).collect()
}

fn submissions<'a>(vulkan: &Vulkan, steps: &'a [Step]) -> Result<Vec<Vec<Slice<'a>>>, BackendError> {
    let (mut pacer, mut done, mut current) = (vulkan.pacer, Vec::new(), Vec::new());
    for (nth, step) in steps.iter().enumerate() {
        let wanted = pacer.slices(step.work).div_ceil(step.launches.len());
        let mut slices = Vec::new();
        for launch in &step.launches {
            slices.extend(cut(vulkan, launch, wanted)?);
        }
        let count = slices.len();
        for (index, slice) in slices.into_iter().enumerate() {
            if pacer.overflows(step.work, count) {
                done.push(std::mem::take(&mut current));
            }
            current.push(Slice {
                waits: step.waits && index == 0,
                ends: (index + 1 == count).then_some(nth + 1),
                ..slice
            });
        }
    }
    done.push(current);
    Ok(done)
}

/// Into about `wanted` slices, along the longest axis.
fn cut<'a>(
    vulkan: &Vulkan,
    launch: &'a Launch,
    wanted: usize,
) -> Result<impl Iterator<Item = Slice<'a>>, BackendError> {
    let adapter = &vulkan.gpu.adapter;
    if launch.grid.iter().zip(adapter.most_workgroups).any(|(&count, most)| count > most as usize) {
        let message =
            format!("an op needs {:?} workgroups, more than {adapter} has\nhelp: use --device cpu", launch.grid);
        return Err(BackendError::Unsupported(message));
    }
    let (pipeline, grid) = (vulkan.pipelines.get(&launch.pipeline)?, launch.grid.map(|count| count as u32));
    let axis = (0..grid.len()).max_by_key(|&axis| grid[axis]).unwrap_or(0);
    let len = (launch.grid[axis] / wanted).max(1);
    Ok((0..grid[axis]).step_by(len).map(move |start| {
        let (mut first, mut count) = ([0; 3], grid);
        (first[axis], count[axis]) = (start, (len as u32).min(grid[axis] - start));
        Slice { pipeline, launch, first, count, waits: false, ends: None }
    }))
}
