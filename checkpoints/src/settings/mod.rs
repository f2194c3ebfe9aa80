//! `driver.json`, with every default filled in.

mod file;
mod forge;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::job::{Budget, Job, Role, Sandbox, SandboxChoice, Seconds, Unit};
use crate::usage::Usage;
use crate::work::command;
pub use file::{FILE_NAME, SettingsFile};
pub use forge::{ForgeKind, ForgeSettings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Each stands in while those before it are limited or refused. Empty when the user has not
    /// chosen.
    #[serde(deserialize_with = "one_or_many", serialize_with = "bare_if_one")]
    pub agent: Vec<Agent>,
    /// How to start each built-in CLI, by [`Agent::name`].
    pub agents: BTreeMap<String, AgentProgram>,
    pub roles: BTreeMap<Role, RoleSettings>,
    pub dangerously_skip_permissions: bool,
    pub sandbox: Option<SandboxChoice>,

    pub jobs: usize,
    pub verify_jobs: Option<usize>,
    pub branch: Option<String>,
    /// A template with `{unit}` and `{title}`.
    pub commit_message: Option<String>,
    /// Each unit lands as one commit, whatever its agent committed.
    pub squash: bool,
    pub setup: Option<String>,
    /// Globs, each with the command that makes its files again after a conflict.
    pub regenerate: BTreeMap<String, String>,
    pub copy: Vec<String>,
    pub cache: Vec<String>,
    /// For sessions, checks, hooks and `setup`. `None` removes a variable.
    pub env: BTreeMap<String, Option<String>>,
    pub confine: Confine,
    /// Untracked folders of the checkout that workspaces see, beside those of dependencies.
    pub share: Vec<String>,
    /// Paths and variables that sessions do not get, beside the usual credentials.
    pub hide: Vec<String>,
    /// Paths and variables that everything gets just as they are, though they hold a credential.
    pub expose: Vec<String>,
    /// The folder in which sessions and checks start, from the repository's root.
    pub workdir: Option<String>,
    /// The names of things that only one session or check may use at a time.
    pub exclusive: Vec<String>,

    /// Never blank, and neither is `gate`.
    #[serde(deserialize_with = "command")]
    pub verify: Option<String>,
    #[serde(deserialize_with = "command")]
    pub gate: Option<String>,
    pub protect: Vec<String>,
    /// `None` leaves the choice of test files to the usual naming conventions.
    pub tests: Option<Vec<String>>,
    pub tests_report: Option<String>,
    pub may_change_tests: bool,
    pub verify_retries: u32,
    pub examine: bool,
    pub require_proof: bool,

    /// The number of attempts that a unit gets.
    pub max_retries: u32,
    pub max_sessions: Option<u64>,
    pub max_tokens: Option<u64>,
    pub max_usd: Option<f64>,
    pub max_wall_clock_seconds: Option<Seconds>,
    pub unit_budget: Budget,
    pub allow_overage: bool,
    pub prices: BTreeMap<String, Price>,

    pub session_timeout_seconds: Seconds,
    /// Zero turns the limit off.
    pub silence_timeout_seconds: Seconds,
    pub verify_timeout_seconds: Seconds,
    pub external_timeout_seconds: Seconds,

    pub max_planned_units: usize,
    pub max_review_rounds: u32,
    pub review_with_other_model: bool,

    /// A program and its arguments; empty for none.
    #[serde(deserialize_with = "words")]
    pub notify_cmd: Vec<String>,
    pub max_log_bytes: u64,
    pub chromium: Option<PathBuf>,
    pub cdp_url: Option<String>,
    /// `Some` for a job that uses a forge.
    pub forge: Option<ForgeSettings>,

    pub temporal: Option<String>,
    pub remote: Option<String>,
    pub queue: Option<String>,
    pub worker_timeout_seconds: Seconds,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            agent: Vec::new(),
            agents: BTreeMap::new(),
            roles: BTreeMap::new(),
            dangerously_skip_permissions: false,
            sandbox: None,
            jobs: 4,
            verify_jobs: None,
            branch: None,
            commit_message: None,
            squash: false,
            setup: None,
            regenerate: BTreeMap::new(),
            copy: Vec::new(),
            cache: Vec::new(),
            env: BTreeMap::new(),
            confine: Confine::Auto,
            share: Vec::new(),
            hide: Vec::new(),
            expose: Vec::new(),
            workdir: None,
            exclusive: Vec::new(),
            verify: None,
            gate: None,
            protect: Vec::new(),
            tests: None,
            tests_report: None,
            may_change_tests: false,
            verify_retries: 0,
            examine: false,
            require_proof: false,
            max_retries: 3,
            max_sessions: None,
            max_tokens: None,
            max_usd: None,
            max_wall_clock_seconds: None,
            unit_budget: Budget::default(),
            allow_overage: false,
            prices: BTreeMap::new(),
            session_timeout_seconds: Seconds(1800.0),
            silence_timeout_seconds: Seconds(900.0),
            verify_timeout_seconds: Seconds(1800.0),
            external_timeout_seconds: Seconds(3600.0),
            max_planned_units: 50,
            max_review_rounds: 2,
            review_with_other_model: false,
            notify_cmd: Vec::new(),
            max_log_bytes: 16 << 20,
            chromium: None,
            cdp_url: None,
            forge: None,
            temporal: None,
            remote: None,
            queue: None,
            worker_timeout_seconds: Seconds(60.0),
        }
    }
}

impl Settings {
    pub fn role(&self, role: Role) -> &RoleSettings {
        static UNSET: RoleSettings = RoleSettings {
            agent: Vec::new(),
            model: Vec::new(),
            allowed_tools: None,
            max_turns: None,
            sandbox: None,
            tools: Vec::new(),
            skills: Vec::new(),
            queue: None,
        };
        self.roles.get(&role).unwrap_or(&UNSET)
    }

    /// The role's own agents, else the default ones.
    pub fn agents_for(&self, role: Role) -> &[Agent] {
        match &self.role(role).agent[..] {
            [] => &self.agent,
            own => own,
        }
    }

    /// The model of an agent that stands in for another. A role's models are its first agent's.
    pub fn fallback_model(&self, agent: &Agent) -> Option<&str> {
        self.agents.get(agent.name())?.fallback_model.as_deref()
    }

    /// Whether an examiner writes the unit's tests first. Plans, reviews and commands get none.
    pub fn is_examined(&self, unit: &Unit) -> bool {
        unit.examine.unwrap_or(self.examine) && unit.is_agents_task() && !unit.changes_landed_work()
    }

    /// The role's model for each attempt. If the settings name none but `job.roles` limits the role, it is
    /// the first model allowed, since the CLI's own default might not be.
    pub fn models_for<'a>(&'a self, job: &'a Job, role: Role) -> &'a [String] {
        match (&self.role(role).model, job.roles.get(&role)) {
            (models, Some(allowed)) if models.is_empty() => allowed.get(..1).unwrap_or_default(),
            (models, _) => models,
        }
    }

    /// The unit's own choice, else its role's, else the default.
    pub fn sandbox_choice<'a>(&'a self, unit: &'a Unit) -> Option<&'a SandboxChoice> {
        (unit.sandbox.as_ref())
            .or(self.role(unit.role).sandbox.as_ref())
            .or(self.sandbox.as_ref())
    }

    pub fn sandbox_for<'a>(&'a self, unit: &'a Unit) -> Option<&'a Sandbox> {
        self.sandbox_choice(unit)?.sandbox()
    }

    /// The unit's own `verify`. The default applies only to a unit with no check of either kind.
    pub fn verify_for<'a>(&'a self, unit: &'a Unit) -> Option<&'a str> {
        if unit.verify.is_some() || unit.verify_browser.is_some() {
            return unit.verify.as_deref();
        }
        self.verify.as_deref()
    }

    /// Whether sessions and checks go to a fleet.
    pub fn has_fleet(&self) -> bool {
        self.temporal.is_some() || self.remote.is_some()
    }

    /// The unit's own task queue, else its role's, else the default.
    pub fn queue_for<'a>(&'a self, unit: &'a Unit) -> Option<&'a str> {
        (unit.queue.as_deref())
            .or(self.role(unit.role).queue.as_deref())
            .or(self.queue.as_deref())
    }

    /// The unit's own `workdir`, else the default. Empty for the repository's root.
    pub fn workdir_for(&self, unit: Option<&Unit>) -> PathBuf {
        let own = unit.and_then(|unit| unit.workdir.as_ref());
        let folder = Path::new(own.or(self.workdir.as_ref()).map_or("", String::as_str));
        folder.iter().filter(|part| *part != ".").collect()
    }

    pub fn budget_for(&self, unit: &Unit) -> Budget {
        unit.budget.unwrap_or_default().or(self.unit_budget)
    }
}

/// Whether sessions and checks get a view of their own on the host's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confine {
    /// Confine as far as this machine can.
    Auto,
    /// `true` refuses to run on a machine that cannot confine.
    #[serde(untagged)]
    Chosen(bool),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleSettings {
    #[serde(deserialize_with = "one_or_many", serialize_with = "bare_if_one")]
    pub agent: Vec<Agent>,
    /// One model for each attempt, the last repeating. Empty for the CLI's own default.
    #[serde(deserialize_with = "one_or_many")]
    pub model: Vec<String>,
    pub allowed_tools: Option<Vec<String>>,
    pub max_turns: Option<u32>,
    pub sandbox: Option<SandboxChoice>,
    /// Toolsets of `driver mcp` that the role's sessions get as well.
    pub tools: Vec<String>,
    pub skills: Vec<String>,
    pub queue: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    /// Any program, started through `sh -c`.
    Command(String),
    /// The same, for a program that speaks the Agent Client Protocol.
    Acp(String),
    /// The name of a row in `executors::agent::ADAPTERS`.
    #[serde(untagged)]
    Cli(String),
}

impl Default for Agent {
    fn default() -> Self {
        Self::Cli("claude".into())
    }
}

impl Agent {
    pub fn name(&self) -> &str {
        match self {
            Self::Cli(name) => name,
            Self::Command(_) => "command",
            Self::Acp(_) => "acp",
        }
    }

    /// `None` for a built-in CLI.
    pub fn script(&self) -> Option<&str> {
        match self {
            Self::Cli(_) => None,
            Self::Command(script) | Self::Acp(script) => Some(script),
        }
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentProgram {
    /// `None` for the CLI's usual name, found on `PATH`.
    pub program: Option<PathBuf>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_model: Option<String>,
    /// Use the CLI though its major version is not a known one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub any_version: bool,
    /// For an ACP agent, like the two patterns.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reports_cost: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_pattern: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_pattern: Option<String>,
}

/// US dollars per million tokens. A cache price that is left out is that of `input`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_write: Option<f64>,
    pub cache_read: Option<f64>,
}

impl Price {
    pub fn cost_usd(&self, usage: &Usage) -> f64 {
        let per_million = usage.input_tokens as f64 * self.input
            + usage.output_tokens as f64 * self.output
            + usage.cache_write_tokens as f64 * self.cache_write.unwrap_or(self.input)
            + usage.cache_read_tokens as f64 * self.cache_read.unwrap_or(self.input);
        per_million / 1e6
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMany<T> {
    Many(Vec<T>),
    One(Option<T>),
}

fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Ok(match OneOrMany::deserialize(deserializer)? {
        OneOrMany::One(one) => Vec::from_iter(one),
        OneOrMany::Many(many) => many,
    })
}

/// The accepted settings are stored in this form, and compared with the file's.
fn bare_if_one<S: Serializer>(agents: &[Agent], serializer: S) -> Result<S::Ok, S::Error> {
    match agents {
        [] | [_] => agents.first().serialize(serializer),
        many => many.serialize(serializer),
    }
}

fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(match OneOrMany::<String>::deserialize(deserializer)? {
        OneOrMany::One(line) => {
            let line = line.unwrap_or_default();
            line.split_whitespace().map(String::from).collect()
        }
        OneOrMany::Many(words) => words,
    })
}
