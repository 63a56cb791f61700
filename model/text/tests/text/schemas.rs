//! Schemas as generators write them: what the grammar lets through, and what the finished value is held to.

use std::sync::Arc;

use baton_text::{Chat, Checks, Format, Grammars, ReplyParser, Tokenizer, ToolChoice};
use serde_json::{Value, json};

use crate::families::FAMILIES;
use crate::fixtures::{Reply, chat_with_tools, vocabulary};
use crate::grammars::{admits, compile};

fn tokenizer() -> Tokenizer {
    Tokenizer::new(&vocabulary(&[], &[])).unwrap()
}

/// Why a reply of this text fails.
fn fault(checks: &Arc<Checks>, tokenizer: &Tokenizer, text: &str, is_cut: bool) -> Option<String> {
    Reply::ending(ReplyParser::plain(&[]).checked_by(checks.clone()), tokenizer, &tokenizer.encode(text), is_cut).fault
}

/// Schemas of a property, each with a value that fits and one that does not.
fn generated() -> Vec<(Value, Value, Value)> {
    vec![
        (json!({"type": "string", "pattern": "^(?!-)[a-z-]+$"}), json!("a-b"), json!("-a")),
        (json!({"type": "string", "pattern": r"\bgo\b"}), json!("we go"), json!("ego")),
        (json!({"$ref": "#/properties/a%20b"}), json!(1), json!(true)),
        (json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX}), json!(-7), json!(u64::MAX)),
        (json!({"type": "number", "exclusiveMinimum": 1e-300, "maximum": 1e308}), json!(0.5), json!(0)),
        (json!({"type": "object", "propertyNames": {"maxLength": 1}}), json!({"k": 1}), json!({"key": 1})),
        (json!({"anyOf": [{"not": {}}, {"type": "integer"}]}), json!(1), json!([])),
        (json!({"type": "array", "uniqueItems": true}), json!([1, 2]), json!([1, 1])),
        (json!({"anyOf": [{"$ref": "#"}, {"type": "null"}]}), json!({"v": null}), json!({"v": 1})),
        (json!({"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 5}]}), json!(1), json!(6)),
        (json!({"type": "array", "items": [{"type": "integer"}]}), json!([1]), json!([true])),
        (json!({"type": "number", "minimum": 0, "exclusiveMinimum": true}), json!(1), json!(0)),
    ]
}

fn holding(property: &Value) -> Value {
    json!({"type": "object", "properties": {"a b": {"type": "integer"}, "v": property}, "required": ["v"]})
}

#[test]
fn an_answer_that_fits_gets_through_and_one_that_does_not_is_an_error() {
    let tokenizer = tokenizer();
    let grammars = Grammars::new(&tokenizer).unwrap();
    for (property, good, bad) in generated() {
        let format = Format::Schema(holding(&property));
        let checks = Arc::new(Checks::new(&format, None).unwrap());
        let [good, bad] = [good, bad].map(|value| json!({"v": value}).to_string());
        let grammar = grammars.compile(&format, None).unwrap().unwrap();
        assert!(admits(&grammar, &tokenizer, &good) && !admits(&grammar, &tokenizer, "{}"), "{property}");
        assert_eq!(fault(&checks, &tokenizer, &good, false), None);
        assert!(fault(&checks, &tokenizer, &bad, false).unwrap().contains("at #/v"), "{property}");
        assert_eq!(fault(&checks, &tokenizer, &bad[..5], true), None);
    }
}

#[test]
fn every_family_can_be_forced_to_call_with_such_a_schema() {
    for family in FAMILIES {
        let mut chat = Chat { tool_choice: ToolChoice::Required, ..chat_with_tools() };
        let weather = chat.tools[0].clone();
        let parameters = json!({"$ref": "#/$defs/all", "$defs": {"all": weather.parameters, "unit": {}, "hour": {}}});
        chat.tools[0].parameters = parameters;
        for (index, (property, ..)) in generated().iter().enumerate() {
            chat.tools.push(baton_text::Tool {
                name: format!("t{index}"),
                parameters: holding(property),
                ..weather.clone()
            });
        }
        let [model, _] = family.models();
        assert!(
            admits(&compile(&model, &Format::Text, &chat), &model.tokenizer, &family.reply_with_calls()),
            "{}",
            family.name
        );
        assert_eq!(model.parse(&chat, &family.reply_with_calls()), family.meaning(&chat));
    }
}

#[test]
fn a_strict_or_forced_call_that_does_not_fit_is_never_whole() {
    for family in FAMILIES {
        let [model, _] = family.models();
        for (strict, tool_choice) in
            [(true, ToolChoice::Auto), (false, ToolChoice::Required), (false, ToolChoice::Auto)]
        {
            let mut chat = Chat { tool_choice, ..chat_with_tools() };
            chat.tools[0].strict = strict;
            chat.tools[0].parameters["properties"]["hours"]["contains"] = json!({"const": 7});
            let prompt = model.template.render(&model.tokenizer, &chat).unwrap();
            let checks = Arc::new(Checks::new(&Format::Text, Some((&chat, &prompt))).unwrap());
            let parser = model.parser(&chat, &[]).streaming_calls(true).checked_by(checks);
            let reply = Reply::read(parser, &model.tokenizer, &model.tokenizer.encode_raw(&family.reply_with_calls()));
            let is_checked = strict || chat.forces_call();
            assert_eq!(reply.fault.is_some_and(|fault| fault.contains("#/hours")), is_checked, "{}", family.name);
            assert_eq!(reply.calls.is_empty(), is_checked);
        }
    }
}

#[test]
fn a_schema_that_is_itself_invalid_is_refused_with_the_place() {
    let cases = [
        (holding(&json!({"type": "colour"})), "#/properties/v/type"),
        (holding(&json!({"minLength": -1})), "#/properties/v/minLength"),
        (holding(&json!({"pattern": "("})), "#/properties/v/pattern"),
        (json!({"$ref": "#/$defs/absent"}), "/$defs/absent"),
        (json!({"$ref": "other.json"}), "other.json"),
        (json!({"description": "x".repeat(300_000)}), "limit"),
        (json!("object"), "JSON object"),
    ];
    for (schema, place) in cases {
        let error = Checks::new(&Format::Schema(schema), None).unwrap_err().to_string();
        assert!(error.contains(place), "{error}");
    }
}

#[test]
#[ignore = "needs the JSON Schema Test Suite, in BATON_TEST_SCHEMA_SUITE"]
fn the_json_schema_test_suite_is_taken_and_no_invalid_value_passes() {
    let folder =
        std::path::PathBuf::from(std::env::var_os("BATON_TEST_SCHEMA_SUITE").unwrap()).join("tests/draft2020-12");
    let tokenizer = tokenizer();
    let grammars = Grammars::new(&tokenizer).unwrap();
    let (mut schemas, mut taken) = (0, 0);
    for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        let groups: Vec<Value> = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        // The suite serves its remote references and dialects from this address.
        for group in groups.iter().filter(|group| !group["schema"].to_string().contains("localhost:1234")) {
            schemas += 1;
            let format = Format::Schema(group["schema"].clone());
            let compiled = grammars.compile(&format, None).and_then(|grammar| grammar.unwrap().mask());
            let Ok(checks) = compiled.and_then(|_| Checks::new(&format, None)).map(Arc::new) else { continue };
            taken += 1;
            for case in group["tests"].as_array().unwrap() {
                let fault = fault(&checks, &tokenizer, &case["data"].to_string(), false);
                assert_eq!(case["valid"], fault.is_none(), "{}: {case}: {fault:?}", group["schema"]);
            }
        }
    }
    println!("{taken} of {schemas} schemas are taken");
    assert!(schemas > 300 && taken * 100 >= schemas * 95, "{taken} of {schemas}");
}
