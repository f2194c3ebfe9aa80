//! The guard: a unit cannot pass by weakening the tests that were there.
//!
//! It judges a check that has passed, by running the same check on other trees: the tip, the work
//! with the tip's tests put back, and the tip with the work's tests. Reading source text never
//! refuses work by itself; it explains what those runs show.

mod canary;
pub mod census;
mod changes;
pub mod command;
pub mod expected_failure;
pub mod language;
mod losses;
mod objection;
mod old_form;
mod paths;
mod pattern;
mod runners;
pub mod scripts;
mod shell;
mod source;
mod strength;

use std::sync::Arc;

use anyhow::Result;
pub use census::Census;
pub use changes::{Rules, TestChanges};
use checkpoints::journal::{Evidence, Reading, Strength};
pub use objection::{Objection, some_of};
use old_form::OldForm;
use repo::git::Oid;

/// One run of a check.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub passed: bool,
    pub timed_out: bool,
    /// The end of what it printed.
    pub output: String,
    pub census: Census,
}

/// Runs one check. `None` means that it could not be run there.
pub trait Bench {
    /// On the tip. Unless `exactly`, the commit that the session started from will do.
    fn on_tip(&self, exactly: bool) -> Result<Option<Arc<Run>>>;
    /// On a tree. A stored pass may be the answer, but never a stored failure.
    fn on_tree(&self, tree: Oid) -> Result<Option<Arc<Run>>>;
}

/// A check that has passed on a unit's work.
pub struct Trial<'a> {
    pub bench: &'a dyn Bench,
    pub changes: &'a TestChanges<'a>,
    pub command: &'a str,
    pub run: &'a Run,
    /// How often a failure must repeat before it counts.
    pub retries: u32,
}

impl Trial<'_> {
    pub fn judge(&self) -> Result<Result<Evidence, Objection>> {
        let mut tip = self.bench.on_tip(!self.changes.is_empty())?;
        let needs_exact = match &tip {
            // Those that landed meanwhile may have had permission to remove a test.
            Some(earlier) => !self.losses(earlier)?.is_empty(),
            None => self.changes.is_empty() && self.changes.adds_an_exit()?,
        };
        if needs_exact {
            tip = self.bench.on_tip(true)?;
        }
        Ok(match self.examine(tip.as_deref())? {
            Ok(evidence) => Ok(Evidence {
                strength: self.strength(tip.as_deref())?,
                ..evidence
            }),
            objection => objection,
        })
    }

    /// The gate is not the unit's own check, so it adds no strength.
    pub fn judge_for_gate(&self) -> Result<Result<Evidence, Objection>> {
        let judged = self.examine(self.bench.on_tip(true)?.as_deref())?;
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
        let census = &self.run.census;
        let reading = match census.ran {
            Some(_) if census.names_all() => Reading::Names,
            Some(_) => Reading::Counts,
            None => Reading::Unread,
        };
        Evidence {
            census: reading,
            tests_ran: census.ran,
            permitted_changes: self.changes.permitted_files(),
            edited_tests: self.changes.edited_tests(),
            ..Evidence::default()
        }
    }

    fn examine(&self, tip: Option<&Run>) -> Result<Result<Evidence, Objection>> {
        let mut evidence = self.first_evidence();
        let mut lost = tip
            .map(|tip| self.losses(tip))
            .transpose()?
            .unwrap_or_default();
        if let Some(tip) = tip.filter(|_| lost.is_empty()) {
            lost = self.unheeded(tip)?;
        }
        let permitted = lost.extract_if(.., |loss| {
            self.changes.may_lose(&loss.stem, loss.file.as_deref())
        });
        evidence.permitted_losses = permitted.map(|loss| loss.to_string()).collect();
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
            OldForm::Failed(objection) => return Ok(Err(objection.with_losses(&lost))),
        }
        if !lost.is_empty() {
            return Ok(Err(Objection::of_losses(
                &lost,
                self.changes.forbidden_files(),
            )));
        }
        if tip.is_some_and(|tip| self.passes_in_spite_of_failures(tip)) {
            let why = "its check has turned green, though some of its tests still fail";
            evidence.unchecked.push(why.to_owned());
        }
        if tip.is_none() {
            evidence
                .unchecked
                .push("its check gave no result on the tip".to_owned());
        }
        Ok(Ok(evidence))
    }
}

/// For a check that failed: the tests among its failures that were red before the work too.
pub fn red_before(run: &Run, tip: &Run) -> Vec<String> {
    let was_red = |id: &&String| tip.census.failures().any(|(before, _)| before == *id);
    run.census
        .failures()
        .map(|(id, _)| id)
        .filter(was_red)
        .cloned()
        .collect()
}
