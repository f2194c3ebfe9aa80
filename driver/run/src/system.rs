//! The machine around a run: its signals, its sleep, and the user's notifier.

use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use base::cancel::Cancel;
use base::exit::{Code, Refusal};
use base::terminal;
use executors::process::{self, Identity};
use repo::git;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::ending;

const NOTIFY_LIMIT: Duration = Duration::from_secs(30);

/// The first signal asks the run to stop. A second SIGINT ends the driver at once, which is as
/// safe as any crash.
#[derive(Clone, Default)]
pub struct Signals {
    pub stop: Cancel,
    first: Arc<OnceLock<Code>>,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let signals = Self::default();
        let mut kinds = vec![
            (SignalKind::interrupt(), Code::Interrupted),
            (SignalKind::terminate(), Code::Terminated),
        ];
        if !is_hangup_ignored() {
            kinds.push((SignalKind::hangup(), Code::Hangup));
        }
        for (kind, code) in kinds {
            let mut stream = signal(kind)?;
            let signals = signals.clone();
            tokio::spawn(async move {
                while stream.recv().await.is_some() {
                    if signals.first.set(code).is_err() && code == Code::Interrupted {
                        std::process::exit(code as i32);
                    }
                    git::stop_waiting_at(0, ending::signalled(code));
                    signals.stop.cancel();
                }
            });
        }
        Ok(signals)
    }

    pub fn received(&self) -> Option<Code> {
        self.first.get().copied()
    }
}

/// Does work that is not a run. A signal cancels it, and becomes its exit code.
pub fn until_signal<T>(work: impl AsyncFnOnce(&Cancel) -> Result<T>) -> Result<T> {
    super::block_on(async {
        let signals = Signals::listen()?;
        let result = work(&signals.stop).await;
        let stopped = |code| Err(Refusal::new(code, "it was stopped", "").into());
        signals.received().map_or(result, stopped)
    })
}

/// As under `nohup`.
#[expect(unsafe_code, reason = "no safe call reads a signal's disposition")]
fn is_hangup_ignored() -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub async fn stay_awake_for<T>(work: impl Future<Output = T>) -> T {
    let keeper = keep_awake();
    let result = work.await;
    if let Some(mut keeper) = keeper {
        // `wait` closes its stdin first.
        let _ = tokio::time::timeout(Duration::from_secs(1), keeper.wait()).await;
    }
    result
}

/// Keeps the machine awake while the child lives. It runs `cat` on a pipe, so it ends with the driver.
fn keep_awake() -> Option<Child> {
    let words: &[&str] = if cfg!(target_os = "macos") {
        &["caffeinate", "-i"]
    } else {
        &[
            "systemd-inhibit",
            "--what=idle:sleep",
            "--who=driver",
            "--why=A job is running",
        ]
    };
    Command::new(words[0])
        .args(&words[1..])
        .arg("cat")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .ok()
}

/// Runs `notify_cmd`, with the message as its last argument and on its stdin. A failure is only
/// a warning.
pub async fn notify(command: &[String], message: &str) {
    let Some((program, args)) = command.split_first() else {
        return;
    };
    let message = terminal::inert(&base::text::clip(message, 4000)).into_owned();
    let run = async {
        let mut child = Command::new(program)
            .args(args)
            .arg(&message)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            let _ = stdin.write_all(message.as_bytes()).await;
        }
        let waited = tokio::time::timeout(NOTIFY_LIMIT, child.wait()).await;
        if waited.is_err()
            && let Some(notifier) = child.id().and_then(Identity::of)
        {
            work::blocking(|| process::end_tree(notifier, Duration::from_secs(1)));
        }
        child.wait().await
    };
    match run.await {
        Ok(status) if status.success() => {}
        Ok(status) => terminal::err(&format!("warning: notify_cmd failed: {status}")),
        Err(error) => terminal::err(&format!(
            "warning: notify_cmd cannot start {program}: {error}"
        )),
    }
}
