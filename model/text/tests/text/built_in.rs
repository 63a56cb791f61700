//! The built-in templates that list tools and write calls themselves, for Ollama's files of the newer families.

use baton_text::{Chat, Message, Role, Thinking, ToolCall};
use baton_weights::MetaValue;
use serde_json::json;

use crate::families::Family;
use crate::fixtures::{Model, Reply, chat_with_tools, json_lines, shared, vocabulary};

/// The family's name, the file's architecture, and the tokens that it has besides the family's markers.
const FAMILIES: [(&str, &str, &[&str]); 4] = [
    ("gpt-oss", "gpt-oss", &[]),
    ("ministral", "mistral3", &["[INST]", "[/INST]", "[SYSTEM_PROMPT]"]),
    ("qwen3.5", "qwen35", &["<|im_start|>", "<|im_end|>"]),
    ("qwen3.5", "nemotron_h_moe", &["<|im_start|>", "<|im_end|>"]),
];

fn models() -> impl Iterator<Item = (&'static Family, Model)> {
    FAMILIES.into_iter().map(|(name, architecture, tokens)| {
        let family = Family::named(name);
        let mut metadata = vocabulary(&[family.markers, tokens].concat(), &[]);
        metadata.insert("general.architecture", MetaValue::String(architecture.into()));
        (family, Model::new(&metadata, None))
    })
}

#[test]
fn a_turn_with_calls_is_read_and_then_rendered_as_the_model_wrote_it() {
    let chat = chat_with_tools();
    for (family, model) in models() {
        // The models that Ollama has under Mistral's names do not reason.
        let thinks = family.name != "ministral";
        let found = model.template.capabilities();
        assert!(model.template.is_builtin() && found.tools && found.thinking == thinks, "{}", family.name);
        let written = if thinks { family.reply_with_calls() } else { family.calls.to_owned() };
        let Reply { reasoning, calls, .. } = model.parse(&chat, &written);
        assert_eq!(calls, family.meaning(&chat).calls, "{}", family.name);

        let call = |(name, arguments)| ToolCall { id: String::new(), name, arguments };
        let tool_calls = calls.into_iter().map(call).collect();
        let turn = Message { reasoning: Some(reasoning), tool_calls, ..Message::new(Role::Assistant, "") };
        let messages = [chat.messages.clone(), vec![turn, Message::new(Role::Tool, "No rain.")]].concat();
        let (before, after) = (model.prompt(&chat), model.prompt(&Chat { messages, ..chat.clone() }));
        assert!(before.contains("The forecast") && after.contains("No rain."), "{after}");
        assert!(after.starts_with(&(before + &written)), "{after}");

        let unthinking = Chat { thinking: Thinking::Off, tools: Vec::new(), ..chat.clone() };
        assert_eq!(model.parse(&unthinking, "Yes."), Reply::new("", "Yes.", &[]), "{}", family.name);
    }
}

#[test]
fn gpt_oss_sees_its_tools_as_typescript() {
    let mut chat = chat_with_tools();
    chat.tools[0].parameters = json!({"type": "object", "required": ["city"], "properties": {
        "city": {"type": "string", "description": "Its name,\nin English"},
        "units": {"type": "array", "items": {"enum": ["C", "F"]}},
        "days": {"type": ["integer", "null"], "default": 1},
        "at": {"anyOf": [{"type": "object", "properties": {"items": true}}, {"type": "array"}]},
    }});
    let expected = "// The forecast\ntype weather = (_: {\n// Its name,\n// in English\ncity: string,\n\
                    units?: Array<\"C\" | \"F\">,\ndays?: number | null, // default: 1\n\
                    at?: {\nitems?: any,\n} | any[],\n}) => any;\n\ntype clock = () => any;\n\n} // namespace";
    let prompt = models().next().unwrap().1.prompt(&chat);
    assert!(prompt.contains(expected), "{prompt}");
}

#[test]
#[ignore = "needs BATON_TEST_SHARED"]
fn a_conversation_without_tools_is_rendered_as_by_the_published_template() {
    for ((_, model), published) in models().zip(["gpt-oss", "devstral-small", "qwen3.5"]) {
        let cases = json_lines(&shared(&format!("templates/{published}.jsonl")));
        for name in ["system", "multi-turn"] {
            let case = cases.iter().find(|case| case["name"] == name).unwrap();
            let ours = model.template.render_json(&model.tokenizer, case).unwrap().text;
            // Devstral's template has a system prompt of its own for a conversation without one.
            assert!(case["prompt"].as_str().unwrap().ends_with(ours.trim_start_matches("<s>")), "{published}: {ours}");
        }
    }
}
