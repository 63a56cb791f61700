//! TOML tables whose keys may be in any letter case, and whose every value knows its line.

use toml::de::{DeTable, DeValue};

use super::{ClusterFileError, Complaint, Parsed, text::line_at};

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    source: &'a str,
    key: &'static str,
    value: &'a DeValue<'a>,
    offset: usize,
}

impl<'a> Field<'a> {
    pub fn error(&self, cause: impl AsRef<str>, help: impl AsRef<str>) -> ClusterFileError {
        ClusterFileError::new(Some(line_at(self.source, self.offset)), cause, help)
    }

    /// A string or a number, as text.
    pub fn text(&self) -> Parsed<String> {
        let key = self.key;
        let text = match self.value {
            DeValue::String(text) => text.trim().to_owned(),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            _ => return Err(self.error(format!("`{key}` takes one value"), "write it as text in quotes")),
        };
        if text.is_empty() || text.contains(char::is_control) {
            return Err(
                self.error(format!("`{key}` is empty, or not a line of text"), "fill it in, or remove the line")
            );
        }
        Ok(text)
    }

    /// An array's items. Any other value is its own only item.
    pub fn items(&self) -> Vec<Field<'a>> {
        let DeValue::Array(items) = self.value else { return vec![*self] };
        items.iter().map(|item| Field { value: item.get_ref(), offset: item.span().start, ..*self }).collect()
    }
}

pub(super) struct Fields<'a> {
    source: &'a str,
    offset: usize,
    /// In the order of the file.
    fields: Vec<Field<'a>>,
}

impl<'a> Fields<'a> {
    pub fn root(source: &'a str, table: &'a DeTable<'a>, keys: &[&'static str]) -> Parsed<Fields<'a>> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut fields = Vec::new();
        for (written, value) in entries {
            let (offset, written) = (written.span().start, written.get_ref());
            let Some(key) = keys.iter().find(|key| key.eq_ignore_ascii_case(written)) else {
                let help = format!("did you mean `{}`? The keys here are {}", nearest(written, keys), keys.join(", "));
                let cause = format!("unknown key `{}`", written.escape_debug());
                return Err(ClusterFileError::new(Some(line_at(source, offset)), cause, help));
            };
            fields.push(Field { source, key, value: value.get_ref(), offset });
        }
        Ok(Fields { source, offset: 0, fields })
    }

    /// Every `[key]` and `[[key]]`, each of which may have these keys.
    pub fn tables(&self, key: &str, keys: &[&'static str]) -> Parsed<Vec<Fields<'a>>> {
        let mut items: Vec<Field> =
            self.fields.iter().filter(|field| field.key == key).flat_map(Field::items).collect();
        items.sort_by_key(|item| item.offset);
        let table = |item: Field<'a>| {
            let DeValue::Table(table) = item.value else {
                return Err(item.error(format!("`{key}` is a table"), format!("start it with a line [[{key}]]")));
            };
            let table = Fields { offset: item.offset, ..Fields::root(self.source, table, keys)? };
            match table
                .fields
                .iter()
                .find(|field| table.get(field.key).is_some_and(|first| first.offset < field.offset))
            {
                Some(again) => Err(again.error(format!("`{}` is given twice", again.key), "keep one")),
                None => Ok(table),
            }
        };
        items.into_iter().map(table).collect()
    }

    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        self.fields.iter().find(|field| field.key == key)
    }

    pub fn read<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T, Complaint>) -> Parsed<Option<T>> {
        let read = |field: &Field| parse(&field.text()?).map_err(|(cause, help)| field.error(cause, help));
        self.get(key).map(read).transpose()
    }

    pub fn error(&self, cause: impl AsRef<str>, help: impl AsRef<str>) -> ClusterFileError {
        ClusterFileError::new(Some(line_at(self.source, self.offset)), cause, help)
    }
}

/// The candidate most like `word`, and the first among equals.
pub(super) fn nearest<'c>(word: &str, candidates: &'c [impl AsRef<str>]) -> &'c str {
    let word = word.to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    candidates.iter().rev().map(AsRef::as_ref).max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}
