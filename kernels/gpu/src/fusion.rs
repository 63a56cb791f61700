//! Turns ops into kernels. Only neighbouring ops are fused, and only where nothing else reads what is left out.

use baton_ir::{DType, Graph, Op, StateId, Value, sizing::FUSION_REACH};

use crate::{
    AttentionMethod, Bucket, Form, HeadOps, Kernel, MATVEC_ROWS, MatmulMethod, Norm, Product, Source, Variant,
    kernel::GROUP,
    lead_in::{Facts, LeadIn},
    scratch,
};

/// A workgroup gets at least this many positions of a split context.
const POSITIONS_A_SPLIT: usize = 256;
/// Enough workgroups to fill a large card. More splits than that only cost their merging.
const BUSY_WORKGROUPS: usize = 512;
const MOST_SPLITS: usize = 64;

// Sizing keeps the results of that many neighbours apart, from each other and from their input.
const _: () = assert!(Kernel::MOST_PRODUCTS <= FUSION_REACH + 1);

pub(crate) fn fuse(graph: &Graph, slots: &[usize], bucket: Bucket, variant: Variant) -> Vec<Kernel> {
    let mut uses = vec![0; graph.ops.len()];
    graph.ops.iter().flat_map(Op::operands).chain(graph.outputs.iter().copied()).for_each(|used| uses[used.0] += 1);
    let facts = Facts { graph, uses: &uses, slots };
    let mut fuser = Fuser { graph, uses: &uses, bucket, variant, kernels: Vec::new(), prepared: None };

    let mut next = 0;
    for (value, op) in graph.nodes() {
        if let Op::Attention { q, k, v, state, scale, .. } = *op
            && bucket.rows > 0
        {
            let LeadIn { first, kernel } = facts.lead_in(value, [q, k, v], state);
            fuser.ops(next, first);
            fuser.kernels.push(kernel);
            fuser.attention(q, state, scale, value);
            next = value.0 + 1;
        }
    }
    fuser.ops(next, graph.ops.len());
    fuser.kernels
}

struct Fuser<'a> {
    graph: &'a Graph,
    uses: &'a [usize],
    bucket: Bucket,
    variant: Variant,
    kernels: Vec<Kernel>,
    /// What the one prepared input holds.
    prepared: Option<(Value, Form)>,
}

impl Fuser<'_> {
    fn ops(&mut self, mut next: usize, end: usize) {
        while next < end {
            let has_rows = self.bucket.count(self.graph.shape(Value(next)).rows) > 0;
            next += if has_rows { self.op(Value(next)) } else { 1 };
        }
    }

    /// Gives the number of ops that it covered.
    fn op(&mut self, result: Value) -> usize {
        match self.graph.ops[result.0] {
            Op::Input { .. } => {}
            Op::Embed { table } => self.kernels.push(Kernel::Embed { table, result }),
            Op::Matmul { x, .. } => return self.matmuls(x, result),
            Op::RmsNorm { x, weight, eps } => self.rowwise(Source::Norm(x, Norm { weight, eps }), result),
            Op::Rotary { x, rotary } => {
                let queries = Some((HeadOps { x, norm: None, rotary: Some(rotary) }, result));
                self.kernels.push(Kernel::Heads { queries, cache: None });
            }
            Op::Attention { .. } => unreachable!("ops are fused from one attention to the next"),
            Op::Gated { gate, up, activation } => self.rowwise(Source::Gated { gate, up, activation }, result),
            Op::Add { a, b } => self.rowwise(Source::Add(a, b), result),
            Op::SelectRows { x } => self.rowwise(Source::Select(x), result),
            _ => todo!(),
        }
        1
    }

    /// Prepares the result for the matmul that follows, and keeps no f32 if only such matmuls read it.
    fn rowwise(&mut self, source: Source, result: Value) {
        let is_by_heads = matches!(source, Source::Norm(_, norm)
            if self.graph.weight(norm.weight).cols != self.graph.shape(result).width);
        let forms: Vec<_> = self.products(result, result.0 + 1).map(|product| self.form(&product)).collect();
        let prepares = forms.iter().find_map(|form| *form).filter(|_| !is_by_heads);
        let served = forms.iter().filter(|form| prepares.is_some() && **form == prepares).count();
        let keeps_floats = prepares.is_none() || served < self.uses[result.0];
        self.push_rowwise(source, result, keeps_floats, prepares);
    }

    fn push_rowwise(&mut self, source: Source, result: Value, keeps_floats: bool, prepares: Option<Form>) {
        self.prepared = prepares.map(|form| (result, form)).or(self.prepared);
        self.kernels.push(Kernel::Rowwise { source, result, keeps_floats, prepares });
    }

    /// The unbroken run of matmuls on `x` from op `first`.
    fn products(&self, x: Value, first: usize) -> impl Iterator<Item = Product> {
        self.graph.ops[first..].iter().zip((first..).map(Value)).map_while(move |(op, result)| match *op {
            Op::Matmul { x: input, weight, bias } if input == x => Some(Product { weight, bias, result }),
            _ => None,
        })
    }

    fn matmuls(&mut self, x: Value, first: Value) -> usize {
        let mut run: Vec<Product> = self.products(x, first.0).take(Kernel::MOST_PRODUCTS).collect();
        let count = run.len();
        if let Some(residual) = self.residual_of(first) {
            self.push_matmul(x, vec![Product { result: Value(first.0 + 1), ..run[0] }], Some(residual));
            return 2;
        }
        let graph = self.graph;
        let dtype = |product: &Product| graph.weight(product.weight).dtype;
        run.sort_by_key(dtype);
        for alike in run.chunk_by(|a, b| dtype(a) == dtype(b)) {
            self.push_matmul(x, alike.to_vec(), None);
        }
        count
    }

    /// What the next op adds to a product that nothing else reads.
    fn residual_of(&self, product: Value) -> Option<Value> {
        match *self.graph.ops.get(product.0 + 1).filter(|_| self.uses[product.0] == 1)? {
            Op::Add { a, b } if a == product => Some(b),
            Op::Add { a, b } if b == product => Some(a),
            _ => None,
        }
    }

    fn push_matmul(&mut self, x: Value, products: Vec<Product>, residual: Option<Value>) {
        if let Some(form) = self.form(&products[0]).filter(|&form| self.prepared != Some((x, form))) {
            self.push_rowwise(Source::Itself, x, false, Some(form));
        }
        let method = self.method(&products[0]);
        self.kernels.push(Kernel::Matmul { x, products, residual, method });
    }

    fn method(&self, product: &Product) -> MatmulMethod {
        let weight = self.graph.weight(product.weight);
        let takes_halves = weight.dtype != DType::F32 && weight.cols.is_multiple_of(GROUP);
        match self.bucket.count(self.graph.shape(product.result).rows) {
            ..=1 => MatmulMethod::Matvec { rows: 1 },
            2..=MATVEC_ROWS => MatmulMethod::Matvec { rows: MATVEC_ROWS },
            _ if takes_halves && self.variant.fragment.is_some() => MatmulMethod::Cooperative,
            _ => MatmulMethod::Tiles,
        }
    }

    fn form(&self, product: &Product) -> Option<Form> {
        self.method(product).form(self.graph.weight(product.weight).dtype)
    }

    fn attention(&mut self, q: Value, state: StateId, scale: f32, result: Value) {
        let method = self.attention_method(state, result);
        self.kernels.push(Kernel::Attention { q, state, scale, result, method });
        if let AttentionMethod::Rows { splits: splits @ 2.. } = method {
            self.rowwise(Source::Merge { splits, head_dim: self.graph.state(state).value_dim }, result);
        }
    }

    fn attention_method(&self, state: StateId, result: Value) -> AttentionMethod {
        let state = self.graph.state(state);
        if self.bucket.tiles > 0 && self.variant.has_flash_attention_for(state) {
            return self.variant.fragment.map_or(AttentionMethod::Tiles, |_| AttentionMethod::Cooperative);
        }
        let Bucket { rows, depth, .. } = self.bucket;
        let wanted = (depth / POSITIONS_A_SPLIT).min(BUSY_WORKGROUPS / (rows * state.kv_heads)).min(MOST_SPLITS);
        let room = scratch::partial_rows(self.graph.shape(result).width, state.value_dim) / rows;
        AttentionMethod::Rows { splits: wanted.min(room).max(1) }
    }
}
