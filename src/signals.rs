//! The ways in which a user or a service manager asks a process to end.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows;

/// From its making on, Ctrl-C, SIGTERM and a closed window no longer end the process.
pub struct Termination {
    #[cfg(unix)]
    signals: Vec<Signal>,
    #[cfg(windows)]
    signals: (windows::CtrlC, windows::CtrlClose, windows::CtrlShutdown),
}

#[cfg(unix)]
impl Termination {
    pub fn catch() -> io::Result<Termination> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        // Under `nohup`, a hang-up must stay ignored.
        if !is_hang_up_ignored() {
            kinds.push(SignalKind::hangup());
        }
        Ok(Termination { signals: kinds.into_iter().map(signal).collect::<io::Result<_>>()? })
    }

    pub async fn asked(&mut self) {
        futures_util::future::select_all(self.signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn is_hang_up_ignored() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with a null new action the call only writes the current one there.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(windows)]
impl Termination {
    pub fn catch() -> io::Result<Termination> {
        Ok(Termination { signals: (windows::ctrl_c()?, windows::ctrl_close()?, windows::ctrl_shutdown()?) })
    }

    pub async fn asked(&mut self) {
        let (interrupt, close, shutdown) = &mut self.signals;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = close.recv() => {}
            _ = shutdown.recv() => {}
        }
    }
}

/// Makes a write past `ulimit -f` an error, as on a full disk, in place of the end of the process.
#[allow(unsafe_code)]
pub fn ignore_file_size_signal() {
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}
