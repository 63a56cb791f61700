//! Experts on the CPU, beside another device that has the rest of their layers.

use serde_json::json;

use crate::{
    harness::{Home, fixture},
    logits::{CHUNKS, TOLERANCE, error, logits, tolerance},
};

const MIXTURES: [&str; 8] =
    ["llama-moe", "qwen3moe", "gpt-oss", "qwen3next", "qwen35moe", "nemotron_h_moe", "glm4moe", "minimax-m2"];

/// Holds every mixture to llama.cpp's logits, with all experts on the CPU beside this device.
pub fn assert_mixtures_match_beside(home: &Home, device: &str) {
    let flags = ["--device", &format!("{device},cpu"), "--experts", "cpu"];
    for (model, chunk) in MIXTURES.into_iter().zip(CHUNKS.into_iter().cycle()) {
        let plan = home.run(&[&["plan", &fixture(&format!("{model}.gguf")), "--json"][..], &flags].concat()).json();
        let [stage] = &plan["stages"].as_array().unwrap()[..] else { panic!("{plan}") };
        assert_eq!((&stage["device"], &stage["experts"]["device"]), (&json!(device), &json!("cpu")));
        let error = error(model, &logits(home, model, None, &[&flags[..], &["--chunk", chunk]].concat()));
        assert!(error <= tolerance(model, "f16"), "{model}, chunk {chunk}: {error:e}");
    }
}

#[test]
fn every_mixture_matches_llama_cpp_with_its_experts_on_the_cpu() {
    assert_mixtures_match_beside(&Home::new(), "reference");
}

#[test]
fn a_device_that_is_too_small_leaves_only_some_experts_to_the_cpu() {
    let home = Home::new();
    let flags = ["--device", "reference,cpu", "--memory", "reference=560KiB", "--split", "4", "--chunk", "1"];
    assert!(error("qwen3moe", &logits(&home, "qwen3moe", None, &flags)) <= TOLERANCE);
    let eval = ["eval", &fixture("qwen3moe.gguf"), "--ids", "1,2", "--logits", &home.write("logits", "")];
    let told = home.run(&[&eval[..], &flags].concat()).stderr;
    assert!(told.contains("layers 0-3") && told.contains("experts 0-") && !told.contains("experts 0-3"), "{told}");
    home.run(&[&eval[..], &flags, &["--experts", "gpu"]].concat()).fails(1, &["needs", "help"]);
}

#[test]
fn a_worker_fetches_a_stage_with_hosted_experts_and_holds_the_bytes_that_were_planned() {
    let home = Home::new();
    let (_worker, address) = home.worker(&["--device", "reference,cpu"]);
    let flags = ["--workers", &address, "--experts", "cpu", "--ctx", "256"];
    let status = home.serve(&[&[fixture("gpt-oss.gguf").as_str()][..], &flags].concat()).status();
    let stage = &status["models"][0]["stages"][0];
    assert_eq!((&stage["experts"]["layers"], &stage["allocated"]), (&json!([0, 4]), &stage["bytes"]));
    assert_eq!(status["workers"][0]["devices"][1]["allocated"], stage["experts"]["bytes"]);
}
