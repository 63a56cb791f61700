//! What parsers and grammars need to know about a JSON Schema.

mod checks;
pub(crate) mod relax;

use std::thread;

use serde_json::Value;

use crate::{Error, Result};
pub use checks::Checks;

/// Ends the search through references that form a cycle.
const MAX_VISITS: usize = 256;
/// llguidance and the validator recurse once per reference in a chain, which overflows an ordinary stack well within
/// the size limit of a schema. Only the pages that are touched take memory.
const DEEP_STACK_BYTES: usize = 256 << 20;
const BRANCHES: [&str; 3] = ["allOf", "anyOf", "oneOf"];

pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| Error::Grammar(format!("no thread could be started: {error}")))?;
        thread.join().map_err(|_| Error::Schema("its compiler failed".into()))
    })
}

/// What a `$ref` that is a JSON Pointer names in `root`.
fn target<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    let pointer = schema["$ref"].as_str()?.strip_prefix('#')?;
    root.pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8().ok()?)
}

/// The root and every schema that describes the same value, through references and the keywords in `branches`.
fn parts<'a>(root: &'a Value, branches: &[&str]) -> Vec<&'a Value> {
    let mut found = vec![root];
    for index in 0..MAX_VISITS {
        let Some(&schema) = found.get(index) else { break };
        let inner = branches.iter().filter_map(|key| schema[key].as_array()).flatten();
        found.extend(target(schema, root).into_iter().chain(inner).take(MAX_VISITS));
    }
    found
}

/// The properties that an object's schema lists, in order. A name comes once for each part that lists it.
pub(crate) fn properties(root: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let listed = parts(root, &BRANCHES).into_iter().filter_map(|part| part["properties"].as_object());
    listed.flatten().map(|(name, schema)| (name.as_str(), schema))
}

pub(crate) fn property_names(root: &Value) -> Vec<&str> {
    properties(root).map(|(name, _)| name).collect()
}

/// The names that every object of this schema has.
pub(crate) fn required(root: &Value) -> Vec<&str> {
    let lists = parts(root, &["allOf"]).into_iter().filter_map(|part| part["required"].as_array());
    lists.flatten().filter_map(Value::as_str).collect()
}

/// The names of the types that an object's property may have. Empty if the schema does not say.
pub(crate) fn property_types(root: &Value, name: &str) -> Vec<String> {
    let described = parts(root, &BRANCHES)
        .into_iter()
        .map(|part| part["properties"].get(name).unwrap_or(&part["additionalProperties"]));
    described.flat_map(|schema| alternatives(schema, root)).flat_map(types).map(str::to_owned).collect()
}

/// The schemas that a value may fit, with unions and references into `root` opened up.
pub(crate) fn alternatives<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let mut pending = vec![schema];
    let mut found = Vec::new();
    for _ in 0..MAX_VISITS {
        let Some(schema) = pending.pop() else { break };
        let branches = BRANCHES.iter().find_map(|key| schema[key].as_array());
        match (target(schema, root), branches) {
            _ if schema.get("type").is_some() => found.push(schema),
            (Some(target), _) => pending.push(target),
            (None, Some(branches)) => pending.extend(branches),
            _ => found.push(schema),
        }
    }
    found
}

/// The names of the types that one alternative allows, with integers counted as numbers. Empty if it does not say.
pub(crate) fn types(schema: &Value) -> Vec<&str> {
    let named = match &schema["type"] {
        Value::String(name) => vec![name.as_str()],
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
        _ => constants(schema).iter().map(type_of).collect(),
    };
    named.into_iter().map(|name| if name == "integer" { "number" } else { name }).collect()
}

/// The values of `enum` or `const`.
pub(crate) fn constants(schema: &Value) -> &[Value] {
    let listed = schema["enum"].as_array().map(Vec::as_slice);
    listed.or(schema.get("const").map(std::slice::from_ref)).unwrap_or_default()
}

pub(crate) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
