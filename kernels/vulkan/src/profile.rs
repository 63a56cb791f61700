//! Times each kernel, for every weight and cache type, and the memory that it is held against.

use std::time::Duration;

use baton_gpu::{Bucket, Kernel, MATVEC_ROWS, Source, StepClass, TILE_ROWS};
use baton_ir::{BackendError, Bytes, DType, Program};

use crate::{
    Vulkan,
    budget::Purpose,
    driver::{Buffer, Commands, Timestamps},
    launch::Step,
    workload::Workload,
};

/// More than the largest last-level cache of any card.
const STREAMED: Bytes = Bytes::mib(256);
const REPEATS: usize = 3;
/// What a software device can afford. It runs the same kernels as a long prompt.
const SOFTWARE_PROMPT_ROWS: usize = 2 * TILE_ROWS;

pub struct Profile {
    /// Bytes read and written a second by a plain copy.
    pub bandwidth: f64,
    /// Positions that each attention reads.
    pub context: usize,
    pub kernels: Vec<KernelTiming>,
}

/// The totals of all dispatches of one kernel in steps of one size.
pub struct KernelTiming {
    pub name: String,
    pub rows: usize,
    pub dispatches: u32,
    pub time: Duration,
    pub bytes: f64,
    pub operations: f64,
}

pub(crate) fn measure(vulkan: &Vulkan) -> Result<Profile, BackendError> {
    let is_software = vulkan.gpu.adapter.is_software;
    let base = if is_software { Workload::TINY } else { Workload::TYPICAL };
    let streamed = if is_software { Bytes(1) } else { STREAMED };
    let mut profile = Profile { bandwidth: bandwidth(vulkan)?, context: base.context, kernels: Vec::new() };
    let prompt_rows = if is_software { SOFTWARE_PROMPT_ROWS } else { StepClass::Prompt.typical_rows() };
    for (dtype, cache) in DType::ALL.into_iter().zip(DType::CACHE.into_iter().cycle()) {
        let layer = Workload { dtype, cache, ..base };
        let bytes: Bytes = layer.graph().weights.iter().map(|weight| weight.bytes()).sum();
        let workload = Workload { layers: streamed.0.div_ceil(bytes.0) as usize, ..layer };
        let mut program = workload.warm_up(vulkan, prompt_rows)?;
        for rows in [1, MATVEC_ROWS, prompt_rows] {
            let batch = workload.batch(rows);
            program.run(&batch, &[])?;
            let steps = program.steps(Bucket::of(&batch));
            for _ in 0..if is_software { 1 } else { REPEATS } {
                let times = program.time_again(&steps)?;
                steps.iter().zip(times).for_each(|(step, time)| profile.add(step, rows, time));
            }
        }
    }
    profile.kernels.sort_by(|a, b| (a.rows, &a.name).cmp(&(b.rows, &b.name)));
    Ok(profile)
}

impl Profile {
    fn add(&mut self, step: &Step, rows: usize, time: Duration) {
        let name = name(step);
        let nth = self.kernels.iter().position(|known| known.name == name && known.rows == rows).unwrap_or_else(|| {
            self.kernels.push(KernelTiming {
                name,
                rows,
                dispatches: 0,
                time: Duration::ZERO,
                bytes: 0.0,
                operations: 0.0,
            });
            self.kernels.len() - 1
        });
        let kernel = &mut self.kernels[nth];
        kernel.dispatches += 1;
        kernel.time += time;
        kernel.bytes += step.work.bytes;
        kernel.operations += step.work.operations;
    }
}

fn name(step: &Step) -> String {
    let dtype = step.launches[0].pipeline.dtype;
    match step.kernel {
        Kernel::Embed { .. } => format!("embed {dtype}"),
        Kernel::Matmul { .. } => format!("matmul {dtype}"),
        Kernel::Heads { .. } => format!("rotary, cache write {dtype}"),
        Kernel::Attention { .. } => format!("attention {dtype}"),
        Kernel::Rowwise { source, prepares, .. } => {
            let op = match source {
                Source::Itself => "copy",
                Source::Norm(..) => "norm",
                Source::Gated { .. } => "activation",
                Source::Add(..) => "add",
                Source::Select(_) => "select",
                Source::Merge { .. } => "merge",
            };
            format!("{op}{}", if prepares.is_some() { ", rounding" } else { "" })
        }
    }
}

/// The best of a few copies from one half of a buffer to the other.
fn bandwidth(vulkan: &Vulkan) -> Result<f64, BackendError> {
    let gpu = &vulkan.gpu;
    let half = STREAMED.0.min(gpu.adapter.largest_allocation / 2) as usize;
    let (buffer, timestamps) = (Buffer::new(gpu, 2 * half, Purpose::Work)?, Timestamps::new(gpu, REPEATS + 1)?);
    let mut commands = Commands::new(gpu)?;
    let copies = commands.allocate()?;
    let side = |nth: usize| buffer.whole().part(nth % 2 * half, half);
    let to_and_fro = (0..REPEATS).map(|nth| (side(nth), side(nth + 1)));
    commands.record(copies, |recorder| recorder.timed_copies(to_and_fro, &timestamps))?;
    commands.run([copies])?;
    let shortest = timestamps.intervals()?.into_iter().min().unwrap_or_default();
    Ok(2.0 * half as f64 / shortest.as_secs_f64())
}
