//! The ids in the case files come from llama.cpp.

use std::path::Path;

use baton_text::{Extent, Length, Tokenizer};
use baton_weights::{MetaValue, Metadata, read_metadata};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};

use crate::fixtures::{BOS, EOS, bpe, data, json_lines, shared, vocabulary};

fn assert_cases(metadata: &Metadata, cases: &Path) {
    let tokenizer = Tokenizer::new(metadata).unwrap();
    for case in json_lines(cases) {
        let text = case["text"].as_str().unwrap();
        let ids = tokenizer.encode(text);
        assert_eq!(serde_json::json!(ids), case["ids"], "{}: {text:?}", cases.display());
        assert_eq!(tokenizer.decode(&ids), text, "{}", cases.display());
    }
}

fn sentencepiece() -> Metadata {
    read_metadata(&data("sentencepiece.gguf")).unwrap()
}

#[test]
fn every_pre_tokenizer_gives_the_expected_ids() {
    let aliases =
        [("glm4", "llama-bpe"), ("deepseek-r1-qwen", "qwen2"), ("minimax-m2", "gpt-4o"), ("starcoder", "smollm")];
    let own = ["llama-bpe", "qwen2", "qwen35", "gpt-4o", "tekken", "pixtral", "smollm"].map(|pre| (pre, pre));
    for (pre, cases) in own.into_iter().chain(aliases) {
        assert_cases(&bpe(pre), &data(&format!("{cases}.jsonl")));
    }
}

#[test]
fn sentencepiece_gives_the_expected_ids() {
    assert_cases(&sentencepiece(), &data("sentencepiece.jsonl"));
}

#[test]
#[ignore = "needs BATON_TEST_SHARED"]
fn every_shared_vocabulary_gives_the_expected_ids() {
    let files = std::fs::read_dir(shared("tokenizers")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.extension().is_some_and(|ending| ending == "gguf")).collect();
    assert!(files.iter().any(|path| path.ends_with("llama-spm.gguf")));
    for path in files {
        assert_cases(&read_metadata(&path).unwrap(), &path.with_extension("jsonl"));
    }
}

#[test]
fn any_text_decodes_to_itself() {
    let tokenizers = [bpe("gpt-4o"), bpe("smollm"), sentencepiece()].map(|metadata| Tokenizer::new(&metadata).unwrap());
    let mut runner = TestRunner::new_with_rng(Default::default(), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let holds = |text: String| {
        for tokenizer in &tokenizers {
            prop_assert_eq!(&tokenizer.decode(&tokenizer.encode(&text)), &text);
        }
        Ok(())
    };
    runner.run(&r"([a-eA-E0-9 '\n\r\t]|[^▁]|<think>|<\|im_end\|>){0,40}", holds).unwrap();
}

#[test]
fn a_long_run_of_one_character_is_encoded() {
    for metadata in [bpe("gpt-4o"), sentencepiece()] {
        let tokenizer = Tokenizer::new(&metadata).unwrap();
        for text in ["l", " ", "\n "].map(|unit| unit.repeat(50_000)) {
            assert!(tokenizer.decode(&tokenizer.encode(&text)) == text);
        }
    }
}

#[test]
fn qwen_composes_accents_first() {
    let tokenizer = Tokenizer::new(&bpe("qwen2")).unwrap();
    assert_eq!(tokenizer.encode("cafe\u{301}"), tokenizer.encode("caf\u{e9}"));
}

#[test]
fn phi_3_drops_whitespace_after_a_special_token() {
    let mut metadata = vocabulary(&["<|user|>"], &[]);
    metadata.insert("general.name", MetaValue::String("Phi-3 Mini".into()));
    assert_eq!(Tokenizer::new(&metadata).unwrap().encode_raw("\n<|user|>\n a\n"), [10, 258, 97, 10]);
}

#[test]
fn a_raw_prompt_has_its_control_tokens_and_one_bos() {
    let mut metadata = vocabulary(&[], &[]);
    metadata.insert("tokenizer.ggml.add_bos_token", MetaValue::Bool(true));
    let tokenizer = Tokenizer::new(&metadata).unwrap();
    for text in ["a</s>", "<s>a</s>", "<s><s>a</s>"] {
        assert_eq!(tokenizer.encode_raw(text), [BOS, 97, EOS]);
    }
    assert_eq!(tokenizer.encode("<s>"), [60, 115, 62]);
}

#[test]
fn an_embedding_is_framed_as_the_file_says() {
    let mut metadata = vocabulary(&[], &[]);
    assert_eq!(Tokenizer::new(&metadata).unwrap().encode_for_embedding("a", Extent::All).ids, [97]);
    metadata.insert("tokenizer.ggml.add_bos_token", MetaValue::Bool(true));
    metadata.insert("tokenizer.ggml.add_eos_token", MetaValue::Bool(true));
    assert_eq!(Tokenizer::new(&metadata).unwrap().encode_for_embedding("a", Extent::All).ids, [BOS, 97, EOS]);
}

#[test]
fn replies_end_at_listed_and_usual_tokens() {
    let ends = |metadata: &Metadata| {
        let tokenizer = Tokenizer::new(metadata).unwrap();
        (0..300).filter(|&token| tokenizer.is_end(token)).map(|token| tokenizer.decode(&[token])).collect::<Vec<_>>()
    };
    let mut phi = vocabulary(&["<listed>", "<|user|>", "<|end|>"], &[]);
    phi.insert("tokenizer.ggml.eos_token_ids", MetaValue::Ints(vec![258, -1, 299]));
    assert_eq!(ends(&phi), ["</s>", "<listed>", "<|end|>"]);
    assert_eq!(ends(&vocabulary(&["<|channel|>", "<|end|>", "<|call|>"], &[])), ["</s>", "<|call|>"]);
    assert_eq!(ends(&vocabulary(&["<|user|>", "<|observation|>"], &[])), ["</s>", "<|user|>", "<|observation|>"]);
}

#[test]
fn ids_past_the_vocabulary_are_empty() {
    let tokenizer = Tokenizer::new(&vocabulary(&[], &[])).unwrap();
    assert_eq!(tokenizer.decode(&[97, tokenizer.len() as u32, u32::MAX, 98]), "ab");
}

#[test]
fn what_is_unknown_or_damaged_is_refused_by_name() {
    let refusal = |key: &str, value| {
        let mut metadata = bpe("qwen2");
        metadata.insert(key, value);
        Tokenizer::new(&metadata).unwrap_err().to_string()
    };
    assert!(refusal("tokenizer.ggml.pre", MetaValue::String("viking".into())).contains("pre-tokenizer `viking`"));
    assert!(refusal("tokenizer.ggml.model", MetaValue::String("bert".into())).contains("tokenizer `bert`"));
    assert!(refusal("tokenizer.ggml.token_type", MetaValue::Ints(vec![1])).contains("4008 tokens have 1 types"));
    assert!(refusal("tokenizer.ggml.merges", MetaValue::Strings(vec!["ab".into()])).contains("merge 0"));
}

#[test]
fn reading_stops_at_the_extent_and_counting_keeps_nothing() {
    let sentencepiece = baton_weights::read_metadata(&data("sentencepiece.gguf")).unwrap();
    for metadata in [bpe("qwen2"), sentencepiece] {
        let tokenizer = Tokenizer::new(&metadata).unwrap();
        let text = "thereisnoendtothisword".repeat(5000);
        let all = tokenizer.encode_raw(&text);
        assert!(tokenizer.decode(&all).ends_with(&text));
        // A word that is merged in windows has the tokens of a short one throughout.
        let short = tokenizer.encode_raw(&text[..22 * 50]);
        assert!(all[9..all.len() - 9].windows(3).all(|run| short.windows(3).any(|known| known == run)));

        let counted = tokenizer.encode_raw_within(&text, Extent::Count);
        assert_eq!((counted.ids, counted.length), (vec![], Length::Exactly(all.len())));
        let first = tokenizer.encode_raw_within(&text, Extent::UpTo(100));
        assert_eq!((&first.ids[..], first.length), (&all[..101], Length::AtLeast(101)));
        assert_eq!(tokenizer.encode_raw_within(&text, Extent::UpTo(all.len())).length, Length::Exactly(all.len()));
    }
}
