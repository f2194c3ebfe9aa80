//! Which tools a session called, and which files it read more than once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use checkpoints::journal::Session;
use checkpoints::settings::Agent;
use executors::agent::{Entry, entries};
use guard::scripts::commands_of;
use job::Paths;
use serde::Serialize;

use super::log;

/// The names that the agent CLIs give their tools, in lower case.
const READING_TOOLS: [&str; 2] = ["read", "read_file"];
const SHELL_TOOLS: [&str; 3] = ["bash", "shell", "run_shell_command"];
const MOST_LISTED: usize = 8;

#[derive(Default, Serialize)]
pub struct Tools {
    calls: u64,
    /// Most often first, as is the next list. Both are empty once the session's log is gone.
    by_name: Vec<Count>,
    read_again: Vec<Count>,
}

#[derive(Serialize)]
struct Count {
    name: String,
    times: u64,
}

impl Tools {
    pub fn of(root: &Path, paths: &Paths, session: &Session) -> Self {
        let agent = log::agent(session.agent.as_deref());
        let mut tools: BTreeMap<String, u64> = BTreeMap::new();
        let mut files: BTreeMap<String, u64> = BTreeMap::new();
        if !matches!(agent, Agent::Command(_)) {
            log::each_line(&paths.log(&session.id), 0..u64::MAX, true, |line| {
                for entry in entries(&agent, line) {
                    let Entry::Call { tool, detail } = entry else {
                        continue;
                    };
                    for file in files_read(&tool, &detail) {
                        *files.entry(in_repository(root, &file)).or_default() += 1;
                    }
                    *tools.entry(tool).or_default() += 1;
                }
            });
        }
        files.retain(|_, times| *times > 1);
        Self {
            calls: session.tool_uses.max(tools.values().sum()),
            by_name: most_often(tools),
            read_again: most_often(files),
        }
    }
}

fn most_often(counts: BTreeMap<String, u64>) -> Vec<Count> {
    let mut all = Vec::from_iter(
        counts
            .into_iter()
            .map(|(name, times)| Count { name, times }),
    );
    all.sort_by_key(|count| Reverse(count.times));
    all.truncate(MOST_LISTED);
    all
}

fn files_read(tool: &str, detail: &str) -> Vec<String> {
    let tool = tool.to_lowercase();
    if READING_TOOLS.contains(&&*tool) && !detail.is_empty() {
        vec![detail.to_owned()]
    } else if SHELL_TOOLS.contains(&&*tool) {
        files_printed(detail)
    } else {
        Vec::new()
    }
}

/// Codex has no tool that reads, and the others use the shell too.
fn files_printed(line: &str) -> Vec<String> {
    let mut files = Vec::new();
    for words in commands_of(line) {
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let operands = match words[..] {
            [shell, "-c" | "-lc", inner] if shell.ends_with("sh") => {
                files.extend(files_printed(inner));
                continue;
            }
            ["cat" | "head" | "tail" | "nl", ref rest @ ..] | ["sed", "-n", _, ref rest @ ..] => {
                rest
            }
            _ => continue,
        };
        let is_file = |word: &&&str| !word.starts_with('-') && word.parse::<u64>().is_err();
        files.extend(operands.iter().filter(is_file).map(|it| (*it).to_owned()));
    }
    files
}

/// Agents name a file by its whole path: below the checkout in the view, and else in a workspace.
fn in_repository(root: &Path, file: &str) -> String {
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    let in_workspace = file.split_once(&format!("/tree/{name}/"));
    let in_checkout = file.strip_prefix(&format!("{}/", root.display()));
    let relative = in_checkout.or(in_workspace.map(|(_, rest)| rest));
    relative.unwrap_or(file).trim_start_matches("./").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_one_name_however_it_is_read() {
        let calls = [
            ("Read", "/home/me/app/src/a.py"),
            ("read_file", "/state/work/1/w0/tree/app/src/a.py"),
            ("Bash", "cd . && head -n 20 ./src/a.py | tail -5"),
            ("shell", r#"/bin/bash -lc "sed -n '1,200p' src/a.py""#),
            ("Edit", "/home/me/app/src/a.py"),
            ("Bash", "sed -i s/a/b/ src/a.py; cat > src/a.py"),
        ];
        let read = calls.iter().flat_map(|(tool, it)| files_read(tool, it));
        let names = read.map(|file| in_repository(Path::new("/home/me/app"), &file));
        assert_eq!(Vec::from_iter(names), ["src/a.py"; 4]);
    }
}
