//! Turns a graph into jobs for the pool, fusing neighbouring ops. Each op's arithmetic is the same fused or not, so it
//! makes no difference where a model is split.

use baton_ir::{Op, Rows, Value, WeightId};

use crate::{
    attention::Attention,
    buffers::Buffers,
    matmul::{Matmuls, Projection},
    memory::Matrix,
    rowwise::RowOp,
};

pub enum Job {
    /// All on the same rows. Values share a slot only if they have the same size, so here the same width.
    Rowwise(Vec<RowOp>),
    Matmuls(Matmuls),
    Attention(Attention),
    Select {
        x: Matrix,
        out: Matrix,
    },
}

/// The jobs in order, each with the rows that it yields.
pub fn jobs(buffers: &Buffers) -> Vec<(Rows, Job)> {
    let mut plan = Plan { buffers, jobs: Vec::new(), quantized: None };
    buffers.graph.nodes().for_each(|(value, op)| plan.add(value, op));
    plan.jobs
}

struct Plan<'a> {
    buffers: &'a Buffers,
    jobs: Vec<(Rows, Job)>,
    /// The value that the scratch buffer holds.
    quantized: Option<Value>,
}

impl Plan<'_> {
    fn add(&mut self, value: Value, op: &Op) {
        let buffers = self.buffers;
        let (rows, out) = (buffers.graph.shape(value).rows, buffers.value(value));
        let at = |value| buffers.value(value);
        let row_op = match *op {
            Op::Input { .. } => return,
            Op::Matmul { x, weight, bias } => return self.matmul(rows, x, weight, bias, out),
            Op::Attention { q, k, v, state, scale, .. } => {
                let attention = Attention { q: at(q), k: at(k), v: at(v), out, pages: buffers.pages(state), scale };
                return self.jobs.push((rows, Job::Attention(attention)));
            }
            Op::SelectRows { x } => return self.jobs.push((rows, Job::Select { x: at(x), out })),
            Op::Embed { table } => RowOp::Embed { table: buffers.matrix(table), out },
            Op::RmsNorm { x, weight, eps } => RowOp::RmsNorm { x: at(x), weight: buffers.vector(weight), eps, out },
            Op::Rotary { x, rotary } => RowOp::Rotary { x: at(x), rotary: buffers.graph.rotary(rotary).clone(), out },
            Op::Gated { gate, up, activation } => RowOp::Gated { gate: at(gate), up: at(up), activation, out },
            Op::Add { a, b } => RowOp::Add { a: at(a), b: at(b), out },
            _ => todo!(),
        };
        self.rowwise(rows, row_op);
    }

    fn rowwise(&mut self, rows: Rows, op: RowOp) {
        match self.jobs.last_mut() {
            Some((same, Job::Rowwise(ops))) if *same == rows => ops.push(op),
            _ => self.jobs.push((rows, Job::Rowwise(vec![op]))),
        }
    }

    fn matmul(&mut self, rows: Rows, input: Value, weight: WeightId, bias: Option<WeightId>, out: Matrix) {
        let buffers = self.buffers;
        let (x, quantized) = (buffers.value(input), buffers.scratch());
        let projection = Projection { weight: buffers.matrix(weight), bias: bias.map(|id| buffers.vector(id)), out };
        if projection.weight.is_quantized() && self.quantized.replace(input) != Some(input) {
            self.rowwise(rows, RowOp::Quantize { x, out: quantized });
        }
        // A slot that the last job only read still holds the same value.
        let can_join =
            |job: &Matmuls| job.x.start == x.start && job.projections.iter().all(|other| other.out.start != out.start);
        match self.jobs.last_mut() {
            Some((same, Job::Matmuls(job))) if *same == rows && can_join(job) => job.projections.push(projection),
            _ => self.jobs.push((rows, Job::Matmuls(Matmuls { x, quantized, projections: vec![projection] }))),
        }
    }
}
