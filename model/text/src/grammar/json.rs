//! Puts schemas together for sampling.

use serde_json::{Value, json};

use crate::Tool;

/// A tool's arguments are always an object, and an empty one if it lists none.
pub(super) fn arguments(tool: &Tool) -> Value {
    let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
    if schema.is_empty() {
        schema.insert("properties".into(), json!({}));
    }
    schema.entry("type").or_insert("object".into());
    schema.into()
}

/// Lets references in `part` resolve when it stands without `root`.
pub(super) fn with_definitions(mut part: Value, root: &Value) -> Value {
    if let (Some(fields), Some(definitions)) = (part.as_object_mut(), root.get("$defs")) {
        fields.insert("$defs".into(), definitions.clone());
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
