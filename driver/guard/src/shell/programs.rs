//! What the programs of a check do with tests and with output.

use base::pattern;

use super::syntax::{Command, Statement, Word, parse};
use crate::runners;

/// What a later stage of a pipeline does with the output of the stage before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StageRole {
    /// The stage passes output on, and succeeds whatever that says.
    Filter,
    /// The stage's own status is the verdict on that output.
    Judge,
    Unknown,
}

/// Where a command's output goes.
#[derive(Clone, PartialEq, Eq)]
pub enum Sink {
    Log,
    Pipe,
    File(String),
}

impl Command {
    /// Its words from the program's name on.
    pub fn call(&self) -> &[Word] {
        if !self.blocks.is_empty() {
            return &[];
        }
        let is_prefix = pattern!(r"^(\w+=|-|\d|(env|exec|time|timeout|nice|stdbuf|xvfb-run)$)");
        let prefixes = self
            .words
            .iter()
            .take_while(|it| is_prefix.is_match(&it.text));
        &self.words[prefixes.count()..]
    }

    pub fn expansions(&self) -> impl Iterator<Item = &String> {
        self.words.iter().flat_map(|word| &word.expansions)
    }

    pub fn program(&self) -> &str {
        let path = self.call().first().map_or("", |word| &word.text);
        path.rsplit('/').next().unwrap_or(path)
    }

    /// The command that it gives to `sh -c` or `eval`, if that is written out in full.
    pub fn inner_script(&self) -> Option<&Word> {
        let mut words = self.call().iter();
        match (self.program(), self.call()) {
            ("eval", [_, script]) => return script.expansions.is_empty().then_some(script),
            ("xargs", _) => {
                words.find(|word| is_shell(&word.text))?;
            }
            (program, _) if is_shell(program) => {}
            _ => return None,
        }
        words.find(|word| pattern!(r"^-\w*c\w*$").is_match(&word.text))?;
        words.next().filter(|word| word.expansions.is_empty())
    }

    /// The here-document that a shell gets as its script, and whether the outer shell leaves it as it is.
    pub fn here_script(&self, source: &str) -> Option<(String, bool)> {
        let mut options = self.call().iter().skip(1);
        if !is_shell(self.program()) || !options.all(|it| pattern!(r"^-[eux]+$").is_match(&it.text))
        {
            return None;
        }
        let redirect = self
            .redirects
            .iter()
            .find(|it| matches!(it.operator, "<<" | "<<-"))?;
        let (opening, rest) = source[redirect.start..].split_once('\n')?;
        let lines = rest
            .lines()
            .take_while(|line| line.trim_start_matches('\t') != redirect.target);
        let script = lines.collect::<Vec<_>>().join("\n");
        let is_quoted = pattern!(r#"^<<-?\s*['"\\]"#).is_match(opening);
        let is_literal = is_quoted || !script.contains(['$', '`', '\\']);
        Some((script, is_literal))
    }

    /// Whether it, or any command inside it, runs tests.
    pub fn runs_tests(&self) -> bool {
        if let Some(script) = self.inner_script() {
            return parse(&script.text).is_some_and(|it| run_tests(&it));
        }
        let words: Vec<&str> = self.call().iter().map(|word| &*word.text).collect();
        runners::is_test_run(&words) || self.blocks.iter().any(|it| run_tests(&it.statements))
    }

    /// A script or a task runner, which may have tests behind it.
    pub fn is_wrapper(&self) -> bool {
        let is_path = self.call().first().is_some_and(|it| it.text.contains('/'));
        is_path || runners::is_launcher(self.program())
    }

    /// A `grep` that prints what it finds.
    pub fn selects_lines(&self) -> bool {
        let is_quiet = pattern!(r"^(-\w*q\w*|--quiet)$");
        matches!(self.program(), "grep" | "egrep" | "fgrep" | "rg")
            && !self.call().iter().any(|it| is_quiet.is_match(&it.text))
    }

    pub fn role(&self) -> StageRole {
        let has = |option: &regex::Regex| self.call().iter().any(|it| option.is_match(&it.text));
        match self.program() {
            _ if self.selects_lines() && has(pattern!(r"^(-\w*v\w*|--invert-match)$")) => {
                StageRole::Filter
            }
            "grep" | "egrep" | "fgrep" | "rg" | "diff" | "cmp" => StageRole::Judge,
            "jq" if has(pattern!(r"^(-\w*e\w*|--exit-status)$")) => StageRole::Judge,
            _ if has(pattern!(r"\b(exit|assert|die)\b")) => StageRole::Judge,
            "tail" | "head" | "tee" | "cat" | "less" | "more" | "sed" | "awk" | "cut" | "tr"
            | "sort" | "uniq" | "wc" | "nl" | "tac" | "rev" | "fold" | "fmt" | "column"
            | "expand" | "ts" | "pv" | "jq" | "sponge" | "iconv" | "strings" | "dd" | "gzip" => {
                StageRole::Filter
            }
            _ => StageRole::Unknown,
        }
    }

    /// For standard output and standard error.
    pub fn sinks(&self, is_piped: bool) -> [Sink; 2] {
        let mut sinks = [if is_piped { Sink::Pipe } else { Sink::Log }, Sink::Log];
        for redirect in &self.redirects {
            let sink = match (redirect.operator, &*redirect.target) {
                (">&", "1") | (_, "/dev/stdout") => sinks[0].clone(),
                (">&", "2") | (_, "/dev/stderr") => sinks[1].clone(),
                (_, file) => Sink::File(file.to_owned()),
            };
            match (redirect.operator.as_bytes()[0], redirect.descriptor) {
                (b'&', _) => sinks = [sink.clone(), sink],
                (b'>', None | Some(1)) => sinks[0] = sink,
                (b'>', Some(2)) => sinks[1] = sink,
                _ => {}
            }
        }
        sinks
    }
}

fn is_shell(program: &str) -> bool {
    pattern!(r"^(ba|da|a)?sh$").is_match(program)
}

pub fn run_tests(statements: &[Statement]) -> bool {
    commands(statements).any(Command::runs_tests)
}

fn commands(statements: &[Statement]) -> impl Iterator<Item = &Command> {
    let pipelines = statements.iter().flat_map(|it| &it.pipelines);
    pipelines.flat_map(|it| &it.stages)
}

/// The words of each simple command, also of those in blocks, substitutions and here-documents.
/// `None` if `source` cannot be parsed.
pub fn simple_commands(source: &str) -> Option<Vec<Vec<String>>> {
    Some(words_in(&parse(source)?, source))
}

fn words_in(statements: &[Statement], source: &str) -> Vec<Vec<String>> {
    let substitution = pattern!(r"(?s)^(?:[$<>]\(|`)([^(].*).$");
    let mut found = Vec::new();
    for command in commands(statements) {
        if command.blocks.is_empty() {
            found.push(command.words.iter().map(|it| it.text.clone()).collect());
        }
        let substituted = command
            .expansions()
            .filter_map(|it| substitution.captures(it));
        let inner = substituted.map(|it| it[1].to_owned());
        let inner = inner.chain(command.here_script(source).map(|(script, _)| script));
        found.extend(inner.filter_map(|it| simple_commands(&it)).flatten());
        found.extend(
            command
                .blocks
                .iter()
                .flat_map(|it| words_in(&it.statements, source)),
        );
    }
    found
}
