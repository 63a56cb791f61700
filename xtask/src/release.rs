//! `cargo xtask release`: the Linux archive, the `.deb` and the Windows zip, in `target/packages`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    command::{output_of, run, shown_output_of},
    cross, workspace,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const README_EXAMPLE: &str = "cargo run --release -- ";

/// Each shell, and where it looks for completions below a prefix.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/baton"),
    ("zsh", "share/zsh/vendor-completions/_baton"),
    ("fish", "share/fish/vendor_completions.d/baton.fish"),
];
/// Files of the repository, and their places below a prefix.
const FILES: [(&str, &str); 7] = [
    ("README.md", "share/doc/baton/README.md"),
    ("LICENSE", "share/doc/baton/copyright"),
    ("deploy/systemd/serve.env", "share/doc/baton/serve.env"),
    ("deploy/systemd/worker.env", "share/doc/baton/worker.env"),
    ("deploy/systemd/baton.service", "lib/systemd/system/baton.service"),
    ("deploy/systemd/baton-worker.service", "lib/systemd/system/baton-worker.service"),
    ("deploy/systemd/sysusers.conf", "lib/sysusers.d/baton.conf"),
];

fn package(name: &str) -> PathBuf {
    workspace().join("target/packages").join(name)
}

fn archive() -> PathBuf {
    package(&format!("baton-{VERSION}-linux-x86_64.tar.gz"))
}

fn deb() -> PathBuf {
    package(&format!("baton_{VERSION}_amd64.deb"))
}

/// Where `cargo install` puts the program.
fn installed() -> PathBuf {
    workspace().join("target/installed")
}

/// The Linux program is built from the last commit, in the way that users without a package build it.
pub fn build(cache: &Path, with_windows: bool) -> Result<()> {
    let mut cargo = Command::new("cargo");
    cargo.args(["install", "--locked", "--force", "baton", "--git"]).arg(format!("file://{}", workspace().display()));
    run(cargo.arg("--root").arg(installed()).arg("--target-dir").arg(workspace().join("target")).current_dir("/"))?;
    let program = installed().join("bin/baton");

    _ = fs::remove_dir_all(package(""));
    fs::create_dir_all(package(""))?;
    let root = tempfile::tempdir()?;
    fill_prefix(&root.path().join("usr"), &program)?;
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--owner=0", "--group=0", "--file"]).arg(archive());
    run(tar.args(["bin", "lib", "share"]).current_dir(root.path().join("usr")))?;
    build_deb(root.path(), &program)?;
    if with_windows {
        build_zip(cache, &program)?;
    }
    let names = fs::read_dir(package(""))?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    let sums = shown_output_of(Command::new("sha256sum").args(names).current_dir(package("")))?;
    Ok(fs::write(package("SHA256SUMS"), sums)?)
}

fn fill_prefix(prefix: &Path, program: &Path) -> Result<()> {
    write(&prefix.join("bin/baton"), fs::read(program)?, 0o755)?;
    run(Command::new("strip").arg(prefix.join("bin/baton")))?;
    for (shell, place) in COMPLETIONS {
        write(&prefix.join(place), completions(program, shell)?, 0o644)?;
    }
    FILES.iter().try_for_each(|(file, place)| write(&prefix.join(place), fs::read(workspace().join(file))?, 0o644))
}

fn build_deb(root: &Path, program: &Path) -> Result<()> {
    let source = |name: &str| fs::read_to_string(workspace().join("deploy").join(name));
    let control = source("debian/control")?.replace("@VERSION@", VERSION).replace("@GLIBC@", &needed_glibc(program)?);
    write(&root.join("DEBIAN/control"), control, 0o644)?;
    for script in ["postinst", "prerm"] {
        write(&root.join("DEBIAN").join(script), source(&format!("debian/{script}"))?, 0o755)?;
    }
    // They will hold keys. systemd reads them as root.
    let settings = ["serve.env", "worker.env"];
    for name in settings {
        write(&root.join("etc/baton").join(name), source(&format!("systemd/{name}"))?, 0o600)?;
    }
    write(&root.join("DEBIAN/conffiles"), settings.map(|name| format!("/etc/baton/{name}\n")).concat(), 0o644)?;
    set_mode(root, 0o755)?;
    run(Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).arg(root).arg(deb()))
}

pub fn needed_glibc(program: &Path) -> Result<String> {
    let needs = output_of(Command::new("objdump").arg("--private-headers").arg(program))?;
    let minors = needs.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_2.")?.parse::<u32>().ok());
    Ok(format!("2.{}", minors.max().context("the program names no version of the C library")?))
}

fn build_zip(cache: &Path, linux_program: &Path) -> Result<()> {
    run(&mut cross::windows_cargo(cache, "build")?)?;
    let folder = tempfile::tempdir()?;
    let (program, script) = (folder.path().join("baton.exe"), folder.path().join("completions.ps1"));
    let built = workspace().join(format!("target/windows/{}/release/baton.exe", cross::WINDOWS));
    run(Command::new("x86_64-w64-mingw32-strip").arg(built).arg("-o").arg(&program))?;
    fs::write(&script, completions(linux_program, "powershell")?)?;
    let mut zip = Command::new("zip");
    zip.args(["--quiet", "--junk-paths"]).arg(package(&format!("baton-{VERSION}-windows-x86_64.zip")));
    run(zip.args([program, script]).args(["README.md", "LICENSE"]).current_dir(workspace()))
}

fn completions(program: &Path, shell: &str) -> Result<String> {
    output_of(Command::new(program).args(["completions", shell]))
}

fn write(path: &Path, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file has a folder")?)?;
    fs::write(path, contents)?;
    set_mode(path, mode)
}

fn set_mode(path: &Path, mode: u32) -> Result<()> {
    run(Command::new("chmod").arg(format!("{mode:o}")).arg(path))
}

/// Runs the README's example, away from the checkout, with the installed program and with each Linux package's.
pub fn try_out() -> Result<()> {
    let readme = fs::read_to_string(workspace().join("README.md"))?;
    let example =
        readme.lines().find_map(|line| line.strip_prefix(README_EXAMPLE)).context("the README has no example")?;
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    run(Command::new("tar").args(["--extract", "--file"]).arg(archive()).current_dir(folder))?;
    run(Command::new("dpkg-deb").arg("--extract").arg(deb()).arg(folder))?;
    for prefix in [&installed(), folder, &folder.join("usr")] {
        println!("{}/bin/baton {example}", prefix.display());
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec \"$0\" {example}")]).arg(prefix.join("bin/baton")).current_dir(folder);
        // A small model may ramble, and the context bounds that.
        let answer = shown_output_of(shell.env("BATON_HOME", folder.join("home")).env("BATON_CTX", "512"))?;
        ensure!(answer.split_whitespace().count() > 5, "that is no answer");
    }
    Ok(())
}
