//! Times each kernel, for every weight and cache type, and the memory that it is held against.

use std::time::Duration;

use baton_ir::{BackendError, Bytes, Capacity, DType, Graph, Program, WeightSource};

use crate::{Bucket, Kernel, MATVEC_ROWS, Repeating, Rule, Source, StepClass, TILE_ROWS, Work, Workload};

/// More than the largest last-level cache of any card.
pub const STREAMED: Bytes = Bytes::mib(256);
pub const REPEATS: usize = 3;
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

/// A program that can time its kernels by the card's clock.
pub trait Timed: Program {
    /// Runs the kernels of the latest step, which was of this bucket, once more.
    fn time_again(&mut self, bucket: Bucket) -> Result<Vec<(Kernel, Work, Duration)>, BackendError>;
}

pub fn measure<P: Timed>(
    bandwidth: f64,
    is_software: bool,
    load: impl Fn(&Graph, &Capacity, &dyn WeightSource) -> Result<P, BackendError>,
) -> Result<Profile, BackendError> {
    let base = if is_software { Workload::TINY } else { Workload::TYPICAL };
    let streamed = if is_software { Bytes(1) } else { STREAMED };
    let mut profile = Profile { bandwidth, context: base.context, kernels: Vec::new() };
    let prompt_rows = if is_software { SOFTWARE_PROMPT_ROWS } else { StepClass::Prompt.typical_rows() };
    let types = DType::ALL.into_iter().zip(DType::CACHE.into_iter().cycle());
    for layer in types.map(|(dtype, cache)| Workload { dtype, cache, ..base }).chain(base.other_layers()) {
        let bytes: Bytes = layer.graph().weights.iter().map(|weight| weight.bytes()).sum();
        let read = layer.experts.map_or(bytes.0, |choice| bytes.0 * choice.chosen as u64 / choice.experts as u64);
        let workload = Workload { layers: streamed.0.div_ceil(read) as usize, ..layer };
        let graph = workload.graph();
        let mut program = load(&graph, &workload.capacity(prompt_rows), &Repeating(&graph))?;
        program.run(&workload.batch(prompt_rows), &[])?;
        for rows in [1, MATVEC_ROWS, prompt_rows] {
            let batch = workload.batch(rows);
            program.run(&batch, &[])?;
            for _ in 0..if is_software { 1 } else { REPEATS } {
                for (kernel, work, time) in program.time_again(Bucket::of(&batch))? {
                    profile.add(name(&kernel, &graph), work, rows, time);
                }
            }
        }
    }
    profile.kernels.sort_by(|a, b| (a.rows, &a.name).cmp(&(b.rows, &b.name)));
    Ok(profile)
}

impl Profile {
    fn add(&mut self, name: String, work: Work, rows: usize, time: Duration) {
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
        kernel.bytes += work.bytes;
        kernel.operations += work.operations;
    }
}

fn name(kernel: &Kernel, graph: &Graph) -> String {
    match *kernel {
        Kernel::Embed { table, .. } => format!("embed {}", graph.weight(table).dtype),
        Kernel::Matmul { ref products, .. } => format!("matmul {}", graph.weight(products[0].weight).dtype),
        Kernel::Heads { cache: Some(cache), .. } => format!("rotary, cache write {}", graph.state(cache.state).dtype),
        Kernel::Heads { cache: None, .. } => "rotary".into(),
        Kernel::Attention { state, .. } => format!("attention {}", graph.state(state).dtype),
        Kernel::Route { .. } => "route".into(),
        Kernel::Group { .. } => "group".into(),
        Kernel::Experts { ref products, .. } => format!("experts {}", graph.weight(products[0].weight).dtype),
        Kernel::Convolve { .. } => "convolve".into(),
        Kernel::Recur { rule: Rule::Delta { .. }, .. } => "delta rule".into(),
        Kernel::Recur { rule: Rule::Scan { .. }, .. } => "scan".into(),
        Kernel::Rowwise { source, prepares, .. } => {
            let op = match source {
                Source::Copy(_) => "copy",
                Source::Norm(..) => "norm",
                Source::Gated { .. } | Source::Map(..) => "activation",
                Source::Combine { .. } => "combine",
                Source::Add(..) => "add",
                Source::Select(_) => "select",
                Source::Merge { .. } => "merge",
            };
            format!("{op}{}", if prepares.is_some() { ", rounding" } else { "" })
        }
    }
}
