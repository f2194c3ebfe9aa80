//! Rewriting a check so that the shell hides neither a failure nor a test runner's output.
//!
//! `set -e` and `pipefail` will not do: the first overlooks `a && b` and `! a`, and breaks
//! `a; test $? -ne 0`; the second breaks `a | grep -q TEXT`, and dash lacks it.

mod programs;
mod syntax;
#[cfg(test)]
mod tests;

use base::pattern;
use base::text;
pub use programs::simple_commands;
use programs::{Sink, StageRole};
use syntax::{BlockKind, Command, Pipeline, Span, Statement};

use crate::runners;

/// Descriptor 7 is the check's log.
const COPY_TO_LOG: &str = " | { tee /dev/fd/6 >&7; } 6>&1";
/// Lets the writer finish after its reader has quit. The bound ends one that never would, such as `yes`.
const DRAIN: &str = "head -c 67108864 >/dev/null";
/// A pipeline in these fails if a stage in [`REPORTING`] does. 141 is death by a closed pipe.
const COLLECTING: [&str; 2] = [
    "{ { ",
    r#"; } 9>&1 >&8 | ( s=0; while read -r c; do [ "$c" = 141 ] || s=$c; done; exit "$s" ); } 8>&1"#,
];
const REPORTING: [&str; 2] = ["{ ( ", r#" ) 8>&- 9>&- || echo "$?" >&9; }"#];
/// A file that carries a failure out of a `$(...)` whose status the shell drops.
const FAILURE_NOTE: &str = r#""${TMPDIR:-.}/driver-failed.$$""#;
const STRICTEST_OPTIONS: &str = "set -e; (set -o pipefail) 2>/dev/null && set -o pipefail; ";

/// A check's command, made strict, and what it does with its tests.
#[derive(Default)]
pub struct Script {
    pub text: String,
    /// The command reads its runner's output, so more output could change its verdict.
    pub reads_output: bool,
    /// The command picks its tests anew each time, or some of their output misses the log. A test's
    /// absence then shows nothing.
    pub is_selective: bool,
    /// The commands that must fail for the check to pass.
    pub expected_to_fail: Vec<String>,
    /// One of `expected_to_fail` runs tests.
    pub expects_failing_test: bool,
}

impl Script {
    pub fn of(source: &str) -> Self {
        let Some(statements) = syntax::parse(source) else {
            return Self {
                text: format!("{STRICTEST_OPTIONS}{source}"),
                ..Self::default()
            };
        };
        let mut rewriter = Rewriter {
            source,
            names_a_runner: programs::run_tests(&statements),
            ..Rewriter::default()
        };
        rewriter.statements(&statements, Surroundings::default(), false);
        let text = rewriter.apply();
        let opening = if rewriter.copies { "exec 7>&1; " } else { "" };
        Self {
            text: format!("{opening}{text}"),
            ..rewriter.found
        }
    }
}

/// What surrounds a command.
#[derive(Clone, Copy, Default)]
struct Surroundings {
    /// Something tests the command's status, so its failure must not end the script.
    is_tested: bool,
    /// Only `||` tests it.
    has_fallback: bool,
    is_in_function: bool,
    /// Its output is copied to the log already.
    is_copied: bool,
}

#[derive(Default)]
struct Rewriter<'a> {
    source: &'a str,
    names_a_runner: bool,
    /// Each span with its new text. Insertions at one place stay in this order.
    edits: Vec<(Span, String)>,
    /// Files that hold a runner's output.
    output_files: Vec<String>,
    copies: bool,
    /// After `set +e`.
    is_lenient: bool,
    found: Script,
}

impl Rewriter<'_> {
    fn insert(&mut self, at: usize, text: &str) {
        self.edits.push((at..at, text.to_owned()));
    }

    fn apply(&mut self) -> String {
        self.edits.sort_by_key(|(span, _)| span.start);
        let mut text = String::new();
        let mut copied = 0;
        for (span, new) in self.edits.drain(..) {
            text += &self.source[copied..span.start];
            text += &new;
            copied = span.end;
        }
        text + &self.source[copied..]
    }

    /// Makes a failing statement end its block. The last one does so anyway, except in a loop.
    fn statements(&mut self, statements: &[Statement], place: Surroundings, is_loop: bool) {
        for (index, statement) in statements.iter().enumerate() {
            let next = statements.get(index + 1);
            let is_read = next.is_some_and(reads_status);
            let mut place = place;
            place.is_tested |= is_read || statement.is_background;
            if next.is_some_and(wants_failure) {
                self.note_expected_failure(statement.pipelines.last());
            }
            for (index, pipeline) in statement.pipelines.iter().enumerate() {
                let later = &statement.pipelines[index + 1..];
                let mut place = place;
                place.is_tested |= pipeline.is_negated;
                place.has_fallback |= later.iter().any(|it| it.is_fallback);
                self.pipeline(pipeline, place);
            }
            let is_handled = place.is_tested || place.has_fallback || self.is_lenient;
            if (next.is_some() || is_loop) && !is_handled && !is_conditional(statement) {
                let leave = if place.is_in_function {
                    "return"
                } else {
                    "exit"
                };
                let stop = format!(
                    r#"; {{ driver_status=$?; [ "$driver_status" = 0 ] || {leave} "$driver_status"; }}"#
                );
                self.insert(statement.end, &stop);
            }
        }
    }

    fn note_expected_failure(&mut self, pipeline: Option<&Pipeline>) {
        if let Some(Pipeline { stages, .. }) = pipeline {
            let deciding = &stages[first_that_counts(stages)];
            self.found.expects_failing_test |= deciding.runs_tests();
            self.found
                .expected_to_fail
                .push(self.source[deciding.span.clone()].to_owned());
        }
    }

    fn pipeline(&mut self, pipeline: &Pipeline, mut place: Surroundings) {
        let stages = &pipeline.stages;
        if pipeline.is_negated {
            self.note_expected_failure(Some(pipeline));
        }
        let last = stages.len() - 1;
        // A script that reads PIPESTATUS indexes it by stage, so no stage may be added or wrapped.
        let counts_stages = last > 0 && self.source.contains("PIPESTATUS");
        let first = if counts_stages {
            last
        } else {
            first_that_counts(stages)
        };
        let shows_output = first == 0 && last > 0 && stages[last].sinks(false)[0] == Sink::Log;
        let is_runner = |stage: &Command| {
            stage.runs_tests() || (!self.names_a_runner && shows_output && stage.is_wrapper())
        };
        let runner = stages.iter().position(is_runner);
        self.found.reads_output |= runner.is_some_and(|runner| runner < first);
        self.found.is_selective |= counts_stages && runner.is_some();
        let mut is_copied_upstream = false;
        if first < last {
            self.insert(stages[0].span.start, COLLECTING[0]);
        }
        for (index, stage) in stages.iter().enumerate() {
            let sinks = stage.sinks(index < last);
            let is_hidden = sinks != [Sink::Log, Sink::Log];
            let copies = runner == Some(index) && is_hidden && !place.is_copied && !counts_stages;
            self.found.is_selective |= runner == Some(index) && is_hidden && place.is_copied;
            if is_hidden && !copies && !self.names_a_runner && stage.is_wrapper() {
                self.found.reads_output = true;
                self.found.is_selective = true;
            }
            // `grep -v` fails when it drops every line, which says nothing of the stage before it.
            let is_grep = index < last
                && index > first
                && stage.program().ends_with("grep")
                && stage.role() == StageRole::Filter;
            let reports = first < last && index >= first && !is_grep;
            let drains =
                index > 0 && (is_copied_upstream || (reports && stage.program() == "head"));
            let repeats_log =
                sinks[0] == Sink::Log && (self.reads_file(stage) || is_copied_upstream);
            let mut wrappers = Vec::from_iter(reports.then_some(REPORTING));
            let drained = format!(r#" ); s=$?; {DRAIN}; exit "$s" )"#);
            wrappers.extend(drains.then_some(["( set +e; ( ", &*drained]));
            wrappers.extend(repeats_log.then_some(["{ ", "; } >/dev/null"]));
            for [opening, _] in &wrappers {
                self.insert(stage.span.start, opening);
            }
            place.is_copied |= copies;
            let mut place = place;
            place.is_tested |= index < first;
            if copies {
                self.copy_to_log(stage, &sinks, place);
            } else {
                self.command(stage, place);
            }
            for [_, closing] in wrappers.iter().rev() {
                self.insert(stage.span.end, closing);
            }
            is_copied_upstream |= copies && sinks.contains(&Sink::Pipe);
        }
        if first < last {
            self.insert(stages[last].span.end, COLLECTING[1]);
        }
    }

    /// Whether the command reads a file of a runner's output, which the log has already.
    fn reads_file(&mut self, command: &Command) -> bool {
        let words = command.call().iter().map(|word| &word.text);
        let inputs = command.redirects.iter().filter(|it| it.operator == "<");
        let mut named = words.chain(inputs.map(|it| &it.target));
        let reads = named.any(|name| self.output_files.contains(name));
        let is_judge = command.role() != StageRole::Filter && command.program() != "rm";
        self.found.reads_output |= reads && is_judge;
        reads
    }

    /// The guard reads a runner's output from the log, wherever the command sends it.
    fn copy_to_log(&mut self, runner: &Command, [output, errors]: &[Sink; 2], place: Surroundings) {
        let redirect = runner.redirects.first();
        let end = redirect.map_or(runner.span.end, |it| it.start);
        if runner.words.last().is_some_and(|word| word.span.end > end) {
            self.found.is_selective = true;
            return self.command(runner, place);
        }
        let is_null = |sink: &Sink| *sink == Sink::File("/dev/null".into());
        for sink in [output, errors] {
            if let Sink::File(file) = sink
                && !is_null(sink)
            {
                self.output_files.push(file.clone());
            }
        }
        let errors = match errors {
            _ if errors == output => " 2>&1",
            _ if is_null(errors) => " 2>&7",
            _ => "",
        };
        let copy = if *output == Sink::Log {
            ""
        } else {
            COPY_TO_LOG
        };
        self.copies = true;
        let opening = format!("{{ {}{}{{ ", COLLECTING[0], REPORTING[0]);
        self.insert(runner.span.start, &opening);
        self.command(runner, place);
        let closing = format!("; }}{errors}{}{copy}{}; }} ", REPORTING[1], COLLECTING[1]);
        self.insert(end, &closing);
    }

    fn command(&mut self, command: &Command, place: Surroundings) {
        let in_subshell = Surroundings {
            has_fallback: false,
            is_in_function: false,
            ..place
        };
        self.note_words(command);
        if let Some(word) = command.inner_script()
            && let Some(statements) = syntax::parse(&word.text)
        {
            let is_eval = command.program() == "eval";
            let place = if is_eval { place } else { in_subshell };
            let inner = self.nested(&word.text, &statements, place);
            self.edits
                .push((word.span.clone(), text::shell_word(&inner)));
        } else if let Some((script, true)) = command.here_script(self.source)
            && let Some(statements) = syntax::parse(&script)
            && let Some(last) = command.words.last()
        {
            let inner = self.nested(&script, &statements, in_subshell);
            self.insert(last.span.end, &format!(" -c {}", text::shell_word(&inner)));
        } else if !place.is_tested {
            self.substitutions(command);
        }
        for block in &command.blocks {
            let place = match block.kind {
                BlockKind::Plain | BlockKind::Loop => place,
                BlockKind::Condition => Surroundings {
                    is_tested: true,
                    ..place
                },
                BlockKind::Subshell => in_subshell,
                BlockKind::Function => Surroundings {
                    is_in_function: true,
                    ..Surroundings::default()
                },
            };
            self.statements(&block.statements, place, block.kind == BlockKind::Loop);
        }
    }

    /// The strict form of a script that stands inside a word.
    fn nested(&mut self, source: &str, statements: &[Statement], place: Surroundings) -> String {
        let mut inner = Rewriter {
            source,
            names_a_runner: self.names_a_runner,
            found: std::mem::take(&mut self.found),
            ..Rewriter::default()
        };
        inner.statements(statements, place, false);
        let text = inner.apply();
        self.copies |= inner.copies;
        self.found = inner.found;
        text
    }

    /// Tests that fail in a `$(...)` fail a command which only stores or prints their output.
    fn substitutions(&mut self, command: &Command) {
        let drops_status = matches!(
            command.program(),
            "echo" | "printf" | "export" | "local" | "readonly" | "declare"
        );
        if !command.blocks.is_empty() || !(drops_status || command.call().is_empty()) {
            return;
        }
        let mut edits = Vec::new();
        for word in &command.words {
            let mut from = word.span.start;
            for expansion in &word.expansions {
                let Some(offset) = self.source[from..word.span.end].find(expansion.as_str()) else {
                    continue;
                };
                let span = from + offset..from + offset + expansion.len();
                from = span.end;
                if let Some(source) = expansion
                    .strip_prefix("$(")
                    .and_then(|it| it.strip_suffix(')'))
                    && !source.starts_with('(')
                    && let Some(statements) = syntax::parse(source)
                    && programs::run_tests(&statements)
                {
                    // The output is the substitution's value, so none of it may be diverted.
                    let place = Surroundings {
                        is_copied: true,
                        ..Surroundings::default()
                    };
                    let inner = self.nested(source, &statements, place);
                    let note = if drops_status {
                        format!(" || : >{FAILURE_NOTE}")
                    } else {
                        String::new()
                    };
                    edits.push((span, format!("$( ( {inner}\n){note} )")));
                }
            }
        }
        if drops_status && !edits.is_empty() {
            self.insert(command.span.start, "{ ");
            let closing = format!(" && ! rm {FAILURE_NOTE} 2>/dev/null; }}");
            self.insert(command.span.end, &closing);
        }
        self.edits.extend(edits);
    }

    fn note_words(&mut self, command: &Command) {
        if let ("set", [_, options, ..]) = (command.program(), command.call())
            && options.text.contains('e')
        {
            self.is_lenient = options.text.starts_with('+');
        }
        let is_substitution = |text: &str| {
            pattern!(r"`|\$\(").is_match(&pattern!(r"\$\((nproc|pwd)\)").replace_all(text, ""))
        };

        let hides_a_runner = |text: &String| {
            let words: Vec<&str> = text.trim_matches(['$', '(', ')', '`']).split(' ').collect();
            is_substitution(text) && (!self.names_a_runner || runners::is_test_run(&words))
        };
        if command.expansions().any(hides_a_runner) {
            self.found.reads_output = true;
            self.found.is_selective = true;
        }
        if command.blocks.is_empty() && command.runs_tests() {
            let mut arguments = command.call().iter().flat_map(|word| &word.expansions);
            let computes_its_tests =
                is_substitution(self.source) && arguments.any(|it| !it.contains("nproc"));
            self.found.is_selective |= computes_its_tests || command.program() == "xargs";
        }
    }
}

/// The first stage of a pipeline whose failure is the pipeline's.
fn first_that_counts(stages: &[Command]) -> usize {
    let passes_output_on = |index: &usize| match stages[*index].role() {
        StageRole::Filter => true,
        // In `pytest | grep FAILED | tail`, the shell never looks at the status of `grep`.
        StageRole::Judge => {
            *index + 1 < stages.len()
                && stages[*index].selects_lines()
                && stages[..*index].iter().any(Command::runs_tests)
        }
        StageRole::Unknown => stages[..*index].iter().any(Command::runs_tests),
    };
    let filters = (1..stages.len()).rev().take_while(passes_output_on);
    stages.len() - 1 - filters.count()
}

/// The simple command that runs first, or the head of a `for` or a `case`.
fn first_command(statement: &Statement) -> &Command {
    let command = &statement.pipelines[0].stages[0];
    let inner = command.blocks.first().and_then(|it| it.statements.first());
    match inner {
        Some(inner) if command.words.is_empty() => first_command(inner),
        _ => command,
    }
}

/// Whether the statement does more with `$?` than print it.
fn reads_status(statement: &Statement) -> bool {
    let command = first_command(statement);
    let only_prints = matches!(command.program(), "echo" | "printf")
        && command.sinks(statement.pipelines[0].stages.len() > 1)[0] == Sink::Log;
    let status = pattern!(r"\$\{?(\?|PIPESTATUS)");
    !only_prints && command.expansions().any(|it| status.is_match(it))
}

/// `test $? -ne 0`, in its usual spellings.
fn wants_failure(statement: &Statement) -> bool {
    let [Pipeline { stages, .. }] = &statement.pipelines[..] else {
        return false;
    };
    let words: Vec<&str> = stages[0].call().iter().map(|word| &*word.text).collect();
    match words[..] {
        ["test" | "[", "$?", "-ne" | "!=" | "-gt", "0", ..] => true,
        ["test" | "[", "$?", "-eq" | "=" | "==", code, ..] => code != "0",
        _ => false,
    }
}

/// Such as `[ -e ready ] && break`, which is an `if`, and has not failed when its condition is false.
fn is_conditional(statement: &Statement) -> bool {
    match &statement.pipelines[..] {
        [only] => ends_in(only, is_conditional),
        [.., last] => !last.is_fallback && only_jumps_or_assigns(last),
        [] => false,
    }
}

fn only_jumps_or_assigns(pipeline: &Pipeline) -> bool {
    let command = &pipeline.stages[0];
    if !command.blocks.is_empty() {
        return ends_in(pipeline, |last| {
            last.pipelines.iter().all(only_jumps_or_assigns)
        });
    }
    let runs_a_program = command.expansions().any(|it| it.contains(['(', '`']));
    let only_assigns = command.call().is_empty() && !runs_a_program;
    only_assigns || matches!(command.program(), "break" | "continue" | "exit" | "return")
}

/// Whether the pipeline is a compound command whose every branch ends in a statement that `is_such`
/// accepts.
fn ends_in(pipeline: &Pipeline, is_such: fn(&Statement) -> bool) -> bool {
    let [command] = &pipeline.stages[..] else {
        return false;
    };
    let mut branches = (command.blocks.iter()).filter(|it| it.kind != BlockKind::Condition);
    !command.blocks.is_empty()
        && branches
            .all(|it| it.kind != BlockKind::Subshell && it.statements.last().is_some_and(is_such))
}
