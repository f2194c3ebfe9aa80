//! What a planner's units and a reviewer's findings do to a run.

use std::sync::Arc;

use anyhow::Result;
use base::text;
use checkpoints::graph::Graph;
use checkpoints::journal::{Outcome, Session};
use scheduler::{Event, Impasse, SessionEnd, UnitId, UnitKind};
use work::roles::change::JobChange;
use work::roles::{models, review};

use super::Engine;
use crate::proposals::{self, Validator};
use crate::readiness::Questions;
use crate::records;

impl Engine<'_> {
    /// Holds a session that has just ended to its role, and amends `end` by what that finds.
    pub(super) fn check_role(&mut self, session: &mut Session, end: &mut SessionEnd) -> Result<()> {
        let kind = self.scheduler.kind(end.unit);
        let said = &session.said;
        let has_ended_well = session.outcome == Outcome::Unproven;
        // Other tools have a review that rejects the work clock out as blocked.
        let rejects = !said.findings.is_empty()
            && (has_ended_well || (session.outcome == Outcome::Asked && said.question.is_none()));
        if kind != UnitKind::Planner && !said.units.is_empty() {
            self.display.warn(&format!(
                "{} proposed {}, which only a planner may do; `driver logs` shows them",
                session.unit,
                text::count(said.units.len(), "unit")
            ));
        }
        match kind {
            UnitKind::Planner if has_ended_well && !said.units.is_empty() => {
                self.check_proposal(session, end)
            }
            UnitKind::Review if has_ended_well || rejects => {
                self.check_review(session, end, rejects)
            }
            _ => Ok(()),
        }
    }

    fn check_proposal(&self, session: &mut Session, end: &mut SessionEnd) -> Result<()> {
        let others = self.open.values().filter(|other| other.id != session.id);
        let pending = self.pending_changes(others.filter(|it| it.outcome == Outcome::Unproven))?;
        let validator = Validator {
            project: &self.cx.project,
            options: self.options,
            plan: &self.plan,
            scheduler: &self.scheduler,
        };
        match validator.validate(&self.plan.unit(end.unit), session, &pending) {
            Ok(change) => {
                end.proposed_units = change.added.len();
                self.job_store.save_change(&change)?;
            }
            Err(problems) => {
                let summary = format!("its change to the plan is refused: {}", problems[0]);
                proposals::refuse(session, &summary, &problems);
                end.outcome = records::outcome(session, None);
            }
        }
        Ok(())
    }

    fn check_review(
        &self,
        session: &mut Session,
        end: &mut SessionEnd,
        rejects: bool,
    ) -> Result<()> {
        let project = &self.cx.project;
        let unit = self.plan.unit(end.unit);
        let job = &self.job_store.latest;
        let journal = &self.cx.journal;
        if let Some(model) = models::reported_an_authors(project, journal, job, &unit, session)? {
            let summary = format!(
                "the review was done by {model}, which wrote the work (review_with_other_model)"
            );
            proposals::refuse(session, &summary, &[]);
            end.outcome = records::outcome(session, None);
        } else if rejects {
            let fix_refused = proposals::unwritable(project, &self.fix_for(end.unit, session)?);
            session.outcome = Outcome::SentBack;
            end.outcome = scheduler::Outcome::Rejected { fix_refused };
        }
        Ok(())
    }

    fn fix_for(&self, review: UnitId, session: &Session) -> Result<JobChange> {
        review::send_back(
            &self.cx.project.settings,
            &self.job_store.latest,
            &self.plan.units_now(&self.scheduler),
            &self.plan.unit(review),
            session,
        )
    }

    fn pending_changes<'s>(
        &self,
        sessions: impl Iterator<Item = &'s Session>,
    ) -> Result<Vec<JobChange>> {
        let saved = sessions.map(|session| self.job_store.saved_change(&session.id));
        saved.filter_map(Result::transpose).collect()
    }

    /// Call it before the scheduler hears of the landing, since it then starts whatever waited.
    pub(super) fn adopt_proposals(&mut self, landed: &[Session]) -> Result<()> {
        for mut change in self.pending_changes(landed.iter())? {
            let has_begun = |name: &str| {
                let id = self.plan.id_of(name);
                !id.is_some_and(|id| self.scheduler.may_redefine(id))
            };
            let begun = change.redefined.extract_if(.., |it| has_begun(&it.id));
            let taken = change
                .added
                .extract_if(.., |it| self.plan.id_of(&it.id).is_some());
            let late: Vec<String> = begun.map(|it| it.id).chain(taken.map(|it| it.id)).collect();
            if !late.is_empty() {
                self.display.warn(&format!(
                    "{} came too late for {}, which had begun or been added meanwhile",
                    change.by,
                    text::list(late)
                ));
            }
            self.adopt(&change)?;
        }
        Ok(())
    }

    pub(super) fn send_back(&mut self, review: UnitId, mut session: Session) -> Result<()> {
        let change = self.fix_for(review, &session)?;
        let findings = &session.said.findings;
        let first: String = (findings.iter().take(5))
            .map(|finding| format!("\n{:9}| {}", "", text::one_line(finding, 200)))
            .collect();
        let count = text::count(findings.len(), "finding");
        self.display.note(&format!(
            "{} sends the work back, with {count}{first}",
            session.unit
        ));
        // The journal has the fix first, so that a crash cannot leave the verdict without it.
        self.job_store.save_change(&change)?;
        self.close(&mut session)?;
        self.adopt(&change)
    }

    /// Writes the change to the job file, and tells the scheduler.
    fn adopt(&mut self, change: &JobChange) -> Result<()> {
        self.job_store.save_change(change)?;
        if change.is_empty() {
            return Ok(());
        }
        self.job_store.write_change(&change.session)?;
        self.flush()?;
        let job = Arc::clone(&self.job_store.latest);
        let mut units = self.plan.units_now(&self.scheduler);
        change.apply_to(&mut units);
        let added: Vec<&String> = change.added.iter().map(|it| &it.id).collect();
        let rewritten = change.redefined.iter().filter(|it| it.brief.is_some());
        let rewritten: Vec<&String> = rewritten.map(|it| &it.id).collect();
        let is_briefed = |id: &String| added.contains(&id) || rewritten.contains(&id);
        self.plan.choose_more(&units, &self.options.only);
        units.retain(|unit| {
            is_briefed(&unit.id) || change.redefined.iter().any(|it| it.id == unit.id)
        });
        for unit in units.iter_mut().filter(|unit| is_briefed(&unit.id)) {
            // A complete v1 file keeps briefs in files, which are then protected.
            let stored = job.unit(&unit.id).filter(|_| change.is_in(&job));
            unit.brief_path = stored.and_then(|stored| stored.brief_path.clone());
        }
        let questions = Questions::new(&job, &[]);
        let units = self
            .plan
            .add(&self.cx.project, &questions, units.iter().collect());
        let width = Graph::of_job(&job).map_or(0, |graph| graph.plan().width);
        self.tell(Event::Planned { units, width });
        for (verb, ids) in [("adds", added), ("re-cuts", rewritten)] {
            if change.is_planners && !ids.is_empty() {
                let ids = text::list(ids);
                self.display.note(&format!("{} {verb} {ids}", change.by));
            }
        }
        Ok(())
    }
}

/// What a person is asked about a review whose findings get no fix.
pub(super) fn question_on(impasse: &Impasse, session: &Session) -> String {
    let why = match impasse {
        Impasse::OutOfRounds(rounds) => format!(
            "The review does not approve after {} of fixes (max_review_rounds)",
            text::count(*rounds as usize, "round")
        ),
        Impasse::CheckoutOccupied => "The review does not approve, and its own changes in the checkout keep a fix out (see `git status`, and discard them before you answer)".into(),
        Impasse::Dispute(_) => "The review disputes a test".into(),
        Impasse::FixRefused(why) => {
            format!("The review does not approve, and no fix can be added: {why}")
        }
    };
    review::question(&session.said.findings, &why)
}
