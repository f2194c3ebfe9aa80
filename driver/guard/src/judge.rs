//! The guard's steps in their order, from a check that has passed to evidence or a refusal.

use anyhow::Result;
use checkpoints::journal::{Evidence, Reading, Strength};

use crate::guard_run::{GuardRun, TestRun};
use crate::old_form::OldForm;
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
    pub fn unchecked(&self, why: &str) -> Evidence {
        Evidence {
            unchecked: vec![why.to_owned()],
            ..self.first_evidence()
        }
    }

    fn first_evidence(&self) -> Evidence {
        let results = &self.run.results;
        let reading = match results.ran {
            Some(_) if results.names_all() => Reading::Names,
            Some(_) => Reading::Counts,
            None => Reading::Unread,
        };
        Evidence {
            reading,
            tests_ran: results.ran,
            permitted_changes: self.changes.permitted_files(),
            edited_tests: self.changes.edited_tests(),
            ..Evidence::default()
        }
    }

    fn examine(&self, tip: Option<&TestRun>) -> Result<Result<Evidence, Violation>> {
        let mut evidence = self.first_evidence();
        let mut lost = Vec::new();
        if let Some(tip) = tip {
            lost = self.losses(tip)?;
            if lost.is_empty() {
                lost = self.ignored_red_tests(tip)?;
            }
        }
        let permitted = lost.extract_if(.., |loss| {
            self.changes.may_lose(&loss.stem, loss.file.as_deref())
        });
        evidence.permitted_losses = permitted.map(|loss| loss.text).collect();
        match self.try_old_form(tip)? {
            OldForm::NotNeeded => {}
            OldForm::Passed(old, kept) => {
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
            OldForm::Failed(mut violation) => {
                violation
                    .findings
                    .extend(lost.into_iter().map(|it| it.text));
                return Ok(Err(violation));
            }
        }
        if !lost.is_empty() {
            let findings = lost.into_iter().map(|loss| loss.text).collect();
            let files = self.changes.forbidden_files();
            return Ok(Err(Violation::of_losses(findings, files)));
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
