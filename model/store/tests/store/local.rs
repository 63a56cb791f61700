//! Paths, `--models` folders, and the commands that change the store.

use std::{fs, thread};

use baton_store::{Base, Entry, ErrorKind, ModelSettings, Origin, Recipe};

use crate::{
    fixture::{Machine, assert_fails, quietly, tiny_model},
    server::{Reply, Server},
};

/// Creates a model from a file, which is then deleted.
pub fn import(machine: &Machine, name: &str) -> Entry {
    let file = machine.write("import.gguf", tiny_model("qwen3"));
    let settings = ModelSettings { context: Some(512), stop: vec!["END".into()], ..ModelSettings::default() };
    let entry = machine.store().create(name, Recipe { from: Base::Path(file.clone()), settings }, &mut quietly);
    fs::remove_file(file).unwrap();
    entry.unwrap()
}

#[test]
fn any_part_of_a_split_file_names_the_whole() {
    let machine = Machine::alone();
    let first = machine.write("big/My Model-Q8_0-00001-of-00002.gguf", "12345");
    let second = machine.write("big/My Model-Q8_0-00002-of-00002.gguf", "678");
    let entry = Entry::from_path(&second).unwrap();
    assert_eq!((entry.name.as_str(), &entry.path, entry.size.0), ("My Model-Q8_0", &first, 8));
    assert_eq!(Entry::from_path(machine.path("big")).unwrap(), entry);
    assert_eq!(entry.digest.len(), 64);
    fs::write(&second, "6789").unwrap();
    assert_ne!(Entry::from_path(&first).unwrap().digest, entry.digest);
}

#[test]
fn a_folder_must_hold_exactly_one_model() {
    let machine = Machine::alone();
    machine.write("two/a.gguf", "");
    machine.write("two/b.gguf", "");
    assert_fails(Entry::from_path(machine.path("two")), ErrorKind::Invalid, "name one of them: a.gguf, b.gguf");
    machine.write("none/pytorch_model.bin", "");
    assert_fails(Entry::from_path(machine.path("none")), ErrorKind::Invalid, "no .gguf or .safetensors");
    let weights = machine.write("Qwen3-0.6B/model.safetensors", "");
    assert_eq!(Entry::from_path(weights).unwrap().name, "Qwen3-0.6B");
}

#[test]
fn a_mistyped_path_is_not_looked_for_online() {
    let server = Server::start(|_| Reply::status(404));
    let machine = Machine::using(&server);
    machine.write("qwen3.gguf", "");
    let typo = machine.path("qwne3.gguf");
    let obtain = |spec: &str| machine.store().obtain(spec, &mut quietly);
    assert_fails(obtain(typo.to_str().unwrap()), ErrorKind::NotFound, "did you mean `qwen3.gguf`?");
    for spec in ["absent.gguf", "models/absent.gguf", "./absent", "~/no-such-model", "src/absent", "D:\\models\\a"] {
        assert_fails(obtain(spec), ErrorKind::NotFound, "no such file");
    }
    assert!(server.requests("").is_empty());
}

#[test]
fn a_name_from_the_network_never_reaches_a_path() {
    let mut machine = Machine::alone();
    machine.write("served/inside.gguf", tiny_model("qwen3"));
    let outside = machine.write("outside.gguf", tiny_model("qwen3"));
    machine.options.model_dirs = vec![machine.path("served")];
    for name in [outside.to_str().unwrap(), "../outside", "../outside.gguf", "", &"x".repeat(100_000)] {
        assert_fails(machine.store().find(name), ErrorKind::NotFound, "not found");
        assert_fails(machine.store().remove(name), ErrorKind::NotFound, "not found");
        let recipe = Recipe { from: Base::Name(name.into()), settings: ModelSettings::default() };
        assert_fails(machine.store().create("new", recipe, &mut quietly), ErrorKind::Invalid, "not a model name");
        assert_fails(machine.store().copy("inside", name), ErrorKind::Invalid, "not a model name");
    }
    assert!(!machine.path("home").exists());
}

#[test]
fn folders_are_served_in_place() {
    let mut machine = Machine::alone();
    for name in [
        "Top.gguf",
        "._Top.gguf",
        "mmproj-Top.gguf",
        "notes.txt",
        "a/model.gguf",
        "b/model.gguf",
        "publisher/repo/big-00001-of-00002.gguf",
        "publisher/repo/big-00002-of-00002.gguf",
        "plain/config.json",
        "plain/model.safetensors",
    ] {
        machine.write(&format!("models/{name}"), "");
    }
    machine.options.model_dirs = vec![machine.path("models"), machine.path("mistyped")];
    assert_eq!(machine.names(), ["Top", "b/model", "big", "model", "plain"]);
    let store = machine.store();
    let entry = store.find("top:latest").unwrap();
    assert_eq!((entry.origin, entry.path), (Origin::Folder, machine.path("models/Top.gguf")));
    assert_fails(store.remove("Top"), ErrorKind::ReadOnly, "--models folder");
    assert_fails(store.find("plian"), ErrorKind::NotFound, "did you mean `plain`?");
    assert!(store.problems()[0].to_string().contains("mistyped"));
}

#[test]
fn a_derived_model_inherits_what_it_does_not_set() {
    let machine = Machine::alone();
    let base = import(&machine, "base");
    let own = ModelSettings { system: Some("Be brief.".into()), stop: vec!["STOP".into()], ..Default::default() };
    let recipe = Recipe { from: Base::Name("BASE:latest".into()), settings: own.clone() };
    machine.store().create("brief:v1", recipe, &mut quietly).unwrap();
    let derived = machine.store().find("brief:v1").unwrap();
    assert_eq!(derived.settings, ModelSettings { context: Some(512), ..own });
    assert_eq!(derived.path, base.path);
    assert_ne!(derived.digest, base.digest);
}

#[test]
fn files_are_freed_with_their_last_name() {
    let machine = Machine::alone();
    let (store, original) = (machine.store(), import(&machine, "one"));
    assert_eq!(store.copy("one", "team/two").unwrap().digest, original.digest);
    store.remove("ONE").unwrap();
    assert!(fs::read(store.find("team/two").unwrap().path).unwrap() == tiny_model("qwen3"));
    store.remove("team/two").unwrap();
    assert!(machine.blob_sizes().is_empty());
    assert_fails(store.remove("team/two"), ErrorKind::NotFound, "not found");
}

#[test]
fn a_copy_that_races_a_removal_is_whole_or_absent() {
    let machine = Machine::alone();
    let store = machine.store();
    for _ in 0..20 {
        import(&machine, "one");
        let copied = thread::scope(|scope| {
            scope.spawn(|| store.remove("one").unwrap());
            store.copy("one", "two").is_ok()
        });
        assert_eq!((store.find("two").is_ok(), store.problems().len()), (copied, 0));
        assert_eq!(store.remove("two").is_ok(), copied);
    }
}

#[test]
fn a_file_that_is_no_model_does_not_replace_one() {
    let machine = Machine::alone();
    let good = import(&machine, "mine");
    let page = machine.write("page.gguf", "<!DOCTYPE html><html>Not found</html>");
    let recipe = Recipe { from: Base::Path(page), settings: ModelSettings::default() };
    assert_fails(machine.store().create("mine", recipe, &mut quietly), ErrorKind::Damaged, "page.gguf");
    assert_eq!(machine.store().find("mine").unwrap(), good);
}

#[test]
fn a_manifest_from_a_newer_release_is_refused_and_keeps_its_files() {
    let machine = Machine::alone();
    let store = machine.store();
    import(&machine, "future");
    let manifest = fs::read_dir(machine.path("home/models/manifests")).unwrap().next().unwrap().unwrap().path();
    store.copy("future", "present").unwrap();
    fs::write(&manifest, r#"{"version": 2}"#).unwrap();
    assert_fails(store.find("future"), ErrorKind::Invalid, "version 2");
    store.remove("present").unwrap();
    assert_eq!(machine.blob_sizes(), [tiny_model("qwen3").len()]);
}
