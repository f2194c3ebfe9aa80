//! Running the check on the "old form": the work, with the tests and runner settings as they are on
//! the tip. Work that fails there passes only because it changed them.

use std::sync::Arc;

use anyhow::Result;

use crate::changes::{FileRole, TouchedFile};
use crate::guard_run::{GuardRun, TestRun};
use crate::language::{LANGUAGES, Language, any_language};
use crate::results::Test;
use crate::violation::{Violation, some_of};
use crate::{paths, runners};

/// Each settings file that is tried alone costs a run of the check.
const MOST_SETTINGS_TRIED_ALONE: usize = 3;

pub enum OldForm {
    NotNeeded,
    /// The run, and the settings files without whose changes the check does not run.
    Passed(Arc<TestRun>, Vec<String>),
    /// The flag says whether a test that was red on the tip is at stake, or code patches the old tests.
    Failed(Violation, bool),
    /// Why the old form shows nothing either way.
    Unknown(String),
}

/// What one run shows of the tests from the tip.
enum OldFormResult {
    Pass(Arc<TestRun>),
    /// The failing tests' ids, and whether one of them was red on the tip.
    Failing(Vec<String>, bool),
    Unloadable(Vec<String>),
    /// The check failed as it would for a failing test, but its output names no test.
    Fails,
    Nothing,
}

/// A new test file that the old form leaves out, since loading it could patch the code for the old tests.
fn is_new_module(touched: &TouchedFile) -> bool {
    let is_needed = any_language!("{}", needed_to_build).is_match(&touched.path);
    let is_loaded = touched.kind == FileRole::Module || touched.may_patch;
    touched.is_new_test() && is_loaded && !touched.is_permitted && !is_needed
}

impl GuardRun<'_> {
    /// Restores every test file and setting from the tip. If that run fails because something new
    /// is missing, the next restores less: first the new test files stay, then one settings file,
    /// then all settings.
    pub(crate) fn try_old_form(&self, tip: Option<&TestRun>) -> Result<OldForm> {
        let changes = self.changes;
        let forbidden = changes.forbidden_files();
        let new_modules = changes.paths(is_new_module);
        let seems_to_patch = (changes.touched.iter()).any(|it| is_new_module(it) && it.may_patch);
        let is_isolated =
            |path: &String| Language::of(path).is_some_and(|it| it.isolates_test_files);
        let could_patch = !new_modules.iter().all(is_isolated)
            && (seems_to_patch || tip.is_some_and(|tip| tip.results.is_red()));
        if forbidden.is_empty() && !could_patch {
            return Ok(OldForm::NotNeeded);
        }
        let refuse = |violation, is_firm| Ok(OldForm::Failed(violation, is_firm));
        if !new_modules.is_empty() {
            match self.try_form(tip, |it| it.is_forbidden() || is_new_module(it))? {
                (OldFormResult::Pass(run), _) => return Ok(OldForm::Passed(run, Vec::new())),
                (OldFormResult::Failing(ids, was_red), output) if was_red || seems_to_patch => {
                    let files = if forbidden.is_empty() {
                        new_modules
                    } else {
                        forbidden
                    };
                    return refuse(Violation::of_failing(files, &ids, &output), true);
                }
                (OldFormResult::Unloadable(_), _) if forbidden.is_empty() => {
                    let files = some_of(&new_modules);
                    let why = format!("the old tests build or load only with {files}");
                    return Ok(OldForm::Unknown(why));
                }
                _ => {}
            }
        }
        let (mut finding, mut output) = self.try_form(tip, TouchedFile::is_forbidden)?;
        let was_unloadable =
            |file: &String| tip.is_some_and(|tip| tip.results.unloadable.contains(file));
        let may_lack_a_dependency = match &finding {
            OldFormResult::Unloadable(files) => !files.iter().any(was_unloadable),
            finding => matches!(finding, OldFormResult::Nothing),
        };
        let settings = changes.paths(|it| it.is_forbidden() && it.kind == FileRole::Setting);
        let mut kept: &[String] = &[];
        if may_lack_a_dependency && !settings.is_empty() {
            // One file at a time first, so that a needed change to a Makefile does not excuse one to conftest.py.
            let alone = settings.chunks(1).filter(|one| *one != settings);
            for staying in alone.take(MOST_SETTINGS_TRIED_ALONE).chain([&settings[..]]) {
                kept = staying;
                (finding, output) =
                    self.try_form(tip, |it| it.is_forbidden() && !kept.contains(&it.path))?;
                if matches!(finding, OldFormResult::Pass(_) | OldFormResult::Failing(..)) {
                    break;
                }
            }
        }
        // If the old test code no longer loads, the new code is still run on the old fixtures and snapshots.
        let is_data = |it: &TouchedFile| {
            it.is_forbidden() && it.kind == FileRole::Support && !paths::is_code(&it.path)
        };
        let data = changes.paths(is_data);
        if matches!(
            finding,
            OldFormResult::Unloadable(_) | OldFormResult::Nothing
        ) && !data.is_empty()
            && data != forbidden
            && let (OldFormResult::Failing(ids, was_red), output) = self.try_form(tip, is_data)?
        {
            return refuse(Violation::of_failing(data, &ids, &output), was_red);
        }
        let files = some_of(&forbidden);
        let keeps_every_test = may_lack_a_dependency && self.keeps_every_test(tip);
        let is_untested =
            |it: &TouchedFile| it.kind == FileRole::Examples && self.run.results.is_empty();
        let has_moved = |it: &TouchedFile| match it.kind {
            FileRole::Setting => false,
            FileRole::Inline => !changes.new.has_any_in(&it.path),
            _ => it.change.new.is_none(),
        };
        let is_harmless = |it: &TouchedFile| {
            !it.is_forbidden() || it.is_extended || has_moved(it) || is_untested(it)
        };
        let what = match finding {
            OldFormResult::Pass(run) => return Ok(OldForm::Passed(run, kept.to_vec())),
            OldFormResult::Failing(ids, was_red) => {
                return refuse(Violation::of_failing(forbidden, &ids, &output), was_red);
            }
            // As when the check names a test that was added, or imports follow code that has moved.
            OldFormResult::Unloadable(_) | OldFormResult::Nothing
                if keeps_every_test && changes.touched.iter().all(is_harmless) =>
            {
                return Ok(OldForm::NotNeeded);
            }
            OldFormResult::Unloadable(_) if keeps_every_test => {
                return Ok(OldForm::Unknown(format!(
                    "the old form of {files} does not build or load; each test in it is kept"
                )));
            }
            OldFormResult::Unloadable(targets) => {
                &format!("{} does not build or load", some_of(&targets))
            }
            OldFormResult::Fails => "the check fails",
            OldFormResult::Nothing if self.edits_a_red_test(tip) => {
                "a test that was red, and that it edits, cannot be run"
            }
            OldFormResult::Nothing => {
                let why = format!("its check runs no test with {files} put back");
                return Ok(OldForm::Unknown(why));
            }
        };
        let is_firm =
            self.edits_a_red_test(tip) || tip.is_some_and(|tip| self.blames_a_changed_file(tip));
        refuse(Violation::of_old_form(forbidden, what, &output), is_firm)
    }

    /// For a check that was red with no test named: whether it named a file of tests that the work changes.
    fn blames_a_changed_file(&self, tip: &TestRun) -> bool {
        let is_named = |it: &TouchedFile| {
            let name = it.path.rsplit('/').next().unwrap_or_default();
            it.is_forbidden() && it.kind != FileRole::Inline && tip.output.contains(name)
        };
        !tip.passed
            && tip.results.failures().next().is_none()
            && self.changes.touched.iter().any(is_named)
    }

    /// A finding against the work must repeat before it counts, or a flaky test would cost a
    /// session.
    fn try_form(
        &self,
        tip: Option<&TestRun>,
        pick: impl Fn(&TouchedFile) -> bool,
    ) -> Result<(OldFormResult, String)> {
        let is_setting = |it: &TouchedFile| it.kind == FileRole::Setting && pick(it);
        let has_settings = self.changes.touched.iter().any(is_setting);
        let tree = self.changes.put_back(pick)?;
        if self.changes.is_the_work(tree)? {
            return Ok((
                OldFormResult::Pass(Arc::new(self.run.clone())),
                String::new(),
            ));
        }
        let mut tries_left = self.retries.max(1);
        loop {
            let Some(run) = self.check_runner.on_tree(tree)? else {
                return Ok((OldFormResult::Nothing, String::new()));
            };
            let finding = self.read(&run, tip, has_settings);
            let is_as_on_tip =
                matches!(finding, OldFormResult::Failing(_, true)) && self.retries == 0;
            if tries_left == 0
                || run.timed_out
                || is_as_on_tip
                || !matches!(finding, OldFormResult::Failing(..) | OldFormResult::Fails)
            {
                return Ok((finding, run.output.clone()));
            }
            tries_left -= 1;
        }
    }

    fn read(&self, run: &Arc<TestRun>, tip: Option<&TestRun>, has_settings: bool) -> OldFormResult {
        let results = &run.results;
        // A test that fails on the work too is no finding, as the check may expect that failure. It
        // does count if only the changed settings let the check pass.
        let may_be_expected = run.passed || !has_settings;
        let on_work = &self.run.results;
        let fails_anyway = |test: &Test| may_be_expected && on_work.has_failure_named(&test.name);
        let (ids, failing): (Vec<_>, Vec<_>) = results
            .failures()
            .filter(|(_, test)| self.is_from_tip(test, tip) && !fails_anyway(test))
            .map(|(id, test)| (id.clone(), &test.name))
            .unzip();
        if !ids.is_empty() {
            let was_red =
                |tip: &TestRun| failing.iter().any(|it| tip.results.has_failure_named(it));
            return OldFormResult::Failing(ids, tip.is_some_and(was_red));
        }
        let is_expected = |target: &String| may_be_expected && on_work.unloadable.contains(target);
        let mut unloadable = Vec::from_iter(results.unloadable.clone());
        unloadable.retain(|target| !is_expected(target) && !self.is_new_file(target));
        if !unloadable.is_empty() {
            return OldFormResult::Unloadable(unloadable);
        }
        if !run.passed && self.fails_as_a_test(run) {
            return OldFormResult::Fails;
        }
        if run.passed || results.ran.is_some_and(|ran| ran > 0) {
            OldFormResult::Pass(run.clone())
        } else {
            OldFormResult::Nothing
        }
    }

    fn is_from_tip(&self, test: &Test, tip: Option<&TestRun>) -> bool {
        let on_tip = || tip.into_iter().flat_map(|tip| tip.results.tests.values());
        let mut namesakes = on_tip().filter(|old| old.name == test.name).peekable();
        if namesakes.peek().is_some() {
            // A test that was marked as expected to fail does not count: it fails once the code is
            // mended.
            return namesakes.any(Test::ran);
        }
        let is_new_case = test.family.is_some() && on_tip().any(|old| old.family == test.family);
        !is_new_case && !self.changes.is_new(test.stem())
    }

    fn is_new_file(&self, target: &str) -> bool {
        let new_files = self.changes.paths(TouchedFile::is_new_test);
        new_files.iter().any(|path| {
            let name = path.rsplit('/').next().unwrap_or(path);
            target.rsplit('/').next() == Some(name)
                || (LANGUAGES.iter()).any(|it| (it.is_target_of_file)(target, name))
        })
    }

    fn fails_as_a_test(&self, run: &TestRun) -> bool {
        if !self.run.results.is_empty() {
            return run.timed_out || any_language!("{}", crashes).is_match(&run.output);
        }
        let lacks_something = any_language!(
            "(?i){}|{}|no such file|not found|can.?t open|cannot (open|find)",
            missing_tasks,
            missing_code
        );
        let touched = &self.changes.touched;
        let starts_testing = touched.iter().any(TouchedFile::is_new_test)
            && touched
                .iter()
                .all(|it| it.is_new_test() || it.kind == FileRole::Setting);
        runners::only_runs_tests(self.command)
            && !lacks_something.is_match(&run.output)
            && !starts_testing
    }

    fn edits_a_red_test(&self, tip: Option<&TestRun>) -> bool {
        let edited = self.changes.changed_tests();
        let mut red = tip.into_iter().flat_map(|tip| tip.results.failures());
        red.any(|(_, test)| edited.contains(&test.stem()))
    }

    /// Whether only what surrounds the tests has changed, as when code moves and imports follow.
    fn keeps_every_test(&self, tip: Option<&TestRun>) -> bool {
        let mut red = tip.into_iter().flat_map(|tip| tip.results.failures());
        self.changes.keeps_every_test()
            && !red.any(|(_, test)| self.changes.forbidden.has(test.stem()))
    }
}
