//! Parsing replies: reasoning, calls, stop strings and UTF-8, however the text is cut into tokens.

use baton_text::{Chat, Delta, ReplyParser, Role, Tokenizer};
use baton_weights::MetaValue;
use serde_json::json;

use crate::families::{FAMILIES, Family};
use crate::fixtures::{EOS, Model, Reply, chat, chat_with_tools, vocabulary};

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

fn bytes(text: &[u8]) -> Vec<u32> {
    text.iter().map(|&byte| byte.into()).collect()
}

fn parse(family: &str, text: &str) -> Reply {
    Family::named(family).models()[0].parse(&chat_with_tools(), text)
}

#[test]
fn every_family_has_its_reasoning_answer_and_calls_told_apart() {
    let answer = "It is <b>{wet}</b> [1]. ";
    let single = Chat { parallel_tool_calls: false, ..chat_with_tools() };
    for family in FAMILIES {
        for model in family.models() {
            for chat in [&chat_with_tools(), &single] {
                assert_eq!(model.parse(chat, &family.reply_with_calls()), family.meaning(chat), "{}", family.name);
            }
            let reply = model.parse(&chat_with_tools(), &family.reply_with_answer(answer));
            assert_eq!(reply, Reply::new(family.thought(), answer, &[]), "{}", family.name);
        }
    }
}

/// Replies are damaged at random too, since the undecided cases are where a cut could show.
#[test]
fn the_result_does_not_depend_on_where_tokens_end() {
    let mut random = fastrand::Rng::with_seed(7);
    let stop = strings(&["days", "ay", "é.\n<", "\n\n\n"]);
    for family in FAMILIES {
        let whole = family.reply_with_answer("Say é. ") + family.calls;
        let sources = [family.reply_with_calls().replace(": 3", ": -3.5e+1"), whole];
        for round in 0..40 {
            let mut text: Vec<char> = sources[round % 2].chars().collect();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..text.len());
                text.splice(at..at + random.usize(..2), random.choice(['\n', '"', '<', '}', ' ', '😀', 'e']));
            }
            let (mut pieces, mut rest) = (Vec::new(), &text[..]);
            while !rest.is_empty() {
                let (piece, after) = rest.split_at(random.usize(1..[6, 40, 999][round % 3]).min(rest.len()));
                pieces.push(String::from_iter(piece));
                rest = after;
            }
            let metadata = vocabulary(&[], &pieces.iter().map(String::as_str).collect::<Vec<_>>());
            let model = Model::new(&metadata, Some(&family.source()));
            let stop = if round % 4 == 3 { &stop[..] } else { &[] };
            let read = |tokens: &[u32]| Reply::read(model.parser(&chat_with_tools(), stop), &model.tokenizer, tokens);
            let cut: Vec<u32> = (EOS + 1..).take(pieces.len()).collect();
            assert_eq!(read(&cut), read(&bytes(pieces.concat().as_bytes())), "{}: {pieces:?}", family.name);
        }
    }
}

#[test]
fn text_and_each_call_come_as_soon_as_they_are_known() {
    let [model, _] = Family::named("mistral-small").models();
    let mut parser = model.parser(&chat_with_tools(), &[]);
    let mut push = |text| {
        let tokens = model.tokenizer.encode_raw(text).into_iter();
        tokens.flat_map(|token| parser.push(&model.tokenizer, token)).collect::<Vec<_>>()
    };
    assert_eq!(push("A"), [Delta::Text("A".into())]);
    assert_eq!(push("\n[TOOL_CALLS]clock[CALL_ID]a1B2c3D4e[ARGS]{"), []);
    let call = Delta::ToolCall { index: 0, id: "a1B2c3D4e".into(), name: "clock".into() };
    assert_eq!(push("}"), [call, Delta::ToolArguments { index: 0, json: "{}".into() }]);
}

#[test]
fn a_malformed_or_cut_call_comes_back_as_text() {
    let cases = [
        ("qwen3", "See <tool_call>\n{\"name\": \"clock\", \"arguments\": {]}\n</tool_call> there"),
        ("qwen3", "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Os"),
        ("qwen3", "<tool_call>\n{\"name\": \"weather\", \"city\": \"Oslo\"}\n</tool_call>"),
        ("llama", r#"{"name": "Ada", "parameters": {}}"#),
        ("glm", "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Os"),
        ("mistral-small", "[TOOL_CALLS]weather[ARGS][1]"),
    ];
    for (family, text) in cases {
        assert_eq!(parse(family, text), Reply::new("", text, &[]));
    }
    let cut = parse("gpt-oss", "<|channel|>commentary to=functions.weather<|message|>{\"city\"");
    assert_eq!(cut, Reply::new("", "to=functions.weather {\"city\"", &[]));
}

#[test]
fn the_liberties_that_models_take_are_understood() {
    let cases = [
        ("qwen3", r#"<tool_call>{"arguments": "{\"days\": 1}", "name": "weather"}"#),
        ("llama", r#"<|python_tag|>{"type": "function", "name": "weather", "parameters": {"days": 1}}"#),
        ("qwen3.5", "</think><function=weather>\n<parameter=days>1</parameter>\n</function>\n</tool_call>"),
        ("gpt-oss", r#" to=functions.weather<|channel|>commentary json<|message|>{"days": 1}<|call|>"#),
    ];
    for (family, text) in cases {
        assert_eq!(parse(family, text), Reply::new("", "", &[("weather", json!({"days": 1}))]), "{family}");
    }
}

#[test]
fn an_argument_may_hold_its_own_closing_tag() {
    let json = parse("qwen3", r#"<tool_call>{"name": "weather", "arguments": {"city": "</tool_call>"}}</tool_call>"#);
    assert_eq!(json.calls[0].1, json!({"city": "</tool_call>"}));
    let bare =
        parse("qwen3.5", "</think><function=weather><parameter=city>\n a</parameter>b\n\n</parameter></function>");
    assert_eq!(bare.calls[0].1, json!({"city": " a</parameter>b\n"}));
}

#[test]
fn the_schema_gives_a_bare_value_its_type() {
    let cases = [
        (json!({"type": "string"}), "\"true\"", json!("\"true\"")),
        (json!({"enum": ["1", "2"]}), "1", json!("1")),
        (json!({"type": "boolean"}), "True", json!(true)),
        (json!({"type": "integer"}), "many", json!("many")),
        (json!({"anyOf": [{"type": "string"}, {"type": "null"}]}), "7", json!("7")),
        (json!({"type": ["string", "null"]}), "null", json!(null)),
        (json!({"$ref": "#/properties/x"}), "[1]", json!([1])),
    ];
    let [model, _] = Family::named("glm").models();
    for (schema, text, expected) in cases {
        let mut chat = chat_with_tools();
        chat.tools[1].parameters = json!({"properties": {"x": schema}});
        let reply = model
            .parse(&chat, &format!("<tool_call>clock<arg_key>x</arg_key><arg_value>{text}</arg_value></tool_call>"));
        assert_eq!(reply.calls[0].1["x"], expected, "{schema}");
    }
}

#[test]
fn without_tools_a_call_is_text() {
    let family = Family::named("qwen3");
    assert_eq!(family.models()[1].parse(&chat(&[(Role::User, "q")]), family.calls).text, family.calls);
}

#[test]
fn the_first_stop_string_to_end_wins() {
    let tokenizer = Tokenizer::new(&vocabulary(&["<|turn|>", "<|other|>"], &[])).unwrap();
    let stop = strings(&["", "abcd", "bc", "<|turn|>"]);
    let cases = [("xabcd", "xa", Some("bc")), ("xab", "xab", None), ("a<|other|>b<|turn|>c", "ab", Some("<|turn|>"))];
    for (text, kept, hit) in cases {
        let reply = Reply::read(ReplyParser::plain(&stop), &tokenizer, &tokenizer.encode_raw(text));
        assert_eq!((reply.text.as_str(), reply.stopped.as_deref()), (kept, hit));
    }
}

#[test]
fn a_stop_string_ends_the_answer_and_not_the_reasoning() {
    let [model, _] = Family::named("qwen3").models();
    let tokens = model.tokenizer.encode_raw("<think>a\nb</think>\n\nc\nd");
    let reply = Reply::read(model.parser(&chat(&[(Role::User, "q")]), &strings(&["\n"])), &model.tokenizer, &tokens);
    assert_eq!(reply, Reply { stopped: Some("\n".into()), ..Reply::new("a\nb", "c", &[]) });
}

#[test]
fn broken_utf8_reads_as_the_standard_library_reads_it() {
    let tokenizer = Tokenizer::new(&vocabulary(&[], &[])).unwrap();
    let mut random = fastrand::Rng::with_seed(8);
    let alphabet = b"a\xf0\x9f\x98\x80\xe2\xc3\xa9\xed\xa0\xff";
    for _ in 0..500 {
        let text: Vec<u8> = (0..8).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        assert_eq!(
            Reply::read(ReplyParser::plain(&[]), &tokenizer, &bytes(&text)).text,
            String::from_utf8_lossy(&text)
        );
    }
}

#[test]
fn sentencepieces_leading_space_is_dropped_from_a_turn_and_kept_in_a_completion() {
    let mut metadata = vocabulary(&["[INST]", "[/INST]"], &[]);
    metadata.insert("tokenizer.ggml.add_space_prefix", MetaValue::Bool(true));
    let model = Model::new(&metadata, None);
    assert_eq!(model.parse(&chat(&[(Role::User, "q")]), "a b").text, "a b");
    assert_eq!(Reply::read(ReplyParser::plain(&[]), &model.tokenizer, &model.tokenizer.encode("a b")).text, " a b");
}
