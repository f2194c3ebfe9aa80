//! Where each host looks for a project's MCP servers and skills.

use std::fmt;
use std::path::Path;

use clap::ValueEnum;
use executors::process::find_program;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Host {
    ClaudeCode,
    Codex,
    Gemini,
    Cursor,
    Vscode,
    Antigravity,
}

pub struct ConfigLayout {
    pub config: &'static str,
    /// The key in `config` that holds the servers.
    pub section: &'static str,
    pub skills: &'static str,
    /// Paths, in the project or the home folder, that show the host to be in use.
    traces: &'static [&'static str],
    programs: &'static [&'static str],
    /// What the host asks of the user before it starts a project's server.
    pub next_step: &'static str,
}

/// Cursor and VS Code put the project's folder in its place.
pub const WORKSPACE_VARIABLE: &str = "${workspaceFolder}";
const SHARED_SKILLS: &str = ".agents/skills";

impl Host {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn layout(self) -> &'static ConfigLayout {
        match self {
            Self::ClaudeCode => &ConfigLayout {
                config: ".mcp.json",
                section: "mcpServers",
                skills: ".claude/skills",
                traces: &[".claude", "CLAUDE.md"],
                programs: &["claude"],
                next_step: "start `claude` here and approve the server",
            },
            Self::Codex => &ConfigLayout {
                config: ".codex/config.toml",
                section: "mcp_servers",
                skills: SHARED_SKILLS,
                traces: &[".codex"],
                programs: &["codex"],
                next_step: "start `codex` here and trust the project",
            },
            Self::Gemini => &ConfigLayout {
                config: ".gemini/settings.json",
                section: "mcpServers",
                skills: SHARED_SKILLS,
                traces: &[".gemini/settings.json", "GEMINI.md"],
                programs: &["gemini"],
                next_step: "start `gemini` here and trust the folder",
            },
            Self::Cursor => &ConfigLayout {
                config: ".cursor/mcp.json",
                section: "mcpServers",
                skills: SHARED_SKILLS,
                traces: &[".cursor", ".cursorrules"],
                programs: &["cursor", "cursor-agent"],
                next_step: "turn the server on in Cursor's MCP settings",
            },
            Self::Vscode => &ConfigLayout {
                config: ".vscode/mcp.json",
                section: "servers",
                skills: SHARED_SKILLS,
                traces: &[".vscode"],
                programs: &["code", "code-insiders"],
                next_step: "run \"MCP: List Servers\" and start the server",
            },
            Self::Antigravity => &ConfigLayout {
                config: ".agents/mcp_config.json",
                section: "mcpServers",
                skills: SHARED_SKILLS,
                traces: &[
                    ".antigravity",
                    ".gemini/antigravity",
                    ".gemini/antigravity-cli",
                ],
                programs: &["antigravity", "agy"],
                next_step: "open the project again",
            },
        }
    }

    pub fn is_detected(self, root: &Path) -> bool {
        let layout = self.layout();
        let has_trace = |folder: &Path| layout.traces.iter().any(|it| folder.join(it).exists());
        root.join(layout.config).exists()
            || has_trace(root)
            || std::env::home_dir().is_some_and(|home| has_trace(&home))
            || layout.programs.iter().any(|it| find_program(it).is_some())
    }

    pub(super) fn entry(self, command: &str, mcp_args: &[String]) -> Value {
        let mut args = vec!["mcp"];
        args.extend(mcp_args.iter().map(String::as_str));
        // Cursor does not promise to start a server in the project's folder.
        if self == Self::Cursor && !args.iter().any(|arg| arg.starts_with("--root")) {
            args.extend(["--root", WORKSPACE_VARIABLE]);
        }
        match self {
            Self::Vscode => json!({"type": "stdio", "command": command, "args": args}),
            _ => json!({"command": command, "args": args}),
        }
    }

    /// The `mcp_args` that an entry was made from.
    pub(super) fn mcp_args_in(entry: &Value) -> Vec<String> {
        let all: Vec<String> = serde_json::from_value(entry["args"].clone()).unwrap_or_default();
        let args = all.get(1..).unwrap_or_default();
        let added = ["--root", WORKSPACE_VARIABLE].map(String::from);
        args.strip_suffix(&added).unwrap_or(args).to_vec()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value()
            .map_or(Ok(()), |it| f.pad(it.get_name()))
    }
}
