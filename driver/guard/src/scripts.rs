//! The scripts that a shell line starts.

use std::path::{Component, Path, PathBuf};

use base::pattern;

use crate::language::any_language;
use crate::shell;

/// Words after which the command itself is still to come.
const PREFIXES: [&str; 16] = [
    "!", "{", "if", "then", "else", "elif", "while", "until", "do", "time", "env", "exec",
    "command", "nice", "timeout", "run",
];

/// The words of each simple command in a shell line, without redirections.
pub fn commands_of(line: &str) -> Vec<Vec<String>> {
    // A line in syntax that only bash knows must still have its scripts protected.
    shell::simple_commands(line).unwrap_or_else(|| {
        let pieces = line.split([';', '&', '|', '(', ')', '`', '\n']);
        pieces.filter_map(shlex::split).collect()
    })
}

/// The files that a shell line, run in `workdir`, starts by their paths. They are given from the
/// repository's root.
pub fn scripts_of(line: &str, workdir: &Path) -> Vec<PathBuf> {
    started_by(line, workdir)
        .iter()
        .filter_map(|path| normal(path))
        .collect()
}

/// As [`scripts_of`], but as they are written: a path may be absolute, or leave the repository.
pub fn started_by(line: &str, workdir: &Path) -> Vec<PathBuf> {
    let mut scripts = Vec::new();
    let mut folders = vec![workdir.to_owned()];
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
        let name = pattern!(r"\B\d[\d.]*$").replace(name, "");
        let mut started = Vec::from_iter(program.contains('/').then(|| PathBuf::from(program)));
        if program == "cd" {
            // A `cd` in a subshell ends with it, so later scripts are looked for in the earlier folders too.
            let here = folders.last().cloned().unwrap_or_default();
            if folders.len() < 16 {
                folders.extend(
                    words
                        .next()
                        .map(|folder| here.join(with_home(folder.as_ref()))),
                );
            }
        } else if any_language!(r"^(source|\.|{})$", interpreters).is_match(&name) {
            let is_shell = name.ends_with("sh");
            while let Some(word) = words.next() {
                match word.as_str() {
                    flags if is_shell && flags.starts_with('-') && flags.ends_with('c') => {
                        let inner = words.next().map_or("", String::as_str);
                        scripts.extend(folders.iter().flat_map(|folder| started_by(inner, folder)));
                    }
                    "-c" | "-m" | "-e" | "-p" | "--test" | "test" if !is_shell => {}
                    flag if flag.starts_with('-') || flag == "run" => continue,
                    script => started.push(script.into()),
                }
                break;
            }
        }
        for script in started {
            scripts.extend(folders.iter().map(|it| it.join(with_home(&script))));
        }
    }
    scripts
}

fn with_home(path: &Path) -> PathBuf {
    let rest = ["~", "$HOME", "${HOME}"]
        .iter()
        .find_map(|it| path.strip_prefix(it).ok());
    let below_home = rest.and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    below_home.unwrap_or_else(|| path.to_owned())
}

/// `None` for a path that leaves the repository.
pub(crate) fn normal(path: &Path) -> Option<PathBuf> {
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
    fn scripts_are_found_from_the_workdir() {
        let found = scripts_of("./a.sh && sh -c '../b.sh'; ../../../c.sh", Path::new("x/y"));
        assert_eq!(found, ["x/y/a.sh", "x/b.sh"].map(PathBuf::from));
    }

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
            (
                "if ./a.sh; then x=$(./b.sh) y=`./c.sh`; fi",
                &["a.sh", "b.sh", "c.sh"],
            ),
            (
                "sh <<END\n./a.sh $HOME\nEND\ncat <<END\n./b.sh\nEND",
                &["a.sh"],
            ),
            ("sh 2>errors a.sh", &["a.sh"]),
            ("list=(1 2); if true; then ./a.sh; fi", &["a.sh"]),
            ("cd web && ../bin/test", &["bin/test"]),
            ("sh -ec '. ./env.sh; node t.js'", &["env.sh", "t.js"]),
            (
                "python3 -m pytest tests/test_a.py; /bin/true; test -f a/b; cat x/y",
                &[],
            ),
        ] {
            assert_eq!(
                scripts_of(line, Path::new("")),
                expected.iter().map(PathBuf::from).collect::<Vec<_>>(),
                "{line}"
            );
        }
    }
}
