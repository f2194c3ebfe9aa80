//! Making the new code wrong on purpose, to see whether the tests notice.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use repo::git::Entry;

use crate::guard_run::{GuardRun, TestRun};
use crate::language::any_language;
use crate::mutants;
use crate::product::ProductFile;
use crate::results::Test;
use crate::syntax::{Kind, Node};

/// Each costs a run of the check, until one is noticed.
const MOST_MUTANTS: usize = 6;

impl GuardRun<'_> {
    /// Whether a test fails when the work's code is made wrong. True also if it cannot be made so.
    pub fn notices_wrong_code(&self) -> Result<bool> {
        let files = self.changes.product_files()?;
        Ok(self.try_mutants(&files, |_, _| true)?.unwrap_or(true))
    }

    /// Whether a mutant makes a test fail that `counts`. `None` if no mutant could be tested.
    pub(crate) fn try_mutants(
        &self,
        files: &[ProductFile],
        counts: impl Fn(&TestRun, Option<&Test>) -> bool,
    ) -> Result<Option<bool>> {
        let changes = self.changes;
        let tokens = changes.own_tests().into_iter().flat_map(Node::tokens);
        let named: BTreeSet<_> = tokens.map(Node::text).collect();
        let mut edits = Vec::new();
        for file in files {
            let of_file = mutants::edits(&file.new, &file.added).into_iter();
            edits.extend(of_file.enumerate().map(|(turn, edit)| (turn, file, edit)));
        }
        // Functions that the work's tests call come first, and files take turns.
        edits.sort_by_key(|(turn, _, edit)| {
            let mut functions = edit.node.ancestors().filter(|it| it.is(Kind::Function));
            (
                edit.is_last_resort(),
                !functions.any(|it| named.contains(it.name())),
                *turn,
            )
        });
        let mut verdict = None;
        for (_, file, edit) in edits.iter().take(MOST_MUTANTS) {
            let id = changes.repo.store_blob(edit.apply().text)?;
            let entry = file.entry.map(|entry| Entry { id, ..entry });
            let tree =
                (changes.repo).edit_tree(Some(changes.work), [(Path::new(&file.path), entry)])?;
            let Some(run) = self.check_runner.on_mutant(tree)? else {
                continue;
            };
            let mut failing = Vec::from_iter(run.results.failures().map(|(_, test)| Some(test)));
            failing.retain(|test| {
                !test.is_some_and(|it| self.run.results.has_failure_named(&it.name))
            });
            if self.fails_with_no_report(&run) {
                failing.push(None);
            }
            if failing.iter().any(|test| counts(&run, *test)) {
                return Ok(Some(true));
            } else if run.passed || !failing.is_empty() {
                verdict = Some(false);
            }
        }
        Ok(verdict)
    }

    /// For a check whose output names no tests: whether it failed, and not just to build or load.
    pub(crate) fn fails_with_no_report(&self, run: &TestRun) -> bool {
        let is_unbuilt = any_language!("{}|(?i:{})", syntax_errors, missing_code);
        !run.passed
            && !run.timed_out
            && run.results.is_empty()
            && self.run.results.is_empty()
            && !is_unbuilt.is_match(&run.output)
    }
}
