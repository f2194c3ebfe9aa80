//! The command line and environment of one session.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use checkpoints::job::Role;
use checkpoints::settings::{Agent, AgentProgram};
use serde::{Deserialize, Serialize};

use crate::disk::at;

/// The name under which agents see the driver's MCP server.
pub const MCP_SERVER_NAME: &str = "driver";

/// All paths are absolute.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub role: Role,
    /// `None` for the CLI's own default.
    pub model: Option<&'a str>,
    /// In Claude Code's names, whichever the CLI. `None` allows reading, editing and commands.
    pub allowed_tools: Option<&'a [String]>,
    pub max_turns: Option<u32>,
    /// What is left of the budget, for a CLI that reports its cost only at the end.
    pub max_usd: Option<f64>,
    pub skip_permissions: bool,
    /// It runs in a container, which sees only `workspace` and `scratch`, at the same paths.
    pub sandboxed: bool,
    pub workspace: &'a Path,
    /// A folder for this session alone, outside the workspace. The agent may write to it.
    pub scratch: &'a Path,
    pub mcp: Option<&'a McpServer>,
    /// `agents.NAME` of the settings.
    pub user: Option<&'a AgentProgram>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServer {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl McpServer {
    /// The usual `mcpServers` file, as `DRIVER_MCP_CONFIG` holds it.
    pub fn config(&self) -> serde_json::Value {
        serde_json::json!({"mcpServers": {MCP_SERVER_NAME: self}})
    }
}

/// Start it in the workspace, write the prompt to its stdin as the adapter's `wrap_prompt` has it,
/// and close that. With [`TranscriptSpec::acp`], an [`AcpClient`](super::AcpClient) has its stdin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    /// Words that go before the program.
    pub launcher: Vec<String>,
    pub program: PathBuf,
    pub args: Vec<String>,
    /// To add to the environment. It includes `agents.NAME.env`.
    pub env: BTreeMap<String, String>,
    pub watch: TranscriptSpec,
    /// It confines its commands itself, with namespaces.
    pub has_own_sandbox: bool,
}

/// What a [`Transcript`](super::Transcript) must know of its session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptSpec {
    pub agent: Agent,
    /// Set where the CLI has no cap of its own.
    pub max_turns: Option<u32>,
    /// Where Codex keeps the record that has its running totals.
    pub codex_home: Option<PathBuf>,
    /// Where Gemini CLI keeps its conversations, which have each call's tokens.
    pub gemini_chats: Option<PathBuf>,
    /// A container tells the time in UTC.
    pub sandboxed: bool,
    pub acp: Option<AcpSpec>,
}

/// What the client of an ACP agent must know of its session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AcpSpec {
    /// As the agent sees it.
    pub workspace: PathBuf,
    pub model: Option<String>,
    pub allowed_tools: Option<Vec<String>>,
    pub mcp: Option<McpServer>,
    pub limit_pattern: Option<String>,
    pub refused_pattern: Option<String>,
}

impl Invocation {
    /// The whole command, with `program` for the CLI.
    pub fn argv(&self, program: &Path) -> Vec<String> {
        let program = program.to_string_lossy().into_owned();
        [&self.launcher[..], &[program], &self.args].concat()
    }

    pub(super) fn add<const N: usize>(&mut self, args: [&str; N]) {
        self.args.extend(args.map(String::from));
    }

    pub(super) fn add_option(&mut self, flag: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.add([flag, &value.to_string()]);
        }
    }

    /// The value that the CLI would see for a variable.
    pub(super) fn var(&self, name: &str) -> Option<String> {
        let mut value = self.env.get(name).cloned();
        if value.is_none() && !self.watch.sandboxed {
            value = std::env::var(name).ok();
        }
        value.filter(|value| !value.is_empty())
    }

    /// Sets a variable unless the user has.
    pub(super) fn default_var(&mut self, name: &str, value: &str) {
        if self.var(name).is_none() {
            self.env.insert(name.into(), value.into());
        }
    }
}

impl Request<'_> {
    /// The user's `allowed_tools`, unless permission checks are skipped.
    pub(super) fn tool_limit(&self) -> Option<&[String]> {
        if self.skip_permissions {
            return None;
        }
        self.allowed_tools
    }

    /// Whether a rule allows one of these tools, wholly or in part.
    pub(super) fn allows_any(&self, tools: &[&str]) -> bool {
        let names = |rule: &String| tools.contains(&tool_rule(rule).0);
        self.tool_limit().is_none_or(|it| it.iter().any(names))
    }

    /// Writes a file that only the user can read, since settings can hold keys. Gives its path.
    pub(super) fn write(&self, name: &str, content: &str) -> io::Result<String> {
        let path = self.scratch.join(name);
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        fs::create_dir_all(path.parent().unwrap_or(self.scratch))
            .and_then(|()| options.open(&path)?.write_all(content.as_bytes()))
            .map_err(at(&path))?;
        utf8(&path).map(String::from)
    }
}

/// Splits `Bash(git *)` into the tool and its pattern.
pub(super) fn tool_rule(rule: &str) -> (&str, Option<&str>) {
    match rule.split_once('(') {
        Some((tool, rest)) => (tool.trim(), Some(rest.strip_suffix(')').unwrap_or(rest))),
        None => (rule.trim(), None),
    }
}

pub(super) fn utf8(path: &Path) -> io::Result<&str> {
    path.to_str()
        .ok_or_else(|| at(path)(io::Error::other("agents need a path that is UTF-8")))
}

/// A TOML string. JSON's escapes are all valid in TOML, which wants DEL escaped as well.
pub(super) fn toml_string(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted.replace('\u{7f}', "\\u007f")
}

/// Parses a CLI's own settings, which may have comments.
pub(super) fn settings_object(text: &str) -> io::Result<serde_json::Value> {
    let root = jsonc_parser::cst::CstRootNode::parse(text, &Default::default())
        .map_err(|error| io::Error::other(error.to_string()))?;
    let value = root.to_serde_value().unwrap_or(serde_json::json!({}));
    let object = Some(value).filter(serde_json::Value::is_object);
    object.ok_or_else(|| io::Error::other("expected a JSON object"))
}

/// Sets a nested key, making the objects on the way.
pub(super) fn set(settings: &mut serde_json::Value, keys: &[&str], value: serde_json::Value) {
    let slot = keys.iter().fold(settings, |parent, key| {
        if !parent.is_object() {
            *parent = serde_json::json!({});
        }
        &mut parent[*key]
    });
    *slot = value;
}
