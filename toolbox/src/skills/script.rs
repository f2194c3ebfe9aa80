//! The command that runs one of a skill's scripts, on the host or in any image that has `sh`.

use std::path::Path;

use base::text::clip;
use serde_json::json;

use super::{Skill, plain_text};
use crate::arguments::Object;
use crate::error::{Result, bail, ensure};

pub const DEFAULT_IMAGE: &str = "python:3.12-slim";

/// The programs that can run a script, best first, and an image that has one of them.
fn interpreter(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path.rsplit_once('.')?.1 {
        "py" => ("python3 python", DEFAULT_IMAGE),
        "sh" => ("bash sh", DEFAULT_IMAGE),
        "js" | "mjs" | "cjs" => ("node nodejs", "node:22-slim"),
        "rb" => ("ruby", "ruby:3-slim"),
        "ps1" => ("pwsh", "mcr.microsoft.com/powershell"),
        _ => return None,
    })
}

pub struct SkillScript {
    pub entry: String,
    args: Object,
}

impl Skill {
    /// The named script; else the header's `entry`, or the only script, or the only `main` or `run`.
    pub(super) fn script(&self, entry: Option<&str>, args: &Object) -> Result<SkillScript> {
        let can_run = |path: &&str| {
            interpreter(path).is_some() || self.bundle.get(path).is_some_and(|it| it.executable)
        };
        let scripts: Vec<&str> = self.bundle.paths().filter(can_run).collect();
        let name = self.name();
        ensure!(
            !scripts.is_empty(),
            "the skill {name} has no script; it is for an agent to read, so give it to a role"
        );
        let is_chosen = |path: &&&str| match entry.or(self.manifest.entry.as_deref()) {
            Some(entry) => **path == entry.trim_start_matches("./"),
            None if scripts.len() == 1 => true,
            None => Path::new(path)
                .file_stem()
                .is_some_and(|it| it == "main" || it == "run"),
        };
        let [entry] = scripts.iter().filter(is_chosen).collect::<Vec<_>>()[..] else {
            bail!(
                "set `entry` to one of the scripts of {name}: {}",
                clip(&scripts.join(", "), 400)
            );
        };
        for (key, value) in args {
            ensure!(
                !key.contains('\0') && !plain_text(value).contains('\0'),
                "the argument {key:?} holds a NUL character"
            );
        }
        Ok(SkillScript {
            entry: (*entry).to_owned(),
            args: args.clone(),
        })
    }
}

impl SkillScript {
    /// An image that has the script's interpreter.
    pub fn image(&self) -> &'static str {
        interpreter(&self.entry).map_or(DEFAULT_IMAGE, |(_, image)| image)
    }

    /// Shell text that runs the script, given where the skill's files are.
    pub fn shell(&self, skill_folder: &Path) -> String {
        let mut words = Vec::new();
        for (key, value) in &self.args {
            words.extend([quoted(&format!("--{key}")), quoted(&plain_text(value))]);
        }
        let start = match interpreter(&self.entry) {
            Some((programs, _)) => format!(
                r#"for p in {programs}; do command -v "$p" >/dev/null && exec "$p" "$@"; done; echo "none of these is on the PATH: {programs}" >&2; exit 127"#
            ),
            None => r#"exec "$@""#.to_owned(),
        };
        format!(
            "export SKILL_DIR={} CLAW_SKILL_ARGS={}\nset -- \"$SKILL_DIR\"/{} {}\n{start}\n",
            quoted(&skill_folder.to_string_lossy()),
            quoted(&json!(self.args).to_string()),
            quoted(&self.entry),
            words.join(" "),
        )
    }
}

/// A carriage return is kept apart from a line feed, since snippets have their line ends mended.
fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''").replace('\r', "\r''"))
}
