//! A full disk, a kill, a flipped bit and a shared home lose nothing and poison nothing.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::harness::{Home, Outcome, Process, eventually, fixture};

/// Writes converted tensors, their hashes and, as a worker of its own gets them, cached tensors.
fn evaluation(home: &Home, worker: &str, out: &str) -> Command {
    let out = home.path(out);
    let flags = ["--ids", "5,6,7", "--quantize", "q8_0", "--workers", worker, "--logits", out.to_str().unwrap()];
    home.command(&[&["eval", &fixture("llama.gguf")], &flags[..]].concat())
}

fn logits(home: &Home, worker: &str) -> Vec<u8> {
    Process::start(&mut evaluation(home, worker, "logits")).finish().success();
    fs::read(home.path("logits")).unwrap()
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    // The measured speeds are a link to those of all tests.
    let own = paths.filter(|path| !path.is_symlink());
    own.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// Runs a command under another, such as a shell, with the same variables.
fn under(wrapper: &[&str], home: &Home, command: &Command) -> Outcome {
    let mut outer = Command::new(wrapper[0]);
    home.confine(outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args()));
    Process::start(&mut outer).finish()
}

#[test]
fn a_flipped_bit_in_any_cache_changes_no_logit() {
    let home = Home::new();
    let (_worker, address) = home.worker(&["--device", "reference"]);
    let expected = logits(&home, &address);
    for cache in ["hashes-v2", "tensors-v1", ".converted", ".origin"] {
        let mut files = files_below(&home.path("cache"));
        files.retain(|path| {
            path.to_str().unwrap().contains(cache) && fs::metadata(path).is_ok_and(|file| file.len() > 99)
        });
        files.retain(|path| !path.to_str().unwrap().contains("leases"));
        assert!(!files.is_empty(), "{cache}");
        for path in files {
            let mut bytes = fs::read(&path).unwrap();
            *bytes.iter_mut().nth_back(8).unwrap() ^= 1;
            fs::write(path, bytes).unwrap();
        }
        assert!(logits(&home, &address) == expected, "{cache}");
    }
}

#[test]
fn processes_that_share_a_home_and_are_killed_as_they_write_do_not_harm_the_rest() {
    let home = Home::new();
    let workers = ["a", "b", "c"].map(|name| home.worker(&["--device", "reference", "--name", name]));
    let start = |index: usize| Process::start(&mut evaluation(&home, &workers[index].1, &index.to_string()));
    let killed = start(0);
    let has_begun = || files_below(&home.path("cache")).iter().any(|path| path.to_str().unwrap().contains("conver"));
    eventually("a conversion", || has_begun().then_some(()));
    drop(killed);
    for process in [start(1), start(2)] {
        process.finish().success();
    }

    let clean = Home::new();
    let (_worker, address) = clean.worker(&["--device", "reference"]);
    let expected = logits(&clean, &address);
    assert!(["1", "2"].iter().all(|out| fs::read(home.path(out)).unwrap() == expected));
}

#[test]
fn a_write_that_is_cut_off_is_an_error_and_the_earlier_model_stays() {
    let home = Home::new();
    home.create("mine", "SYSTEM earlier");
    let modelfile = home.write("Modelfile", format!("FROM {}\nSYSTEM later", fixture("qwen3.gguf")));
    let run = ["run", "mine", "Hi", "--max-tokens", "1", "--device", "reference", "--quantize", "q8_0"];
    for arguments in [&["create", "mine", "-f", &modelfile][..], &run] {
        under(&["sh", "-c", "ulimit -f 20; exec \"$@\"", "sh"], &home, &home.command(arguments))
            .fails(1, &["cannot write"]);
    }
    assert!(home.run(&["show", "mine"]).success().contains("earlier"));
    home.run(&run).success();
}

#[test]
#[ignore = "needs root and unshare"]
fn on_a_full_disk_stored_models_run_and_writes_succeed_once_there_is_room() {
    const SCRIPT: &str = r#"
        set -e
        mount -t tmpfs -o size=8m tmpfs "$BATON_HOME/disk"
        first=$BATON_HOME/first second=$BATON_HOME/second BATON_HOME=$BATON_HOME/disk
        answer() { "$0" run mine Hi --max-tokens 4 --seed 1 --device reference "$@"; }
        "$0" create mine -f "$first"
        before=$(answer)
        cat /dev/zero > "$BATON_HOME/filler" || true
        "$0" create mine -f "$second" && exit 3
        answer --quantize q8_0 && exit 4
        [ "$(answer)" = "$before" ]
        rm "$BATON_HOME/filler"
        answer --quantize q8_0
        "$0" create mine -f "$second"
    "#;
    let home = Home::new();
    fs::create_dir(home.path("disk")).unwrap();
    for (name, model) in [("first", "llama.gguf"), ("second", "qwen3.gguf")] {
        home.write(name, format!("FROM {}", fixture(model)));
    }
    let outcome = under(&["unshare", "--mount", "sh", "-c", SCRIPT], &home, &home.command(&[]));
    let errors = outcome.stderr.lines().filter(|line| line.starts_with("error: ") && line.contains("No space left"));
    assert_eq!((outcome.code, errors.count()), (Some(0), 2), "{}", outcome.stderr);
}
