//! Tests that an earlier unit edited without permission. Later work must pass their old form too.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use checkpoints::journal::EditedFile;
use repo::git::{Entry, Oid};

use crate::changes::{FileRole, TestChanges, TestRules};
use crate::declared::DeclaredTests;
use crate::guard_run::{GuardRun, TestRun};
use crate::language::{self, merge_test_config};
use crate::violation::Violation;
use crate::{extension, paths, runners};

/// Each old form of the same file costs a run of the check.
const MOST_FORMS: usize = 3;

impl TestChanges<'_> {
    /// The files of tests that the work edits without permission.
    pub fn edited_files(&self) -> Vec<EditedFile> {
        let is_test = |kind| {
            matches!(
                kind,
                FileRole::Module | FileRole::Support | FileRole::Inline
            )
        };
        let edited = (self.touched.iter())
            .filter(|it| it.is_forbidden() && is_test(it.kind) && !it.is_extended);
        let with_forms = edited.filter_map(|it| {
            Some(EditedFile {
                path: it.path.clone(),
                was: it.change.old?.id,
                now: it.change.new?.id,
            })
        });
        with_forms.collect()
    }

    /// Has the work judged by the old forms of what earlier units edited, the oldest first.
    pub fn hold(&mut self, earlier: Vec<EditedFile>, rules: TestRules) {
        let is_stored =
            |it: &EditedFile| self.repo.objects.has(it.was) && self.repo.objects.has(it.now);
        self.held = Vec::from_iter(
            earlier
                .into_iter()
                .filter(|it| is_stored(it) && !rules.permit(&it.path)),
        );
    }

    fn blob(&self, id: Oid) -> Result<String> {
        self.text(Some(Entry {
            mode: Entry::FILE,
            id,
        }))
    }

    /// The held files that still have their edited form on the tip, and the tests in them that have
    /// a newer one. Only a permission or an examiner can have made that.
    fn still_held(&self) -> Result<(Vec<&EditedFile>, BTreeSet<String>)> {
        let mut files = Vec::new();
        let mut newer = BTreeSet::new();
        for held in &self.held {
            let path = &held.path;
            let on_tip = self.repo.objects.entry(self.tip, Path::new(path))?;
            let Some(on_tip) = on_tip.filter(|it| it.id != held.was) else {
                continue;
            };
            let latest = self
                .held
                .iter()
                .rfind(|it| it.path == *path)
                .unwrap_or(held);
            let [edited, on_tip] = [self.blob(latest.now)?, self.blob(on_tip.id)?];
            let [then, now] = [&edited, &on_tip].map(|text| DeclaredTests::of(path, text));
            let changed = then
                .names()
                .filter(|name| !then.is_kept_in(name, &now, name));
            newer.extend(changed.map(str::to_owned));
            if then.names().next().is_some() || extension::of_file(path, &edited, &on_tip) {
                files.push(held);
            }
        }
        Ok((files, newer))
    }

    fn with_old_forms(&self, base: Oid, files: &[&EditedFile]) -> Result<Oid> {
        let mut edits = Vec::new();
        for held in files {
            let path = Path::new(&held.path);
            let Some(own) = self.repo.objects.entry(base, path)? else {
                continue;
            };
            let mut id = held.was;
            if language::inline_tests(&held.path).is_some() && !paths::is_test(&held.path) {
                let code = self.text(Some(own))?;
                let merged = merge_test_config(&held.path, &code, &self.blob(id)?);
                id = self.repo.store_blob(merged.unwrap_or(code))?;
            }
            edits.push((path, Some(Entry { id, ..own })));
        }
        self.repo.edit_tree(Some(base), edits)
    }
}

impl GuardRun<'_> {
    pub(crate) fn try_held_forms(&self) -> Result<Option<Violation>> {
        let changes = self.changes;
        if self.run.results.is_empty() && !runners::only_runs_tests(self.command) {
            return Ok(None);
        }
        let (mut left, newer) = changes.still_held()?;
        for _ in 0..MOST_FORMS {
            let mut seen = BTreeSet::new();
            let files = Vec::from_iter(left.extract_if(.., |it| seen.insert(it.path.clone())));
            let tree = changes.with_old_forms(changes.work, &files)?;
            if changes.is_the_work(tree)? {
                continue;
            }
            let failed =
                || Ok::<_, anyhow::Error>(self.check_runner.on_tree(tree)?.filter(|it| !it.passed));
            if failed()?.is_none() {
                continue;
            }
            // What fails in its old form without this work has been overturned before it.
            let control = self
                .check_runner
                .on_tree(changes.with_old_forms(changes.tip, &files)?)?;
            let Some((control, run)) = control.zip(failed()?) else {
                continue;
            };
            let ids = self.broken(&run, &control, &newer);
            let paths = Vec::from_iter(files.iter().map(|it| it.path.clone()));
            if !ids.is_empty() || (run.results.is_empty() && control.passed && newer.is_empty()) {
                let diff = changes.diff(tree, &paths)?;
                return Ok(Some(Violation::of_held(paths, &ids, &run.output, diff)));
            }
        }
        Ok(None)
    }

    fn broken(&self, run: &TestRun, control: &TestRun, newer: &BTreeSet<String>) -> Vec<String> {
        let broken = run.results.failures().filter(|(_, test)| {
            !newer.contains(test.stem())
                && !self.changes.is_new(test.stem())
                && !control.results.has_failure_named(&test.name)
                && !self.run.results.has_failure_named(&test.name)
        });
        broken.map(|(id, _)| id.clone()).collect()
    }
}
