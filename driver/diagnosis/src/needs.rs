//! What a check's command cannot do without, read from its text. Text with a condition or a
//! fallback in it yields nothing, since only running it can tell.

use std::path::{Path, PathBuf};

use base::pattern;
use guard::language::{LANGUAGES, Language};
use guard::scripts::commands_of;

use crate::survey::resolve;

/// Paths are from the repository's root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Program(String, Caller),
    Module {
        python: String,
        name: String,
    },
    File {
        path: PathBuf,
        is_code: bool,
    },
    /// The manifest that a build tool looks for in this folder and above it.
    Manifest(PathBuf, &'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The check's own command.
    Check,
    /// A script or a test that it starts, which a unit may change.
    Script,
    /// A script of the `package.json` in this folder, which finds programs in `node_modules` too.
    Package(PathBuf),
}

/// Reads a file of the commit.
type Reader<'a> = &'a dyn Fn(&Path) -> Option<String>;

pub fn of(line: &str, start: &Path, read: Reader) -> Vec<Need> {
    let mut needs = Vec::new();
    collect(line, start, &Caller::Check, read, &mut needs);
    needs
}

fn is_straight(text: &str) -> bool {
    let branches = pattern!(
        r"(?x) \|\| | ` | \$[(?] | << | \(\s*\) | \(\s*cd\s | [^&>]&([^&>]|$) | set\s+\+ | PATH | install
        | (^|[\s;&(])(!|if|case|while|until|for|eval|alias|trap|function|exit|return|pushd)(\s|;|$)
        | &&\s*\w+=\S*\s*(;|\n|$)"
    );
    !branches.is_match(text)
}

fn collect(text: &str, start: &Path, caller: &Caller, read: Reader, needs: &mut Vec<Need>) {
    if !is_straight(text) {
        return;
    }
    let is_literal = |word: &&str| pattern!(r"^([\w.@/][\w.@/+ -]*|\[\[?)$").is_match(word);
    let mut folder = start.to_owned();
    // Once a program has run that may write files, a file's absence beforehand says nothing.
    let mut is_untouched = true;
    for words in commands_of(text) {
        let is_prefix = |word: &&str| pattern!(r"^(\w+=|(env|exec|time)$)").is_match(word);
        let call: Vec<&str> = words.iter().map(|it| &**it).skip_while(is_prefix).collect();
        let Some((program, arguments)) = call.split_first() else {
            continue;
        };
        if !is_literal(program) {
            return;
        } else if !program.contains('/') {
            needs.push(Need::Program((*program).into(), caller.clone()));
        }
        if let ["-m", name, ..] = arguments
            && pattern!(r"(^|/)python[\d.]*$").is_match(program)
            && pattern!(r"^\w+$").is_match(name)
        {
            let (python, name) = ((*program).into(), (*name).into());
            needs.push(Need::Module { python, name });
        }
        if is_untouched {
            let is_written = |word: &&str| {
                let mut targets = text
                    .split('>')
                    .skip(1)
                    .filter_map(|it| it.split_whitespace().next());
                targets.any(|target| target.contains(word.trim_start_matches("./")))
            };
            for (word, is_code) in inputs(program, arguments) {
                if is_literal(&word) && !is_written(&word) {
                    let path = resolve(&folder, word).filter(|it| it.file_name().is_some());
                    needs.extend(path.map(|path| Need::File { path, is_code }));
                }
            }
            needs.extend(manifest(program, arguments).map(|it| Need::Manifest(folder.clone(), it)));
            if *caller == Caller::Check
                && let Some((script, caller)) = script_behind(&call, &folder, read)
            {
                collect(&script, &folder, &caller, read, needs);
            }
        }
        match call[..] {
            ["cd", target] if is_literal(&target) => match resolve(&folder, target) {
                Some(target) => folder = target,
                None => return,
            },
            // Stop here: the later commands depend on the sourced script or the new folder.
            ["cd" | "." | "source", ..] => return,
            _ => {
                let only_reads = pattern!(r"^(test|\[|cat|grep|ls|diff|cmp|echo|set|export)$");
                is_untouched &= only_reads.is_match(program);
            }
        }
    }
}

/// The words that name a file without which the command fails, and whether each is code to run.
fn inputs<'a>(program: &'a str, arguments: &[&'a str]) -> Vec<(&'a str, bool)> {
    let operands = arguments.iter().copied().filter(|it| !it.starts_with('-'));
    let operands: Vec<&str> = operands.collect();
    let data = match (program, arguments) {
        ("test", [flag, path]) | ("[", [flag, path, "]"])
            if pattern!("^-[efdrsx]$").is_match(flag) =>
        {
            vec![*path]
        }
        ("grep", _) if operands.len() == 2 => vec![operands[1]],
        ("cat" | "ls" | "diff" | "cmp" | "cd", _) => operands,
        _ => {
            // Only leading operands count: `--ignore FILE` needs no file, and nor does `gen.py FILE`.
            let after_runner = match arguments {
                ["-m", "pytest" | "unittest", rest @ ..] | ["--test", rest @ ..] => Some(rest),
                _ if is_runner(program) => Some(arguments),
                _ => None,
            };
            let leading = after_runner.unwrap_or_default().iter().copied();
            let leading = leading.filter(|it| !pattern!("^-[qvxs]+$").is_match(it));
            let leading = leading.take_while(|it| !it.starts_with('-'));
            let tests = leading.filter_map(|it| it.split("::").next());
            let mut code: Vec<&str> = tests.filter(|it| Language::of(it).is_some()).collect();
            code.extend(program.contains('/').then_some(program));
            let interprets = pattern!(r"(^|/)(\.|source|(ba)?sh|python[\d.]*|node|ruby)$");
            let script = arguments.first().filter(|first| !first.starts_with('-'));
            code.extend(script.filter(|_| interprets.is_match(program)));
            return code.into_iter().map(|word| (word, true)).collect();
        }
    };
    data.into_iter().map(|word| (word, false)).collect()
}

fn manifest(program: &str, arguments: &[&str]) -> Option<&'static str> {
    let moves = pattern!(r"^(-C|--manifest-path|--prefix|--dir|--cwd)");
    match (program, arguments) {
        _ if arguments.iter().any(|it| moves.is_match(it)) => None,
        (
            "cargo",
            [
                "test" | "build" | "check" | "clippy" | "run" | "nextest",
                ..,
            ],
        ) => Some("Cargo.toml"),
        ("go", ["test" | "build" | "vet", rest @ ..]) if rest.contains(&"./...") => Some("go.mod"),
        ("npm" | "pnpm" | "yarn", ["test" | "run", ..]) => Some("package.json"),
        _ => None,
    }
}

/// The text of the shell script, or the script of `package.json`, that the command starts.
fn script_behind(call: &[&str], folder: &Path, read: Reader) -> Option<(String, Caller)> {
    let (path, is_shell) = match call {
        ["npm" | "pnpm", name @ "test"]
        | ["npm" | "pnpm", name @ "test", "--", ..]
        | ["npm" | "pnpm", "run", name]
        | ["npm" | "pnpm", "run", name, "--", ..] => {
            let package: serde_json::Value =
                serde_json::from_str(&read(&folder.join("package.json"))?).ok()?;
            let scripts = &package["scripts"];
            let script = scripts[*name].as_str()?.to_owned();
            let has_no_preparation = scripts[format!("pre{name}")].is_null();
            return has_no_preparation.then(|| (script, Caller::Package(folder.to_owned())));
        }
        ["sh", path, ..] => (path, true),
        [path, ..] if path.contains('/') => (path, false),
        _ => return None,
    };
    let text = read(&resolve(folder, path)?)?;
    // Bash has commands of its own, which `sh` would not find.
    let body = pattern!(r"\A#!/bin/sh\b.*").replace(&text, "");
    (is_shell || body != text).then(|| (body.into_owned(), Caller::Script))
}

fn is_runner(name: &str) -> bool {
    pattern!(&any_of(|it| it.runners, "")).is_match(name)
}

/// Whether this is a well-known third-party program, which no unit is meant to write.
pub fn is_known_program(name: &str) -> bool {
    is_known_module(name)
        || pattern!(&any_of(
            |it| it.launchers,
            "|rustc|gofmt|docker|jq|curl|git"
        ))
        .is_match(name)
}

pub fn is_known_module(name: &str) -> bool {
    let linters = pattern!("^(mypy|ruff|flake8|pylint|pyright|eslint|prettier|tsc|golangci-lint)$");
    is_runner(name) || linters.is_match(name)
}

fn any_of(field: fn(&Language) -> &'static str, more: &str) -> String {
    let patterns = LANGUAGES.iter().map(field).filter(|it| !it.is_empty());
    format!("^(?:{}{more})$", Vec::from_iter(patterns).join("|"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(line: &str) -> String {
        let read = |path: &Path| match path.to_str()? {
            "check.sh" => Some("#!/bin/sh\nlint data\n".into()),
            "web/package.json" => Some(r#"{"scripts": {"test": "jest"}}"#.into()),
            _ => None,
        };
        let needs = of(line, Path::new(""), &read).into_iter();
        let words = needs.map(|need| match need {
            Need::Program(name, _) => name,
            Need::Module { name, .. } => format!("-m{name}"),
            Need::File { path, .. } => format!("<{}", path.display()),
            Need::Manifest(folder, name) => format!("^{}", folder.join(name).display()),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_what_a_command_cannot_do_without_is_a_need() {
        for (line, expected) in [
            ("test -f a && CI=1 lint 2>&1 | tail", "test <a lint tail"),
            ("python3 -m pytest -q t/a.py::x", "python3 -mpytest <t/a.py"),
            ("pytest --ignore t/a.py --junitxml out.xml", "pytest"),
            ("python3 gen.py out.py", "python3 <gen.py"),
            ("cd web && npm test", "cd <web npm ^web/package.json jest"),
            ("./check.sh", "<check.sh lint"),
            ("cd a && sh ../../b/c.sh", "cd <a sh <../b/c.sh"),
            ("make && test -f dist/a && ./out/b", "make test"),
            ("echo x > a; cat a", "echo cat"),
            (". ./env.sh && tool", ". <env.sh"),
            ("test ! -e .env", ""),
            ("lint || true", ""),
            ("cargo install --path . && tool", ""),
            ("PATH=bin:$PATH tool", ""),
            ("make -j$(nproc)", ""),
            ("f() { :; }; f", ""),
            ("serve & curl x", ""),
            ("$TOOL x; other", ""),
            ("[ -f .env ] && A=1; tool", ""),
        ] {
            assert_eq!(shown(line), expected, "{line}");
        }
    }
}
