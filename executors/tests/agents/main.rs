//! The agent adapters, against recordings, made-up streams and the real CLIs.
#![cfg(test)]

mod invocations;
mod live;
mod recordings;
mod streams;

use std::path::{Path, PathBuf};

use checkpoints::job::Role;
use checkpoints::settings::Agent;
use jiff::ZonedDateTime;
use shiftwork_executors::agent::{Request, SessionReport, Transcript, TranscriptSpec};

/// Shortly after the recordings were made.
fn now() -> ZonedDateTime {
    "2026-12-25T04:00:00+00:00[UTC]".parse().unwrap()
}

fn in_seconds(seconds: i64) -> i64 {
    now().timestamp().as_second() + seconds
}

fn fixture(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/agents/fixtures");
    folder.join(name)
}

fn transcript(agent: Agent, max_turns: Option<u32>) -> Transcript {
    Transcript::new(TranscriptSpec {
        agent,
        max_turns,
        ..TranscriptSpec::default()
    })
}

fn kind(report: &SessionReport) -> String {
    let ending = serde_json::to_value(&report.ending).unwrap();
    ending["kind"].as_str().unwrap().to_owned()
}

fn request<'a>(workspace: &'a Path, scratch: &'a Path) -> Request<'a> {
    Request {
        role: Role::Implementer,
        model: None,
        allowed_tools: None,
        max_turns: None,
        max_usd: None,
        skip_permissions: false,
        sandboxed: false,
        workspace,
        scratch,
        mcp: None,
        user: None,
    }
}

fn cli(name: &str) -> Agent {
    shiftwork_executors::agent::named(name).unwrap()
}
