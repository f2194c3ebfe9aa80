//! The scripts that a shell line starts.

use std::path::{Component, Path, PathBuf};

use crate::language::any_language;

/// Words after which the command itself is still to come.
const PREFIXES: [&str; 16] = [
    "!", "{", "if", "then", "else", "elif", "while", "until", "do", "time", "env", "exec",
    "command", "nice", "timeout", "run",
];

/// The words of each simple command in a shell line.
pub fn commands_of(line: &str) -> Vec<Vec<String>> {
    let mut pieces = vec![String::new()];
    let mut quote = None;
    let mut escaped = false;
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        let starts_word = pieces
            .last()
            .is_none_or(|piece| piece.is_empty() || piece.ends_with([' ', '\t']));
        let is_literal = std::mem::take(&mut escaped);
        match c {
            _ if is_literal => {}
            '\\' if quote != Some('\'') => escaped = true,
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            // An apostrophe in a comment opens no quote.
            '#' if quote.is_none() && starts_word => {
                while chars.next_if(|c| *c != '\n').is_some() {}
                continue;
            }
            ';' | '&' | '|' | '(' | ')' | '`' | '\n' if quote.is_none() => {
                pieces.push(String::new());
                continue;
            }
            _ => {}
        }
        pieces
            .last_mut()
            .into_iter()
            .for_each(|piece| piece.push(c));
    }
    pieces
        .iter()
        .filter_map(|piece| shlex::split(piece))
        .filter(|words| !words.is_empty())
        .collect()
}

/// The files that a shell line starts by their paths, from the repository's root.
pub fn scripts_of(line: &str) -> Vec<PathBuf> {
    let mut scripts = Vec::new();
    let mut folders = vec![PathBuf::new()];
    for words in commands_of(line) {
        let is_prefix = |word: &&String| {
            PREFIXES.contains(&word.as_str())
                || any_language!("^{}$", environment_runners).is_match(word)
                || word.contains('=')
                || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        };
        let mut words = words.iter().skip_while(is_prefix);
        let Some(program) = words.next() else {
            continue;
        };
        let name = program.rsplit('/').next().unwrap_or(program);
        let name = if name == "." {
            name
        } else {
            name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit())
        };
        let mut started = Vec::from_iter(program.contains('/').then(|| PathBuf::from(program)));
        if program == "cd" {
            // A `cd` in a subshell ends with it, so later scripts are looked for in the earlier folders too.
            let here = folders.last().cloned().unwrap_or_default();
            if folders.len() < 16 {
                folders.extend(words.next().map(|folder| here.join(folder)));
            }
        } else if any_language!(r"^(source|\.|{})$", interpreters).is_match(name) {
            let is_shell = name.ends_with("sh");
            while let Some(word) = words.next() {
                match word.as_str() {
                    flags if is_shell && flags.starts_with('-') && flags.ends_with('c') => {
                        started.extend(words.next().into_iter().flat_map(|inner| scripts_of(inner)))
                    }
                    "-c" | "-m" | "-e" | "-p" | "--test" | "test" if !is_shell => {}
                    flag if flag.starts_with('-') || flag == "run" => continue,
                    script => started.push(script.into()),
                }
                break;
            }
        }
        scripts.extend(started.iter().flat_map(|script| {
            folders
                .iter()
                .filter_map(move |folder| normal(&folder.join(script)))
        }));
    }
    scripts
}

/// `None` for a path that leaves the repository.
fn normal(path: &Path) -> Option<PathBuf> {
    let mut parts = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) if name != "$PWD" => parts.push(name),
            Component::Normal(_) | Component::CurDir => {}
            Component::ParentDir if parts.pop() => {}
            _ => return None,
        }
    }
    Some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_are_found_where_a_line_starts_them() {
        for (line, expected) in [
            ("./check.sh --all", &["check.sh"][..]),
            (
                "CI=1 timeout 60 bash -e 'my checks/run.sh' data.txt",
                &["my checks/run.sh"],
            ),
            (
                "make && ! python3.11 -u tools/lint.py | grep 'a;./b'",
                &["tools/lint.py"],
            ),
            ("make # it's quick\n./a.sh # ./b.sh", &["a.sh"]),
            ("cd web && ../bin/test", &["bin/test"]),
            ("sh -ec '. ./env.sh; node t.js'", &["env.sh", "t.js"]),
            (
                "python3 -m pytest tests/test_a.py; /bin/true; test -f a/b; cat x/y",
                &[],
            ),
        ] {
            assert_eq!(
                scripts_of(line),
                expected.iter().map(PathBuf::from).collect::<Vec<_>>(),
                "{line}"
            );
        }
    }
}
