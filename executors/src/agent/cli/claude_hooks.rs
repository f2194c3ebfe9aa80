//! Claude Code asks before it changes a settings file such as `.npmrc` or `.husky/pre-commit`, whatever
//! `--allowedTools` says. These hooks answer for the files of the workspace. The job's own protected
//! paths are enforced when the work is collected.

use std::io;

use base::pattern;
use base::text::shell_word;
use serde_json::{Value, json};

use crate::agent::invocation::{Request, tool_rule, utf8};

const HOOK: &str = include_str!("claude-hook.sh");

/// Gives the path for `--settings`.
pub(super) fn write_settings(request: &Request) -> io::Result<String> {
    let script = shell_word(&request.write("claude-hook.sh", HOOK)?);
    let hook = |what: &str| json!({"type": "command", "command": format!("sh {script} {what}")});
    let root = pattern!(r"[\[\]*?\\]").replace_all(utf8(request.workspace)?, r"\$0");
    let everything = ["Edit".to_owned(), "Bash".to_owned()];
    let mut hooks: Vec<Value> = Vec::new();
    for rule in request.tool_limit().unwrap_or(&everything) {
        match tool_rule(rule) {
            ("Edit" | "Write", paths) => {
                let paths = paths.map_or(format!("/{root}/**"), String::from);
                for tool in ["Edit", "Write"] {
                    let mut hook = hook("file");
                    hook["if"] = format!("{tool}({paths})").into();
                    hooks.push(json!({"matcher": tool, "hooks": [hook]}));
                }
            }
            ("Bash", None) => hooks.push(json!({"matcher": "Bash", "hooks": [hook("command")]})),
            _ => {}
        }
    }
    let settings = json!({"hooks": {"PermissionRequest": hooks}});
    request.write("claude-settings.json", &settings.to_string())
}
