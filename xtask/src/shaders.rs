//! `cargo xtask shaders`: the Vulkan backend's SPIR-V, from its GLSL.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{command::run, packages};

/// Pinned, since another version gives other bytes.
const PACKAGES: [&str; 2] = ["shaderc=2026.3", "glslang=16.6.0"];

/// With `only_check`, nothing is written, and any difference is an error.
pub fn compile(cache: &Path, only_check: bool) -> Result<()> {
    let tools = cache.join("shaderc");
    packages::from_conda_forge(&tools, &PACKAGES)?;
    let backend = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernels/vulkan");
    let (committed, fresh) = (backend.join("spirv"), tempfile::tempdir()?);
    for source in paths_in(&backend.join("shaders"))? {
        if let Some(name) = source.file_name().filter(|_| source.extension() == Some("comp".as_ref())) {
            let output = fresh.path().join(name).with_extension("spv");
            let options = ["-O", "-Werror", "--target-env=vulkan1.3", "-o"];
            run(Command::new(tools.join("bin/glslc")).args(options).arg(output).arg(&source))?;
        }
    }
    let (old, new) = (contents(&committed)?, contents(fresh.path())?);
    for name in old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)) {
        ensure!(!only_check, "{} does not match the sources; run `cargo xtask shaders`", name.display());
        match new.get(name) {
            Some(bytes) => fs::write(committed.join(name), bytes)?,
            None => fs::remove_file(committed.join(name))?,
        }
    }
    println!("The SPIR-V of {} shaders matches the sources.", new.len());
    Ok(())
}

fn paths_in(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn contents(folder: &Path) -> Result<BTreeMap<OsString, Vec<u8>>> {
    let read = |path: PathBuf| Ok((path.file_name().unwrap_or_default().to_owned(), fs::read(&path)?));
    paths_in(folder)?.into_iter().map(read).collect()
}
