//! What passes between a run and the MCP server of one of its sessions.
//!
//! The session's supervisor starts that server when the agent first connects, outside any
//! sandbox. The agent reaches it through named pipes in its scratch folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use base::files;
use checkpoints::job::Unit;
use checkpoints::journal::{AgentReport, Outcome, Session};
use checkpoints::usage::Usage;
use executors::agent::McpServer;
use executors::supervisor::Companion;
use job::locate::absolute;
use repo::workspace::Workspace;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{WorkContext, hidden, own_program};

/// As many as `mcp-pipes.sh` tries.
pub const PIPE_PAIRS: usize = 8;
const SCRIPT: &str = include_str!("../assets/mcp-pipes.sh");
/// Both are in the task's folder, which no sandbox sees.
const SCOPE_FILE: &str = "scope-v1.json";
const TOLD_FILE: &str = "told-v1.json";

/// All that the server is to know of its session.
#[derive(Serialize, Deserialize)]
pub struct SessionScope {
    pub job: PathBuf,
    pub config: Option<PathBuf>,
    pub checkout: PathBuf,
    pub branch: String,
    /// As the run has accepted it.
    pub unit: Unit,
    pub session: Session,
    pub workspace: PathBuf,
    /// The folder of the driver's own files for that workspace.
    pub home: PathBuf,
    pub scratch: PathBuf,
    pub prompt: PathBuf,
    pub secret_files: Vec<PathBuf>,
    pub toolsets: Vec<String>,
}

impl SessionScope {
    pub fn read(task: &Path) -> Result<Self> {
        read(&task.join(SCOPE_FILE))
    }
}

/// Sets up the session's MCP server. Gives the entry for the agent's settings, and what its
/// supervisor is to start. A sandbox in a virtual machine gets no server, since named pipes do not
/// reach into it.
pub fn offer(
    cx: &WorkContext,
    workspace: &Workspace,
    unit: &Unit,
    session: &Session,
) -> Result<Option<(McpServer, Companion)>> {
    if session.sandboxed && !cfg!(target_os = "linux") {
        return Ok(None);
    }
    let project = &cx.project;
    let task = cx.paths.task(&session.id);
    let scratch = workspace.scratch();
    let root = &project.repo.root;
    let scope = SessionScope {
        job: absolute(project.file.source_path()),
        config: project.settings_file.path.as_deref().map(absolute),
        checkout: root.clone(),
        branch: cx.workspace_config.branch.clone(),
        unit: unit.clone(),
        session: session.clone(),
        workspace: workspace.folder().to_owned(),
        home: workspace.private_file(""),
        scratch: scratch.clone(),
        prompt: cx.paths.prompt(&session.id),
        secret_files: (cx
            .workspace_config
            .copies
            .iter()
            .map(|path| root.join(path)))
        .collect(),
        toolsets: hidden::toolsets_of(&project.settings, session),
    };
    files::make_folder(&task)?;
    files::write(&task.join(SCOPE_FILE), serde_json::to_vec(&scope)?)?;
    let script = scratch.join("mcp.sh");
    let bell = scratch.join("mcp-bell");
    files::write(&script, SCRIPT)?;
    let pairs = (0..PIPE_PAIRS).flat_map(|pair| pipes(&scratch, pair));
    make_pipes(pairs.chain([bell.clone()]))?;
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let entry = McpServer {
        command: "sh".into(),
        args: vec![text(&script)],
        ..McpServer::default()
    };
    let companion = Companion {
        bell,
        argv: vec![
            text(&own_program()?),
            "mcp".into(),
            "--session".into(),
            text(&task),
        ],
        tmp: workspace.private_file("tmp"),
    };
    Ok(Some((entry, companion)))
}

/// The pipe for requests, and the one for replies.
pub fn pipes(scratch: &Path, pair: usize) -> [PathBuf; 2] {
    ["in", "out"].map(|end| scratch.join(format!("mcp-{pair}.{end}")))
}

#[cfg(target_os = "linux")]
pub fn make_pipes(paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    use rustix::fs::{CWD, Mode, mkfifoat};
    paths.into_iter().try_for_each(|path| {
        mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)
            .with_context(|| format!("cannot make the pipe {}", path.display()))
    })
}

#[cfg(not(target_os = "linux"))]
pub fn make_pipes(paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let mut command = std::process::Command::new("mkfifo");
    let made = command.args(["-m", "600"]).args(paths).status()?;
    ensure!(made.success(), "mkfifo failed with {made}");
    Ok(())
}

/// What the agent has told its server.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    pub said: AgentReport,
    pub has_clocked_out: bool,
    /// It has clocked out with work left to do.
    pub is_unfinished: bool,
    /// From its clock-out. It counts only if the agent's program reports none.
    pub usage: Usage,
    pub model: Option<String>,
}

impl Told {
    /// Nothing, if the agent has told nothing.
    pub fn read(task: &Path) -> Self {
        read(&task.join(TOLD_FILE)).unwrap_or_default()
    }

    pub fn write(&self, task: &Path) -> Result<()> {
        files::replace(&task.join(TOLD_FILE), serde_json::to_vec(self)?)
    }

    /// Adds it to what the session's own ending says.
    pub fn merge_into(self, session: &mut Session) {
        let told = self.said;
        let said = &mut session.said;
        if told.question.is_some() && !session.outcome.is_providers_fault() {
            session.outcome = Outcome::Asked;
            session.failure = None;
        } else if self.is_unfinished && session.outcome == Outcome::Unproven {
            session.outcome = Outcome::Interrupted;
        }
        said.summary = told.summary.or(said.summary.take());
        said.notes = joined(told.notes, said.notes.take());
        said.question = joined(told.question, said.question.take());
        add_new(&mut said.do_not, told.do_not);
        add_new(&mut said.findings, told.findings);
        let is_new = |unit: &serde_json::Value| said.units.iter().all(|it| it["id"] != unit["id"]);
        let mut units: Vec<_> = told.units.into_iter().filter(is_new).collect();
        units.append(&mut said.units);
        said.units = units;
        if session.usage.all_tokens() == 0 && self.usage != Usage::default() {
            session.usage = Usage {
                cost_usd: session.usage.cost_usd.or(self.usage.cost_usd),
                ..self.usage
            };
            session.model = session.model.take().or(self.model);
        }
    }
}

/// Both texts, unless one repeats the other.
pub fn joined(first: Option<String>, second: Option<String>) -> Option<String> {
    match (first, second) {
        (Some(first), Some(second)) if second.contains(&first) => Some(second),
        (Some(first), Some(second)) if !first.contains(&second) => {
            Some(format!("{first}\n{second}"))
        }
        (first, second) => first.or(second),
    }
}

pub fn add_new(list: &mut Vec<String>, more: impl IntoIterator<Item = String>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parsed = || {
        ensure!(path.is_file(), "there is no such file");
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    };
    parsed().with_context(|| format!("cannot read {}", path.display()))
}
