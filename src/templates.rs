//! The child processes in which chat templates run: the hidden `baton template`.

use std::{env, process::Command};

pub fn command() -> Command {
    // On Linux, a program whose file an upgrade has replaced is still found by the second path.
    let program = env::current_exe().ok().filter(|program| program.exists());
    let mut command = Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()));
    // Ctrl-C is for the parent, which finishes its running requests.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    {
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        std::os::windows::process::CommandExt::creation_flags(&mut command, CREATE_NEW_PROCESS_GROUP);
    }
    command.arg("template");
    command
}
