//! Running the check under the rules as they were: with the settings of its tools put back, and without
//! the suppressions that the work added. The tests stay as the work has them.

use anyhow::Result;
use base::pattern;
use repo::git::{Entry, Oid};

use crate::changes::{FileRole, TestChanges, TouchedFile};
use crate::guard_run::{GuardRun, TestRun};
use crate::language::any_language;
use crate::scripts::commands_of;
use crate::violation::Violation;
use crate::{paths, suppressions};

impl GuardRun<'_> {
    /// A suppression is ordinary code, unless it is what turns a red check green.
    pub(crate) fn try_old_rules(&self, tip: Option<&TestRun>) -> Result<Option<Violation>> {
        let changes = self.changes;
        let is_rule = |it: &TouchedFile| {
            it.kind == FileRole::Setting && it.is_forbidden() && !self.asks_for(it)
        };
        let mut files = changes.paths(is_rule);
        let mut tree = changes.put_back(is_rule)?;
        let mut has_suppressions = false;
        if tip.is_some_and(|tip| !tip.passed) && !changes.may_change_tests {
            let silenced;
            (tree, silenced) = changes.without_suppressions(tree)?;
            has_suppressions = silenced.iter().any(|path| paths::is_code(path));
            files.extend(silenced);
        }
        if changes.is_the_work(tree)? {
            return Ok(None);
        }
        let lacks_something = any_language!(
            r"(?i){}|no such file|(command|:) not found|no module named|(find|read|open|load)\b.{{0,40}}config",
            missing_tasks
        );
        let mut output = String::new();
        // A finding against the work must repeat. Failing tests are for the old form to judge.
        for _ in 0..=self.retries.max(1) {
            let run = self.check_runner.on_tree(tree)?;
            let Some(run) =
                run.filter(|run| !run.passed && !run.timed_out && !run.results.is_red())
            else {
                return Ok(None);
            };
            let is_complaint = has_suppressions || self.is_a_checkers_complaint(&run);
            if !is_complaint || lacks_something.is_match(&run.output) {
                return Ok(None);
            }
            output.clone_from(&run.output);
        }
        Ok(Some(Violation::of_old_rules(
            files,
            has_suppressions,
            &output,
        )))
    }

    /// Whether a check has failed on the word of a linter, a type checker or a coverage tool.
    pub(crate) fn is_a_checkers_complaint(&self, run: &TestRun) -> bool {
        let checkers = any_language!(r"(?i)\b({}|lint|coverage)\b", checkers);
        let names_a_line = pattern!(r"(?m)^(\s*--> )?[\w.][\w./-]*\.\w+[:(]\d+");
        let is_unbuilt = any_language!("(?i){}", missing_code).is_match(&run.output);
        !run.passed
            && !run.results.is_red()
            && (checkers.is_match(self.command)
                || checkers.is_match(&run.output)
                || (names_a_line.is_match(&run.output) && !is_unbuilt))
    }

    /// Whether the check looks for the file or into it, so that changing it is the unit's task.
    pub(crate) fn asks_for(&self, setting: &TouchedFile) -> bool {
        let name = setting.path.rsplit('/').next().unwrap_or_default();
        let reads = pattern!(r"^(test|\[|[ef]?grep|cat|diff|cmp|jq)$");
        commands_of(self.command).iter().any(|words| {
            words.iter().any(|word| word.ends_with(name))
                && (setting.change.old.is_none()
                    || words.iter().take(2).any(|it| reads.is_match(it)))
        })
    }
}

impl TestChanges<'_> {
    /// `tree` without what the work added to silence a tool, and the files that had any.
    pub(crate) fn without_suppressions(&self, tree: Oid) -> Result<(Oid, Vec<String>)> {
        let objects = &self.repo.objects;
        let mut texts = Vec::new();
        let mut moved = Vec::new();
        let mut edits = Vec::new();
        for change in objects.changes(self.tip, tree)? {
            let path = change.path.to_string_lossy();
            // Some linters skip what git ignores.
            if pattern!(r"(^|/)\.(git)?ignore$").is_match(&path) {
                edits.push((change.path, change.old));
            } else if paths::is_code(&path) {
                let old = self.text(change.old)?;
                let new = self.text(change.new)?;
                let removed = suppressions::added(&new, &old);
                moved.extend(removed.iter().map(|it| it.as_str().trim().to_owned()));
                texts.push((change, old, new));
            }
        }
        for (change, old, new) in texts {
            let text = suppressions::take_out(&old, &new, &mut moved);
            if let Some(entry) = change.new.filter(|_| text != new) {
                let id = self.repo.store_blob(text)?;
                edits.push((change.path, Some(Entry { id, ..entry })));
            }
        }
        let files = edits
            .iter()
            .map(|(path, _)| path.to_string_lossy().into_owned());
        let entries = edits.iter().map(|(path, entry)| (path.as_path(), *entry));
        Ok((self.repo.edit_tree(Some(tree), entries)?, files.collect()))
    }
}
