//! Runs the tiny models, and judges logits and refusals.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use baton_ir::{Backend, Batch, Capacity, DType, PAGE_TOKENS, PageId, Span};
use baton_reference::Reference;
use baton_weights::{Extents, Model};

pub const TINY: [&str; 3] = ["llama", "qwen2", "qwen3"];
/// The normalised squared error allowed for float weights.
pub const TOLERANCE: f32 = 5e-5;

pub fn tiny(name: &str, extension: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/models/{name}.{extension}"))
}

pub fn bytes_of(extents: &Extents, name: &str) -> Vec<u8> {
    let extent = extents.get(name).unwrap();
    assert!(extent.path.is_absolute());
    fs::read(&extent.path).unwrap()[extent.offset as usize..][..extent.len as usize].to_vec()
}

/// The logits of the ids of the tiny model `name`, from a pipeline of these stages.
pub fn staged_logits(model: &Model, name: &str, stages: impl IntoIterator<Item = Range<usize>>) -> Vec<f32> {
    let cache = tempfile::tempdir().unwrap();
    let extents = model.locate(cache.path(), &|_, _| ()).unwrap();
    let ids = fs::read_to_string(tiny(name, "ids")).unwrap();
    let tokens: Vec<u32> = ids.split(',').map(|id| id.trim().parse().unwrap()).collect();
    let (rows, pages) = (tokens.len(), tokens.len().div_ceil(PAGE_TOKENS));
    let capacity = Capacity { rows, selected: rows, context: rows, pages: vec![pages] };
    let span = Span { tokens, start: 0, tables: vec![(0..pages as u32).map(PageId).collect()], selected: rows };
    let batch = Batch { copies: vec![], spans: vec![span] };
    let mut carried: Option<Vec<f32>> = None;
    for layers in stages {
        let graph = model.graph(layers, DType::F32).unwrap();
        let weights: Vec<_> = graph.weights.iter().map(|weight| bytes_of(&extents, &weight.name)).collect();
        let mut program = Reference::new().load(&graph, &capacity, &(&graph, &weights[..])).unwrap();
        program.run(&batch, carried.as_deref().as_slice()).unwrap();
        carried = Some(program.output(graph.outputs.len() - 1).to_vec());
    }
    carried.unwrap()
}

pub fn logits(model: &Model, name: &str) -> Vec<f32> {
    staged_logits(model, name, Some(0..model.info().layers))
}

/// The normalised squared error against llama.cpp's logits.
pub fn logit_error(model: &Model, name: &str) -> f32 {
    let (got, expected) = (logits(model, name), floats(&fs::read(tiny(name, "logits")).unwrap()));
    assert_eq!(got.len(), expected.len());
    let difference: f32 = got.iter().zip(&expected).map(|(got, expected)| (got - expected).powi(2)).sum();
    difference / expected.iter().map(|expected| expected.powi(2)).sum::<f32>()
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

#[track_caller]
pub fn assert_matches_llama_cpp(path: &Path, name: &str) {
    let error = logit_error(&Model::open(path, None).unwrap(), name);
    assert!(error <= TOLERANCE, "{name}: {error}");
}

#[track_caller]
pub fn assert_refused(path: &Path, causes: &[&str]) {
    let Err(error) = Model::open(path, None) else { panic!("not refused for {causes:?}") };
    assert!(causes.iter().all(|cause| error.to_string().contains(cause)), "{causes:?} not in: {error}");
}
