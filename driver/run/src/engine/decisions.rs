//! Reverts and syncs in a run, and the reverts that people make with git meanwhile.

use std::sync::Arc;

use anyhow::Result;
use base::exit::Refusal;
use base::{clock, text};
use checkpoints::decision::{Action, Decision};
use checkpoints::job::{Status, Unit};
use checkpoints::journal::{Durability, FailureKind, KeptWork, Outcome, Session, Stage, Step};
use job::decisions::{self, merge, reverted, undone};
use job::remarks;
use job::steps::UnitHistory;
use repo::git::{Merged, Oid};
use scheduler::{Event, SessionStart};
use work::Assignment;

use super::Engine;
use crate::recheck::RecheckFinding;

impl Engine<'_> {
    /// For a revert or a sync, opens a session that has ended already and cost nothing: with git's
    /// work, or with a question. False if it is an agent's turn.
    pub(super) fn open_merge(&mut self, start: &SessionStart) -> Result<bool> {
        let unit = self.plan.unit(start.unit);
        let Some(decision) = unit.merge().filter(|_| start.step.is_attempt()) else {
            return Ok(false);
        };
        let history = UnitHistory::read(&self.cx.journal, &unit.id)?;
        let merged = merge::onto(&self.cx.project, decision, start.tip)?;
        let mut failures = history.0.iter().filter_map(|it| it.failure.as_ref());
        let failure = failures.rfind(|it| it.kind != FailureKind::Conflict);
        let has_agents_work = history.0.iter().any(|it| it.agent.is_some());
        let is_gits = merged.conflicts.is_empty()
            && !has_agents_work
            && (start.step == Step::Reproof || failure.is_none());
        let mut question = None;
        if !is_gits {
            let conflicts = text::list(merged.conflicts.iter().map(|path| path.display()));
            let trouble = match failure {
                Some(failure) if conflicts.is_empty() => failure.summary.clone(),
                _ => format!("it conflicts in {conflicts}"),
            };
            question = self.question_on_protected(&unit, start.tip, &merged)?;
            question = question.or(self.question_on_mending(&unit, decision, &history, &trouble));
            if question.is_none() {
                return Ok(false);
            }
        }
        self.open_free(start, question)
    }

    /// Opens a session that only asks, if the unit depends on reverted work.
    pub(super) fn ask_about_reverted(&mut self, start: &SessionStart) -> Result<bool> {
        let unit = self.plan.unit(start.unit);
        if self.job_store.has_unwritten_revert() {
            self.flush()?;
        }
        let sessions = || Ok(self.cx.journal.sessions_of(&unit.id)?);
        match reverted::question_for(&self.job_store.latest, &unit, sessions)? {
            None => Ok(false),
            question => self.open_free(start, question),
        }
    }

    fn open_free(&mut self, start: &SessionStart, question: Option<String>) -> Result<bool> {
        let unit = self.plan.unit(start.unit);
        let mut session = Session {
            step: Step::Reproof,
            agent: None,
            is_free: true,
            stage: Stage::Collected,
            started_ms: clock::now_ms(),
            outcome: if question.is_none() {
                Outcome::Unproven
            } else {
                Outcome::Asked
            },
            work: unit.merge().map(|_| KeptWork {
                base: start.tip,
                committed: start.tip,
                head: start.tip,
                ..KeptWork::default()
            }),
            ..work::assignment::blank(&self.cx, &unit, start.attempt, start.tip, None)
        };
        session.usage.cost_usd = Some(0.0);
        session.said.question = question;
        self.cx.journal.save([&session], Durability::Synced)?;
        self.open.insert(start.unit, session);
        Ok(true)
    }

    /// No attempt could resolve a conflict in a file that it may not change.
    fn question_on_protected(
        &self,
        unit: &Unit,
        tip: Oid,
        merged: &Merged,
    ) -> Result<Option<String>> {
        let project = &self.cx.project;
        let mut changes = project.repo.objects.changes(tip, merged.tree)?;
        changes.retain(|change| merged.conflicts.contains(&change.path));
        let sandboxed = project.settings.sandbox_for(unit).is_some();
        let protected = self.plan.protection.broken_by(unit, sandboxed, &changes);
        let paths = text::list(protected.iter().map(|(path, _)| path.display()));
        Ok((!protected.is_empty()).then(|| {
            format!("It conflicts in the protected {paths}. To let an agent resolve that, name each file in this unit's `touches`, and answer. The job's own files you must merge with git.")
        }))
    }

    /// A revert buys no session unless a person has said so.
    fn question_on_mending(
        &self,
        unit: &Unit,
        decision: &Decision,
        history: &UnitHistory,
        trouble: &str,
    ) -> Option<String> {
        let was_answered = history.0.iter().any(|it| it.outcome == Outcome::Asked)
            && !remarks::guidance_for(&self.job_store.latest, &unit.id).is_empty();
        if was_answered || decision.action != (Action::Revert { may_mend: false }) {
            return None;
        }
        let units = decision
            .taken_out
            .iter()
            .map(|it| text::shell_word(&it.unit));
        let units = Vec::from_iter(units).join(" ");
        let revert = format!("driver revert {} {units}", self.cx.project.shown());
        Some(format!(
            "How should an agent mend what this revert now breaks? `{revert}` shows the other choices. Why: {trouble}"
        ))
    }

    /// Has an agent's session of a revert or a sync start from git's part.
    pub(super) fn set_merge(&self, assignment: &mut Assignment) -> Result<()> {
        let Some(decision) = assignment.unit.merge() else {
            return Ok(());
        };
        let repo = &self.cx.project.repo;
        let history = UnitHistory::read(&self.cx.journal, &assignment.unit.id)?;
        // New conflict markers would differ from those that the kept work has resolved.
        let mut earlier = history
            .0
            .iter()
            .filter_map(|it| Some(it.work.as_ref()?.base));
        let tip = assignment.tip;
        let same = earlier.rfind(|it| merge::started_on(repo, decision, *it) == Some(tip));
        assignment.tip = same.map_or_else(|| merge::start(&self.cx.project, decision, tip), Ok)?;
        Ok(())
    }

    /// Call it before the scheduler hears of the landing, since it may then start the recheck.
    pub(super) fn drop_taken_out(&mut self, landed: &[Session]) {
        let ids = landed.iter().filter_map(|it| self.plan.id_of(&it.unit));
        for unit in Vec::from_iter(ids.map(|id| self.plan.unit(id))) {
            for work in unit.merge().iter().flat_map(|it| &it.taken_out) {
                self.tell_dropped(&work.unit);
            }
        }
    }

    fn tell_dropped(&mut self, unit: &str) {
        if let Some(id) = self.plan.id_of(unit) {
            self.display.note(&format!("{unit} is dropped"));
            self.tell(Event::Dropped(id));
        }
    }

    /// For someone else's move of the branch.
    pub(super) fn record_reverts(&mut self, from: Oid, to: Oid) -> Result<()> {
        self.flush()?;
        let project = Arc::clone(&self.cx.project);
        let tell = |words: &str| self.display.note(words);
        for (unit, status) in self
            .job_store
            .record_reverts(&project.repo, (from, to), tell)?
        {
            match (status, self.plan.id_of(&unit)) {
                (Status::Done, Some(id)) => self.tell(Event::Restored(id)),
                (Status::Todo, Some(id)) => self.tell(Event::Reopened(id)),
                _ => self.tell_dropped(&unit),
            }
        }
        self.flush()
    }

    /// The failures of the recheck that a revert made with git may have caused. A repair would put
    /// the reverted work back, so they are a person's to settle.
    pub(super) fn broken_by_reverts(&self, failures: &[RecheckFinding]) -> Vec<Refusal> {
        let project = &self.cx.project;
        let job = &self.job_store.latest;
        let latest = decisions::all(job).rev().find_map(|it| match it.action {
            Action::RevertByHand { commit, .. } if !undone::is_undone(job, &it) => {
                Some((commit, it.summary()))
            }
            _ => None,
        });
        let Some((commit, revert)) = latest else {
            return Vec::new();
        };
        let is_later = |id: &str| {
            (id.parse()).is_ok_and(|id| project.repo.is_ancestor(commit, id).unwrap_or(false))
        };
        let passed = job.retro.iter().rfind(|entry| remarks::is_recheck(entry));
        if passed.is_some_and(|entry| is_later(&entry.patch_applied_to)) {
            return Vec::new();
        }
        let has_passed_since = |id: &String| {
            let last = job.unit(id).and_then(|unit| unit.commits.last());
            last.is_none_or(|last| is_later(last))
        };
        let explain = |RecheckFinding { run, units, .. }: &RecheckFinding| {
            if units.iter().any(has_passed_since) {
                return None;
            }
            let output = text::indent(&run.output);
            let reason = format!(
                "`{}` fails after the {revert}: {}\n{output}",
                run.command, run.how
            );
            let fix = units.first().map_or("mend it, or add a unit that does".into(), |unit| {
                let target = format!("{} {}", project.shown(), text::shell_word(unit));
                format!("take {unit} out with `driver revert {target}`, or have it mended with `driver redo {target} --hint TEXT`")
            });
            Some(Refusal::needs_person(reason.trim_end(), fix))
        };
        failures.iter().filter_map(explain).collect()
    }
}
