//! What a driver and its workers tell each other. [`FleetTicket`], [`Beat`] and [`WorkflowEnd`] go through
//! Temporal, which keeps them; the rest goes through the git remote.

use base::cancel::Cancelled;
use base::exit::Refusal;
use checkpoints::job::Unit;
use checkpoints::journal::{CheckRun, KeptWork, Purpose, Session, Step};
use checkpoints::name::safe_name;
use job::checks::Check;
use repo::git::Oid;
pub use run::fleet::ticket::{Beat, FleetTicket, NAMESPACE, SentKind, prefix};
use serde::{Deserialize, Serialize};
use work::check::SetupFailed;
use work::verdict::ProviderNews;

/// The format's and the program's, since an order holds the program's own types.
pub const VERSION: &str = concat!("1/", env!("CARGO_PKG_VERSION"));

/// Starts the names of a run's own refs. A task's ref starts with a unit's name, which never starts
/// with this.
pub const OWN_MARK: char = '_';

pub fn own_reference(job: &str, name: &str) -> String {
    format!("{}{OWN_MARK}{name}", prefix(job))
}

pub fn session_name(session: &Session) -> String {
    let unit = safe_name(&session.unit);
    format!("{unit}/attempt-{}-{}", session.attempt, session.id)
}

pub fn check_name(unit: Option<&str>, id: &str) -> String {
    format!("{}/check-{id}", unit.map_or("job".into(), safe_name))
}

/// The files and folders of an order's or an answer's commit.
pub mod path {
    pub const ORDER: &str = "order.json";
    pub const PROTECTION: &str = "protection.json";
    pub const ANSWER: &str = "answer.json";
    /// By path from the repository's root.
    pub const JOB_FILES: &str = "carried";
    pub const HIDDEN_TESTS: &str = "hidden";
    pub const MEMORY: &str = "memory";
    /// By path from the job's state folder.
    pub const STATE: &str = "state";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub beat: Beat,
    /// The answer's commit, or why none could be pushed.
    pub answer: Result<String, String>,
    /// The worker keeps the session, and pushes its answer once it can.
    pub is_held: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkflowEnd {
    Replied(Reply),
    /// Its worker fell silent. It may have pushed its answer first.
    Lost(Option<Beat>),
    /// The workflow was ended from outside, or the server has forgotten it.
    Closed,
}

/// Where a task is, as the server sees it.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkflowState {
    /// No worker has taken its workflow up. A live one does that at once, however busy it is.
    Unheard,
    Queued,
    Taken {
        beat: Option<Beat>,
        is_recalled: bool,
    },
    Closed {
        was_taken: bool,
    },
    Forgotten,
}

#[derive(Serialize, Deserialize)]
pub struct TaskRequest {
    /// The commit of the run's [`super::worker_config::WorkerConfig`].
    #[serde(rename = "outfit")]
    pub worker_config: Oid,
    pub task: TaskKind,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    Session(Box<SessionRequest>),
    Check(Box<RemoteCheck>),
}

#[derive(Serialize, Deserialize)]
pub struct SessionRequest {
    pub unit: Unit,
    pub attempt: u32,
    pub tip: Oid,
    pub max_usd: Option<f64>,
    pub kept: Option<KeptWork>,
    pub ordered: SessionChoices,
}

/// What a driver has settled for a worker, which lacks the job's history.
#[derive(Serialize, Deserialize)]
pub struct SessionChoices {
    pub id: String,
    #[serde(default)]
    pub step: Step,
    #[serde(default)]
    pub exam: Option<Oid>,
    pub model: Option<String>,
    pub prompt: String,
}

#[derive(Serialize, Deserialize)]
pub struct RemoteCheck {
    pub check: Check,
    pub commit: Oid,
    pub base: Oid,
    pub purpose: Purpose,
    pub is_cold: bool,
    #[serde(default)]
    pub holds_hidden_tests: bool,
    pub unit: Option<String>,
    pub session: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub beat: Beat,
    pub found: Found,
    /// A fault of the worker's machine.
    pub trouble: Option<Trouble>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Session {
        session: Box<Session>,
        news: ProviderNews,
        /// Its change to the project's memory, packed as one to the job's untracked files is.
        memory: Option<Oid>,
    },
    Check(Result<CheckRun, SetupFailed>),
    Nothing,
}

#[derive(Serialize, Deserialize)]
pub struct Trouble {
    pub reason: String,
    pub fix: Option<String>,
}

impl Trouble {
    /// `None` for work that was only stopped.
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        let Refusal { reason, fix, .. } = run::ending::refusal_of(error);
        (!error.is::<Cancelled>()).then_some(Self { reason, fix })
    }

    pub fn error(self, worker: &str) -> anyhow::Error {
        let reason = format!("on the worker {worker}: {}", self.reason);
        Refusal::needs_person(reason, self.fix.unwrap_or_default()).into()
    }
}
