//! A response's output items, and the events that build each.

use baton_engine::Token;
use serde_json::{Value, json};

use super::tools::{FREE_TEXT, Toolbox};
use crate::output::{Block, Change, Kind, fresh_id, logprobs, merged};

pub(super) struct Items {
    /// The items' ids share it.
    stem: String,
    toolbox: Toolbox,
}

impl Items {
    pub fn new(toolbox: Toolbox) -> Items {
        Items { stem: fresh_id(""), toolbox }
    }

    /// The events that tell of a change, without their sequence numbers.
    pub fn events(&self, block: &Block, change: Change, status: &str) -> Vec<Value> {
        let (whole, inner) = match change {
            Change::Opened => (Some(("response.output_item.added", "in_progress")), opening(block)),
            Change::Grew { text, tokens } => (None, self.growth(block, text, tokens).into_iter().collect()),
            Change::Closed => (Some(("response.output_item.done", status)), self.closing(block)),
        };
        let place = json!({"item_id": self.id(block), "output_index": block.index});
        let mut events: Vec<Value> = inner.into_iter().map(|event| merged(event, place.clone())).collect();
        if let Some((kind, status)) = whole {
            let at = if matches!(change, Change::Opened) { 0 } else { events.len() };
            events.insert(at, json!({"type": kind, "output_index": block.index, "item": self.item(block, status)}));
        }
        events
    }

    pub fn item(&self, block: &Block, status: &str) -> Value {
        let parts: Vec<Value> = part(block).into_iter().filter(|_| !block.text.is_empty()).collect();
        let item = match &block.kind {
            Kind::Text => json!({"type": "message", "role": "assistant", "content": parts}),
            Kind::Reasoning => json!({"type": "reasoning", "summary": parts}),
            Kind::Call { id, name } => merged(self.call(name, block), json!({"call_id": id})),
        };
        merged(item, json!({"id": self.id(block), "status": status}))
    }

    fn id(&self, block: &Block) -> String {
        let prefix = match block.kind {
            Kind::Text => "msg",
            Kind::Reasoning => "rs",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}_{}{}", self.stem, block.index)
    }

    fn is_custom(&self, name: &str) -> bool {
        self.toolbox.get(name).is_some_and(|declared| declared.is_custom)
    }

    fn call(&self, name: &str, block: &Block) -> Value {
        let mut call = match self.is_custom(name) {
            true => json!({"type": "custom_tool_call", "input": free_text(block)}),
            false => json!({"type": "function_call", "arguments": block.text}),
        };
        let declared = self.toolbox.get(name);
        call["name"] = declared.map_or(name, |declared| &declared.name).into();
        if let Some(namespace) = declared.and_then(|declared| declared.namespace.as_deref()) {
            call["namespace"] = namespace.into();
        }
        call
    }

    fn growth(&self, block: &Block, text: &str, tokens: &[Token]) -> Option<Value> {
        let event = match &block.kind {
            Kind::Text => {
                json!({"type": "response.output_text.delta", "content_index": 0, "logprobs": logprobs(tokens)})
            }
            Kind::Reasoning => json!({"type": "response.reasoning_summary_text.delta", "summary_index": 0}),
            // Its text is known only once the JSON around it has closed.
            Kind::Call { name, .. } if self.is_custom(name) => return None,
            Kind::Call { .. } => json!({"type": "response.function_call_arguments.delta"}),
        };
        Some(merged(event, json!({"delta": text})))
    }

    fn closing(&self, block: &Block) -> Vec<Value> {
        let (text, part) = (&block.text, part(block));
        match &block.kind {
            Kind::Text => vec![
                json!({
                    "type": "response.output_text.done",
                    "content_index": 0,
                    "text": text,
                    "logprobs": logprobs(&block.tokens),
                }),
                json!({"type": "response.content_part.done", "content_index": 0, "part": part}),
            ],
            Kind::Reasoning => vec![
                json!({"type": "response.reasoning_summary_text.done", "summary_index": 0, "text": text}),
                json!({"type": "response.reasoning_summary_part.done", "summary_index": 0, "part": part}),
            ],
            Kind::Call { name, .. } if self.is_custom(name) => vec![
                json!({"type": "response.custom_tool_call_input.delta", "delta": free_text(block)}),
                json!({"type": "response.custom_tool_call_input.done", "input": free_text(block)}),
            ],
            Kind::Call { name, .. } => {
                let name = &self.call(name, block)["name"];
                vec![json!({"type": "response.function_call_arguments.done", "name": name, "arguments": text})]
            }
        }
    }
}

fn opening(block: &Block) -> Vec<Value> {
    let part = part(block);
    match block.kind {
        Kind::Text => vec![json!({"type": "response.content_part.added", "content_index": 0, "part": part})],
        Kind::Reasoning => {
            vec![json!({"type": "response.reasoning_summary_part.added", "summary_index": 0, "part": part})]
        }
        Kind::Call { .. } => Vec::new(),
    }
}

/// Reasoning goes out whole as its own summary, which is the part that clients show and send back.
fn part(block: &Block) -> Option<Value> {
    let text = &block.text;
    match block.kind {
        Kind::Text => {
            Some(json!({"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs(&block.tokens)}))
        }
        Kind::Reasoning => Some(json!({"type": "summary_text", "text": text})),
        Kind::Call { .. } => None,
    }
}

/// The arguments as they are, if the model gave the text under no name that we know.
fn free_text(call: &Block) -> String {
    let arguments: Value = serde_json::from_str(&call.text).unwrap_or_default();
    arguments[FREE_TEXT].as_str().unwrap_or(&call.text).to_owned()
}
