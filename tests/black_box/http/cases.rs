//! Replies as models really write them, from models that write nothing else. `tests/cases` has the inputs.

use serde_json::{Value, json};

use super::{
    Served,
    dialects::{APIS, Api, events, streamed},
    endless, list, merged, refused, sent, text,
};
use crate::{harness::Home, scripted};

const TOOLS: &str = "{% for t in tools or [] %}{{ t | tojson }}\n{% endfor %}";
const EACH: &str = "{% for k, v in c.function.arguments.items() %}";
const NEEDS_USER: &str =
    "{% if not messages | selectattr('role', 'eq', 'user') | list %}{{ raise_exception('nobody asked') }}{% endif %}";
const EFFORTS: &str = "{% if reasoning_effort | default('low') not in ['low', 'medium', 'xhigh'] %}{{ raise_exception('no such effort') }}{% endif %}";
const DEFAULTS: &str = "{% for t in tools or [] %}{% for k, p in t.function.parameters.properties.items() %}\
    {% if p.enum and p.default is defined %}{{ k + '=' + p.default }}{% endif %}{% endfor %}{% endfor %}";
const HARMONY: &str = "{% for m in messages %}<|start|>{{ m.role }}<|channel|>final<|message|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant";

fn template(name: &str) -> String {
    let chatml = |before: &str, call: &[&str], after: &str| {
        let turn = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}";
        [before, TOOLS, turn, &call.concat(), "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n", after]
            .concat()
    };
    let xml = [
        "<tool_call><function={{ c.function.name }}>",
        EACH,
        "<parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function></tool_call>",
    ];
    let glm = [
        "<tool_call>{{ c.function.name }}",
        EACH,
        "<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>{% endfor %}</tool_call>",
    ];
    match name {
        "json" => chatml("", &["<tool_call>{{ c.function | tojson }}</tool_call>"], ""),
        "xml" => chatml("", &xml, ""),
        "xml-thinking" => chatml("", &xml, "<think>\n"),
        "xml-needs-user" => chatml(NEEDS_USER, &xml, ""),
        "efforts" => chatml(EFFORTS, &xml, "<think>\n"),
        "glm" => chatml("", &glm, "<think>"),
        "harmony" => [TOOLS, HARMONY].concat(),
        "harmony-defaults" => [DEFAULTS, HARMONY].concat(),
        other => panic!("no template is named {other}"),
    }
}

impl Served {
    /// A server of the models that [`Served::writing`] adds.
    pub(super) fn of_scripts() -> Served {
        let home = Home::new();
        std::fs::create_dir(home.path("in")).unwrap();
        let folder = home.path("in");
        let flags = ["--models", folder.to_str().unwrap(), "--device", "cpu", "--threads", "1", "--keep-alive", "2"];
        Served { server: home.serve(&flags), home }
    }

    /// Adds a model, and returns the member of a request that names it.
    pub(super) fn writing(&self, name: &str, reply: &str, template_name: &str) -> Value {
        self.home.write(&format!("in/{name}.gguf"), scripted::model(reply, &template(template_name)));
        json!({"model": name})
    }
}

#[test]
fn every_case_holds_whole_and_streamed() {
    let served = Served::of_scripts();
    let mut count = 0;
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap().map(Result::unwrap) {
        let case: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
        for input in list(&case["inputs"]) {
            count += 1;
            let reply = input["model_writes"].as_str().unwrap_or("Fine.");
            let model = served.writing(&format!("case-{count}"), reply, text(&input["template"]));
            let api = if input["path"] == Api::Messages.path() { Api::Messages } else { Api::Chat };
            let said = api.ask(
                &served,
                &merged(merged(api.request("", json!({"temperature": 0})), model), input["body"].clone()),
            );
            let seen = json!({"status": 200, "content": said.text, "reasoning": said.reasoning, "calls": said.calls});
            for (key, expected) in input["expect"].as_object().unwrap() {
                assert_eq!(seen[key], *expected, "{}", case["what"]);
            }
        }
    }
    assert!(count >= 20);
}

/// A request to `model` that offers `put`, whose text is a single letter.
fn offering(api: Api, model: &Value, strict: bool, max_tokens: u32) -> Value {
    let schema = json!({"type": "object", "properties": {"text": {"type": "string", "maxLength": 1}}});
    let tool = json!({"type": "function", "name": "put", "parameters": schema, "strict": strict});
    let request = api.request("Go", json!({"temperature": 0, "max_tokens": max_tokens}));
    merged(merged(request, model.clone()), json!({"tools": [tool]}))
}

#[test]
fn a_call_streams_as_it_is_written_and_one_that_breaks_never_finishes() {
    const OPENED: &str = "<tool_call>\n<function=put>\n<parameter=text>\nthe first lines of a long file";
    let served = Served::of_scripts();
    let (sound, broken) = (
        served.writing("sound", &format!("{OPENED}\n</parameter></function></tool_call>"), "xml"),
        served.writing("broken", OPENED, "xml"),
    );
    for api in APIS {
        let stream = |request: Value| -> Vec<String> {
            events(sent(served.post(api.path(), streamed(&request)), 200)).map(|event| event.to_string()).collect()
        };
        let said = api.ask(&served, &offering(api, &sound, false, 99));
        assert_eq!(said.calls, [("put".into(), json!({"text": "the first lines of a long file"}))]);
        let said = api.read_whole(&served.call(api.path(), offering(api, &broken, false, 99)));
        assert_eq!((&*said.text, said.calls.len()), (OPENED, 0));
        refused(served.post(api.path(), offering(api, &sound, true, 99)), 500, &["`put`", "#/text", "longer"]);
        assert!(stream(offering(api, &sound, true, 99)).last().unwrap().contains("does not fit its schema"));
        if api == Api::Ollama {
            continue;
        }
        assert!(stream(offering(api, &sound, false, 99)).len() > 10);
        assert!(stream(offering(api, &broken, false, 99)).last().unwrap().contains("malformed call to `put`"));
        let cut = stream(offering(api, &sound, false, 20)).concat();
        assert!(
            ["\"length\"", "\"max_output_tokens\"}", "\"max_tokens\""].iter().any(|reason| cut.contains(reason)),
            "{cut}"
        );
        assert!(!cut.contains("arguments.done") && !cut.contains("\"error\":{"), "{cut}");
    }
    assert!(!served.server.process.log().contains("long file"), "the log is for every client to read");
}

#[test]
fn an_answer_is_held_to_its_whole_schema() {
    let served = Served::of_scripts();
    let model = served.writing("twice", "[1, 2, 1]", "json");
    let request = |schema: Value, max_tokens: u32| {
        let request =
            Api::Chat.request("Go", json!({"temperature": 0, "max_tokens": max_tokens, "json_schema": schema}));
        merged(request, model.clone())
    };
    let unique = json!({"type": "array", "uniqueItems": true});
    assert_eq!(Api::Chat.ask(&served, &request(json!({"type": "array"}), 9)).text, "[1, 2, 1]");
    refused(served.post(Api::Chat.path(), request(unique.clone(), 9)), 500, &["non-unique"]);
    assert_eq!(Api::Chat.ask(&served, &request(unique, 2)).finish, "length");
    assert_eq!(Api::Chat.ask(&served, &request(json!({"const": true}), 9)).text, "true");
    refused(served.post(Api::Chat.path(), request(json!({"items": {"type": "int"}}), 9)), 400, &["#/items"]);
}

#[test]
fn penalties_count_the_window_but_the_whole_reply_where_openai_sends_one() {
    let served = Served::new(&[]);
    let mut sampling = merged(endless(), json!({"max_tokens": 70, "presence_penalty": 100}));
    sampling["logit_bias"][super::byte_token(b'~').to_string()] = 60.into();
    let tildes = |api: Api, more: Value| {
        let reply = served.call(api.path(), api.request("Hi", merged(sampling.clone(), more)));
        api.read_whole(&reply).text.matches('~').count()
    };
    assert_eq!(APIS.map(|api| tildes(api, json!({}))), [1, 1, 2, 2]);
    assert_eq!(APIS.map(|api| tildes(api, json!({"repeat_last_n": 9}))), [7; 4]);
}
