//! Breaking tests on purpose, to see whether a check still depends on them.
//!
//! A check that was red may now pass and print nothing. Either its wrapper prints the runner's output
//! only on failure, or it ignores the tests, and then it passes with them broken too.

use anyhow::Result;
use repo::git::{self, Entry, Oid};

use crate::changes::TestChanges;
use crate::guard_run::{GuardRun, TestRun};
use crate::losses::Loss;
use crate::{language, paths};

const UNPARSABLE: &str = ")( broken on purpose, to see whether the check notices\n";
const MOST_NAMES: usize = 50;

impl GuardRun<'_> {
    /// The tests that were red on the tip, if the check passes even with their files broken.
    pub(crate) fn ignored_red_tests(&self, tip: &TestRun) -> Result<Vec<Loss>> {
        let red: Vec<_> = tip.results.failures().take(MOST_NAMES).collect();
        let after = &self.run.results;
        if tip.passed || red.is_empty() || after.ran.is_some() || !after.tests.is_empty() {
            return Ok(Vec::new());
        }
        let names = red.iter().map(|(_, test)| test.stem());
        let Some(broken) = self.changes.with_broken_tests(names)? else {
            return Ok(Vec::new());
        };
        let run = self.check_runner.confirmed_on_tree(broken)?;
        if !run.is_some_and(|run| run.passed) {
            return Ok(Vec::new());
        }
        let what = "was red, and the check no longer heeds it";
        let lost = red.iter().map(|(id, test)| Loss::of(id, test.stem(), what));
        Ok(lost.collect())
    }
}

impl TestChanges<'_> {
    /// The work, with each file of tests that holds one of `names` made to fail. `None` if there is none.
    fn with_broken_tests<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<Option<Oid>> {
        let search = self.repo.git().args(["grep", "-l", "-z", "-F", "-I"]);
        let search = search.args(names.flat_map(|name| ["-e", name]));
        let found = search.ids([self.work]).output()?.stdout;
        let prefix = format!("{}:", self.work);
        let mut edits = Vec::new();
        for record in git::records(&found) {
            let path = git::path(record.strip_prefix(prefix.as_bytes()).unwrap_or(record));
            let Some(entry) = self.repo.objects.entry(self.work, &path)? else {
                continue;
            };
            let name = path.to_string_lossy();
            let text = match language::inline_tests(&name) {
                Some(inline) => self.text(Some(entry))? + inline.breaker,
                None if paths::is_test(&name) => UNPARSABLE.to_owned(),
                None => continue,
            };
            let id = self.repo.store_blob(text)?;
            edits.push((path, Entry { id, ..entry }));
        }
        let entries = (edits.iter()).map(|(path, entry)| (path.as_path(), Some(*entry)));
        (!edits.is_empty())
            .then(|| self.repo.edit_tree(Some(self.work), entries))
            .transpose()
    }
}
