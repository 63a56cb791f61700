//! Calls of tools. A forced choice makes a random model call them.

use serde_json::{Value, json};

use super::{
    Served,
    dialects::{APIS, Api, events, streamed},
    endless, merged, refused, sent,
};

/// A function with one argument that can have one value, in a dialect's shape.
pub fn tool(api: Api, name: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"path": {"const": "é.rs"}}, "required": ["path"]});
    let function = json!({"name": name, "description": "Works on a file.", "parameters": schema});
    match api {
        Api::Chat | Api::Ollama => json!({"type": "function", "function": function}),
        Api::Responses => merged(json!({"type": "function", "strict": false}), function),
        Api::Messages => json!({"name": name, "description": "Works on a file.", "input_schema": schema}),
    }
}

/// The members that force exactly one call of this function.
pub fn forcing(api: Api, name: &str) -> Value {
    let choice = match api {
        Api::Chat | Api::Ollama => json!({"type": "function", "function": {"name": name}}),
        Api::Responses => json!({"type": "function", "name": name}),
        Api::Messages => {
            return json!({"tool_choice": {"type": "tool", "name": name, "disable_parallel_tool_use": true}});
        }
    };
    json!({"tool_choice": choice, "parallel_tool_calls": false})
}

fn offering(api: Api, sampling: Value) -> Value {
    merged(api.request("Go", sampling), json!({"tools": [tool(api, "read"), tool(api, "edit")]}))
}

#[test]
fn a_named_tool_is_called_and_nothing_leaks_as_text() {
    let served = Served::new(&[]);
    for (api, finish) in APIS.into_iter().zip(["tool_calls", "completed", "tool_use", "stop"]) {
        let said = api.ask(&served, &merged(offering(api, json!({"temperature": 0})), forcing(api, "edit")));
        assert_eq!(said.calls, [("edit".into(), json!({"path": "é.rs"}))]);
        assert_eq!((&*said.text, &*said.finish), ("", finish));
        let unknown = merged(offering(api, json!({})), forcing(api, "erase"));
        refused(served.post(api.path(), unknown), 400, &["erase"]);
    }
}

#[test]
fn parallel_calls_each_have_an_index_and_an_id() {
    let served = Served::new(&[]);
    for api in APIS {
        let choice = if api == Api::Messages { json!({"type": "any"}) } else { json!("required") };
        let request = offering(api, merged(endless(), json!({"max_tokens": 190})));
        // The limit may cut the last call off, which a stream shows in its own way.
        let said = api.read_whole(&served.call(api.path(), merged(request, json!({"tool_choice": choice}))));
        assert!(said.calls.len() >= 2, "{said:?}");
        assert!(said.calls.iter().all(|(_, arguments)| *arguments == json!({"path": "é.rs"})));
    }
}

#[test]
fn tools_that_are_switched_off_stay_out_of_the_prompt() {
    let served = Served::new(&[]);
    for api in APIS {
        let count = |request: Value| api.read_whole(&served.call(api.path(), request)).prompt_tokens;
        let choice = if api == Api::Messages { json!({"type": "none"}) } else { json!("none") };
        let offered = offering(api, json!({"max_tokens": 1}));
        let bare = count(api.request("Go", json!({"max_tokens": 1})));
        assert!(count(offered.clone()) > bare);
        assert_eq!(count(merged(offered, json!({"tool_choice": choice}))), bare);
    }
}

#[test]
fn tools_in_a_namespace_and_those_that_take_free_text_are_called_as_they_were_declared() {
    let served = Served::new(&[]);
    let api = Api::Responses;
    let forced = |tools: Value, sampling| {
        let choice = json!({"tools": tools, "tool_choice": "required", "parallel_tool_calls": false});
        merged(api.request("Go", sampling), choice)
    };
    let tools = json!([{"type": "web_search"}, {"type": "namespace", "name": "files", "tools": [tool(api, "read")]}]);
    let call = &served.call(api.path(), forced(tools, json!({"temperature": 0})))["output"][0];
    assert_eq!([&call["type"], &call["namespace"], &call["name"]], ["function_call", "files", "read"]);

    // The string closes as soon as it can.
    let sampling = json!({"temperature": 0, "logit_bias": {super::byte_token(b'"').to_string(): 100}});
    let request = streamed(&forced(json!([{"type": "custom", "name": "patch"}]), sampling));
    let done =
        events(sent(served.post(api.path(), request), 200)).find(|event| event["type"] == "response.output_item.done");
    let call = &done.unwrap()["item"];
    assert_eq!([&call["type"], &call["name"], &call["input"]], ["custom_tool_call", "patch", ""]);
}
