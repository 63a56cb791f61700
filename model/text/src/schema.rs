//! What parsers and grammars need to know about a tool's JSON Schema.

use serde_json::Value;

/// Ends the search through references that form a cycle.
const MAX_VISITS: usize = 256;

/// The schemas that a value may fit, with unions and references into `root` opened up.
pub(crate) fn alternatives<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let mut pending = vec![schema];
    let mut found = Vec::new();
    for _ in 0..MAX_VISITS {
        let Some(schema) = pending.pop() else { break };
        let target = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
        let branches = ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].as_array());
        match (target, branches) {
            (Some(target), _) => pending.push(target),
            (None, Some(branches)) if schema.get("type").is_none() => pending.extend(branches),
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
