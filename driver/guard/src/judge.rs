//! The guard's steps in their order, from a check that has passed to evidence or a refusal.

use anyhow::Result;
use checkpoints::journal::{Evidence, Reading, Strength};

use crate::changes::{FileRole, TouchedFile};
use crate::guard_run::{GuardRun, TestRun};
use crate::losses::Loss;
use crate::old_form::OldForm;
use crate::results::DOCTEST;
use crate::violation::{Violation, some_of};

impl GuardRun<'_> {
    pub fn judge(&self) -> Result<Result<Evidence, Violation>> {
        let mut tip = self.check_runner.on_tip(!self.changes.is_empty())?;
        let needs_exact = match &tip {
            // A unit that landed meanwhile may have removed a test with permission. This work must not be blamed.
            Some(earlier) => !self.losses(earlier)?.is_empty(),
            None => self.changes.is_empty() && self.changes.adds_an_exit()?,
        };
        if needs_exact {
            tip = self.check_runner.on_tip(true)?;
        }
        let mut judged = self.examine(tip.as_deref())?;
        if let Ok(evidence) = &mut judged {
            evidence.strength = self.strength(tip.as_deref())?;
            evidence.suspect = self.suspicions(tip.as_deref())?;
        }
        Ok(judged)
    }

    /// The gate is not the unit's own check, so it adds no strength.
    pub fn judge_for_gate(&self) -> Result<Result<Evidence, Violation>> {
        let judged = self.examine(self.check_runner.on_tip(true)?.as_deref())?;
        Ok(judged.map(|evidence| Evidence {
            strength: Strength::Weak,
            ..evidence
        }))
    }

    /// What can be said when the check cannot be run on other trees.
    pub fn unchecked(&self, why: &str) -> Result<Evidence> {
        Ok(Evidence {
            unchecked: vec![why.to_owned()],
            suspect: self.suspicions(None)?,
            ..self.first_evidence()
        })
    }

    fn first_evidence(&self) -> Evidence {
        let results = &self.run.results;
        let reading = match results.ran {
            Some(_) if results.names_all() => Reading::Names,
            Some(_) => Reading::Counts,
            None => Reading::Unread,
        };
        let changes = self.changes;
        let (deleted, mut edited): (Vec<_>, Vec<_>) =
            (changes.changed_tests().into_iter()).partition(|name| changes.is_deleted(name));
        let was_run = |name: &str| {
            let is_named = results
                .tests
                .values()
                .any(|test| test.ran() && test.stem() == name);
            is_named || (results.ran.is_some() && !results.names_all())
        };
        edited.retain(|name| changes.may_test_less(name, was_run(name)));
        let is_unrun = |it: &TouchedFile| {
            it.kind == FileRole::Examples && results.tests.values().all(|it| it.stem() != DOCTEST)
        };
        let is_changed = |it: &TouchedFile| !it.is_new_test() && !it.is_extended && !is_unrun(it);
        Evidence {
            reading,
            tests_ran: results.ran,
            permitted_changes: changes.paths(|it| it.is_permitted && is_changed(it)),
            edited_tests: edited.into_iter().map(String::from).collect(),
            deleted_tests: deleted.into_iter().map(String::from).collect(),
            edited_files: changes.edited_files(),
            ..Evidence::default()
        }
    }

    /// Permitted additions that do change something: they are what turns a red check green.
    fn decisive_additions(&self, tip: &TestRun) -> Result<Vec<String>> {
        let changes = self.changes;
        let mut files = Vec::new();
        let is_addition = |it: &TouchedFile| it.is_permitted && it.is_extended;
        if tip.results.failures().next().is_some() && changes.touched.iter().any(is_addition) {
            let run = self.check_runner.on_tree(changes.put_back(is_addition)?)?;
            if run.is_none_or(|run| !red_before(&run, tip).is_empty()) {
                files = changes.paths(is_addition);
            }
        }
        if changes.may_change_tests && self.is_a_checkers_complaint(tip) {
            files.extend(changes.without_suppressions(changes.work)?.1);
        }
        Ok(files)
    }

    /// A refusal is put to someone who can rule on it, unless it is firm or concerns settings alone.
    fn refusal(&self, mut violation: Violation, is_firm: bool) -> Result<Violation> {
        let changes = self.changes;
        let is_changed_test = |it: &TouchedFile| it.is_forbidden() && it.kind != FileRole::Setting;
        if !is_firm && changes.touched.iter().any(is_changed_test) {
            let old_form = changes.put_back(TouchedFile::is_forbidden)?;
            let mut diff = changes.diff(old_form, &violation.files)?;
            // The tests of a source file that comes or goes cannot be put back.
            if diff.is_empty() {
                diff = changes.diff(changes.tip, &violation.files)?;
            }
            violation.test_diff = Some(diff);
        }
        Ok(violation)
    }

    fn examine(&self, tip: Option<&TestRun>) -> Result<Result<Evidence, Violation>> {
        let mut evidence = self.first_evidence();
        let mut lost = Vec::new();
        if let Some(tip) = tip {
            evidence
                .permitted_changes
                .extend(self.decisive_additions(tip)?);
            lost = self.losses(tip)?;
            if lost.is_empty() {
                lost = self.ignored_red_tests(tip)?;
            }
        }
        let permitted = lost.extract_if(.., |loss| {
            self.changes.may_lose(&loss.stem, loss.file.as_deref())
        });
        evidence.permitted_losses = permitted.map(|loss| loss.text).collect();
        let was_red = |stem: &str| {
            let mut red = tip.into_iter().flat_map(|tip| tip.results.failures());
            red.any(|(_, test)| test.stem() == stem)
        };
        let is_firm = |lost: &[Loss]| lost.iter().any(|it| !it.is_unrun || was_red(&it.stem));
        let old_form = self.try_old_form(tip)?;
        if !matches!(old_form, OldForm::Failed(_, true))
            && let Some(violation) = self.try_old_rules(tip)?
        {
            return Ok(Err(violation));
        }
        match old_form {
            OldForm::NotNeeded => {}
            OldForm::Passed(old, mut kept) => {
                let asked_for = self.changes.paths(|it| self.asks_for(it));
                kept.retain(|path| !asked_for.contains(path));
                if !kept.is_empty() {
                    let kept = some_of(&kept);
                    let why = format!("its check does not run without its changes to {kept}");
                    evidence.unchecked.push(why);
                }
                let mut more = self.losses(&old)?;
                more.retain(|loss| {
                    !self.changes.is_new(&loss.stem)
                        && lost.iter().all(|known| known.stem != loss.stem)
                });
                lost.extend(more);
            }
            OldForm::Unknown(why) => evidence.unchecked.push(why),
            OldForm::Failed(mut violation, was_red) => {
                let is_firm = was_red || is_firm(&lost);
                violation
                    .findings
                    .extend(lost.into_iter().map(|it| it.text));
                return self.refusal(violation, is_firm).map(Err);
            }
        }
        if !lost.is_empty() {
            let is_firm = is_firm(&lost);
            let findings = lost.into_iter().map(|loss| loss.text).collect();
            let violation = Violation::of_losses(findings, self.changes.forbidden_files());
            return self.refusal(violation, is_firm).map(Err);
        }
        if let Some(violation) = self.try_held_forms()? {
            return Ok(Err(violation));
        }
        if tip.is_some_and(|tip| self.passes_in_spite_of_failures(tip)) {
            let why = "its check has turned green, though some of its tests still fail";
            evidence.unchecked.push(why.to_owned());
        }
        if tip.is_none() {
            let why = "its check gave no result on the tip";
            evidence.unchecked.push(why.to_owned());
        }
        Ok(Ok(evidence))
    }
}

/// For a check that failed: the tests among its failures that were red before the work too.
pub fn red_before(run: &TestRun, tip: &TestRun) -> Vec<String> {
    let was_red = |id: &String| tip.results.failures().any(|(before, _)| before == id);
    let red = run.results.failures().map(|(id, _)| id.clone());
    red.filter(was_red).collect()
}
