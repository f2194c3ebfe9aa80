//! Waiting for git, and for the hooks, filters and signers that it starts.
//!
//! A long wait is reported on stderr. It ends at a time limit, or soon after the run is told to stop.

use std::path::Path;
use std::process::{Child, ExitStatus};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use base::cancel::Cancelled;
use base::exit::Refusal;
use base::{clock, terminal, text};
use executors::process::{self, Identity};
use parking_lot::Mutex;
#[cfg(target_os = "linux")]
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, pidfd_open},
};

/// How long git may wait for a child before that is reported, or a stop ends it. A run that is
/// stopping still needs git to keep its work, so a stop cannot end every git at once.
const CHILD_PATIENCE: Duration = Duration::from_secs(4);
/// As [`CHILD_PATIENCE`], for a git with no child, which is most likely at work on a large tree.
const OWN_PATIENCE: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Between SIGTERM, on which git removes its locks, and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// When this process is to stop, in epoch milliseconds, and why.
static STOP: Mutex<Option<(u64, Refusal)>> = Mutex::new(None);

/// From `at_ms` on, a git that hangs is ended and fails with `why`. The earliest call counts.
pub fn stop_waiting_at(at_ms: u64, why: Refusal) {
    let mut stop = STOP.lock();
    if stop.as_ref().is_none_or(|(known, _)| at_ms < *known) {
        *stop = Some((at_ms, why));
    }
}

/// Fails once the process is to stop. The error is both [`Cancelled`] and a [`Refusal`].
pub fn give_up_if_stopping() -> Result<()> {
    stop_reason().map_or(Ok(()), |why| Err(cancelled(why)))
}

fn stop_reason() -> Option<Refusal> {
    let (at_ms, why) = STOP.lock().clone()?;
    (clock::now_ms() >= at_ms).then_some(why)
}

fn cancelled(why: Refusal) -> anyhow::Error {
    anyhow::Error::new(Cancelled).context(why)
}

pub(super) enum Waited {
    Ended(ExitStatus),
    /// Git was ended at its time limit. The text says what it was waiting for.
    TimedOut(String),
}

/// `name` is the command as a person would say it, such as `git push`.
pub(super) fn wait(mut git: Child, name: &str, time_limit: Duration) -> Result<Waited> {
    if ends_at_once(&git) {
        return Ok(Waited::Ended(git.wait()?));
    }
    let pid = git.id();
    let (ended, has_ended) = channel();
    std::thread::scope(|scope| {
        let watcher = std::thread::Builder::new()
            .spawn_scoped(scope, move || watch(pid, name, time_limit, &has_ended))?;
        let status = git.wait();
        drop(ended);
        let cut = watcher.join().ok().flatten();
        cut.unwrap_or_else(|| Ok(Waited::Ended(status?)))
    })
}

/// Most commands do, and so need no thread to watch them. Only Linux can tell.
fn ends_at_once(#[allow(unused)] git: &Child) -> bool {
    #[cfg(target_os = "linux")]
    if let Ok(git) = pidfd_open(Pid::from_child(git), PidfdFlags::empty()) {
        let limit = Timespec::try_from(LOOK_EVERY).ok();
        return poll(&mut [PollFd::new(&git, PollFlags::IN)], limit.as_ref()) == Ok(1);
    }
    false
}

/// Gives `None` if git ends by itself.
fn watch(
    pid: u32,
    name: &str,
    time_limit: Duration,
    has_ended: &Receiver<()>,
) -> Option<Result<Waited>> {
    let began = Instant::now();
    let mut is_named = false;
    let mut nap = CHILD_PATIENCE.min(time_limit);
    while has_ended.recv_timeout(nap) == Err(RecvTimeoutError::Timeout) {
        nap = LOOK_EVERY;
        let stop = stop_reason();
        let is_overdue = began.elapsed() >= time_limit;
        if is_named && stop.is_none() && !is_overdue {
            continue;
        }
        let git = Identity::of(pid)?;
        let children = process::descendants(&[git]);
        if children.is_empty() && began.elapsed() < OWN_PATIENCE && !is_overdue {
            continue;
        }
        let what = describe(name, &children);
        let cut = if let Some(mut why) = stop {
            why.reason += &format!("\n{what} had not finished, and was ended");
            Err(cancelled(why))
        } else if is_overdue {
            let limit = clock::span(clock::millis(time_limit));
            let words = format!("{what} had not finished after {limit}, and was ended");
            Ok(Waited::TimedOut(words))
        } else {
            terminal::err(&format!("{:>8} for {what}", "waiting"));
            is_named = true;
            continue;
        };
        process::end_tree(git, GRACE);
        return Some(cut);
    }
    None
}

fn describe(name: &str, children: &[Identity]) -> String {
    let mut programs: Vec<String> = children.iter().filter_map(program_of).collect();
    programs.retain(|program| program != "git" && program != "sh");
    programs.dedup();
    if programs.is_empty() {
        return format!("`{name}`");
    }
    format!("`{name}` (running {})", text::list(programs))
}

/// The script that a process runs, else its program. Other arguments may hold a token.
fn program_of(child: &Identity) -> Option<String> {
    let words = command_line(child.pid)?;
    let is_script = |word: &&String| !word.starts_with('-') && !word.contains([':', '@', ' ']);
    let script = words.get(1).filter(is_script);
    let path = script.filter(|word| word.contains('/')).or(words.first())?;
    let file = Path::new(path).file_name()?;
    Some(text::one_line(&file.to_string_lossy(), 60))
}

#[cfg(target_os = "linux")]
fn command_line(pid: u32) -> Option<Vec<String>> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let words = super::records(&line).map(String::from_utf8_lossy);
    Some(words.map(String::from).collect())
}

#[cfg(not(target_os = "linux"))]
fn command_line(pid: u32) -> Option<Vec<String>> {
    let mut ps = std::process::Command::new("ps");
    let line = ps.args(["-o", "command=", "-p", &pid.to_string()]).output();
    let line = String::from_utf8_lossy(&line.ok()?.stdout).into_owned();
    Some(line.split_whitespace().map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::super::Git;
    use super::*;

    #[test]
    fn a_child_that_hangs_is_ended_at_the_time_limit_and_named() {
        let git = Git::new(Path::new("."))
            .set("alias.hang", "!sleep 600")
            .within(Duration::from_secs(2));
        let output = git.arg("hang").output().unwrap();
        assert!(!output.success);
        assert_eq!(
            output.stderr,
            "`git hang` (running sleep) had not finished after 2.0s, and was ended"
        );
    }
}
