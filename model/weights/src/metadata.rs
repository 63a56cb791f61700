//! A model's keys and values, under GGUF's names whatever the file's format.

use std::collections::BTreeMap;

/// Integers of every width are widened, since writers disagree on which to use for a key.
#[derive(Clone, Debug, PartialEq)]
pub enum MetaValue {
    Uint(u64),
    Int(i64),
    Float(f32),
    Bool(bool),
    String(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Bools(Vec<bool>),
    Strings(Vec<String>),
}

/// Each getter gives `None` for a key that is absent or holds another kind of value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    values: BTreeMap<String, MetaValue>,
}

impl Metadata {
    /// Returns the value that the key had before.
    pub fn insert(&mut self, key: impl Into<String>, value: MetaValue) -> Option<MetaValue> {
        self.values.insert(key.into(), value)
    }

    pub fn get(&self, key: &str) -> Option<&MetaValue> {
        self.values.get(key)
    }

    pub fn remove(&mut self, key: &str) -> Option<MetaValue> {
        self.values.remove(key)
    }

    /// Gives another start to every key that has this one.
    pub(crate) fn rename_under(&mut self, old: &str, new: &str) {
        let rename = |key: String| key.strip_prefix(old).map(|rest| format!("{new}{rest}")).unwrap_or(key);
        self.values = std::mem::take(&mut self.values).into_iter().map(|(key, value)| (rename(key), value)).collect();
    }

    /// Shortens a list.
    pub(crate) fn truncate(&mut self, key: &str, len: usize) {
        match self.values.get_mut(key) {
            Some(MetaValue::Ints(list)) => list.truncate(len),
            Some(MetaValue::Floats(list)) => list.truncate(len),
            Some(MetaValue::Strings(list)) => list.truncate(len),
            _ => {}
        }
    }

    /// In the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &MetaValue)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn string(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            MetaValue::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn uint(&self, key: &str) -> Option<u64> {
        match *self.get(key)? {
            MetaValue::Uint(number) => Some(number),
            MetaValue::Int(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// An integer counts too.
    pub fn float(&self, key: &str) -> Option<f32> {
        match *self.get(key)? {
            MetaValue::Float(number) => Some(number),
            MetaValue::Uint(number) => Some(number as f32),
            MetaValue::Int(number) => Some(number as f32),
            _ => None,
        }
    }

    pub fn bool(&self, key: &str) -> Option<bool> {
        match *self.get(key)? {
            MetaValue::Bool(flag) => Some(flag),
            _ => None,
        }
    }

    pub fn strings(&self, key: &str) -> Option<&[String]> {
        match self.get(key)? {
            MetaValue::Strings(list) => Some(list),
            _ => None,
        }
    }

    pub fn ints(&self, key: &str) -> Option<&[i64]> {
        match self.get(key)? {
            MetaValue::Ints(list) => Some(list),
            _ => None,
        }
    }

    pub fn floats(&self, key: &str) -> Option<&[f32]> {
        match self.get(key)? {
            MetaValue::Floats(list) => Some(list),
            _ => None,
        }
    }
}

impl<K: Into<String>> FromIterator<(K, MetaValue)> for Metadata {
    fn from_iter<I: IntoIterator<Item = (K, MetaValue)>>(pairs: I) -> Metadata {
        Metadata { values: pairs.into_iter().map(|(key, value)| (key.into(), value)).collect() }
    }
}
