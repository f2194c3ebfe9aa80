//! Exit codes, and errors that carry one.

use std::fmt;
use std::process::ExitCode;

use crate::terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Code {
    Done = 0,
    Error = 1,
    BadInput = 2,
    NeedsPerson = 10,
    Budget = 20,
    Exhausted = 30,
    Busy = 40,
    Hangup = 129,
    Interrupted = 130,
    Terminated = 143,
}

impl From<Code> for ExitCode {
    fn from(code: Code) -> Self {
        Self::from(code as u8)
    }
}

/// An expected reason to stop. Any other error exits 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Refusal {
    pub code: Code,
    pub reason: String,
    /// What the user can do about it.
    pub fix: Option<String>,
    /// The command that runs the job again with the fix applied, if a flag is all that it takes.
    pub rerun: Option<String>,
    /// The unit, or the job, that waits for an answer or a retry.
    pub unit: Option<String>,
}

impl Refusal {
    pub fn new(code: Code, reason: impl Into<String>, fix: impl Into<String>) -> Self {
        let fix = Some(fix.into()).filter(|fix: &String| !fix.is_empty());
        Self {
            code,
            // The reason may quote a hook or a remote, and a run stores it, so secrets are masked.
            reason: crate::secrets::known()
                .mask_strong(&reason.into())
                .into_owned(),
            fix,
            rerun: None,
            unit: None,
        }
    }

    /// Ends the fix with this command, which becomes the next one to run.
    pub fn with_rerun(self, command: String) -> Self {
        Self {
            fix: Some(format!("{} `{command}`", self.fix.unwrap_or_default())),
            rerun: Some(command),
            ..self
        }
    }

    pub fn about(self, unit: &str) -> Self {
        Self {
            unit: Some(unit.to_owned()),
            ..self
        }
    }

    pub fn bad_input(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Code::BadInput, reason, fix)
    }

    pub fn needs_person(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Code::NeedsPerson, reason, fix)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)?;
        self.fix
            .iter()
            .try_for_each(|fix| write!(f, "\n  fix: {fix}"))
    }
}

pub fn code_of(error: &anyhow::Error) -> Code {
    error
        .downcast_ref::<Refusal>()
        .map_or(Code::Error, |refusal| refusal.code)
}

/// Prints the error that ended a command.
pub fn report(error: &anyhow::Error) -> ExitCode {
    terminal::err(&format!("error: {error:#}"));
    code_of(error).into()
}
