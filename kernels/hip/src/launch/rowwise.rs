//! Launches the kernel of `rowwise.h`.

use baton_gpu::{Choice, Form, Prepared, Source, View};
use baton_ir::{Activation, Function, Value};

use super::{Arguments, Launch, Launcher, Rows};

const LANES: usize = 256;

/// The kernel's `Source`.
#[derive(Clone, Copy, Default)]
enum Code {
    #[default]
    Copy,
    Norm,
    Add,
    Select,
    Combine,
    Merge,
    Silu,
    Gelu,
    Sigmoid,
    Swish,
    Scale,
    SoftCap,
    ReluSquared,
}

#[derive(Default)]
struct Operands {
    code: Code,
    a: Rows,
    b: Rows,
    parts: usize,
    head_dim: usize,
    settings: [f32; 2],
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
        let (width, Operands { code, a, b, parts, head_dim, settings }) = (self.width(result), self.operands(source));
        // A norm and a row's scale each need one workgroup to see all that they cover.
        let span = match (source, prepares) {
            (Source::Norm(_, norm), _) => self.graph.weight(norm.weight).cols,
            (_, Some(Prepared { form: Form::Halves, cols })) => cols,
            _ => 8 * LANES,
        };
        let form = prepares.map_or(0, |prepared| match prepared.form {
            Form::Bytes => 1,
            Form::BytePairs => 2,
            Form::Halves => 3,
        });
        let [residual, floats] =
            [residual, keeps_floats.then_some(result)].map(|value| value.map_or(0, |v| self.slot(v)));
        Launch {
            kernel: "along_rows".into(),
            lanes: LANES,
            arguments: Arguments::default()
                .addresses([self.step(), self.row_count(result)])
                .view(a)
                .view(b)
                .addresses([residual, floats, self.scratch(self.places.scratch_offsets.prepared)])
                .counts([
                    code as usize,
                    form,
                    width,
                    span,
                    prepares.map_or(0, |prepared| prepared.cols),
                    parts,
                    head_dim,
                ])
                .floats(settings),
            grid: [width.div_ceil(span), self.most_rows(result), 1],
        }
    }

    fn operands(&self, source: Source) -> Operands {
        let of = |code, a: View| Operands { code, a: self.view(a), ..Operands::default() };
        let (whole, offsets) = (View::whole, self.places.scratch_offsets);
        match source {
            Source::Copy(x) => of(Code::Copy, x),
            Source::Select(x) => of(Code::Select, whole(x)),
            Source::Add(a, b) => Operands { b: self.view(whole(b)), ..of(Code::Add, whole(a)) },
            Source::Norm(x, norm) => Operands {
                b: Rows::at(self.vector(norm.weight)),
                parts: self.graph.weight(norm.weight).rows,
                settings: [norm.eps, 0.0],
                ..of(Code::Norm, x)
            },
            Source::Gated { gate, up, activation } => {
                let (code, settings) = match activation {
                    Activation::Silu => (Code::Silu, [0.0; 2]),
                    Activation::Gelu => (Code::Gelu, [0.0; 2]),
                    Activation::Sigmoid => (Code::Sigmoid, [0.0; 2]),
                    Activation::ClampedSwish { alpha, limit } => (Code::Swish, [alpha, limit]),
                };
                // With no period, one gate serves the whole row.
                let a =
                    if gate.width(self.graph) == 1 { Rows { period: 0, ..self.view(gate) } } else { self.view(gate) };
                Operands { code, a, b: self.view(up), settings, ..Operands::default() }
            }
            Source::Map(x, Function::Scale(factor)) => Operands { settings: [factor, 0.0], ..of(Code::Scale, x) },
            Source::Map(x, Function::SoftCap(cap)) => Operands { settings: [cap, 0.0], ..of(Code::SoftCap, x) },
            Source::Map(x, Function::ReluSquared) => of(Code::ReluSquared, x),
            Source::Combine { x, route } => Operands {
                b: self.view(whole(route)),
                parts: Choice::of(self.graph, route).chosen,
                ..of(Code::Combine, whole(x))
            },
            Source::Merge { splits, head_dim } => {
                let [a, b] = [offsets.partial_sums, offsets.softmaxes].map(|offset| Rows::at(self.scratch(offset)));
                Operands { code: Code::Merge, a, b, parts: splits, head_dim, settings: [0.0; 2] }
            }
        }
    }
}
