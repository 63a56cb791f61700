//! Readies JSON Schemas for sampling.

use serde_json::{Value, json};

use crate::{Error, Result, Tool};

const MAX_SCHEMA_BYTES: usize = 256 << 10;
/// Of one object. llguidance's parser follows at most 2,000 choices at once, and an optional property takes four.
const MAX_PROPERTIES: usize = 400;
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// Checks a schema's size, and keeps objects to the properties that they list unless they ask for more. JSON Schema
/// allows others by default, which nobody who describes a reply wants, and which a weak model adds without end.
pub(super) fn prepared(schema: &Value) -> Result<Value> {
    if !schema.is_object() && !schema.is_boolean() {
        return Err(Error::Schema("it must be a JSON object".into()));
    }
    let bytes = schema.to_string().len();
    if bytes > MAX_SCHEMA_BYTES {
        return Err(Error::Schema(format!("it has {bytes} bytes, and the limit is {MAX_SCHEMA_BYTES}")));
    }
    if any_part(schema, &has_too_many_properties) {
        return Err(Error::Schema(format!("an object has more properties than the limit of {MAX_PROPERTIES}")));
    }
    let mut schema = schema.clone();
    if !any_part(&schema, &intersects) {
        close_objects(&mut schema);
    }
    Ok(schema)
}

/// A tool's arguments are always an object, and an empty one if it lists none.
pub(super) fn arguments(tool: &Tool) -> Result<Value> {
    let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
    if schema.is_empty() {
        schema.insert("properties".into(), json!({}));
    }
    schema.entry("type").or_insert("object".into());
    prepared(&schema.into())
}

/// Lets references in `part` resolve when it stands without `root`.
pub(super) fn with_definitions(mut part: Value, root: &Value) -> Value {
    for key in DEFINITIONS {
        if let (Some(fields), Some(definitions)) = (part.as_object_mut(), root.get(key)) {
            fields.insert(key.into(), definitions.clone());
        }
    }
    part
}

/// For Llama, whose calls are JSON like the answer.
pub(super) fn answer_or_bare_call(answer: &Value, tools: &[&Tool]) -> Value {
    let names: Vec<&str> = tools.iter().map(|tool| tool.name.as_str()).collect();
    let call = json!({
        "type": "object",
        "properties": {"name": {"enum": names}, "parameters": {"type": "object"}},
        "required": ["name", "parameters"],
        "additionalProperties": false,
    });
    with_definitions(json!({"anyOf": [answer, call]}), answer)
}

fn any_part(schema: &Value, holds: &impl Fn(&Value) -> bool) -> bool {
    match schema {
        Value::Object(fields) => holds(schema) || fields.values().any(|field| any_part(field, holds)),
        Value::Array(items) => items.iter().any(|item| any_part(item, holds)),
        _ => false,
    }
}

fn has_too_many_properties(schema: &Value) -> bool {
    schema["properties"].as_object().is_some_and(|properties| properties.len() > MAX_PROPERTIES)
        || schema["required"].as_array().is_some_and(|required| required.len() > MAX_PROPERTIES)
}

/// Whether one object is described in several places. Closing any of them would forbid what the others list.
fn intersects(schema: &Value) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| schema.get(key).is_some());
    let extends = has_any(&["anyOf", "oneOf", "allOf", "$ref"]) && has_any(&["properties", "required"]);
    extends || schema["allOf"].as_array().is_some_and(|all| all.len() > 1)
}

fn close_objects(schema: &mut Value) {
    let is_listed = |name: &Value| name.as_str().is_some_and(|name| schema["properties"].get(name).is_some());
    let lists_all =
        schema["properties"].is_object() && schema["required"].as_array().into_iter().flatten().all(is_listed);
    let Some(fields) = schema.as_object_mut() else { return };
    if lists_all && !fields.contains_key("patternProperties") && !fields.contains_key("minProperties") {
        fields.entry("additionalProperties").or_insert(false.into());
    }
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(close_objects)
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(list)) => {
                list.iter_mut().for_each(close_objects)
            }
            ("items" | "additionalProperties", inner) => close_objects(inner),
            _ => {}
        }
    }
}
