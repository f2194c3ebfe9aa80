//! The command that runs one of a skill's scripts, on the host or in any image that has `sh`.

use std::path::Path;

use serde_json::json;

use super::{Skill, plain_text};
use crate::arguments::Object;
use crate::error::{Result, fault, require};
use crate::text::shorten;

pub const DEFAULT_IMAGE: &str = "python:3.12-slim";

struct Interpreter {
    suffixes: &'static [&'static str],
    /// Best first.
    programs: &'static str,
    image: &'static str,
}

const INTERPRETERS: [Interpreter; 5] = [
    Interpreter {
        suffixes: &[".py"],
        programs: "python3 python",
        image: DEFAULT_IMAGE,
    },
    Interpreter {
        suffixes: &[".sh"],
        programs: "bash sh",
        image: DEFAULT_IMAGE,
    },
    Interpreter {
        suffixes: &[".js", ".mjs", ".cjs"],
        programs: "node nodejs",
        image: "node:22-slim",
    },
    Interpreter {
        suffixes: &[".rb"],
        programs: "ruby",
        image: "ruby:3-slim",
    },
    Interpreter {
        suffixes: &[".ps1"],
        programs: "pwsh",
        image: "mcr.microsoft.com/powershell",
    },
];

fn interpreter(path: &str) -> Option<&'static Interpreter> {
    INTERPRETERS
        .iter()
        .find(|it| it.suffixes.iter().any(|suffix| path.ends_with(suffix)))
}

pub struct Script {
    pub entry: String,
    args: Object,
}

impl Skill {
    /// The named script; else the header's `entry`, or the only script, or the only `main` or `run`.
    pub(super) fn script(&self, entry: Option<&str>, args: &Object) -> Result<Script> {
        let can_run = |path: &&str| {
            interpreter(path).is_some() || self.bundle.get(path).is_some_and(|it| it.executable)
        };
        let scripts: Vec<&str> = self.bundle.paths().filter(can_run).collect();
        let name = self.name();
        require!(
            !scripts.is_empty(),
            ValidationError,
            "the skill {name} has no script; it is for an agent to read, so give it to a role"
        );
        let is_chosen = |path: &&&str| match entry.or(self.manifest.entry.as_deref()) {
            Some(entry) => **path == entry.trim_start_matches("./"),
            None => {
                scripts.len() == 1
                    || Path::new(path)
                        .file_stem()
                        .is_some_and(|stem| stem == "main" || stem == "run")
            }
        };
        let [entry] = scripts.iter().filter(is_chosen).collect::<Vec<_>>()[..] else {
            return Err(fault!(
                ValidationError,
                "set `entry` to one of the scripts of {name}: {}",
                shorten(&scripts.join(", "), 400)
            ));
        };
        for (key, value) in args {
            require!(
                !key.contains('\0') && !plain_text(value).contains('\0'),
                ValidationError,
                "the argument {key:?} holds a NUL character"
            );
        }
        Ok(Script {
            entry: (*entry).to_owned(),
            args: args.clone(),
        })
    }
}

impl Script {
    /// An image that has the script's interpreter.
    pub fn image(&self) -> &'static str {
        interpreter(&self.entry).map_or(DEFAULT_IMAGE, |it| it.image)
    }

    /// Shell text that runs the script, given where the skill's files are.
    pub fn shell(&self, skill_folder: &Path) -> String {
        let flags = self
            .args
            .iter()
            .flat_map(|(key, value)| [format!("--{key}"), plain_text(value)]);
        let words: Vec<String> = flags.map(|word| quoted(&word)).collect();
        let start = match interpreter(&self.entry) {
            Some(Interpreter { programs, .. }) => format!(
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
