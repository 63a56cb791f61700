//! Launches `rowwise.comp`.

use baton_gpu::{Choice, Form, Prepared, Source, View};
use baton_ir::{Activation, DType, Function, Value};

use super::{Arguments, LANE_VALUES, Launch, Launcher, Operand};
use crate::shader::Shader;

const LANES: usize = 256;

/// The shader's `SOURCE`.
#[derive(Clone, Copy, Default)]
enum Code {
    #[default]
    Copy,
    Norm,
    Select,
    Merge,
    Combine,
    Scale,
    SoftCap,
    ReluSquared,
    Add,
    Silu,
    Gelu,
    Sigmoid,
    ClampedSwish,
}

/// A source as the shader's arguments name its parts.
#[derive(Default)]
struct Formula {
    code: Code,
    a: Operand,
    b: Operand,
    parts: usize,
    head_dim: usize,
    figures: [f32; 2],
}

impl Launcher<'_> {
    pub(super) fn rowwise(
        &self,
        source: Source,
        residual: Option<Value>,
        result: Value,
        keeps_floats: bool,
        prepares: Option<Prepared>,
    ) -> Launch {
        let width = self.graph.shape(result).width;
        let Formula { code, a, b, parts, head_dim, figures } = self.formula(source, width);
        // A norm and a row's scale each need one workgroup to see all that they cover.
        let span = match (source, prepares) {
            (Source::Norm(_, norm), _) => self.graph.weight(norm.weight).cols,
            (_, Some(Prepared { form: Form::Halves, cols })) => cols,
            _ => LANES * LANE_VALUES,
        };
        let form = match prepares.map(|prepared| prepared.form) {
            None => 0,
            Some(Form::Bytes) => 1,
            Some(Form::Halves) => 2,
            Some(Form::BytePairs) => 3,
        };
        let has_one_gate = matches!(source, Source::Gated { gate, .. } if gate.width(self.graph) < width);
        let operands = if has_one_gate { &[b][..] } else { &[a, b] };
        let lengths: Vec<_> = operands.iter().flat_map(Operand::lengths).chain([width, span]).collect();
        let floats = [residual, keeps_floats.then_some(result)].map(|value| value.map_or(0, |value| self.slot(value)));
        let constants = [code as usize, form, has_one_gate.into()];
        Launch {
            pipeline: self.pipeline(Shader::Rowwise, LANES, DType::F32, &lengths, &constants),
            arguments: Arguments::default()
                .addresses(&[self.batch(), self.row_count(result)])
                .operands(&[a, b])
                .addresses(&floats)
                .addresses(&[self.prepared()])
                .counts(&[width, span, prepares.map_or(width, |prepared| prepared.cols), parts, head_dim])
                .floats(&figures),
            grid: [width.div_ceil(span), self.most_rows(result), 1],
        }
    }

    fn formula(&self, source: Source, width: usize) -> Formula {
        let whole = |address| Operand { address, start: 0, period: width, len: width };
        let of = |code, x: View| Formula { code, a: self.operand(x), ..Formula::default() };
        match source {
            Source::Copy(x) => of(Code::Copy, x),
            Source::Select(x) => of(Code::Select, View::whole(x)),
            Source::Add(a, b) => Formula { b: whole(self.slot(b)), ..of(Code::Add, View::whole(a)) },
            Source::Norm(x, norm) => Formula {
                b: whole(self.vector(Some(norm.weight))),
                parts: self.graph.weight(norm.weight).rows,
                figures: [norm.eps, 0.0],
                ..of(Code::Norm, x)
            },
            Source::Gated { gate, up, activation } => {
                let (code, figures) = match activation {
                    Activation::Silu => (Code::Silu, [0.0; 2]),
                    Activation::Gelu => (Code::Gelu, [0.0; 2]),
                    Activation::Sigmoid => (Code::Sigmoid, [0.0; 2]),
                    Activation::ClampedSwish { alpha, limit } => (Code::ClampedSwish, [alpha, limit]),
                };
                Formula { b: self.operand(up), figures, ..of(code, gate) }
            }
            Source::Map(x, Function::Scale(factor)) => Formula { figures: [factor, 0.0], ..of(Code::Scale, x) },
            Source::Map(x, Function::SoftCap(cap)) => Formula { figures: [cap, 0.0], ..of(Code::SoftCap, x) },
            Source::Map(x, Function::ReluSquared) => of(Code::ReluSquared, x),
            Source::Combine { x, route } => {
                let [a, b] = [x, route].map(|value| whole(self.slot(value)));
                Formula { code: Code::Combine, a, b, parts: Choice::of(self.graph, route).chosen, ..Formula::default() }
            }
            Source::Merge { splits, head_dim } => {
                let offsets = self.arena.scratch_offsets;
                let [a, b] = [offsets.partial_sums, offsets.softmaxes].map(|offset| whole(self.scratch(offset)));
                Formula { code: Code::Merge, a, b, parts: splits, head_dim, ..Formula::default() }
            }
        }
    }
}
