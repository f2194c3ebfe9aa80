//! What Temporal keeps of a task that is out.

use std::time::Duration;

use executors::supervisor::Progress;
use repo::git::Oid;
use serde::{Deserialize, Serialize};

pub const NAMESPACE: &str = "refs/driver-fleet";

/// What all refs of a [`FleetTicket::job`] start with.
pub fn prefix(job: &str) -> String {
    format!("{NAMESPACE}/{job}/")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SentKind {
    Session,
    Check,
}

impl SentKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::Check => "check",
        }
    }

    /// Checks have a task queue of their own, so that waiting sessions never hold a landing up.
    pub fn task_queue(self, queue: &str) -> String {
        match self {
            Self::Session => queue.to_owned(),
            Self::Check => format!("{queue}/checks"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetTicket {
    pub version: String,
    /// `JOB/CLONE`, so that drivers of one job in two clones leave each other alone.
    pub job: String,
    /// The session's or the check's name among the job's refs.
    pub name: String,
    pub kind: SentKind,
    pub queue: String,
    /// The order's commit.
    pub order: Oid,
    /// How long a worker may be silent.
    pub patience: Duration,
    /// The worker keeps the real limits. This one is for a worker that hangs.
    pub time_limit: Duration,
}

impl FleetTicket {
    pub fn reference(&self) -> String {
        prefix(&self.job) + &self.name
    }

    pub fn workflow_id(&self) -> String {
        format!("driver/{}/{}", self.job, self.name)
    }

    /// The time between heartbeats, and between looks at them.
    pub fn pulse(&self) -> Duration {
        (self.patience / 20).clamp(Duration::from_millis(500), Duration::from_secs(5))
    }
}

/// A heartbeat. It holds none of the agent's words.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Beat {
    pub worker: String,
    /// The task queue on which this worker alone listens.
    pub own_queue: String,
    /// The session's process has started, so it costs.
    pub has_begun: bool,
    pub progress: Progress,
}
