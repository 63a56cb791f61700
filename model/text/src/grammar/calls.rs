//! The grammar of tool calls, laid out as each family's template lays them out.

use serde_json::Value;

use super::json;
use super::lark::Lark;
use crate::syntax::CallSyntax;
use crate::syntax::deepseek::{CALL_BEGIN, CALL_END, CALLS_BEGIN, CALLS_END, SEPARATOR};
use crate::{Result, Tool, schema};

/// A forced reply has no other way to end, so a model that repeats itself is stopped here.
const MAX_PARALLEL_CALLS: usize = 16;

/// One call to any of `tools`, or with `parallel` several.
pub(super) fn rule(lark: &mut Lark, syntax: CallSyntax, tools: &[&Tool], parallel: bool) -> Result<String> {
    let choices = tools.iter().map(|tool| call(lark, syntax, tool)).collect::<Result<Vec<_>>>()?;
    let call = lark.one_of(&choices);
    let (open, between, close) = match syntax {
        CallSyntax::Llama | CallSyntax::Harmony => return Ok(call),
        CallSyntax::Hermes | CallSyntax::QwenXml | CallSyntax::Glm => ("", "\n", ""),
        CallSyntax::MiniMax => ("<minimax:tool_call>\n", "", "</minimax:tool_call>"),
        CallSyntax::DeepSeek => (CALLS_BEGIN, "\n", CALLS_END),
        CallSyntax::Mistral { .. } => ("", "", ""),
        CallSyntax::MistralList => ("[TOOL_CALLS]", ", ", "]"),
    };
    let bracket = if syntax == CallSyntax::MistralList { r"/ ?\[/" } else { "" };
    let further = format!("({} {call}){{0,{}}}", lark.text(between), MAX_PARALLEL_CALLS - 1);
    Ok(format!("{} {bracket} {call} {} {}", lark.text(open), if parallel { &further } else { "" }, lark.text(close)))
}

fn call(lark: &mut Lark, syntax: CallSyntax, tool: &Tool) -> Result<String> {
    let (name, quoted) = (&tool.name, Value::from(tool.name.as_str()));
    let (head, tail) = match syntax {
        CallSyntax::Hermes => (format!("<tool_call>\n{{\"name\": {quoted}, \"arguments\": "), "}\n</tool_call>".into()),
        CallSyntax::Llama => (format!("{{\"name\": {quoted}, \"parameters\": "), "}".into()),
        CallSyntax::QwenXml => (format!("<tool_call>\n<function={name}>\n"), "</function>\n</tool_call>".into()),
        CallSyntax::Glm => (format!("<tool_call>{name}\n"), "</tool_call>".into()),
        CallSyntax::MiniMax => (format!("<invoke name=\"{name}\">\n"), "</invoke>\n".into()),
        CallSyntax::DeepSeek => {
            (format!("{CALL_BEGIN}function{SEPARATOR}{name}\n```json\n"), format!("\n```{CALL_END}"))
        }
        CallSyntax::Mistral { ids: true } => (format!("[TOOL_CALLS]{name}[CALL_ID]"), String::new()),
        CallSyntax::Mistral { ids: false } => (format!("[TOOL_CALLS]{name}[ARGS]"), String::new()),
        CallSyntax::MistralList => (format!("{{\"name\": {quoted}, \"arguments\": "), "}".into()),
        CallSyntax::Harmony => {
            (format!("<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"), String::new())
        }
    };
    let schema = lark.relaxed(&json::arguments(tool));
    let arguments = match syntax {
        CallSyntax::QwenXml => bare_arguments(lark, &schema, ["<parameter=", ">\n", "\n</parameter>", "\n"])?,
        CallSyntax::Glm => {
            bare_arguments(lark, &schema, ["<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>", "\n"])?
        }
        CallSyntax::MiniMax => bare_arguments(lark, &schema, ["<parameter name=\"", "\">", "</parameter>", "\n"])?,
        CallSyntax::Mistral { ids: true } => {
            format!("/[a-zA-Z0-9]{{9}}/ {} {}", lark.text("[ARGS]"), lark.json(&schema)?)
        }
        _ => lark.json(&schema)?,
    };
    Ok(format!("{} {arguments} {}", lark.text(&head), lark.text(&tail)))
}

/// Arguments between tags, in the schema's order.
fn bare_arguments(lark: &mut Lark, root: &Value, [before_key, after_key, closer, gap]: [&str; 4]) -> Result<String> {
    let required = schema::required(root);
    let properties: Vec<(&str, &Value)> = schema::properties(root).collect();
    let mut arguments = Vec::new();
    for (index, &(key, _)) in properties.iter().enumerate() {
        if properties[..index].iter().any(|&(earlier, _)| earlier == key) {
            continue;
        }
        let described = properties.iter().filter(|&&(name, _)| name == key).map(|&(_, schema)| schema);
        let property = &serde_json::json!({"anyOf": described.collect::<Vec<_>>()});
        if schema::alternatives(property, root).iter().all(|alternative| **alternative == false) {
            continue;
        }
        let head = lark.text(&format!("{before_key}{key}{after_key}"));
        let value = bare_value(lark, property, root, closer)?;
        let optional = if required.contains(&key) { "" } else { "?" };
        arguments.push(format!("({head} {value} {}){optional}", lark.text(gap)));
    }
    Ok(arguments.join(" "))
}

/// A value and its closing tag. Strings have no quotes, and everything else is JSON.
fn bare_value(lark: &mut Lark, property: &Value, root: &Value, closer: &str) -> Result<String> {
    let alternatives = schema::alternatives(property, root);
    let may_be_string = |schema: &&Value| schema::types(schema).contains(&"string");
    if !alternatives.iter().any(may_be_string) {
        let value = lark.json(&json::with_definitions(property.clone(), root))?;
        return Ok(format!("{value} {}", lark.text(closer)));
    }
    let mut literals = Vec::new();
    for alternative in &alternatives {
        let constants = schema::constants(alternative);
        if constants.is_empty() && may_be_string(alternative) {
            let max_chars = alternative["maxLength"].as_u64().filter(|_| alternatives.len() == 1);
            return Ok(lark.text_until(closer, max_chars));
        }
        for constant in constants {
            let bare = constant.as_str().map_or_else(|| constant.to_string(), str::to_owned);
            literals.push(lark.text(&format!("{bare}{closer}")));
        }
    }
    Ok(lark.one_of(&literals))
}
