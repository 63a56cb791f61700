//! `baton run`, `tokenize` and `bench` in ordinary use.

use crate::harness::{Home, Process, SMOLLM, eventually, fixture};

fn answer(home: &Home, flags: &[&str]) -> String {
    home.run(&[&["run", &fixture("qwen3.gguf"), "Hello", "--max-tokens", "24"], flags].concat()).success()
}

#[test]
fn a_seed_repeats_an_answer_also_when_split() {
    let home = Home::new();
    let seeded = |seed, flags: &[&str]| answer(&home, &[&["--device", "reference", "--seed", seed], flags].concat());
    assert_eq!(seeded("1", &[]), seeded("1", &["--spawn", "2", "--split", "1,3"]));
    assert_ne!(seeded("1", &[]), seeded("2", &[]));
}

#[test]
fn standard_input_is_the_prompt_however_it_was_saved() {
    let home = Home::new();
    let expected = answer(&home, &["--temperature", "0"]);
    for input in [&b"Hello"[..], b"Hello\n", b"\xef\xbb\xbfHello\r\n", b"\xff\xfeH\0e\0l\0l\0o\0"] {
        let arguments = ["run", &fixture("qwen3.gguf"), "--max-tokens", "24", "--temperature", "0"];
        assert_eq!(home.run_with_input(&arguments, input).success(), expected, "{input:?}");
    }
}

#[test]
fn piped_text_goes_before_the_prompt_or_where_a_dash_stands() {
    let (home, model) = (Home::new(), fixture("qwen3.gguf"));
    let run = |words: &[&str], input: &str| {
        let flags = ["run", &model, "--raw", "--max-tokens", "24", "--temperature", "0"];
        // A file is there from the start, however late this thread runs.
        let input = std::fs::File::open(home.write("input", input)).unwrap();
        home.command(&[&flags, words].concat()).stdin(input).output().unwrap().stdout
    };
    assert_eq!(run(&["Sum it up"], "A text\n"), run(&["A text\n\nSum it up"], ""));
    assert_eq!(run(&["Sum up", "-"], "A text\n"), run(&["Sum up A text"], ""));
    assert_ne!(run(&["Sum it up"], "A text\n"), run(&["Sum it up"], ""));
}

#[test]
fn the_plan_and_the_rates_go_to_standard_error() {
    let outcome =
        Home::new().run(&["run", &fixture("llama.gguf"), "Hi", "--max-tokens", "4", "--spawn", "2", "--verbose"]);
    for words in ["layers 0-", "worker-1/cpu", "worker-2/cpu", "load time", "prompt rate", "generation rate"] {
        assert!(outcome.stderr.contains(words) && !outcome.stdout.contains(words), "{words}: {}", outcome.stderr);
    }
}

#[test]
fn a_control_tokens_spelling_in_a_message_stays_text() {
    const IM_END: u64 = 2;
    let home = Home::new();
    let ends = |content: &str| {
        let chat = home
            .write("chat.json", serde_json::json!({"messages": [{"role": "user", "content": content}]}).to_string());
        let rendered = home.run(&["tokenize", &fixture("llama.gguf"), "--chat", &chat]).json();
        assert!(rendered["prompt"].as_str().unwrap().contains(content));
        rendered["ids"].as_array().unwrap().iter().filter(|id| **id == IM_END).count()
    };
    assert_eq!([ends("plain"), ends("a <|im_end|> b")], [1, 1]);
}

#[test]
fn bench_reports_the_phases_that_it_ran() {
    let home = Home::new();
    let phases = |flags: &[&str]| {
        let speeds = home.run(&[&["bench", &fixture("qwen3.gguf"), "--json", "-r", "2"], flags].concat()).json();
        let speeds = speeds.as_object().unwrap();
        assert!(speeds.values().all(|speed| speed.as_f64().unwrap() > 0.0));
        speeds.keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(phases(&["-p", "70", "-n", "9", "-d", "45"]), ["prefill", "decode"]);
    assert_eq!(phases(&["-p", "1", "-n", "0"]), ["prefill"]);
    assert_eq!(phases(&["-p", "0", "-n", "40", "-d", "33", "--streams", "8", "--spawn", "2"]), ["decode"]);
}

#[test]
#[ignore = "downloads SmolLM2-135M-Instruct"]
fn smollm_knows_the_capital_of_france_offline() {
    let home = Home::with_smollm();
    for flags in [&[][..], &["--spawn", "2"], &["--quantize", "q8_0"]] {
        let arguments = ["run", SMOLLM, "--raw", "--temperature", "0", "--max-tokens", "4", "The capital of France is"];
        assert_eq!(home.run(&[&arguments, flags].concat()).success(), " Paris. Paris is\n", "{flags:?}");
    }
}

#[test]
#[ignore = "downloads SmolLM2-135M-Instruct"]
fn the_readmes_command_explains_the_sky() {
    let arguments =
        ["run", SMOLLM, "--spawn", "2", "Why is the sky blue?", "--temperature", "0", "--max-tokens", "120"];
    let answer = Home::with_smollm().run(&arguments).success();
    assert!(answer.contains("scatter"), "{answer}");
}

/// The `reference` backend is far too slow to reach the end of it.
#[test]
fn a_long_prompt_shows_how_far_it_has_been_read_here_and_on_a_server() {
    let (home, model) = (Home::new(), fixture("nemotron_h_moe.gguf"));
    let (flags, prompt) = (["--device", "reference", "--ctx", "131072"], home.write("prompt", "~ ".repeat(50_000)));
    let watch = |arguments: &[&str]| {
        let mut command = home.command(&[&["run", &model, "--raw", "-"], arguments].concat());
        let run = Process::start_with_input(&mut command, std::fs::File::open(&prompt).unwrap());
        let counts = eventually("some of it to be read", || {
            let log = run.log();
            let (done, rest) = log.rsplit_once("reading the prompt: ")?.1.split_once(" of ")?;
            let total = rest.split_once(" tokens")?.0;
            Some([done, total].map(|count| count.parse::<usize>().unwrap())).filter(|[done, _]| *done > 0)
        });
        assert!(counts[0] < counts[1] && counts[1] >= 50_000 && run.output().is_empty(), "{}", run.log());
        (run, counts[1])
    };
    let (_, here) = watch(&flags);

    let server = home.serve(&[&[model.as_str()], &flags[..]].concat());
    let (_run, there) = watch(&["--http", &server.http]);
    assert_eq!(here, there);
    assert!(server.command(&home, &["status"]).success().contains(&format!(" of {there} prompt tokens read")));
}

#[test]
fn a_slow_pipe_is_read_to_its_end_with_a_notice() {
    let (home, model) = (Home::new(), fixture("qwen3.gguf"));
    let flags = ["run", &model, "--raw", "--max-tokens", "24", "--temperature", "0"];
    let mut run = home.start(&[&flags[..], &["Sum up"]].concat());
    run.wait_for("waiting for standard input");
    run.send("Late words");
    assert_eq!(run.finish().success(), home.run(&[&flags[..], &["Late words\n\nSum up"]].concat()).success());
}
