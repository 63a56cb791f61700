//! `baton plan`.

use crate::harness::{Home, fixture};

#[test]
fn a_plan_has_the_bytes_that_a_server_then_allocates() {
    let (home, model) = (Home::new(), fixture("qwen2.gguf"));
    let flags = [&model, "--spawn", "2", "--split", "2,3", "--kv", "f32"];
    let plan = home.run(&[&["plan", "--json"][..], &flags].concat()).json();
    let status = home.serve(&flags).status();
    for (index, layers) in [[0, 2], [2, 5]].into_iter().enumerate() {
        assert_eq!(plan["stages"][index]["layers"], serde_json::json!(layers));
        assert_eq!(plan["stages"][index]["bytes"], status["models"][0]["stages"][index]["allocated"]);
    }
    assert!(["prefill", "decode"].iter().all(|phase| plan["predicted"][phase].as_f64().unwrap() > 0.0));
}

#[test]
fn a_cluster_file_reads_as_people_type_it_and_its_speeds_are_called_estimates() {
    let home = Home::new();
    let typed = "\u{feff}[[device]]\r\nworker = \"desk\"\r\ncard = \"7900xtx\"\r\nmemory = \"20 gb\"\r\n";
    let outcome = home.run(&["plan", &fixture("llama.gguf"), "--cluster", &home.write("cluster.toml", typed)]);
    assert!(outcome.stderr.contains("estimates"));
    let drawn = outcome.success();
    // A little of a card's memory is the driver's.
    assert!(drawn.contains("desk/hip:0  RX 7900 XTX") && drawn.contains(" of 19."), "{drawn}");
}

#[test]
fn a_slip_in_a_cluster_file_is_named_with_its_line_and_the_nearest_match() {
    let home = Home::new();
    let file = home.write("cluster.toml", "[[device]]\nworker = \"desk\"\nmemroy = \"24GiB\"\n");
    home.run(&["plan", &fixture("llama.gguf"), "--cluster", &file]).fails(1, &["cluster.toml", "line 3", "memory"]);
}

#[test]
fn a_mixture_on_a_card_gets_large_steps_unless_a_batch_size_is_given() {
    let (home, model) = (Home::new(), fixture("qwen3moe.gguf"));
    let card = home.write("cluster.toml", "[[device]]\ncard = \"RX 7900 XTX\"\n");
    let plan = |flags: &[&str]| home.run(&[&["plan", &model, "--json"], flags].concat());
    assert_eq!(plan(&["--cluster", &card]).json()["batch_size"], 2048);
    assert_eq!(plan(&["--cluster", &card, "--batch-size", "100"]).json()["batch_size"], 100);
    assert_eq!(plan(&["--device", "cpu"]).json()["batch_size"], 256);
    for size in ["0", "8193"] {
        plan(&["--batch-size", size]).fails(2, &["--batch-size", "8192"]);
    }
}
