//! All that the driver knows about one agent CLI.

use std::io;

use serde_json::Value;

use super::error::AgentError;
use super::event::Event;
use super::invocation::{Invocation, Request};
use super::login::{Login, Surroundings};
use super::report::Exit;

pub struct Adapter {
    /// Its name in settings and flags.
    pub name: &'static str,
    /// The program's usual name.
    pub program: &'static str,
    /// The command that installs it.
    pub install: &'static str,
    /// What to do when its login is refused.
    pub login: &'static str,
    /// The same in a sandbox, which sees no stored login.
    pub sandbox_login: &'static str,
    /// The arguments with which it exits 0 only if it is logged in.
    pub login_check: Option<&'static [&'static str]>,
    /// The major versions whose flags and output are known.
    pub majors: &'static [u64],
    /// The arguments with which it runs a command that does nothing in its own sandbox.
    pub(super) sandbox_check: Option<&'static [&'static str]>,
    /// What its variables and files show of its login.
    pub(super) examine_login: fn(&Surroundings) -> Login,
    /// The hosts that it must reach, unless a base URL is set.
    pub api_hosts: &'static [&'static str],
    /// Variables that may hold its key or token.
    pub credential_vars: &'static [&'static str],
    /// Variables that may send it to another server.
    pub base_url_vars: &'static [&'static str],
    /// The starts of the names of variables that say where it keeps its own state.
    pub state_vars: &'static [&'static str],
    /// Its settings, which may name its provider. A relative path is in the project.
    pub settings_files: &'static [&'static str],
    /// To renew its login, it makes and removes an empty folder in the home folder.
    pub locks_login_in_home: bool,
    /// Where it looks for a project's skills.
    pub skills_folder: &'static str,
    /// Whether a session's cost can be known without a price list.
    pub reports_cost: bool,
    /// It reports its cost when ended by SIGINT but not by SIGTERM, so send SIGINT first.
    pub reports_on_interrupt: bool,
    /// The start of the prompt's sentence on how to give the result. "these keys:" follows it.
    pub(super) how_to_report: &'static str,
    /// Adds its arguments and variables, and writes the files that they name.
    pub(super) prepare: fn(&mut Invocation, &Request) -> io::Result<()>,
    /// What its stdin gets in place of a plain prompt, which it would not leave as written.
    pub wrap_prompt: Option<fn(&str) -> String>,
    /// Translates a line of its stdout. A line of an unknown kind gives nothing.
    pub(super) events: fn(&Value) -> Vec<Event<'_>>,
    /// The error that a line of its stderr says it is retrying.
    pub(super) retry_on_stderr: fn(&[u8]) -> Option<AgentError>,
    /// Corrects the kind of an error by the exit status.
    pub(super) classify_by_exit: fn(AgentError, Exit) -> AgentError,
    /// It may exit 0 after its last message without an end event.
    pub(super) may_omit_end_event: bool,
    /// Its structured answer is the whole of its last message.
    pub(super) answers_in_last_message: bool,
}

impl Adapter {
    /// What an adapter has unless it says otherwise.
    pub(super) const DEFAULT: Self = Self {
        name: "",
        program: "",
        install: "",
        login: "",
        sandbox_login: "",
        login_check: None,
        majors: &[],
        sandbox_check: None,
        examine_login: |_| Login::Unknown,
        api_hosts: &[],
        credential_vars: &[],
        base_url_vars: &[],
        state_vars: &[],
        settings_files: &[],
        locks_login_in_home: false,
        skills_folder: ".agents/skills",
        reports_cost: false,
        reports_on_interrupt: false,
        how_to_report: "When you have finished, end your final message with a JSON object that has",
        prepare: |_, _| Ok(()),
        wrap_prompt: None,
        events: |_| Vec::new(),
        retry_on_stderr: |_| None,
        classify_by_exit: |error, _| error,
        may_omit_end_event: false,
        answers_in_last_message: false,
    };
}
