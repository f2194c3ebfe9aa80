//! What a planner's units and a reviewer's findings do to a run.

use std::sync::Arc;

use anyhow::Result;
use base::text;
use checkpoints::Error;
use checkpoints::graph::Graph;
use checkpoints::job::{Role, Status, Unit};
use checkpoints::journal::{Failure, FailureKind, Outcome, Session};
use job::account::Tally;
use scheduler::{Event, Standing, UnitId};
use work::roles::change::{self, Change};
use work::roles::proposal::{self, Ground};
use work::roles::{models, review};

use super::Engine;
use crate::preflight;

const MOST_PROBLEMS: usize = 30;

impl Engine<'_> {
    /// Holds a session that has just ended to its role. Gives the unit that a review now waits for.
    pub(super) fn judge_role(
        &mut self,
        id: UnitId,
        session: &mut Session,
    ) -> Result<Option<UnitId>> {
        let (unit, said) = (self.plan.unit(id), &session.said);
        let has_ended_well = session.outcome == Outcome::Unproven;
        // Other tools have a review that rejects the work clock out as blocked.
        let rejects = !said.findings.is_empty()
            && (has_ended_well || (session.outcome == Outcome::Asked && said.question.is_none()));
        if self.plan.statuses[id.0] == Status::Dropped {
            return Ok(None);
        } else if unit.role != Role::Planner && !said.units.is_empty() {
            self.display.warn(&format!(
                "{} proposed {}, which only a planner may do; `driver logs` shows them",
                unit.id,
                text::count(said.units.len(), "unit")
            ));
        }
        match unit.role {
            Role::Planner if has_ended_well && !said.units.is_empty() => {
                let others = self.open.values().filter(|other| other.id != session.id);
                let pending = self.promises(others.filter(|it| it.outcome == Outcome::Unproven))?;
                match self.judge_proposal(&unit, session, &pending) {
                    Ok(change) => self.books.promise(&change)?,
                    Err(problems) => {
                        let summary = format!("its change to the plan is refused: {}", problems[0]);
                        refuse(
                            session,
                            &summary,
                            &problems[..problems.len().min(MOST_PROBLEMS)],
                        );
                    }
                }
            }
            Role::Reviewer if has_ended_well || rejects => {
                let (cx, job) = (&self.cx, &self.books.latest);
                if let Some(model) =
                    models::reported_an_authors(&cx.project, &cx.journal, job, &unit, session)?
                {
                    let summary = format!(
                        "the review was done by {model}, which wrote the work (review_with_other_model)"
                    );
                    refuse(session, &summary, &[]);
                } else if rejects {
                    return self.send_back(id, session);
                }
            }
            _ => {}
        }
        Ok(None)
    }

    /// The accepted units, with their present statuses.
    fn units_now(&self) -> Vec<Unit> {
        let now = |id: UnitId| Unit {
            status: match self.scheduler.standing(id) {
                Standing::Working | Standing::Proving
                    if !self.plan.statuses[id.0].is_terminal() =>
                {
                    Status::InProgress
                }
                _ => self.plan.statuses[id.0],
            },
            ..(*self.plan.unit(id)).clone()
        };
        self.plan.ids().map(now).collect()
    }

    fn promises<'s>(&self, sessions: impl Iterator<Item = &'s Session>) -> Result<Vec<Change>> {
        let planners = sessions.filter(|session| session.role == Role::Planner);
        (planners.filter_map(|session| self.books.promised(&session.id).transpose())).collect()
    }

    /// Other planners' `pending` changes count as made, so that all of them can land.
    fn judge_proposal(
        &self,
        planner: &Unit,
        session: &Session,
        pending: &[Change],
    ) -> Result<Change, Vec<String>> {
        let settings = &self.cx.project.settings;
        let mut room = settings
            .max_planned_units
            .saturating_sub(change::planned_so_far(&self.books.latest));
        let mut units = self.units_now();
        for earlier in pending {
            room = room.saturating_sub(earlier.added.len());
            let known = units.len();
            earlier.apply_to(&mut units);
            units[known..]
                .iter_mut()
                .for_each(|unit| unit.status = Status::InProgress);
        }
        let ground = Ground {
            settings,
            units: &units,
            room,
        };
        let change = proposal::judge(&ground, planner, session)?;
        let unknown = (change.added.iter().flat_map(|unit| &unit.depends_on))
            .chain(change.recut.iter().flat_map(|recut| &recut.depends_on))
            .find(|need| {
                self.plan.id_of(need).is_none() && change.added.iter().all(|unit| unit.id != **need)
            });
        if let Some(need) = unknown {
            return Err(vec![format!("{need} is not in the plan yet")]);
        }
        let added: Vec<&Unit> = change.added.iter().collect();
        let mut problems: Vec<String> =
            (preflight::bad_units(&self.cx.project, &added, self.options).iter())
                .map(ToString::to_string)
                .collect();
        problems.extend(self.unwritable(&change));
        if problems.is_empty() {
            Ok(change)
        } else {
            Err(problems)
        }
    }

    /// Why the job file could not take the change, as a plain v1 file cannot take most keys.
    fn unwritable(&self, change: &Change) -> Option<String> {
        let tried = self.cx.project.file.update(|job, editor| {
            change.write(job, editor)?;
            Err::<(), _>(Error::Locked("this was only a trial".into()))
        });
        match tried {
            Err(Error::Refused(why)) => Some(why),
            _ => None,
        }
    }

    /// Before the scheduler hears of a landing, since it then starts whatever waited for it.
    pub(super) fn adopt_proposals(&mut self, landed: &[Session]) -> Result<()> {
        for mut change in self.promises(landed.iter())? {
            let (units, by) = (self.units_now(), change.by.clone());
            let status = |id: &str| {
                units
                    .iter()
                    .find(|unit| unit.id == id)
                    .map(|unit| unit.status)
            };
            let mut late: Vec<String> = (change
                .recut
                .extract_if(.., |it| status(&it.id) != Some(Status::Todo)))
            .map(|recut| recut.id)
            .collect();
            late.extend(
                (change.added.extract_if(.., |it| status(&it.id).is_some())).map(|unit| unit.id),
            );
            if !late.is_empty() {
                self.display.warn(&format!(
                    "{by} came too late for {}, which had begun or been added meanwhile",
                    text::list(late)
                ));
            }
            self.adopt(&change)?;
        }
        Ok(())
    }

    fn send_back(&mut self, id: UnitId, session: &mut Session) -> Result<Option<UnitId>> {
        let (unit, project) = (self.plan.unit(id), Arc::clone(&self.cx.project));
        let mut earlier = self.cx.journal.sessions_of(&unit.id)?;
        earlier.retain(|other| other.id != session.id);
        let rounds = review::rounds(&earlier);
        let change = review::send_back(
            &project.settings,
            &self.books.latest,
            &self.units_now(),
            &unit,
            session,
        )?;
        let has_changes = session
            .work
            .as_ref()
            .is_some_and(|work| work.head != work.base);
        let obstacle = if rounds >= project.settings.max_review_rounds as usize {
            let rounds = text::count(rounds, "round");
            Some(format!(
                "The review does not approve after {rounds} of fixes (max_review_rounds)"
            ))
        } else if self.cx.in_place && has_changes {
            Some(
                "The review does not approve, and its own changes in the checkout keep a fix out (see `git status`, and discard them before you answer)"
                    .into(),
            )
        } else {
            (self.unwritable(&change))
                .map(|why| format!("The review does not approve, and no fix can be added: {why}"))
        };
        if let Some(why) = obstacle {
            session.said.question = Some(review::question(&session.said.findings, &why));
            session.outcome = Outcome::Asked;
            return Ok(None);
        }
        let findings: String = (session.said.findings.iter().take(5))
            .map(|finding| format!("\n{:9}| {}", "", text::one_line(finding, 200)))
            .collect();
        let count = text::count(session.said.findings.len(), "finding");
        self.display.note(&format!(
            "{} sends the work back, with {count}{findings}",
            unit.id
        ));
        // Closed here and now, so that the fix never exists without the verdict that called for it.
        session.outcome = Outcome::SentBack;
        self.books.promise(&change)?;
        self.close(id, session)?;
        self.adopt(&change)?;
        Ok(change
            .added
            .first()
            .and_then(|fix| self.plan.id_of(&fix.id)))
    }

    /// Writes the change to the job file, and tells the scheduler.
    fn adopt(&mut self, change: &Change) -> Result<()> {
        self.books.promise(change)?;
        if change.is_empty() {
            return Ok(());
        }
        self.books.keep_promise(&change.session)?;
        self.flush()?;
        let (project, job) = (Arc::clone(&self.cx.project), Arc::clone(&self.books.latest));
        let mut units = self.units_now();
        change.apply_to(&mut units);
        let is_briefed = |id: &str| {
            change.added.iter().any(|unit| unit.id == id)
                || change
                    .recut
                    .iter()
                    .any(|recut| recut.id == id && recut.brief.is_some())
        };
        self.plan.choose_more(&units, &self.options.only);
        units.retain(|unit| {
            is_briefed(&unit.id) || change.recut.iter().any(|recut| recut.id == unit.id)
        });
        for unit in units.iter_mut().filter(|unit| is_briefed(&unit.id)) {
            // A complete v1 file keeps briefs in files, which are then protected.
            let stored = job.unit(&unit.id).filter(|_| change.is_in(&job));
            unit.brief_path = stored.and_then(|stored| stored.brief_path.clone());
        }
        let mut described = self.plan.add(&project, &job, units.iter().collect());
        for (id, described) in &mut described {
            let sessions = self.cx.journal.sessions_of(&self.plan.unit(*id).id)?;
            let tally = Tally::of(&sessions);
            (described.attempts_used, described.spent) = (tally.attempts_used, tally.spend);
        }
        self.events.push_back(Event::Planned(described));
        let width = Graph::of_job(&job).map_or(0, |graph| graph.plan().width);
        self.plan.width = self.plan.width.max(width);
        if change.is_planners {
            let rewritten = change.recut.iter().filter(|recut| recut.brief.is_some());
            let lists = [
                ("adds", text::list(change.added.iter().map(|unit| &unit.id))),
                ("re-cuts", text::list(rewritten.map(|recut| &recut.id))),
            ];
            for (verb, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
                self.display.note(&format!("{} {verb} {list}", change.by));
            }
        }
        Ok(())
    }
}

fn refuse(session: &mut Session, summary: &str, problems: &[String]) {
    session.outcome = Outcome::Failed;
    session.failure = Some(Failure {
        kind: FailureKind::Refused,
        summary: text::one_line(summary, 600),
        output: problems
            .iter()
            .map(|problem| format!("{}\n", text::one_line(problem, 1000)))
            .collect(),
    });
}
