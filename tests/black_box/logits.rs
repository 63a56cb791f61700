//! `baton eval` against llama.cpp's logits, and against itself when split.

use std::fs;

use baton_cpu::Path;

use crate::harness::{Home, Process, fixture};

pub const MODELS: [&str; 3] = ["llama", "qwen2", "qwen3"];
pub const CHUNKS: [&str; 3] = ["1", "7", "48"];
/// For f32 and f16 caches.
pub const TOLERANCE: f64 = 5e-5;

fn floats(path: impl AsRef<std::path::Path>) -> Vec<f32> {
    fs::read(path).unwrap().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

/// A tiny model's logits for its ids. `path` forces a CPU path.
pub fn logits(home: &Home, model: &str, path: Option<Path>, flags: &[&str]) -> Vec<f32> {
    let (ids, out) = (fs::read_to_string(fixture(&format!("{model}.ids"))).unwrap(), home.path("logits"));
    let mut command = home.command(&["eval", &fixture(&format!("{model}.gguf")), "--ids", &ids, "--logits"]);
    command.arg(&out).args(flags).envs(path.map(|path| ("BATON_CPU_PATH", path.name())));
    assert_eq!(Process::start(&mut command).finish().success(), "");
    floats(out)
}

/// The normalised squared error against llama.cpp.
pub fn error(model: &str, got: &[f32]) -> f64 {
    let expected = floats(fixture(&format!("{model}.logits")));
    assert_eq!(got.len(), expected.len());
    let squares = |values: &mut dyn Iterator<Item = f32>| values.map(|value| f64::from(value).powi(2)).sum::<f64>();
    squares(&mut got.iter().zip(&expected).map(|(a, b)| a - b)) / squares(&mut expected.iter().copied())
}

fn bits(logits: Vec<f32>) -> Vec<u32> {
    logits.into_iter().map(f32::to_bits).collect()
}

/// The reference backend, and the CPU on each path that this processor has.
fn devices() -> impl Iterator<Item = (&'static str, Option<Path>)> {
    [("reference", None)].into_iter().chain(Path::available().into_iter().map(|path| ("cpu", Some(path))))
}

#[test]
fn every_device_matches_llama_cpp_in_any_chunks() {
    let home = Home::new();
    for (device, path) in devices() {
        for (model, chunk) in MODELS.into_iter().flat_map(|model| CHUNKS.map(|chunk| (model, chunk))) {
            let error = error(model, &logits(&home, model, path, &["--device", device, "--chunk", chunk]));
            assert!(error <= TOLERANCE, "{model} on {device} {path:?}, chunk {chunk}: {error:e}");
        }
    }
}

#[test]
fn each_cache_type_stays_within_its_tolerance() {
    let home = Home::new();
    for (device, path) in devices() {
        for (kv, tolerance) in [("f32", TOLERANCE), ("q8_0", 5e-3)] {
            let error =
                error("qwen3", &logits(&home, "qwen3", path, &["--device", device, "--kv", kv, "--chunk", "7"]));
            assert!(error <= tolerance, "{kv} on {device} {path:?}: {error:e}");
        }
    }
}

#[test]
fn any_split_and_any_threads_give_the_same_bits() {
    let home = Home::new();
    for path in Path::available() {
        for (model, chunk) in MODELS.into_iter().zip(CHUNKS) {
            let run = |flags: &[&str]| {
                bits(logits(&home, model, Some(path), &[flags, &["--device", "cpu", "--chunk", chunk]].concat()))
            };
            let whole = run(&["--threads", "1"]);
            assert!(run(&["--threads", "3"]) == whole, "{model} on {path:?} with 3 threads");
            let layers =
                baton_weights::Model::open(fixture(&format!("{model}.gguf")).as_ref(), None).unwrap().info().layers;
            let halves = (1..layers).map(|first| format!("{first},{}", layers - first));
            for split in halves.chain([vec!["1"; layers].join(",")]) {
                let workers = split.split(',').count().to_string();
                assert!(run(&["--spawn", &workers, "--split", &split, "--threads", "2"]) == whole, "{model}, {split}");
            }
        }
    }
}

#[test]
fn two_backends_in_one_process_form_a_pipeline() {
    let got = logits(&Home::new(), "llama", None, &["--device", "reference,cpu", "--split", "1,3"]);
    assert!(error("llama", &got) <= TOLERANCE);
}

#[test]
fn a_16_bit_wire_rounds_the_activations_and_no_more() {
    let home = Home::new();
    let run = |wire| logits(&home, "qwen2", None, &["--spawn", "2", "--split", "2,3", "--wire", wire]);
    let (exact, rounded) = (run("f32"), run("f16"));
    assert!(exact != rounded && error("qwen2", &rounded) <= TOLERANCE);
}

#[test]
fn quantising_on_load_changes_the_logits_by_about_its_step() {
    let home = Home::new();
    let [fine, coarse] = ["q8_0", "q4_0"].map(|to| error("llama", &logits(&home, "llama", None, &["--quantize", to])));
    assert!(TOLERANCE < fine && fine < 5e-3 && 10.0 * fine < coarse && coarse < 0.3, "{fine:e}, {coarse:e}");
}
