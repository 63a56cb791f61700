//! Both ends of one question to a child process.
//!
//! The question is in its arguments. The answer is one marked line of JSON, since drivers print to standard output too.
//! Its standard input stays open and silent, and closes when the parent has gone.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read, Write},
    mem,
    process::{self, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use serde::{Serialize, de::DeserializeOwned};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::Problem;

const MARK: &str = "baton-answer ";
/// Lines of a failed child's standard error that are passed on.
const LAST_LINES: usize = 3;
const LONGEST_LINE: usize = 300;
/// For the last words of a child that has ended, in case a process of its own still holds the pipe.
const LAST_WORDS: Duration = Duration::from_secs(2);
const EXIT_POLL: Duration = Duration::from_millis(5);
/// A child is at work, as when it compiles kernels, if it had this share of a core.
const AT_WORK: f64 = 0.02;

/// The child's last act.
pub fn answer<T: Serialize>(outcome: &Result<T, Problem>) -> io::Result<()> {
    writeln!(io::stdout(), "\n{MARK}{}", serde_json::to_string(outcome)?)
}

/// The child's first act.
pub fn end_with_parent() {
    thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
}

/// A child that is still at work when `deadline` has passed gets as long again, up to `extensions` times.
///
/// The outer error says how the child failed to answer: `crashed (signal: 11 (SIGSEGV))`.
pub(crate) fn ask<T: DeserializeOwned>(
    mut command: Command,
    deadline: Duration,
    extensions: u32,
) -> Result<Result<T, Problem>, String> {
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|error| format!("could not be probed ({error})"))?;
    let (start, output, errors) = (Instant::now(), child.stdout.take(), child.stderr.take());
    let answer = in_thread(|| lines(output).find_map(|line| line.strip_prefix(MARK).map(String::from)));
    let last_words = in_thread(|| last_words(errors));

    let (mut allowed, mut worked) = (deadline, Duration::ZERO);
    let received = loop {
        let received = answer.recv_timeout(deadline);
        if received != Err(RecvTimeoutError::Timeout) || allowed > deadline * extensions {
            break received;
        }
        let before = mem::replace(&mut worked, processor_time(child.id()));
        if worked < before + deadline.mul_f64(AT_WORK) {
            break received;
        }
        allowed += deadline;
    };
    let outcome = match received {
        Ok(Some(json)) => serde_json::from_str(&json).map_err(|error| format!("gave a garbled answer ({error})")),
        _ => Err(loop {
            match child.try_wait() {
                Ok(Some(status)) => {
                    break format!("crashed ({status}){}", last_words.recv_timeout(LAST_WORDS).unwrap_or_default());
                }
                Ok(None) if start.elapsed() < allowed => thread::sleep(EXIT_POLL),
                _ => break format!("hung for {} s", allowed.as_secs()),
            }
        }),
    };
    // A process that is stuck in the kernel outlives the signal, so nobody may wait for it here.
    _ = child.kill();
    thread::spawn(move || child.wait());
    outcome
}

fn processor_time(process: u32) -> Duration {
    let (mut system, pid) = (System::new(), Pid::from_u32(process));
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().with_cpu(),
    );
    Duration::from_millis(system.process(pid).map_or(0, |process| process.accumulated_cpu_time()))
}

fn in_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> mpsc::Receiver<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    receiver
}

fn lines(pipe: Option<impl Read>) -> impl Iterator<Item = String> {
    let lines = pipe.into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n').map_while(Result::ok));
    lines.map(|line| String::from_utf8_lossy(&line).trim().to_owned()).filter(|line| !line.is_empty())
}

fn last_words(errors: Option<impl Read>) -> String {
    let mut last = VecDeque::new();
    for line in lines(errors) {
        tracing::debug!("a probe says: {line}");
        if last.len() == LAST_LINES {
            last.pop_front();
        }
        last.push_back(line.chars().take(LONGEST_LINE).collect::<String>());
    }
    if last.is_empty() { String::new() } else { format!(", saying `{}`", Vec::from(last).join(" ")) }
}
