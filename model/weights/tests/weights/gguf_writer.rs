//! Writes changed copies of the tiny models as GGUF.

use std::{
    fs,
    path::{Path, PathBuf},
};

use baton_weights::{MetaValue, Metadata, Model};
use tempfile::TempDir;

use crate::running::{assert_matches_llama_cpp, bytes_of, tiny};

#[derive(Clone)]
pub struct RawTensor {
    pub name: String,
    /// The length of a row comes first.
    pub dimensions: Vec<usize>,
    pub type_id: u32,
    pub bytes: Vec<u8>,
}

impl RawTensor {
    pub fn vector(name: &str, values: &[f32]) -> RawTensor {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        RawTensor { name: name.into(), dimensions: vec![values.len()], type_id: 0, bytes }
    }
}

#[derive(Clone, Default)]
pub struct RawModel {
    pub metadata: Metadata,
    pub tensors: Vec<RawTensor>,
}

impl RawModel {
    /// Without `rope_freqs.weight`, which no graph names.
    pub fn tiny(name: &str) -> RawModel {
        let model = Model::open(&tiny(name, "gguf"), None).unwrap();
        let extents = model.locate(Path::new("unused"), &|_, _| ()).unwrap();
        let tensors = model.tensors().map(|weight| RawTensor {
            name: weight.name.clone(),
            dimensions: if weight.rows == 1 { vec![weight.cols] } else { vec![weight.cols, weight.rows] },
            type_id: weight.dtype.id(),
            bytes: bytes_of(&extents, &weight.name),
        });
        RawModel { metadata: model.metadata().clone(), tensors: tensors.collect() }
    }

    pub fn with(mut self, key: &str, value: MetaValue) -> RawModel {
        self.metadata.insert(key, value);
        self
    }

    pub fn tensor(&mut self, name: &str) -> &mut RawTensor {
        self.tensors.iter_mut().find(|tensor| tensor.name == name).unwrap()
    }

    pub fn write(&self, folder: &Path, name: &str) -> PathBuf {
        fs::write(folder.join(name), self.bytes()).unwrap();
        folder.join(name)
    }

    /// The model lasts as long as the folder.
    pub fn open(&self) -> (TempDir, Model) {
        let folder = tempfile::tempdir().unwrap();
        let model = Model::open(&self.write(folder.path(), "m"), None).unwrap();
        (folder, model)
    }

    #[track_caller]
    pub fn assert_matches(&self, name: &str) {
        assert_matches_llama_cpp(&self.write(tempfile::tempdir().unwrap().path(), "m"), name);
    }

    pub fn bytes(&self) -> Vec<u8> {
        let alignment = self.metadata.uint("general.alignment").unwrap_or(32) as usize;
        let mut header = header(self.tensors.len() as u64, self.metadata.iter().count() as u64);
        for (key, value) in self.metadata.iter() {
            header.extend([string(key), typed(value)].concat());
        }
        let mut data = Vec::new();
        for tensor in &self.tensors {
            data.resize(data.len().next_multiple_of(alignment), 0);
            header.extend(string(&tensor.name));
            header.extend((tensor.dimensions.len() as u32).to_le_bytes());
            header.extend(tensor.dimensions.iter().flat_map(|&side| (side as u64).to_le_bytes()));
            header.extend(tensor.type_id.to_le_bytes());
            header.extend((data.len() as u64).to_le_bytes());
            data.extend(&tensor.bytes);
        }
        header.resize(header.len().next_multiple_of(alignment), 0);
        [header, data].concat()
    }

    /// Three parts, of which the first has only metadata.
    pub fn write_split(&self, folder: &Path) -> Vec<PathBuf> {
        let (early, late) = self.tensors.split_at(self.tensors.len() / 2);
        let part = |(index, tensors): (usize, &[RawTensor])| {
            let metadata = if index == 0 { self.metadata.clone() } else { Metadata::default() };
            RawModel { metadata, tensors: tensors.to_vec() }
                .with("split.no", MetaValue::Uint(index as u64))
                .with("split.count", MetaValue::Uint(3))
                .with("split.tensors.count", MetaValue::Int(self.tensors.len() as i64))
                .write(folder, &format!("tiny-0000{}-of-00003.gguf", index + 1))
        };
        [&[], early, late].into_iter().enumerate().map(part).collect()
    }
}

pub fn text(text: &str) -> MetaValue {
    MetaValue::String(text.into())
}

pub fn header(tensors: u64, keys: u64) -> Vec<u8> {
    [&b"GGUF"[..], &3u32.to_le_bytes(), &tensors.to_le_bytes(), &keys.to_le_bytes()].concat()
}

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn typed(value: &MetaValue) -> Vec<u8> {
    let tagged = |tag: u32, bytes: &[u8]| [&tag.to_le_bytes(), bytes].concat();
    let array = |tag: u32, items: Vec<Vec<u8>>| {
        tagged(9, &[tagged(tag, &(items.len() as u64).to_le_bytes()), items.concat()].concat())
    };
    match value {
        MetaValue::Uint(number) => tagged(10, &number.to_le_bytes()),
        MetaValue::Int(number) => tagged(11, &number.to_le_bytes()),
        MetaValue::Float(number) => tagged(6, &number.to_le_bytes()),
        MetaValue::Bool(flag) => tagged(7, &[u8::from(*flag)]),
        MetaValue::String(text) => tagged(8, &string(text)),
        MetaValue::Ints(list) => array(11, list.iter().map(|number| number.to_le_bytes().into()).collect()),
        MetaValue::Floats(list) => array(6, list.iter().map(|number| number.to_le_bytes().into()).collect()),
        MetaValue::Bools(list) => array(7, list.iter().map(|&flag| vec![u8::from(flag)]).collect()),
        MetaValue::Strings(list) => array(8, list.iter().map(|text| string(text)).collect()),
    }
}
