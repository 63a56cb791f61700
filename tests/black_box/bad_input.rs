//! Bad input ends with a message that names the cause, and the right exit code.

use std::fs;

use crate::harness::{Home, fixture};

#[test]
fn a_damaged_model_file_is_told_for_what_it_is() {
    let (home, whole) = (Home::new(), fs::read(fixture("llama.gguf")).unwrap());
    let mut countless = whole.clone();
    countless[8..16].copy_from_slice(&(1u64 << 60).to_le_bytes());
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 801568\n";
    let cases: [(&[u8], &[&str]); 4] = [
        (&whole[..500_000], &["500000", "801568"]),
        (pointer, &["LFS"]),
        (b"<!DOCTYPE html><html>Not found</html>", &["HTML"]),
        (&countless, &["1152921504606846976"]),
    ];
    for (bytes, words) in cases {
        home.run(&["run", &home.write("model.gguf", bytes), "Hi"]).fails(1, words);
    }
    home.run(&["run", "absent.gguf", "Hi"]).fails(1, &["absent.gguf", "no such file"]);
}

#[test]
fn a_prompt_longer_than_the_context_gets_both_numbers() {
    let (home, model, prompt) = (Home::new(), fixture("qwen2.gguf"), "one two three ".repeat(30));
    let tokens = home.run_with_input(&["tokenize", &model], &prompt).json()["ids"].as_array().unwrap().len();
    home.run(&["run", &model, "--raw", &prompt, "--ctx", "64"]).fails(1, &[&tokens.to_string(), "64", "--ctx"]);
}

#[test]
fn a_model_that_does_not_fit_says_what_would() {
    let outcome = Home::new().run(&["run", &fixture("llama.gguf"), "Hi", "--memory", "200KiB", "--spawn", "2"]);
    outcome.fails(1, &["needs", "worker-1", "200.0 KiB", "help:"]);
}

#[test]
fn wrong_arguments_exit_with_2() {
    let (home, model) = (Home::new(), fixture("llama.gguf"));
    let cases: [(&[&str], &str); 7] = [
        (&["--device", "cuda"], "not a device"),
        (&["--memory", "4"], "no unit"),
        (&["--kv", "q5_0"], "q8_0"),
        (&["--threads", "0"], "from 1"),
        (&["--temperature", "-1"], "temperature"),
        (&["--temperature", "nan"], "temperature"),
        (&["--spawn", "2", "--device", "none"], "--spawn"),
    ];
    for (flags, cause) in cases {
        home.run(&[&["run", &model, "Hi"], flags].concat()).fails(2, &[cause]);
    }
}

#[test]
fn a_split_that_does_not_add_up_is_refused() {
    Home::new()
        .run(&["run", &fixture("llama.gguf"), "Hi", "--spawn", "2", "--split", "3,3"])
        .fails(1, &["--split", "6", "4"]);
}

#[test]
fn a_token_outside_the_vocabulary_leaves_the_output_alone() {
    let home = Home::new();
    let out = home.write("out", "earlier");
    home.run(&["eval", &fixture("llama.gguf"), "--ids", "1,384", "--logits", &out]).fails(1, &["384", "vocabulary"]);
    assert_eq!(fs::read_to_string(out).unwrap(), "earlier");
}

#[test]
fn a_weight_that_is_not_a_number_fails_the_request_and_names_the_stage() {
    const F16_NAN: [u8; 2] = [0xff, 0x7f];
    let (home, model) = (Home::new(), baton_weights::Model::open(fixture("llama.gguf").as_ref(), None).unwrap());
    let extents = model.locate(&home.path("cache"), &|_, _| {}).unwrap();
    let at = extents.get("blk.1.ffn_up.weight").unwrap().offset as usize;
    let mut bytes = fs::read(fixture("llama.gguf")).unwrap();
    bytes[at..at + 2].copy_from_slice(&F16_NAN);
    let outcome = home.run(&["run", &home.write("nan.gguf", bytes), "Hi", "--spawn", "3", "--split", "1,1,2"]);
    outcome.fails(1, &["stage 1", "worker-2"]);
}
