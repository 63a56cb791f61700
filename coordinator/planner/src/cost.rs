//! How long a device takes over one step of a graph.

use baton_ir::{Batch, DType, Graph, GroupId, Op, Rows, State, StateKind, Value, Weight};

use crate::{MatmulSpeed, Speed, segments::expert_blocks};

/// For each element of a recurrent state and each row: it decays, gains a product and is read out.
const RECURRENT_OPS: usize = 6;
/// An estimate of how long a card takes to stop for a block of experts on the CPU, and to start again.
const HANDOVER_SECONDS: f64 = 100e-6;
/// And of the bus between them, which each row crosses twice each way: the experts' own, and the residual.
const BUS_BYTES_PER_SECOND: f64 = 6e9;
const CROSSINGS: usize = 4;

/// The size of a step. Its figures are real numbers because the planner works with average steps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    pub rows: f64,
    pub sequences: f64,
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
            step.sequences += chunk.sequences;
            step.attended += chunk.attended;
            step.cached += chunk.cached;
        }
        step
    }

    /// One token for each of `streams` sequences of `depth` positions.
    pub fn decode(streams: f64, depth: f64) -> Step {
        let cached = streams * depth;
        Step { rows: streams, sequences: streams, selected: streams, attended: cached, cached }
    }

    /// A chunk of a prompt that follows `start` positions, and is not its last.
    pub fn prefill(rows: f64, start: f64) -> Step {
        Step {
            rows,
            sequences: 1.0,
            selected: 0.0,
            attended: rows * (start + (rows + 1.0) / 2.0),
            cached: start + rows,
        }
    }
}

/// The time that one stage takes on its device, as a function of the step.
#[derive(Clone, Debug, PartialEq)]
pub struct StageCost {
    matmuls: Vec<Matmuls>,
    /// By group.
    states: Vec<(StateKind, States)>,
    overhead_seconds: f64,
    bus_seconds_per_row: f64,
    /// The CPU's part, where it runs experts for a card.
    hosted: Option<Box<StageCost>>,
}

/// The matmuls of one block type and share on the same rows. They all turn from memory-bound to compute-bound at the same
/// number of rows, so summing them loses nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Matmuls {
    dtype: DType,
    rows: Rows,
    /// The part of the weights that one row uses: less than all for experts.
    share: f64,
    read_seconds: f64,
    seconds_per_row: f64,
}

impl Matmuls {
    fn seconds(&self, step: Step) -> f64 {
        let rows = if self.rows == Rows::All { step.rows } else { step.selected };
        // The experts that any row chose, if all choose at random.
        let read = self.read_seconds * (1.0 - (1.0 - self.share).powf(rows));
        // One row was measured as such. On a slow device its kernel can beat the rate of a prompt's.
        if rows > 1.0 { read.max(rows * self.share * self.seconds_per_row) } else { read }
    }
}

/// The attention or the recurrent ops of one group.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct States {
    /// For each position that is cached, or each sequence of a recurrence.
    read_seconds: f64,
    /// For each position that a row attends to, or each row of a recurrence.
    arithmetic_seconds: f64,
}

impl States {
    fn seconds(&self, kind: StateKind, step: Step) -> f64 {
        let (reads, uses) = match kind {
            StateKind::FullAttention => (step.cached, step.attended),
            StateKind::Window { tokens } => {
                let seen = step.rows + step.sequences * (tokens as f64 - 1.0);
                (step.cached.min(seen), step.attended.min(step.rows * tokens as f64))
            }
            StateKind::Recurrent => (step.sequences, step.rows),
        };
        (reads * self.read_seconds).max(uses * self.arithmetic_seconds)
    }
}

impl StageCost {
    pub(crate) fn new(graph: &Graph, layers: usize, speed: &Speed) -> StageCost {
        let mut cost = StageCost::overhead(graph, layers, speed);
        graph.nodes().for_each(|(value, op)| cost.add(graph, value, op, speed));
        cost
    }

    /// With the first `blocks` blocks of experts on a host.
    pub(crate) fn with_host(graph: &Graph, layers: usize, speed: &Speed, host: &Speed, blocks: usize) -> StageCost {
        let (mut cost, mut hosted) =
            (StageCost::overhead(graph, layers, speed), StageCost::overhead(graph, blocks, host));
        let mut is_hosted = vec![false; graph.ops.len()];
        for block in expert_blocks(graph).into_iter().take(blocks) {
            let row_bytes = graph.shape(Value(block.end - 1)).width * size_of::<f32>();
            cost.overhead_seconds += HANDOVER_SECONDS;
            cost.bus_seconds_per_row += (CROSSINGS * row_bytes) as f64 / BUS_BYTES_PER_SECOND;
            is_hosted[block].fill(true);
        }
        for (value, op) in graph.nodes() {
            if is_hosted[value.0] { hosted.add(graph, value, op, host) } else { cost.add(graph, value, op, speed) }
        }
        StageCost { hosted: Some(Box::new(hosted)), ..cost }
    }

    pub(crate) fn hosted(&self) -> Option<&StageCost> {
        self.hosted.as_deref()
    }

    pub fn seconds(&self, step: Step) -> f64 {
        let matmuls: f64 = self.matmuls.iter().map(|matmuls| matmuls.seconds(step)).sum();
        let states: f64 = self.states.iter().map(|(kind, states)| states.seconds(*kind, step)).sum();
        let hosted = self.hosted().map_or(0.0, |hosted| hosted.seconds(step));
        matmuls + states + hosted + self.overhead_seconds + step.rows * self.bus_seconds_per_row
    }

    fn overhead(graph: &Graph, layers: usize, speed: &Speed) -> StageCost {
        StageCost {
            matmuls: Vec::new(),
            states: graph.groups.iter().map(|&kind| (kind, States::default())).collect(),
            overhead_seconds: layers as f64 * speed.layer_seconds,
            bus_seconds_per_row: 0.0,
            hosted: None,
        }
    }

    /// An op costs what its matrix and its states do. The rest touches a few rows, which the layer's overhead covers.
    fn add(&mut self, graph: &Graph, value: Value, op: &Op, speed: &Speed) {
        let result = graph.shape(value);
        if let Some(weight) = op.multiplier().map(|id| graph.weight(id)) {
            self.add_matmul(weight, result.rows, result.width as f64 / weight.rows as f64, speed);
        }
        if let Some(state) = op.state().map(|id| graph.state(id)) {
            let queries = graph.shape(op.operands()[0]);
            self.add_state(state.group, read_bytes(state), 2 * (queries.width + result.width), speed);
        }
        if let Some(state) = op.recurrence().map(|id| graph.recurrence(id)) {
            let read_and_written = 2 * state.len * size_of::<f32>();
            self.add_state(state.group, read_and_written, RECURRENT_OPS * state.len, speed);
        }
    }

    fn add_state(&mut self, group: GroupId, bytes: usize, ops: usize, speed: &Speed) {
        let (_, states) = &mut self.states[group.0];
        states.read_seconds += bytes as f64 / speed.attention_bytes_per_second;
        states.arithmetic_seconds += ops as f64 / speed.attention_ops_per_second;
    }

    fn add_matmul(&mut self, weight: &Weight, rows: Rows, share: f64, speed: &Speed) {
        let dtype = weight.dtype;
        let speed = nearest(&speed.matmul, dtype);
        let read_seconds = weight.bytes().0 as f64 / speed.bytes_per_second;
        let seconds_per_row = 2.0 * weight.rows as f64 * weight.cols as f64 / speed.ops_per_second;
        match self.matmuls.iter_mut().find(|known| (known.dtype, known.rows, known.share) == (dtype, rows, share)) {
            Some(known) => {
                known.read_seconds += read_seconds;
                known.seconds_per_row += seconds_per_row;
            }
            None => self.matmuls.push(Matmuls { dtype, rows, share, read_seconds, seconds_per_row }),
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
