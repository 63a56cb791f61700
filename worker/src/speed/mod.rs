//! Measures a device through its backend's own kernels.
//!
//! Each measurement first times one op on one row. That sizes the rest, so that a slow device takes no longer than a
//! fast one: it is bound by its arithmetic, and needs no data beyond its caches.

mod file;
mod probe;

use baton_ir::{
    Activation, Backend, BackendError, Bytes, DType, Graph, GraphBuilder, GroupId, PAGE_TOKENS, Pairing, Rotary, State,
    StateKind, Value, Weight,
};
use baton_proto::cluster::{Speed, speed};
pub(crate) use file::SpeedFile;
use probe::Probe;

use crate::system;

const MATMUL_TYPES: [DType; 3] = [DType::Q4K, DType::Q8_0, DType::F16];
/// Well past a 32 MiB cache, and within the 150 MB that a worker may take beyond its stages.
const STREAMED: Bytes = Bytes::mib(112);
/// No timed step is made longer than this.
const LONGEST_STEP_SECONDS: f64 = 0.03;
const PROMPT_ROWS: usize = 256;
const FEWEST_PROMPT_ROWS: usize = 4;

/// The sizes of a model of a few billion weights.
const WIDTH: usize = 2048;
const HEADS: usize = 32;
const KV_HEADS: usize = 8;
const HEAD_DIM: usize = 128;
const CONTEXT: usize = 2048;

const SMALL_WIDTH: usize = 128;
const SMALL_HEAD_DIM: usize = 64;
const SMALL_LAYERS: usize = 4;

/// It takes no more memory than about `room`.
pub(crate) fn measure(backend: &dyn Backend, room: Bytes) -> Result<Speed, BackendError> {
    let bench = Bench { backend, streamed: STREAMED.min(room) };
    let mut speed = Speed::default();
    let mut seconds_per_weight = 0.0;
    for dtype in MATMUL_TYPES.into_iter().filter(|&dtype| backend.device().layout.block_bytes(dtype).is_some()) {
        let bytes = Bytes(dtype.bytes_for(WIDTH * WIDTH) as u64);
        let timing = bench.time(|count| matmuls(dtype, count), bytes)?;
        let ops_per_second = (2 * WIDTH * WIDTH * timing.prompt_rows) as f64 / timing.prompt_seconds;
        speed.matmul.push(speed::Matmul {
            dtype: dtype.id(),
            bytes_per_second: timing.bytes_per_second,
            ops_per_second,
        });
        if dtype == DType::Q8_0 {
            seconds_per_weight = timing.cached_seconds / (WIDTH * WIDTH) as f64;
        }
    }

    let timing = bench.time(attentions, Bytes((CONTEXT * state(KV_HEADS, HEAD_DIM).token_bytes()) as u64))?;
    let scores = timing.prompt_rows * (CONTEXT - timing.prompt_rows / 2) * HEADS;
    speed.attention_bytes_per_second = timing.bytes_per_second;
    // Each score takes a multiply-add for every element of a key and of a value.
    speed.attention_ops_per_second = (scores * 4 * HEAD_DIM) as f64 / timing.prompt_seconds;

    let layers = small_layers();
    let weights: usize = layers.weights.iter().map(|weight| weight.rows * weight.cols).sum();
    let seconds = Probe::load(backend, &layers, 1, PAGE_TOKENS)?.seconds(1)?;
    speed.layer_seconds = (seconds - weights as f64 * seconds_per_weight).max(0.0) / SMALL_LAYERS as f64;
    Ok(speed)
}

struct Bench<'a> {
    backend: &'a dyn Backend,
    streamed: Bytes,
}

struct Timing {
    /// One op on one row, with its data in the caches.
    cached_seconds: f64,
    /// One row, through data that is too large for them.
    bytes_per_second: f64,
    prompt_rows: usize,
    prompt_seconds: f64,
}

impl Bench<'_> {
    /// `chain` makes a graph of that many ops, each of which reads `bytes` of its own.
    fn time(&self, chain: impl Fn(usize) -> Graph, bytes: Bytes) -> Result<Timing, BackendError> {
        let mut single = Probe::load(self.backend, &chain(1), PROMPT_ROWS, CONTEXT)?;
        let cached_seconds = single.seconds(1)?;
        let affordable = (LONGEST_STEP_SECONDS / cached_seconds) as usize;
        // Rounded to a power of two, which fills a kernel's tiles as a real prompt does.
        let prompt_rows = affordable.clamp(FEWEST_PROMPT_ROWS, PROMPT_ROWS).next_power_of_two();
        let prompt_seconds = single.seconds(prompt_rows)?;
        drop(single);
        system::release_memory();

        let count = affordable.min((self.streamed.0 / bytes.0) as usize).max(1);
        let seconds = match count {
            1 => cached_seconds,
            _ => Probe::load(self.backend, &chain(count), 1, CONTEXT)?.seconds(1)?,
        };
        system::release_memory();
        Ok(Timing {
            cached_seconds,
            bytes_per_second: count as f64 * bytes.0 as f64 / seconds,
            prompt_rows,
            prompt_seconds,
        })
    }
}

fn state(kv_heads: usize, head_dim: usize) -> State {
    State { group: GroupId(0), dtype: DType::F16, kv_heads, key_dim: head_dim, value_dim: head_dim }
}

fn finish(g: GraphBuilder, output: Value) -> Graph {
    g.finish(&[output]).expect("a probe's shapes agree")
}

fn matmuls(dtype: DType, count: usize) -> Graph {
    let mut g = GraphBuilder::new(&[]);
    let mut x = g.input(WIDTH);
    for index in 0..count {
        x = g.matmul(x, &Weight { name: format!("matrix {index}"), dtype, rows: WIDTH, cols: WIDTH }, None);
    }
    finish(g, x)
}

fn attentions(count: usize) -> Graph {
    let mut g = GraphBuilder::new(&[StateKind::FullAttention]);
    let [mut q, k, v] = [HEADS, KV_HEADS, KV_HEADS].map(|heads| g.input(heads * HEAD_DIM));
    for _ in 0..count {
        q = g.attention([q, k, v], state(KV_HEADS, HEAD_DIM), (HEAD_DIM as f32).sqrt().recip());
    }
    finish(g, q)
}

/// The ops of ordinary layers, with so few weights that starting each op is most of the cost.
fn small_layers() -> Graph {
    let frequencies = vec![0.01; SMALL_HEAD_DIM / 2];
    let rotary = Rotary { head_dim: SMALL_HEAD_DIM, pairing: Pairing::Halves, frequencies, magnitude: 1.0 };
    let norm = Weight { name: "norm".into(), dtype: DType::F32, rows: 1, cols: SMALL_WIDTH };
    let mut g = GraphBuilder::new(&[StateKind::FullAttention]);
    let mut x = g.input(SMALL_WIDTH);
    for layer in 0..SMALL_LAYERS {
        let project = |g: &mut GraphBuilder, x, name: &str| {
            let name = format!("{name} {layer}");
            g.matmul(x, &Weight { name, dtype: DType::Q8_0, rows: SMALL_WIDTH, cols: SMALL_WIDTH }, None)
        };
        let h = g.rms_norm(x, &norm, f32::EPSILON);
        let [q, k, v] = ["q", "k", "v"].map(|name| project(&mut g, h, name));
        let [q, k] = [q, k].map(|x| g.rotary(x, &rotary));
        let h = g.attention([q, k, v], state(SMALL_WIDTH / SMALL_HEAD_DIM, SMALL_HEAD_DIM), 1.0);
        let h = project(&mut g, h, "output");
        x = g.add(x, h);
        let h = g.rms_norm(x, &norm, f32::EPSILON);
        let [gate, up] = ["gate", "up"].map(|name| project(&mut g, h, name));
        let h = g.gated(gate, up, Activation::Silu);
        let h = project(&mut g, h, "down");
        x = g.add(x, h);
    }
    finish(g, x)
}
