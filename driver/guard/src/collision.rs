//! Telling a check that fails for want of the work from one that met something else at its database
//! or port.

use std::path::{Path, PathBuf};

use base::pattern;

use crate::guard_run::TestRun;
use crate::scripts::{commands_of, normal};

/// Whether the output says that something was in use.
pub fn is_suggested_by(output: &str) -> bool {
    pattern!(
        r"(?i)EADDRINUSE|EBUSY|\b(already (in use|allocated|running|exists|locked)|address in use|file exists|is (locked|busy)|being accessed by|deadlock|lock wait|(obtain|acquire|get)\b.{0,30}\block|resource (temporarily unavailable|busy)|duplicate (key|entry)|too many (connections|clients))"
    )
    .is_match(output)
}

/// Whether the work explains why the check fails without it: its tests do not build or load, or it
/// names one of the files that the work adds or deletes.
pub fn is_explained(failed: &TestRun, command: &str, workdir: &Path, files: &[PathBuf]) -> bool {
    let results = &failed.results;
    let lacks_code = !results.unloadable.is_empty() && results.failures().next().is_none();
    let is_one_of_the_files = |word: &String| {
        let path = word.split("::").next().unwrap_or(word);
        normal(&workdir.join(path)).is_some_and(|path| files.contains(&path))
    };
    !is_suggested_by(&failed.output)
        && (lacks_code
            || commands_of(command)
                .iter()
                .flatten()
                .any(is_one_of_the_files))
}

/// Whether the command starts nothing that could use a database, a port or a lock.
fn only_reads_files(command: &str) -> bool {
    let reader = pattern!(
        r"^(test|\[|[ef]?grep|cmp|diff|cat|ls|find|wc|head|tail|sort|sed|awk|jq|git|cd|echo|sleep|true|false)$"
    );
    let is_reader = |words: &Vec<String>| {
        let program = words.iter().find(|word| *word != "!");
        program.is_none_or(|name| reader.is_match(name))
    };
    commands_of(command).iter().all(is_reader)
}

/// Whether a second failure bears the first out. Collisions seldom hit the same tests twice, but
/// two failures that print nothing, as with `flock -n`, cannot be compared.
pub fn repeats(first: &TestRun, second: &TestRun, command: &str) -> bool {
    let failing = |run: &TestRun| Vec::from_iter(run.results.failures().map(|(id, _)| id.clone()));
    !is_suggested_by(&second.output)
        && (!second.output.trim().is_empty() || only_reads_files(command))
        && first.timed_out == second.timed_out
        && failing(first) == failing(second)
}
