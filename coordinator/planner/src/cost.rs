//! How long a device takes over one step of a graph.

use baton_ir::{Batch, DType, Graph, Op, Rows, State, Weight};

use crate::{MatmulSpeed, Speed};

/// The size of a step. Its figures are real numbers because the planner works with average steps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    pub rows: f64,
    /// The rows that reach the head.
    pub selected: f64,
    /// The positions that each row attends to, summed over the rows.
    pub attended: f64,
    /// The positions in the cache, summed over the sequences. The rows of one sequence share the reading of them.
    pub cached: f64,
}

impl Step {
    pub fn of(batch: &Batch) -> Step {
        let mut step = Step { selected: batch.selected() as f64, ..Step::default() };
        for span in &batch.spans {
            let chunk = Step::prefill(span.tokens.len() as f64, span.start as f64);
            step.rows += chunk.rows;
            step.attended += chunk.attended;
            step.cached += chunk.cached;
        }
        step
    }

    /// One token for each of `streams` sequences of `depth` positions.
    pub fn decode(streams: f64, depth: f64) -> Step {
        Step { rows: streams, selected: streams, attended: streams * depth, cached: streams * depth }
    }

    /// A chunk of a prompt that follows `start` positions, and is not its last.
    pub fn prefill(rows: f64, start: f64) -> Step {
        Step { rows, selected: 0.0, attended: rows * (start + (rows + 1.0) / 2.0), cached: start + rows }
    }
}

/// The time that one stage takes on its device, as a function of the step.
#[derive(Clone, Debug, PartialEq)]
pub struct StageCost {
    matmuls: Vec<Matmuls>,
    seconds_per_cached: f64,
    seconds_per_attended: f64,
    overhead_seconds: f64,
}

/// The matmuls of one block type on the same rows. They all turn from memory-bound to compute-bound at the same
/// number of rows, so summing them loses nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Matmuls {
    dtype: DType,
    rows: Rows,
    read_seconds: f64,
    seconds_per_row: f64,
}

impl StageCost {
    pub(crate) fn new(graph: &Graph, layers: usize, speed: &Speed) -> StageCost {
        let mut cost = StageCost {
            matmuls: Vec::new(),
            seconds_per_cached: 0.0,
            seconds_per_attended: 0.0,
            overhead_seconds: layers as f64 * speed.layer_seconds,
        };
        for (value, op) in graph.nodes() {
            match *op {
                Op::Matmul { weight, .. } => cost.add_matmul(graph.weight(weight), graph.shape(value).rows, speed),
                Op::Attention { q, state, .. } => {
                    let ops = 2 * (graph.shape(q).width + graph.shape(value).width);
                    cost.seconds_per_attended += ops as f64 / speed.attention_ops_per_second;
                    cost.seconds_per_cached += read_bytes(graph.state(state)) as f64 / speed.attention_bytes_per_second;
                }
                // These touch a few rows, which the layer's overhead covers. No wildcard: a new op must be priced.
                Op::Input { .. }
                | Op::Embed { .. }
                | Op::RmsNorm { .. }
                | Op::Rotary { .. }
                | Op::Gated { .. }
                | Op::Add { .. }
                | Op::SelectRows { .. }
                | Op::Map { .. }
                | Op::Slice { .. }
                | Op::Route { .. }
                | Op::Combine { .. }
                | Op::Convolve { .. } => {}
                Op::ExpertMatmul { .. } | Op::DeltaRule { .. } | Op::Scan { .. } => {} // todo!(): price these
            }
        }
        cost
    }

    pub fn seconds(&self, step: Step) -> f64 {
        let matmuls = self.matmuls.iter().map(|matmuls| {
            let rows = if matmuls.rows == Rows::All { step.rows } else { step.selected };
            // One row was measured as such. On a slow device its kernel can beat the rate of a prompt's.
            let arithmetic = if rows > 1.0 { rows * matmuls.seconds_per_row } else { 0.0 };
            if rows > 0.0 { matmuls.read_seconds.max(arithmetic) } else { 0.0 }
        });
        let attention = (step.cached * self.seconds_per_cached).max(step.attended * self.seconds_per_attended);
        matmuls.sum::<f64>() + attention + self.overhead_seconds
    }

    fn add_matmul(&mut self, weight: &Weight, rows: Rows, speed: &Speed) {
        let dtype = weight.dtype;
        let speed = nearest(&speed.matmul, dtype);
        let read_seconds = weight.bytes().0 as f64 / speed.bytes_per_second;
        let seconds_per_row = 2.0 * weight.rows as f64 * weight.cols as f64 / speed.ops_per_second;
        match self.matmuls.iter_mut().find(|known| (known.dtype, known.rows) == (dtype, rows)) {
            Some(known) => {
                known.read_seconds += read_seconds;
                known.seconds_per_row += seconds_per_row;
            }
            None => self.matmuls.push(Matmuls { dtype, rows, read_seconds, seconds_per_row }),
        }
    }
}

/// A quantised cache counts as f16: it has fewer bytes to read, but they have to be decoded.
fn read_bytes(state: &State) -> usize {
    state.token_bytes().max(State { dtype: DType::F16, ..*state }.token_bytes())
}

/// The measurement of this type, or else of the one nearest in bits a weight.
fn nearest(measured: &[MatmulSpeed], dtype: DType) -> &MatmulSpeed {
    let size = |dtype: DType| dtype.block_bytes() as f64 / dtype.block_len() as f64;
    let distance = |other: &MatmulSpeed| size(other.dtype).max(size(dtype)) / size(other.dtype).min(size(dtype));
    let same = measured.iter().find(|other| other.dtype == dtype);
    let closest = || measured.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
    same.or_else(closest).expect("a speed without matmuls counts as unmeasured")
}
