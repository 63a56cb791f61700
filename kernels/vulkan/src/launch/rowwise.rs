//! Launches `rowwise.comp`.

use baton_gpu::{Form, Source};
use baton_ir::{Activation, DType, Value};

use super::{Arguments, LANE_VALUES, Launch, Launcher};
use crate::shader::Shader;

const LANES: usize = 256;

/// The shader's `SOURCE`.
enum Code {
    Copy,
    Norm,
    GatedSilu,
    Add,
    Select,
    Merge,
}

impl Launcher<'_> {
    pub(super) fn rowwise(&self, source: Source, result: Value, keeps_floats: bool, prepares: Option<Form>) -> Launch {
        let (width, offsets) = (self.graph.shape(result).width, self.arena.scratch_offsets);
        let (code, a, b) = match source {
            Source::Itself => (Code::Copy, self.slot(result), 0),
            Source::Norm(x, norm) => (Code::Norm, self.slot(x), self.vector(Some(norm.weight))),
            Source::Gated { gate, up, activation: Activation::Silu } => {
                (Code::GatedSilu, self.slot(gate), self.slot(up))
            }
            Source::Gated { .. } => todo!(),
            Source::Add(a, b) => (Code::Add, self.slot(a), self.slot(b)),
            Source::Select(x) => (Code::Select, self.slot(x), 0),
            Source::Merge { .. } => (Code::Merge, self.scratch(offsets.partial_sums), self.scratch(offsets.softmaxes)),
        };
        // A norm and a row's scale each need one workgroup to see all that they cover.
        let (span, eps) = match source {
            Source::Norm(_, norm) => (self.graph.weight(norm.weight).cols, norm.eps),
            _ if prepares == Some(Form::Halves) => (width, 0.0),
            _ => (LANES * LANE_VALUES, 0.0),
        };
        let (splits, head_dim) =
            if let Source::Merge { splits, head_dim } = source { (splits, head_dim) } else { (0, 0) };
        let form = match prepares {
            None => 0,
            Some(Form::Bytes) => 1,
            Some(Form::Halves) => 2,
            Some(Form::BytePairs) => 3,
        };
        let constants = [code as usize, form, keeps_floats.into()];
        Launch {
            pipeline: self.pipeline(Shader::Rowwise, LANES, DType::F32, &[width, span], &constants),
            arguments: Arguments::default()
                .addresses(&[self.batch(), self.row_count(result), a, b, self.slot(result), self.prepared()])
                .counts(&[width, span])
                .floats(&[eps])
                .counts(&[splits, head_dim]),
            grid: [width.div_ceil(span), self.most_rows(result), 1],
        }
    }
}
