//! A loaded model is one version of its content, whatever becomes of its files and its name.

use std::{fs, os::unix::fs::FileExt, path::PathBuf, thread, time::Duration};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{Home, Server, client, eventually, fixture};

static DAMAGE: [u8; 64 << 10] = [0; 64 << 10];

/// The tiny llama, and one with other weights in every layer.
fn versions() -> [Vec<u8>; 2] {
    let old = fs::read(fixture("llama.gguf")).unwrap();
    let (model, mut new) = (baton_weights::Model::open(fixture("llama.gguf").as_ref(), None).unwrap(), old.clone());
    let extents = model.locate("unused".as_ref(), &|_, _| {}).unwrap();
    for weight in model.tensors().filter(|weight| weight.name.contains("ffn_down")) {
        let extent = extents.get(&weight.name).unwrap();
        new[extent.offset as usize..][..extent.len as usize].rotate_left(weight.row_bytes());
    }
    [old, new]
}

/// The reply's text, or the error's message.
fn ask(server: &Server, max_tokens: u32) -> Result<String, String> {
    let request = json!({
        "model": "m", "prompt": "Hello", "temperature": 0, "max_tokens": max_tokens, "logit_bias": {"0": -100, "2": -100},
    });
    let reply = client().post(server.url("/v1/completions")).body(request.to_string()).send().unwrap().text().unwrap();
    let reply: Value = serde_json::from_str(&reply).unwrap();
    let text = |value: &Value| value.as_str().map(str::to_owned);
    text(&reply["choices"][0]["text"]).ok_or_else(|| text(&reply["error"]["message"]).unwrap())
}

#[test]
fn a_file_that_changes_while_workers_are_lost_gives_the_old_text_or_an_error_and_then_the_new() {
    const LONG: u32 = 300;
    let (home, [old, new]) = (Home::new(), versions());
    let path = home.write("m.gguf", &new);
    let server = home.serve(&[&path, "--device", "reference", "--draft", "none"]);
    let attic = Home::new();
    let worker = |name: &str| {
        let worker = attic.start(&["worker", "--join", &server.cluster, "--device", "reference", "--name", name]);
        worker.wait_for("joined the coordinator");
        worker
    };
    let replace = |bytes: &[u8]| fs::rename(home.write("next", bytes), &path).unwrap();
    let new_text = ask(&server, 8);
    replace(&old);
    let old_text = ask(&server, LONG);
    assert!(!old_text.as_ref().unwrap().starts_with(new_text.as_ref().unwrap()));

    // Each with whether the old bytes outlast it, and whether the new ones are then whole.
    let changes: [(&dyn Fn(), bool, bool); 5] = [
        (&|| replace(&new), true, true),
        (&|| replace(&new[..new.len() / 2]), true, false),
        (&|| fs::remove_file(&path).unwrap(), true, false),
        (&|| fs::write(&path, &new).unwrap(), false, true),
        (&|| fs::write(&path, &new[..1000]).unwrap(), false, false),
    ];
    for (index, (change, keeps_old, has_new)) in changes.into_iter().enumerate() {
        let worker = worker(&format!("attic-{index}"));
        server.command(&home, &["pause"]).success();
        replace(&old);
        ask(&server, 1).unwrap();
        server.command(&home, &["resume"]).success();
        // The answer can't end before the change, and then has to go on from this machine's devices.
        worker.signal("STOP");
        let answer = thread::scope(|scope| {
            let answer = scope.spawn(|| ask(&server, LONG));
            eventually("the request", || {
                let model = &server.status()["models"][0];
                (answer.is_finished() || model["running"] != 0 || model["waiting"] != 0).then_some(())
            });
            change();
            drop(worker);
            answer.join().unwrap()
        });
        match answer {
            Err(error) if !keeps_old => assert!(error.contains("m.gguf") && error.contains("changed"), "{error}"),
            answer => assert_eq!(answer, old_text, "change {index}"),
        }
        match ask(&server, 8) {
            Err(error) if !has_new => assert!(error.contains("m.gguf"), "{error}"),
            answer => assert_eq!(answer, new_text, "change {index}"),
        }
    }
}

#[test]
fn a_file_that_is_rewritten_at_any_moment_never_ends_the_server() {
    let (home, [old, new]) = (Home::new(), versions());
    let path = home.write("m.gguf", &new);
    let server = home.serve(&[&path, "--device", "cpu", "--threads", "1"]);
    let new_text = ask(&server, 4).unwrap();
    fs::write(&path, &old).unwrap();
    let texts = [ask(&server, 4).unwrap(), new_text];
    let mut random = fastrand::Rng::with_seed(16);
    for version in [&new, &old].into_iter().cycle().take(20) {
        fs::write(&path, version).unwrap();
        let answer = thread::scope(|scope| {
            let answer = scope.spawn(|| ask(&server, 4));
            thread::sleep(Duration::from_millis(random.u64(..60)));
            fs::write(&path, &version[..random.usize(..version.len())]).unwrap();
            answer.join().unwrap()
        });
        assert!(
            answer.as_ref().map_or_else(|error| error.contains("m.gguf"), |text| texts.contains(text)),
            "{answer:?}"
        );
    }
    fs::write(&path, &old).unwrap();
    assert_eq!(ask(&server, 4).as_ref(), Ok(&texts[0]));
}

fn create(home: &Home, bytes: &[u8]) {
    let modelfile = home.write("Modelfile", format!("FROM {}", home.write("source.gguf", bytes)));
    home.run(&["create", "m", "-f", &modelfile]).success();
}

#[test]
fn the_next_request_sees_what_became_of_a_name_that_the_server_was_started_with() {
    let (home, [old, new]) = (Home::new(), versions());
    create(&home, &old);
    let server = home.serve(&["m", "--device", "reference"]);
    let old_text = ask(&server, 8).unwrap();
    create(&home, &new);
    assert_ne!(ask(&server, 8).unwrap(), old_text);
    home.run(&["rm", "m"]).success();
    assert!(ask(&server, 8).unwrap_err().contains("not found"));
    server.wait_until_ready();
    create(&home, &old);
    assert_eq!(ask(&server, 8), Ok(old_text));
}

#[test]
fn damage_in_the_store_is_named_and_creating_the_model_again_mends_it() {
    let (home, [sound, _]) = (Home::new(), versions());
    create(&home, &sound);
    let run = || home.run(&["run", "m", "Hi", "--temperature", "0", "--max-tokens", "8"]);
    let text = run().success();
    let blob: PathBuf =
        fs::read_dir(home.path("models/blobs")).unwrap().next().unwrap().unwrap().path().join("source.gguf");
    // The second time it is like a blob from before there were checksums.
    for has_checksum in [true, false] {
        fs::File::options().write(true).open(&blob).unwrap().write_all_at(&DAMAGE, sound.len() as u64 / 2).unwrap();
        if !has_checksum {
            fs::remove_dir_all(home.path("cache/checksums-v1")).unwrap();
        }
        run().fails(1, &["source.gguf is damaged", "baton create"]);
        create(&home, &sound);
        assert_eq!(run().success(), text);
    }
}

#[test]
fn damage_in_ollamas_store_is_named_and_nothing_is_written_there() {
    let (home, [sound, _]) = (Home::new(), versions());
    let digest: String = Sha256::digest(&sound).iter().map(|byte| format!("{byte:02x}")).collect();
    let folder = "ollama/manifests/registry.ollama.ai/library/m";
    [folder, "ollama/blobs"].into_iter().try_for_each(|folder| fs::create_dir_all(home.path(folder))).unwrap();
    let layer = json!({"mediaType": "application/vnd.ollama.image.model", "digest": format!("sha256:{digest}"), "size": sound.len()});
    home.write(&format!("{folder}/latest"), json!({"layers": [layer]}).to_string());
    let blob = home.write(&format!("ollama/blobs/sha256-{digest}"), &sound);
    let run = || home.run(&["run", "m", "Hi", "--max-tokens", "1"]);
    run().success();
    fs::File::options().write(true).open(blob).unwrap().write_all_at(&DAMAGE, sound.len() as u64 / 2).unwrap();
    run().fails(1, &[&digest, "is damaged", "baton pull"]);
    assert_eq!(["ollama", "ollama/blobs"].map(|folder| fs::read_dir(home.path(folder)).unwrap().count()), [2, 1]);
}
