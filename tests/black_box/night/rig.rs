//! What the night's tests add to a scratch repository.

use std::fs;

use executors::process::{Identity, processes_with_variable};
use rustix::process::Signal;
use serde_json::{Value, json};
use test_support::wait_until;

use crate::harness::{Output, Repo, Running, unit};

/// Shell functions that print Claude Code's events.
const CLAUDE_EVENTS: &str = r#"
printf '%s\n' "$*" >> "$OUT/arguments"
calls=0
call() {
  calls=$((calls + 1))
  printf '{"type":"assistant","message":{"id":"m%s","content":[%s],"usage":{"input_tokens":%s,"output_tokens":%s,"cache_creation_input_tokens":%s,"cache_read_input_tokens":%s}}}\n' \
    $calls "${5:-}" $1 $2 $3 $4
}
text() { call 1 1 0 0 '{"type":"text","text":"'"$1"'"}'; }
tool_result() { printf '{"type":"user","message":{"content":[{"type":"tool_result","content":"%s"}]}}\n' "$1"; }
result() { printf '{"type":"result","subtype":"success","is_error":false,"result":"Done."%s}\n' "${1:+,$1}"; }
api_error() {
  printf '{"type":"assistant","error":"%s","message":{"content":[{"type":"text","text":"%s"}]}}\n' "$1" "$3"
  printf '{"type":"result","subtype":"success","is_error":true,"terminal_reason":"api_error","api_error_status":%s,"result":"%s"}\n' "$2" "$3"
}
limit() { printf '{"type":"rate_limit_event","rate_limit_info":{"status":"rejected","resetsAt":%s,"isUsingOverage":%s}}\n' "$1" "${2:-false}"; }
work() { echo done > "$DRIVER_UNIT.txt"; }
echo '{"type":"system","subtype":"init","model":"scripted"}'
"#;

/// True the first time that a script asks it with this name.
pub const FIRST: &str = r#"first() { mkdir "$OUT/first-$1" 2>/dev/null; }"#;

/// Independent units `u1` to `uCOUNT`.
pub fn many(count: usize) -> Value {
    let units = (1..=count).map(|number| unit(&format!("u{number}"), &[]));
    units.collect()
}

/// A repository with this job and this agent.
pub fn job(units: Value, agent: &str) -> Repo {
    let repo = Repo::new();
    repo.units(units).agent(&format!("{FIRST}\n{agent}"));
    repo
}

/// The same, with a script that stands in for Claude Code.
pub fn claude_job(units: Value, script: &str) -> Repo {
    let repo = job(units, &format!("{CLAUDE_EVENTS}\n{script}"));
    repo.program(
        "claude",
        "#!/bin/sh\n[ \"$1\" = --version ] || exec agent \"$@\"\n",
    );
    repo.settings(json!({"agent": "claude"}));
    repo
}

impl Repo {
    /// All that the test has started here, however far down: each has this test's `$OUT`.
    pub fn processes(&self) -> Vec<Identity> {
        let out = self.beside("out");
        processes_with_variable(Identity::current().unwrap(), "OUT", out.to_str().unwrap())
    }

    #[track_caller]
    pub fn assert_nothing_runs(&self) {
        let left: Vec<_> = self.processes().into_iter().map(name_of).collect();
        assert!(left.is_empty(), "still running: {left:?}");
    }

    pub fn await_quiet(&self) {
        wait_until("every process to end", || self.processes().is_empty());
    }

    /// Kills the chosen ones as if at one instant: none sees another go.
    pub fn kill_all(&self, is_chosen: impl Fn(&str) -> bool) {
        let mut stopped = Vec::new();
        loop {
            let mut more = self.processes();
            more.retain(|process| !stopped.contains(process) && is_chosen(&name_of(*process)));
            if more.is_empty() {
                break;
            }
            more.iter().for_each(|process| process.signal(Signal::STOP));
            stopped.extend(more);
        }
        stopped
            .iter()
            .for_each(|process| process.signal(Signal::KILL));
        wait_until("them to die", || {
            !stopped.iter().any(|process| process.is_alive())
        });
    }

    pub fn run_until_crash(&self, point: &str, flags: &[&str]) -> Output {
        let mut command = self.driver_command(&["run", &self.job]);
        self.start(command.args(flags).env("DRIVER_CRASH_AT", point))
            .wait()
    }

    /// Starts a run, and waits until a script has made this mark.
    pub fn spawn_until(&self, mark: &str, flags: &[&str]) -> Running {
        let run = self.spawn(flags);
        self.await_mark(mark);
        run
    }

    /// One key of each ledger line.
    pub fn column(&self, key: &str) -> Value {
        self.ledger().iter().map(|line| line[key].clone()).collect()
    }

    pub fn total_of(&self, key: &str) -> f64 {
        self.ledger()
            .iter()
            .filter_map(|line| line[key].as_f64())
            .sum()
    }

    pub fn lose_journal(&self) {
        for end in ["", "-wal", "-shm"] {
            let _ = fs::remove_file(self.state().join(format!("journal.sqlite{end}")));
        }
    }
}

fn name_of(process: Identity) -> String {
    let name = fs::read_to_string(format!("/proc/{}/comm", process.pid));
    name.unwrap_or_default().trim_end().to_owned()
}

/// The driver, its supervisors and its git commands, but not the agents and checks.
pub fn is_the_drivers(name: &str) -> bool {
    name == "driver" || name.starts_with("git")
}

pub fn sorted(mut words: Vec<String>) -> Vec<String> {
    words.sort();
    words
}
