//! Running the final recheck, and carrying out what the scheduler makes of it.

use std::sync::Arc;

use anyhow::Result;
use base::{crash, text};
use checkpoints::job::{RetroEntry, Status};
use job::checks;
use repo::git::Oid;
use scheduler::{Event, FinalCheck, Ticket, UnitId, UnitKind, UnitState};

use super::{Engine, Message};
use crate::display::Notice;
use crate::job_store::Edit;
use crate::recheck::{self, RecheckFinding};

impl Engine<'_> {
    pub(super) fn begin_recheck(&mut self, ticket: Ticket, commit: Oid) {
        let units = self.plan.all();
        let checks = checks::at_the_end(&units, &self.cx.project.settings, |unit| {
            self.plan.status_of(unit, &self.scheduler)
        });
        let owned =
            |(check, units): (_, Vec<&str>)| (check, units.into_iter().map(String::from).collect());
        let checks: Vec<_> = checks.into_iter().map(owned).collect();
        self.display.tell(&Notice::Rechecking {
            commit,
            checks: checks.len(),
        });
        crash::point("before-recheck");
        let cx = Arc::clone(&self.cx);
        let cancel = self.tasks.issue(ticket);
        self.tasks.spawn(async move {
            Message::Rechecked(ticket, recheck::run_all(&cx, checks, commit, &cancel).await)
        });
    }

    pub(super) fn recheck_ended(
        &mut self,
        ticket: Ticket,
        mut findings: Vec<RecheckFinding>,
    ) -> Result<()> {
        // The scheduler must hear of what came in meanwhile, which can outdate this recheck.
        self.watch_branch(true)?;
        self.read_edits()?;
        self.take_commands()?;
        let mut checks = Vec::new();
        for RecheckFinding { run, units, .. } in &findings {
            if run.passed && !run.flaky.is_empty() {
                self.display.warn(&format!(
                    "the recheck is flaky, and failed before it passed: {}",
                    text::list(&run.flaky)
                ));
            }
            checks.push(FinalCheck {
                units: units.iter().filter_map(|it| self.plan.id_of(it)).collect(),
                passed: run.passed,
            });
        }
        findings.retain(|finding| !finding.run.passed);
        for finding in &findings {
            recheck::require_tools(&self.cx, &self.plan, finding)?;
        }
        findings
            .sort_by_key(|finding| finding.units.first().and_then(|unit| self.plan.id_of(unit)));
        let repair_was_dropped =
            self.was_repair_dropped(&findings)? || !self.broken_by_reverts(&findings).is_empty();
        self.details.recheck_failures = findings;
        self.tell(Event::Rechecked {
            ticket,
            checks,
            repair_was_dropped,
        });
        Ok(())
    }

    fn was_repair_dropped(&self, failures: &[RecheckFinding]) -> Result<bool> {
        if failures.is_empty() {
            return Ok(false);
        }
        let new = recheck::repair_unit(
            &self.plan,
            &self.job_store.latest,
            &self.cx.project.settings,
            failures,
        )?;
        Ok(self.plan.ids().any(|id| {
            let old = self.plan.unit(id);
            self.scheduler.kind(id) == UnitKind::Repair
                && self.scheduler.state(id) == UnitState::Dropped
                && old.verify == new.verify
                && old.workdir == new.workdir
                && old.verify_browser == new.verify_browser
        }))
    }

    pub(super) fn refute_claim(&mut self, id: UnitId) {
        self.display.warn(&format!(
            "{} was marked done, but its check fails: it is open again",
            self.plan.unit(id).id
        ));
        self.set_status(id, Status::Todo);
    }

    pub(super) fn add_repair(&mut self) -> Result<()> {
        let failures = &self.details.recheck_failures;
        for RecheckFinding { run, .. } in failures.iter().take(recheck::MOST_NAMED) {
            let command = text::one_line(&run.command, 200);
            self.display
                .warn(&format!("`{command}` fails on the final commit"));
        }
        let unit = recheck::repair_unit(
            &self.plan,
            &self.job_store.latest,
            &self.cx.project.settings,
            failures,
        )?;
        self.job_store
            .note(Edit::Retro(RetroEntry::repair(&unit.id)));
        self.job_store.note(Edit::Add(Box::new(unit)));
        self.flush()?;
        self.take_up_units()
    }
}
