//! Reads tool calls in each family's syntax.
//!
//! A call is handed on when its last marker has come, and not in parts: only then is it known to be well formed, and
//! one that is not must still be able to come back as text.

use serde_json::{Map, Value};

use super::cursor::{Cursor, Miss};
use crate::syntax::{CallSyntax, deepseek};
use crate::{Tool, schema};

const PYTHON_TAG: &str = "<|python_tag|>";

pub(super) struct Call {
    /// Only Mistral's models write ids of their own.
    pub id: Option<String>,
    pub name: String,
    pub arguments: Map<String, Value>,
}

impl Call {
    pub fn new(name: &str, arguments: Value) -> Result<Self, Miss> {
        let arguments = match arguments {
            Value::Object(arguments) => arguments,
            Value::Null => Map::new(),
            Value::String(text) => serde_json::from_str(&text).map_err(|_| Miss::Malformed)?,
            _ => return Err(Miss::Malformed),
        };
        if name.is_empty() { Err(Miss::Malformed) } else { Ok(Self { id: None, name: name.to_owned(), arguments }) }
    }

    /// Models mix up `arguments` and `parameters`, so either serves.
    fn from_object(object: &Value) -> Result<Self, Miss> {
        let name = object["name"].as_str().ok_or(Miss::Malformed)?;
        let arguments = object.get("arguments").or(object.get("parameters"));
        let is_known = |key: &String| ["name", "id", "type"].contains(&key.as_str());
        if arguments.is_none() && !object.as_object().is_some_and(|fields| fields.keys().all(is_known)) {
            return Err(Miss::Malformed);
        }
        Self::new(name, arguments.cloned().unwrap_or_default())
    }
}

#[derive(Debug)]
pub(super) struct CallReader {
    syntax: CallSyntax,
    tools: Vec<Tool>,
}

impl CallReader {
    pub fn new(syntax: CallSyntax, tools: &[Tool]) -> Self {
        Self { syntax, tools: tools.to_vec() }
    }

    /// The markers that start a call. Llama has none: its calls can only start the reply.
    pub fn openers(&self) -> &'static [&'static str] {
        match self.syntax {
            CallSyntax::Hermes | CallSyntax::Glm => &["<tool_call>"],
            // Qwen3-Coder often leaves out the outer tag.
            CallSyntax::QwenXml => &["<tool_call>", "<function="],
            CallSyntax::MiniMax => &["<minimax:tool_call>"],
            CallSyntax::DeepSeek => &[deepseek::CALLS_BEGIN],
            CallSyntax::Mistral { .. } | CallSyntax::MistralList => &["[TOOL_CALLS]"],
            CallSyntax::Llama | CallSyntax::Harmony => &[],
        }
    }

    pub fn is_marker(&self, spelling: &str) -> bool {
        let inner: &[&str] = match self.syntax {
            CallSyntax::Hermes => &["</tool_call>"],
            CallSyntax::QwenXml => &["</tool_call>", "</function>", "<parameter=", "</parameter>"],
            CallSyntax::Glm => &["</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"],
            CallSyntax::MiniMax => &["</minimax:tool_call>"],
            CallSyntax::DeepSeek => {
                &[deepseek::CALLS_END, deepseek::CALL_BEGIN, deepseek::CALL_END, deepseek::SEPARATOR]
            }
            CallSyntax::Mistral { .. } => &["[CALL_ID]", "[ARGS]"],
            CallSyntax::MistralList | CallSyntax::Llama | CallSyntax::Harmony => &[],
        };
        self.openers().contains(&spelling) || inner.contains(&spelling)
    }

    /// Reads from an opener to the end of its call, or of its group of calls.
    pub fn read(&self, cursor: &mut Cursor) -> Result<Vec<Call>, Miss> {
        let call = match self.syntax {
            CallSyntax::Hermes => hermes(cursor)?,
            CallSyntax::Llama => self.llama(cursor)?,
            CallSyntax::QwenXml => self.qwen_xml(cursor)?,
            CallSyntax::Glm => self.glm(cursor)?,
            CallSyntax::Mistral { .. } => mistral(cursor)?,
            CallSyntax::MiniMax => return self.minimax(cursor),
            CallSyntax::DeepSeek => return deepseek(cursor),
            CallSyntax::MistralList => return mistral_list(cursor),
            CallSyntax::Harmony => return Err(Miss::Malformed),
        };
        Ok(vec![call])
    }

    /// Nothing marks this as a call, so it must name a tool that was offered. Any other JSON is an answer.
    fn llama(&self, cursor: &mut Cursor) -> Result<Call, Miss> {
        cursor.eat(";")?;
        cursor.eat(PYTHON_TAG)?;
        let mut ahead = *cursor;
        ahead.expect("{")?;
        if !ahead.sees(&["\"name\"", "\"type\""])? {
            return Err(Miss::Malformed);
        }
        let call = Call::from_object(&cursor.json()?)?;
        if self.tools.iter().any(|tool| tool.name == call.name) { Ok(call) } else { Err(Miss::Malformed) }
    }

    fn qwen_xml(&self, cursor: &mut Cursor) -> Result<Call, Miss> {
        let wrapped = cursor.eat("<tool_call>")?;
        cursor.expect("<function=")?;
        let mut call = Call::new(cursor.word()?, Value::Null)?;
        cursor.expect(">")?;
        while cursor.eat("<parameter=")? {
            let key = cursor.until(">")?;
            let value = cursor.until_followed_by("</parameter>", &["<parameter=", "</function>"])?;
            let value = value.strip_prefix('\n').unwrap_or(value);
            self.add_bare(&mut call, key, value.strip_suffix('\n').unwrap_or(value));
        }
        cursor.expect("</function>")?;
        if wrapped {
            cursor.close("</tool_call>")?;
        } else {
            cursor.eat("</tool_call>")?;
        }
        Ok(call)
    }

    fn glm(&self, cursor: &mut Cursor) -> Result<Call, Miss> {
        cursor.expect("<tool_call>")?;
        let mut call = Call::new(cursor.word()?, Value::Null)?;
        while cursor.eat("<arg_key>")? {
            let key = cursor.until("</arg_key>")?;
            cursor.expect("<arg_value>")?;
            self.add_bare(&mut call, key, cursor.until_followed_by("</arg_value>", &["<arg_key>", "</tool_call>"])?);
        }
        cursor.expect("</tool_call>")?;
        Ok(call)
    }

    fn minimax(&self, cursor: &mut Cursor) -> Result<Vec<Call>, Miss> {
        cursor.expect("<minimax:tool_call>")?;
        let mut calls = Vec::new();
        while cursor.eat("<invoke name=\"")? {
            let mut call = Call::new(cursor.until("\">")?, Value::Null)?;
            while cursor.eat("<parameter name=\"")? {
                let key = cursor.until("\">")?;
                let value = cursor.until_followed_by("</parameter>", &["<parameter name=", "</invoke>"])?;
                self.add_bare(&mut call, key, value);
            }
            cursor.expect("</invoke>")?;
            calls.push(call);
        }
        cursor.close("</minimax:tool_call>")?;
        at_least_one(calls)
    }

    /// Strings are written without quotes, so only the schema tells the text `42` from the number.
    fn add_bare(&self, call: &mut Call, key: &str, text: &str) {
        let key = key.trim();
        let parameters = self.tools.iter().find(|tool| tool.name == call.name).map(|tool| &tool.parameters);
        let alternatives = parameters.map(|root| schema::alternatives(&root["properties"][key], root));
        let types: Vec<&str> = alternatives.into_iter().flatten().flat_map(schema::types).collect();
        let parsed = match text.trim() {
            // Templates print these with Python's `str`, and models have learnt that.
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            "None" => Some(Value::Null),
            json => serde_json::from_str(json).ok(),
        };
        let fits = |value: &Value| {
            !types.contains(&"string") || (!value.is_string() && types.contains(&schema::type_of(value)))
        };
        call.arguments.insert(key.to_owned(), parsed.filter(fits).unwrap_or_else(|| text.into()));
    }
}

fn hermes(cursor: &mut Cursor) -> Result<Call, Miss> {
    cursor.expect("<tool_call>")?;
    let call = Call::from_object(&cursor.json()?)?;
    cursor.close("</tool_call>")?;
    Ok(call)
}

fn deepseek(cursor: &mut Cursor) -> Result<Vec<Call>, Miss> {
    cursor.expect(deepseek::CALLS_BEGIN)?;
    let mut calls = Vec::new();
    while cursor.eat(deepseek::CALL_BEGIN)? {
        cursor.expect("function")?;
        cursor.expect(deepseek::SEPARATOR)?;
        let name = cursor.word()?;
        cursor.expect("```json")?;
        calls.push(Call::new(name, cursor.json()?)?);
        cursor.close("```")?;
        cursor.close(deepseek::CALL_END)?;
    }
    cursor.close(deepseek::CALLS_END)?;
    at_least_one(calls)
}

fn mistral(cursor: &mut Cursor) -> Result<Call, Miss> {
    cursor.expect("[TOOL_CALLS]")?;
    let name = cursor.word()?;
    let id = if cursor.eat("[CALL_ID]")? { Some(cursor.word()?.to_owned()) } else { None };
    cursor.expect("[ARGS]")?;
    Ok(Call { id, ..Call::new(name, cursor.json()?)? })
}

fn mistral_list(cursor: &mut Cursor) -> Result<Vec<Call>, Miss> {
    cursor.expect("[TOOL_CALLS]")?;
    let list = cursor.json()?;
    at_least_one(list.as_array().into_iter().flatten().map(Call::from_object).collect::<Result<_, _>>()?)
}

fn at_least_one(calls: Vec<Call>) -> Result<Vec<Call>, Miss> {
    if calls.is_empty() { Err(Miss::Malformed) } else { Ok(calls) }
}
