//! What a session amounts to, in the same terms for every CLI.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use checkpoints::journal::{ExamChecks, Opinion};
use checkpoints::usage::Usage;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionReport {
    pub ending: Ending,
    pub claim: Claim,
    pub usage: Usage,
    pub model: Option<String>,
    pub tool_uses: u64,
    /// Tools that the agent asked for and the CLI refused.
    pub denied_tools: Vec<String>,
    /// Set when calls are billed as extra usage: the allowance's reset, in epoch seconds.
    pub overage_until: Option<i64>,
}

/// Why the session ended, read from the CLI's structured output and never from the agent's text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ending {
    /// The agent ended its turn; [`SessionReport::claim`] has what it says of the unit.
    #[default]
    Finished,
    /// A rate or usage limit. `resets_at` is in epoch seconds.
    RateLimited {
        resets_at: Option<i64>,
        message: String,
    },
    /// Overload, a server error or the network.
    Unavailable { message: String },
    /// A refused login, an empty balance or an unknown model: waiting does not help.
    Refused { message: String },
    /// Too many turns or a full context.
    OutOfRoom { message: String },
    /// Any other failure, a missing end event included.
    Failed { message: String },
}

/// What the agent says of its unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub status: ClaimStatus,
    pub summary: Option<String>,
    pub notes: Option<String>,
    pub do_not: Vec<String>,
    pub question: Option<String>,
    /// A planner's new units, as written: the driver validates them.
    pub units: Vec<serde_json::Value>,
    pub findings: Vec<String>,
    pub verdict: Option<Opinion>,
    pub exam: ExamChecks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimStatus {
    #[default]
    Done,
    Blocked,
    /// The work was there already.
    Unneeded,
    /// A test is wrong, and the question says why.
    Disputed,
}

/// How the process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        let signal = || Self::Signal(status.signal().unwrap_or(0));
        status.code().map_or_else(signal, Self::Code)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "signal {signal}"),
        }
    }
}
