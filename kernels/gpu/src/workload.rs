//! Made-up transformer layers, on which variants and kernels are timed.

use std::{io, ops::Range};

use baton_ir::{
    Activation, Backend, BackendError, Batch, Capacity, DType, Graph, GraphBuilder, GroupId, PAGE_TOKENS, PageId,
    Pairing, Program, Rotary, Span, State, StateKind, Value, Weight, WeightId, WeightSource,
};

const VOCABULARY: usize = 256;
const EPS: f32 = 1e-6;

#[derive(Clone, Copy)]
pub struct Workload {
    pub layers: usize,
    pub width: usize,
    pub head_dim: usize,
    pub kv_heads: usize,
    /// Query heads for each KV head.
    pub sharers: usize,
    pub dtype: DType,
    pub cache: DType,
    pub context: usize,
}

impl Workload {
    /// A layer of a model of 8 billion weights.
    pub const TYPICAL: Workload = Workload {
        layers: 1,
        width: 4096,
        head_dim: 128,
        kv_heads: 8,
        sharers: 4,
        dtype: DType::Q4K,
        cache: DType::F16,
        context: 4096,
    };
    /// What a software device can afford.
    pub const TINY: Workload = Workload { width: 256, head_dim: 64, kv_heads: 1, context: 512, ..Workload::TYPICAL };

    pub fn graph(&self) -> Graph {
        let mut g = GraphBuilder::new(&[StateKind::FullAttention]);
        let x = g.embed(&Weight { name: "table".into(), dtype: self.dtype, rows: VOCABULARY, cols: self.width });
        let x = (0..self.layers).fold(x, |x, index| self.layer(&mut g, index, x));
        g.finish(&[x]).expect("a workload's shapes agree")
    }

    fn layer(&self, g: &mut GraphBuilder, index: usize, x: Value) -> Value {
        let &Workload { width, head_dim, kv_heads, sharers, dtype, cache, .. } = self;
        let (kv_width, ffn_width) = (kv_heads * head_dim, 3 * width);
        let matrix = |name: &str, rows, cols| Weight { name: format!("{index}.{name}"), dtype, rows, cols };
        let norm = Weight { name: "norm".into(), dtype: DType::F32, rows: 1, cols: width };
        let rotary =
            Rotary { head_dim, pairing: Pairing::Halves, frequencies: vec![0.1; head_dim / 2], magnitude: 1.0 };
        let state = State { group: GroupId(0), dtype: cache, kv_heads, key_dim: head_dim, value_dim: head_dim };

        let h = g.rms_norm(x, &norm, EPS);
        let qkv = [("q", sharers * kv_width), ("k", kv_width), ("v", kv_width)];
        let [q, k, v] = qkv.map(|(name, rows)| g.matmul(h, &matrix(name, rows, width), None));
        let qkv = [g.rotary(q, &rotary), g.rotary(k, &rotary), v];
        let h = g.attention(qkv, state, (head_dim as f32).sqrt().recip());
        let h = g.matmul(h, &matrix("out", width, sharers * kv_width), None);
        let x = g.add(x, h);
        let h = g.rms_norm(x, &norm, EPS);
        let [gate, up] = ["gate", "up"].map(|name| g.matmul(h, &matrix(name, ffn_width, width), None));
        let h = g.gated(gate, up, Activation::Silu);
        let h = g.matmul(h, &matrix("down", width, ffn_width), None);
        g.add(x, h)
    }

    pub fn capacity(&self, rows: usize) -> Capacity {
        Capacity { rows, selected: 0, context: self.context, pages: vec![self.context / PAGE_TOKENS] }
    }

    /// The last `rows` positions of the context. What the cache holds before them does not change the time.
    pub fn batch(&self, rows: usize) -> Batch {
        let tables = vec![(0..(self.context / PAGE_TOKENS) as u32).map(PageId).collect()];
        let tokens = (0..rows).map(|row| (row % VOCABULARY) as u32).collect();
        Batch { copies: Vec::new(), spans: vec![Span { tokens, start: self.context - rows, tables, selected: 0 }] }
    }

    /// Loads it for steps of up to `rows` rows, and runs one such step.
    pub fn warm_up(&self, backend: &dyn Backend, rows: usize) -> Result<Box<dyn Program>, BackendError> {
        let graph = self.graph();
        let mut program = backend.load(&graph, &self.capacity(rows), &Repeating(&graph))?;
        program.run(&self.batch(rows), &[])?;
        Ok(program)
    }
}

/// Weights whose rows are all alike, which are quick to draw.
pub struct Repeating<'a>(pub &'a Graph);

impl WeightSource for Repeating<'_> {
    fn read(&self, weight: WeightId, rows: Range<usize>, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let &Weight { dtype, cols, .. } = self.0.weight(weight);
        visit(&baton_optable::random_weight(dtype, 1, cols, rows.start as u64).repeat(rows.len()));
        Ok(())
    }
}
