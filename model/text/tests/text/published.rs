//! The models' published templates, which are not in this repository.

use baton_text::{Chat, Format, Message, Role, Thinking, ToolCall, ToolChoice};
use serde_json::json;

use crate::fixtures::{Model, Reply, chat_with_tools, json_lines, shared};
use crate::grammars::{admits, compile};

/// The control tokens of all the families together.
const CONTROLS: &[&str] = &[
    "<|im_start|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<start_of_turn>",
    "<end_of_turn>",
    "[INST]",
    "[/INST]",
    "[TOOL_CALLS]",
    "[ARGS]",
    "[CALL_ID]",
    "[THINK]",
    "[/THINK]",
    "<|start|>",
    "<|channel|>",
    "<|message|>",
    "<|end|>",
    "<|call|>",
    "<|constrain|>",
    "<|user|>",
    "<|observation|>",
    "]~b]",
    "[e~[",
    "<｜User｜>",
    "<｜end▁of▁sentence｜>",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁outputs▁begin｜>",
];

/// Each template, whether it has tools of its own, and whether it reasons.
const TEMPLATES: &[(&str, bool, bool)] = &[
    ("deepseek-r1-distill-qwen", true, true),
    ("devstral-small", true, false),
    ("gemma-3", false, false),
    ("glm-4.6", true, true),
    ("gpt-oss", true, true),
    ("llama-3.1", true, false),
    ("llama-3.2", true, false),
    ("minimax-m2", true, true),
    ("ministral-3-reasoning", true, true),
    ("mistral-small-3.2", true, false),
    ("nemotron-3-nano", true, true),
    ("qwen2.5", true, false),
    ("qwen3", true, true),
    ("qwen3-coder", true, false),
    ("qwen3.5", true, true),
];

fn models() -> impl Iterator<Item = (&'static str, Model)> {
    TEMPLATES.iter().map(|&(name, ..)| {
        let source = std::fs::read_to_string(shared(&format!("templates/{name}.jinja"))).unwrap();
        (name, Model::with_source(&source, CONTROLS))
    })
}

/// A turn with reasoning and these calls, and their results.
fn round(calls: &[(&str, serde_json::Value)], number: usize) -> Vec<Message> {
    let mut turn = Message { reasoning: Some("Let me look.".into()), ..Message::new(Role::Assistant, "") };
    let mut results = Vec::new();
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let id = format!("call_{number}_{index}_with_a_long_id");
        turn.tool_calls.push(ToolCall { id: id.clone(), name: name.to_string(), arguments: arguments.clone() });
        results
            .push(Message { tool_call_id: Some(id), ..Message::new(Role::Tool, format!("result {number}.{index}")) });
    }
    [vec![turn], results].concat()
}

/// What the template takes the model to have written in reply to `chat`, if the next prompt starts with the first.
fn turn_as_rendered(model: &Model, chat: &Chat, round: &[Message]) -> String {
    let before = model.prompt(chat);
    let after = model.prompt(&Chat { messages: [&chat.messages, round].concat(), ..chat.clone() });
    // DeepSeek opens reasoning for a new turn and drops it from an old one.
    let (kept, closer) = match before.strip_suffix("<think>\n") {
        Some(kept) if !after.starts_with(&before) => (kept, "</think>"),
        _ => (before.as_str(), ""),
    };
    let rest = after.strip_prefix(kept).unwrap_or_else(|| panic!("{after}\ndoes not extend\n{before}"));
    let tokens = model.tokenizer.encode_raw(rest);
    let is_end = |&token: &u32| {
        model.tokenizer.is_end(token) || model.tokenizer.piece(token) == "<｜tool▁outputs▁begin｜>".as_bytes()
    };
    closer.to_owned() + &model.tokenizer.decode(tokens.split(is_end).next().unwrap())
}

#[test]
#[ignore = "needs BATON_TEST_SHARED"]
fn every_case_renders_as_transformers_renders_it() {
    for (name, model) in models() {
        for case in json_lines(&shared(&format!("templates/{name}.jsonl"))) {
            let prompt = model.template.render_json(&model.tokenizer, &case);
            let prompt = prompt.unwrap_or_else(|error| panic!("{name}, {}: {error}", case["name"]));
            assert_eq!(prompt.text, case["prompt"].as_str().unwrap(), "{name}, {}", case["name"]);
        }
    }
}

#[test]
#[ignore = "needs BATON_TEST_SHARED"]
fn capabilities_are_read_from_the_template() {
    for ((name, model), &(_, tools, thinking)) in models().zip(TEMPLATES) {
        let found = model.template.capabilities();
        assert_eq!((found.tools, found.thinking), (tools, thinking), "{name}");
    }
}

#[test]
#[ignore = "needs BATON_TEST_SHARED"]
fn a_turn_with_calls_extends_the_prompt_and_parses_back() {
    let weather = json!({"city": " 1\n\"é\" <b>\n", "days": 3, "unit": "C", "hourly": true, "hours": [6, 18]});
    let calls = [("weather", weather), ("clock", json!({}))];
    let chat = chat_with_tools();
    for (name, model) in models() {
        let count = if name.starts_with("llama") || name == "gpt-oss" { 1 } else { 2 };
        let turn = turn_as_rendered(&model, &chat, &round(&calls, 0));
        let keeps_reasoning = model.template.capabilities().thinking && !name.starts_with("deepseek");
        let expected = Reply::new(if keeps_reasoning { "Let me look." } else { "" }, "", &calls[..count]);
        assert_eq!(model.parse(&chat, &turn), expected, "{name}: {turn}");
    }
}

#[test]
#[ignore = "needs BATON_TEST_SHARED"]
fn a_forced_call_may_be_written_as_the_template_writes_it() {
    let calls = [("weather", json!({"city": "Oslo", "days": 3, "hours": [6, 18]})), ("clock", json!({}))];
    let chat = Chat { tool_choice: ToolChoice::Required, ..chat_with_tools() };
    // gpt-oss's template puts the recipient before the channel, and the model puts it after.
    for (name, model) in models().filter(|(name, _)| *name != "gpt-oss") {
        let turn = turn_as_rendered(&model, &chat, &round(&calls, 0));
        assert!(admits(&compile(&model, &Format::Text, &chat), &model.tokenizer, turn.trim_end()), "{name}: {turn:?}");
    }
}

#[test]
#[ignore = "needs BATON_TEST_SHARED"]
fn an_agents_conversation_is_rendered_with_nothing_lost() {
    let calls = [("weather", json!({"city": "Oslo"})), ("weather", json!({"city": "Lima"}))];
    let say = |role, text: &str| vec![Message::new(role, text)];
    let messages = [
        say(Role::System, "first rule"),
        say(Role::System, "second rule"),
        say(Role::User, "first question"),
        say(Role::User, "second question"),
        round(&calls, 0),
        say(Role::System, "a reminder"),
        round(&calls[..1], 1),
        say(Role::User, "an interruption"),
        say(Role::Assistant, "an answer"),
        say(Role::System, "a new rule"),
        say(Role::User, "last question"),
    ]
    .concat();
    for (name, model) in models() {
        for thinking in [Thinking::Default, Thinking::Off, Thinking::Effort("high".into())] {
            let chat = Chat { messages: messages.clone(), thinking, ..chat_with_tools() };
            let prompt = model.template.render(&model.tokenizer, &chat).unwrap_or_else(|e| panic!("{name}: {e}"));
            for text in messages.iter().map(|message| message.content.as_str()).chain(["Lima", "The forecast"]) {
                assert!(prompt.text.contains(text), "{name} lost {text:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs BATON_TEST_SHARED"]
fn with_thinking_off_the_reply_is_the_answer() {
    let chat = Chat { thinking: Thinking::Off, tools: Vec::new(), ..chat_with_tools() };
    for (name, model) in models() {
        assert_eq!(model.parse(&chat, "Yes."), Reply::new("", "Yes.", &[]), "{name}");
    }
}
