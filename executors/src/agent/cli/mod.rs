//! The table of agent CLIs. To add one, write its module and add its row to [`ADAPTERS`].

mod acp;
mod claude;
mod claude_hooks;
mod codex;
mod codex_rollouts;
mod gemini;
mod gemini_chats;
mod opencode;

use std::io;
use std::sync::LazyLock;

use checkpoints::job::Role;
use checkpoints::schema::Schema;
use checkpoints::settings::{Agent, Settings};

pub(super) use self::codex_rollouts::Rollouts;
pub(super) use self::gemini_chats::Chats;
use super::adapter::Adapter;
use super::claim;
use super::invocation::{Invocation, Request, TranscriptSpec};

pub const ADAPTERS: &[Adapter] = &[
    claude::ADAPTER,
    codex::ADAPTER,
    gemini::ADAPTER,
    opencode::ADAPTER,
];

/// The user's own command, which is not in the table because it has no name to choose it by.
const COMMAND: Adapter = Adapter {
    program: "sh",
    // It may give its cost in DRIVER_RESULT, which cannot be known beforehand.
    reports_cost: true,
    how_to_report: "When you have finished, you may write a JSON object to the file named by the \
                    environment variable DRIVER_RESULT, with",
    ..Adapter::DEFAULT
};

/// The schema of `driver.json`, which accepts the table's names.
pub static SETTINGS_SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::settings(&names()));

fn names() -> Vec<&'static str> {
    ADAPTERS.iter().map(|adapter| adapter.name).collect()
}

/// The table's names for a message: `a, b or c`.
pub fn choices() -> String {
    let mut names = names();
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}", names.join(", "))
}

fn find(name: &str) -> Result<&'static Adapter, String> {
    let found = (ADAPTERS.iter()).find(|it| it.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| format!("use {}", choices()))
}

/// The CLI of this name, in any letter case.
pub fn named(name: &str) -> Result<Agent, String> {
    Ok(Agent::Cli(find(name)?.name.into()))
}

/// Every CLI of the table.
pub fn built_in() -> impl Iterator<Item = Agent> {
    names().into_iter().map(|name| Agent::Cli(name.into()))
}

/// A name from another release's records is read as a plain command. [`invocation`] refuses it.
pub fn adapter(agent: &Agent) -> &'static Adapter {
    match agent {
        Agent::Acp(_) => &acp::ADAPTER,
        _ => find(agent.name()).unwrap_or(&COMMAND),
    }
}

/// The agent whose format a session's log is in, by the name in its record.
pub fn recorded(name: &str) -> Option<Agent> {
    let acp = Some(Agent::Acp(String::new())).filter(|it| it.name() == name);
    acp.or_else(|| named(name).ok())
}

/// Whether a session's cost can be known without a price list.
pub fn reports_cost(agent: &Agent, settings: &Settings) -> bool {
    let user = settings.agents.get(agent.name());
    adapter(agent).reports_cost || user.is_some_and(|it| it.reports_cost)
}

/// The paragraph of the prompt that says how to give the result. It is the same for every session
/// of a role, so it can stand in the part that providers cache.
pub fn claim_instructions(agent: &Agent, role: Role) -> String {
    claim::instructions(adapter(agent).how_to_report, role)
}

/// Builds the command, and writes the files that it needs into the request's scratch folder.
pub fn invocation(agent: &Agent, request: &Request) -> io::Result<Invocation> {
    let user = request.user.cloned().unwrap_or_default();
    let mut call = Invocation {
        program: (user.program).unwrap_or_else(|| adapter(agent).program.into()),
        launcher: Vec::new(),
        args: Vec::new(),
        env: user.env,
        has_own_sandbox: false,
        watch: TranscriptSpec {
            agent: agent.clone(),
            sandboxed: request.sandboxed,
            ..TranscriptSpec::default()
        },
    };
    match agent {
        Agent::Cli(name) => {
            let unknown = |fix| io::Error::other(format!("there is no agent {name:?}; {fix}"));
            (find(name).map_err(unknown)?.prepare)(&mut call, request)?;
        }
        Agent::Command(script) => call.add(["-c", script]),
        Agent::Acp(script) => acp::prepare(&mut call, script, request),
    }
    call.args.extend(user.args);
    Ok(call)
}
