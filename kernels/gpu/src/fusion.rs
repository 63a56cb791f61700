//! Turns ops into kernels. Only neighbouring ops are fused, and only where nothing else reads what is left out.

use baton_ir::{Graph, Op, Value};

use crate::{
    AttentionMethod, Bucket, Decay, HeadOps, Kernel, MatmulMethod, Norm, Prepared, Product, Rule, Source, Variant,
    View, facts::Facts, kernel::GROUP, lead_in::LeadIn, method::Methods,
};

pub(crate) fn fuse(graph: &Graph, slots: &[usize], bucket: Bucket, variant: Variant) -> Vec<Kernel> {
    let (facts, methods) = (&Facts::of(graph, slots), Methods { graph, bucket, variant });
    let mut fuser = Fuser { graph, facts, methods, kernels: Vec::new(), prepared: None, grouped: None };

    let mut next = 0;
    for (result, op) in graph.nodes() {
        if let Op::Attention { q, k, v, state, scale, growth, sinks } = *op
            && bucket.rows > 0
        {
            let LeadIn { first, kernel } = facts.lead_in(result, [q, k, v], state);
            fuser.ops(next, first);
            let method = methods.attention(state, result);
            fuser.kernels.extend([kernel, Kernel::Attention { q, state, scale, growth, sinks, result, method }]);
            next = result.0 + 1;
            if let AttentionMethod::Rows { splits: splits @ 2.. } = method {
                next = fuser.rowwise(Source::Merge { splits, head_dim: graph.state(state).value_dim }, result);
            }
        }
    }
    fuser.ops(next, graph.ops.len());
    fuser.kernels
}

struct Fuser<'a> {
    graph: &'a Graph,
    facts: &'a Facts<'a>,
    methods: Methods<'a>,
    kernels: Vec<Kernel>,
    /// What the one prepared input holds.
    prepared: Option<(Value, Prepared)>,
    /// The route whose pairs the one grouping holds, and for which kernel.
    grouped: Option<(Value, MatmulMethod)>,
}

/// What the matmuls that share a kernel have in common.
#[derive(Clone, Copy, PartialEq)]
struct Input {
    x: Value,
    route: Option<Value>,
}

fn as_matmul((result, op): (Value, &Op)) -> Option<(Input, Product)> {
    match *op {
        Op::Matmul { x, weight, bias } => Some((Input { x, route: None }, Product { weight, bias, result })),
        Op::ExpertMatmul { x, route, weight, bias } => {
            Some((Input { x, route: Some(route) }, Product { weight, bias, result }))
        }
        _ => None,
    }
}

/// Methods that fuse give the first op that they have not covered.
impl Fuser<'_> {
    fn ops(&mut self, mut next: usize, end: usize) {
        while next < end {
            let has_rows = self.methods.bucket.count(self.graph.shape(Value(next)).rows) > 0;
            next = if has_rows && !self.facts.is_folded(Value(next)) { self.op(Value(next)) } else { next + 1 };
        }
    }

    fn op(&mut self, result: Value) -> usize {
        let (op, facts) = (&self.graph.ops[result.0], self.facts);
        if let Some(source) = self.source(op) {
            return self.rowwise(source, result);
        }
        if let Some((input, _)) = as_matmul((result, op)) {
            return self.matmuls(input, result);
        }
        self.kernels.extend(match *op {
            Op::Embed { table } => Some(Kernel::Embed { table, result }),
            Op::Rotary { x, rotary } => {
                let ops = HeadOps { x: facts.view(x), norm: None, rotary: Some(rotary) };
                Some(Kernel::Heads { queries: Some((ops, result)), cache: None })
            }
            Op::Route { logits, bias, routing } => Some(Kernel::Route { logits, bias, routing, result }),
            Op::Convolve { x, weight, bias, state } => {
                Some(Kernel::Convolve { x: facts.view(x), weight, bias, state, result })
            }
            Op::DeltaRule { x, beta, step, step_bias, rate, state, heads, eps } => {
                let decay = Decay { step: facts.view(step), bias: step_bias, rate };
                Some(Kernel::Recur {
                    x,
                    decay,
                    rule: Rule::Delta { beta: facts.view(beta), heads, eps },
                    state,
                    result,
                })
            }
            Op::Scan { x, step, step_bias, rate, skip, state, heads } => {
                let decay = Decay { step: facts.view(step), bias: step_bias, rate };
                Some(Kernel::Recur { x, decay, rule: Rule::Scan { skip, heads }, state, result })
            }
            Op::Input { .. } => None,
            _ => unreachable!("ops are fused from one attention to the next"),
        });
        result.0 + 1
    }

    fn source(&self, op: &Op) -> Option<Source> {
        let view = |value| self.facts.view(value);
        Some(match *op {
            Op::RmsNorm { x, weight, eps } => Source::Norm(view(x), Norm { weight, eps }),
            Op::Gated { gate, up, activation } => Source::Gated { gate: view(gate), up: view(up), activation },
            Op::Add { a, b } => Source::Add(a, b),
            Op::SelectRows { x } => Source::Select(x),
            Op::Map { x, function } => Source::Map(view(x), function),
            Op::Slice { x, columns } => Source::Copy(View { of: x, columns: Some(columns) }),
            Op::Combine { x, route } => Source::Combine { x, route },
            _ => return None,
        })
    }

    /// Takes in an add that follows. Prepares the result for the matmuls after that, and keeps no f32 if only such
    /// matmuls read it.
    fn rowwise(&mut self, source: Source, value: Value) -> usize {
        let residual = self.facts.residual_of(value);
        let result = Value(value.0 + usize::from(residual.is_some()));
        let after = self.facts.ops_from(result.0 + 1).filter(|(_, op)| !matches!(op, Op::Route { .. }));
        let readers = after.map_while(as_matmul).take_while(|(input, _)| input.x == result);
        let wishes: Vec<_> = readers.map(|(input, product)| self.wish(input, &product)).collect();
        let prepares = wishes.iter().find_map(|wish| *wish).filter(|&wish| self.can_prepare(source, wish));
        let served = wishes.iter().filter(|wish| prepares.is_some() && **wish == prepares).count();
        let keeps_floats = prepares.is_none() || served < self.facts.uses[result.0];
        self.prepared = prepares.map(|prepared| (result, prepared)).or(self.prepared);
        self.kernels.push(Kernel::Rowwise { source, residual, result, keeps_floats, prepares });
        result.0 + 1
    }

    /// A workgroup of a norm sees one run, which must hold all the values that share a scale.
    fn can_prepare(&self, source: Source, Prepared { form, cols }: Prepared) -> bool {
        let Source::Norm(_, norm) = source else { return true };
        let run = self.graph.weight(norm.weight).cols;
        run == cols || (form.has_group_scales() && run.is_multiple_of(GROUP))
    }

    /// The unbroken run of matmuls on one input, from op `first`.
    fn matmuls(&mut self, input: Input, first: Value) -> usize {
        let (graph, slots) = (self.graph, self.facts.slots);
        let mut run: Vec<Product> = Vec::new();
        for (other, product) in self.facts.ops_from(first.0).map_while(as_matmul).take(Kernel::MOST_PRODUCTS) {
            if other != input || run.iter().any(|earlier| slots[earlier.result.0] == slots[product.result.0]) {
                break;
            }
            run.push(product);
        }
        if let Some(residual) = self.facts.residual_of(first).filter(|_| input.route.is_none()) {
            self.push_matmul(input, vec![Product { result: Value(first.0 + 1), ..run[0] }], Some(residual));
            return first.0 + 2;
        }
        let next = run[run.len() - 1].result.0 + 1;
        let kind = |product: &Product| {
            let weight = graph.weight(product.weight);
            (weight.dtype, input.route.map(|_| (weight.rows, weight.cols)))
        };
        run.sort_by_key(kind);
        run.chunk_by(|a, b| kind(a) == kind(b)).for_each(|alike| self.push_matmul(input, alike.to_vec(), None));
        next
    }

    fn push_matmul(&mut self, input: Input, products: Vec<Product>, residual: Option<Value>) {
        let (Input { x, route }, method) = (input, self.methods.matmul(&products[0], input.route));
        if let Some(wish) = self.wish(input, &products[0]).filter(|&wish| self.prepared != Some((x, wish))) {
            let source = Source::Copy(View::whole(x));
            self.prepared = Some((x, wish));
            self.kernels.push(Kernel::Rowwise {
                source,
                residual: None,
                result: x,
                keeps_floats: false,
                prepares: Some(wish),
            });
        }
        let Some(route) = route else {
            return self.kernels.push(Kernel::Matmul { x, products, residual, method });
        };
        if method.needs_grouping() && self.grouped.replace((route, method)) != Some((route, method)) {
            self.kernels.push(Kernel::Group { route, method });
        }
        self.kernels.push(Kernel::Experts { x, route, products, method });
    }

    /// How a matmul wants its input, unless as f32.
    fn wish(&self, input: Input, product: &Product) -> Option<Prepared> {
        let weight = self.graph.weight(product.weight);
        self.methods.matmul(product, input.route).form(weight.dtype).map(|form| Prepared { form, cols: weight.cols })
    }
}
