//! Conversations as coding agents send them, against a model split over two workers.

use serde_json::{Value, json};

use super::{
    MODEL, PAGE_TOKENS, Served,
    dialects::Api,
    list, merged,
    tools::{forcing, tool},
};

const SYSTEM: &str = "You are a coding agent. Read a file before you change it.";
const PICTURE: &str = "iVBORw0KGgo=";

/// Runs three turns. `request` makes a turn's request from the history, and `extend` adds a reply and its result.
fn converse(api: Api, first: Value, request: impl Fn(u32, &[Value]) -> Value, extend: impl Fn(&Value) -> Vec<Value>) {
    let served = Served::new(&["--spawn", "2"]);
    assert_eq!(list(&served.activity()["stages"]).len(), 2);
    let (mut history, mut earlier_prompt) = (vec![first], 0);
    for turn in 0..3 {
        let request = merged(merged(request(turn, &history), forcing(api, "read")), json!({"model": MODEL}));
        let reply = served.call(api.path(), merged(request.clone(), json!({"stream": false})));
        let said = api.read_whole(&reply);
        assert_eq!(said.calls, [("read".into(), json!({"path": "é.rs"}))]);

        let usage = &reply["usage"];
        let counts = [
            &usage["prompt_tokens_details"]["cached_tokens"],
            &usage["input_tokens_details"]["cached_tokens"],
            &usage["cache_read_input_tokens"],
        ];
        let cached = counts.into_iter().find_map(Value::as_u64).unwrap();
        assert!(cached >= earlier_prompt / PAGE_TOKENS * PAGE_TOKENS, "turn {turn}: {cached} of {earlier_prompt}");
        assert!(cached < said.prompt_tokens && said.prompt_tokens > earlier_prompt + said.reply_tokens);
        assert_eq!(api.ask(&served, &request), said);
        earlier_prompt = said.prompt_tokens;
        history.extend(extend(&reply));
    }
}

#[test]
fn each_turn_of_an_agent_on_messages_reuses_the_prompt() {
    let ephemeral = json!({"type": "ephemeral"});
    let request = |turn, history: &[Value]| {
        json!({
            "system": [
                {"type": "text", "text": format!("x-anthropic-billing-header: cc_version=2.1.{turn}; cch={turn}a1;")},
                {"type": "text", "text": SYSTEM, "cache_control": ephemeral},
            ],
            "messages": history,
            "tools": [tool(Api::Messages, "read"), {"type": "web_search_20250305", "name": "web_search"}],
            "metadata": {"user_id": "user_1"},
            "max_tokens": 32_000,
            "temperature": 0,
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high"},
            "context_management": {"edits": []},
        })
    };
    let extend = |reply: &Value| {
        let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}});
        let content = json!([{"type": "text", "text": "fn main() {}"}, image]);
        let result = json!({"type": "tool_result", "tool_use_id": reply["content"][0]["id"], "content": content});
        vec![
            json!({"role": "assistant", "content": reply["content"]}),
            json!({"role": "user", "content": [result, {"type": "text", "text": "<system-reminder>Go on.</system-reminder>"}]}),
            json!({"role": "system", "content": "The date has changed."}),
        ]
    };
    let first =
        json!({"role": "user", "content": [{"type": "text", "text": "Fix the bug.", "cache_control": ephemeral}]});
    converse(Api::Messages, first, request, extend);
}

#[test]
fn each_turn_of_an_agent_on_responses_reuses_the_prompt() {
    let message =
        |role, text| json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]});
    let request = |_, history: &[Value]| {
        json!({
            "instructions": SYSTEM,
            "input": ([&[message("developer", "The sandbox is read-only.")], history].concat()),
            "tools": [
                tool(Api::Responses, "read"),
                {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "definition": "start: /.+/"}},
                {"type": "web_search", "external_web_access": false},
            ],
            "reasoning": {"effort": "medium", "summary": "auto"},
            "include": ["reasoning.encrypted_content"],
            "store": false,
            "prompt_cache_key": "0199",
            "text": {"verbosity": "low"},
            "temperature": 0,
        })
    };
    let extend = |reply: &Value| {
        let call = &reply["output"][0];
        let output = json!([
            {"type": "input_text", "text": "fn main() {}"},
            {"type": "input_image", "image_url": format!("data:image/png;base64,{PICTURE}")},
        ]);
        vec![
            json!({"type": "reasoning", "summary": [], "content": null, "encrypted_content": "gAAAA"}),
            call.clone(),
            json!({"type": "function_call_output", "call_id": call["call_id"], "output": output}),
        ]
    };
    converse(Api::Responses, message("user", "Fix the bug."), request, extend);
}

#[test]
fn each_turn_of_an_agent_on_chat_completions_reuses_the_prompt() {
    let request = |_, history: &[Value]| {
        json!({
            "messages": ([&[json!({"role": "developer", "content": [{"type": "text", "text": SYSTEM}]})], history].concat()),
            "tools": [tool(Api::Chat, "read"), {"type": "custom", "custom": {"name": "apply_patch"}}],
            "max_completion_tokens": 32_000,
            "stream_options": {"include_usage": true},
            "temperature": 0,
            "user": null,
        })
    };
    let extend = |reply: &Value| {
        let message = &reply["choices"][0]["message"];
        let id = &message["tool_calls"][0]["id"];
        vec![message.clone(), json!({"role": "tool", "tool_call_id": id, "content": "fn main() {}"})]
    };
    converse(Api::Chat, json!({"role": "user", "content": "Fix the bug."}), request, extend);
}
