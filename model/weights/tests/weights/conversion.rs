//! `--quantize`, and the cache of converted tensors.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Barrier, Mutex},
    thread,
    time::SystemTime,
};

use baton_ir::{Bytes, DType};
use baton_weights::{Extents, Model};

use crate::{
    gguf_writer::RawModel,
    hub_writer::HubModel,
    running::{TOLERANCE, bytes_of, logit_error, logits, tiny},
};

const MATRIX: &str = "blk.0.attn_q.weight";

fn dtype_of(model: &Model, name: &str) -> DType {
    model.tensors().find(|weight| weight.name == name).unwrap().dtype
}

/// With every report of progress.
fn locate(model: &Model, cache: &Path) -> (Extents, Vec<(Bytes, Bytes)>) {
    let reports = Mutex::new(Vec::new());
    let extents = model.locate(cache, &|done, total| reports.lock().unwrap().push((done, total))).unwrap();
    (extents, reports.into_inner().unwrap())
}

fn converted_file(source: &Path, target: DType, cache: &Path) -> PathBuf {
    locate(&Model::open(source, Some(target)).unwrap(), cache).0.get(MATRIX).unwrap().file.path().to_owned()
}

#[test]
fn quantising_gives_the_same_model_from_both_formats() {
    let folder = HubModel::tiny("llama").with(serde_json::json!({"rope_scaling": null})).write();
    let gguf = RawModel::tiny("llama").write(folder.path(), "m.gguf");
    for (target, label) in [(DType::Q8_0, "Q8_0"), (DType::Q4_0, "Q4_0")] {
        let [from_hub, from_gguf] = [folder.path(), &gguf].map(|path| Model::open(path, Some(target)).unwrap());
        assert!(logits(&from_hub, "llama") == logits(&from_gguf, "llama"));
        assert_eq!(from_hub.info().quantization, label);
        let types = [MATRIX, "token_embd.weight", "output_norm.weight"].map(|name| dtype_of(&from_hub, name));
        assert_eq!(types, [target, DType::Q8_0, DType::F32]);
    }
}

#[test]
fn q8_0_stays_near_the_float_logits() {
    let error = logit_error(&Model::open(&tiny("qwen3", "gguf"), Some(DType::Q8_0)).unwrap(), "qwen3");
    assert!((TOLERANCE..5e-3).contains(&error), "{error}");
}

#[test]
fn a_tensor_of_many_pieces_is_converted_whole() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), 40_001);
    let mut random = fastrand::Rng::with_seed(3);
    let values: Vec<f32> = (0..rows * 64).map(|_| random.f32() - 0.5).collect();
    let mut raw = RawModel::tiny("qwen3");
    let table = raw.tensor("token_embd.weight");
    (table.dimensions, table.type_id, table.bytes) = (vec![64, rows], 0, vec![0; 4 * values.len()]);
    baton_quant::quantize(DType::F32, &values, &mut table.bytes);
    let mut expected = vec![0; DType::Q8_0.bytes_for(values.len())];
    baton_quant::quantize(DType::Q8_0, &values, &mut expected);
    let model = Model::open(&raw.write(folder.path(), "m"), Some(DType::Q8_0)).unwrap();
    assert!(bytes_of(&locate(&model, folder.path()).0, "token_embd.weight") == expected);
}

#[test]
fn rows_that_are_not_whole_blocks_stay_float() {
    let folder = tempfile::tempdir().unwrap();
    let mut raw = RawModel::tiny("qwen3");
    for (name, dimensions) in [("gate", [64, 48]), ("up", [64, 48]), ("down", [48, 64])] {
        raw.tensor(&format!("blk.0.ffn_{name}.weight")).dimensions = dimensions.into();
    }
    let model = Model::open(&raw.write(folder.path(), "m"), Some(DType::Q4_0)).unwrap();
    let types = ["blk.0.ffn_up.weight", "blk.0.ffn_down.weight"].map(|name| dtype_of(&model, name));
    assert_eq!(types, [DType::Q4_0, DType::F16]);
}

#[test]
fn a_quantised_file_is_never_quantised_again() {
    let folder = tempfile::tempdir().unwrap();
    let mut raw = RawModel::tiny("qwen3");
    raw.tensors.iter_mut().filter(|tensor| tensor.dimensions.len() == 2).for_each(|tensor| tensor.type_id = 8);
    let path = raw.write(folder.path(), "m");
    let error = Model::open(&path, Some(DType::Q4_0)).unwrap_err().to_string();
    assert!(error.contains("already quantised (Q8_0)"), "{error}");
    assert_eq!(converted_file(&path, DType::Q8_0, folder.path()), path);
}

#[test]
fn several_openers_at_once_convert_once_with_steady_progress() {
    let (cache, start) = (tempfile::tempdir().unwrap(), Barrier::new(4));
    let open = || {
        let model = Model::open(&tiny("qwen2", "gguf"), Some(DType::Q8_0)).unwrap();
        start.wait();
        let (extents, reports) = locate(&model, cache.path());
        (bytes_of(&extents, MATRIX), reports)
    };
    let results = thread::scope(|scope| [(); 4].map(|()| scope.spawn(open)).map(|thread| thread.join().unwrap()));
    assert!(results.iter().all(|(bytes, _)| *bytes == results[0].0 && bytes.iter().any(|byte| *byte != 0)));
    let converting: Vec<_> = results.iter().map(|(_, reports)| reports).filter(|reports| !reports.is_empty()).collect();
    let [reports] = converting[..] else { panic!("{} conversions", converting.len()) };
    assert!(reports.is_sorted() && reports.last().is_some_and(|(done, total)| done == total));
}

#[test]
fn a_changed_source_is_converted_again_and_its_old_entries_go() {
    let (folder, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let source = RawModel::tiny("qwen3").write(folder.path(), "m");
    let old = [DType::Q8_0, DType::Q4_0].map(|target| converted_file(&source, target, cache.path()));
    assert!(old[0] != old[1] && old.iter().all(|path| path.exists()));

    let opened_before = Model::open(&source, None).unwrap();
    File::options().write(true).open(&source).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(opened_before.locate(cache.path(), &|_, _| ()).unwrap_err().to_string().contains("was changed"));
    assert!(converted_file(&source, DType::Q8_0, cache.path()).exists());
    assert!(old.iter().all(|path| !path.exists()));
}

#[test]
fn an_entry_that_was_cut_short_is_written_again() {
    let cache = tempfile::tempdir().unwrap();
    let convert = || converted_file(&tiny("qwen3", "gguf"), DType::Q4_0, cache.path());
    let whole = fs::read(convert()).unwrap();
    fs::write(convert(), &whole[..1000]).unwrap();
    assert!(fs::read(convert()).unwrap() == whole);
}
