//! The end of a run: closing the books, and putting the scheduler's reasons into words.

use std::sync::Arc;

use anyhow::Result;
use base::exit::{Code, Refusal};
use base::{clock, text};
use checkpoints::job::{Job, Status, Unit};
use executors::agent;
use job::overview::{self, Overview};
use job::proofs::Proofs;
use job::{account, remarks};
use repo::git;
use scheduler::{Reason, Standing, UnitId};

use super::{Engine, oid, plan};
use crate::books::Edit;
use crate::ending::{self, Stop};
use crate::{RESTING, preflight, recover};

impl Engine<'_> {
    pub(super) async fn finish(mut self, reasons: Vec<Reason>) -> Stop {
        self.tickets
            .values()
            .chain(self.waits.values())
            .chain(&self.ahead.chore)
            .chain(self.baselines.values().map(|baseline| &baseline.cancel))
            .for_each(|cancel| cancel.fire());
        while self.tasks.join_next().await.is_some() {}
        self.display.finish();
        let closed = self.close_books(reasons.is_empty()).await;
        let mut refusals = std::mem::take(&mut self.troubles);
        // A signal that came as the job finished stopped nothing.
        refusals.retain(|refusal| !reasons.is_empty() || (refusal.code as u8) < 128);
        refusals.extend(closed.err().map(|error| ending::refusal_of(&error)));
        refusals.extend(self.target.refusal(&self.cx.project));
        refusals.extend(self.intake.unusable.iter().map(|problems| {
            Refusal::needs_person(
                format!("the job file cannot be used as it is now:\n{problems}"),
                "mend it; the journal keeps what the file lacks",
            )
        }));
        refusals.extend(reasons.iter().flat_map(|reason| self.explain(reason)));
        // Only the next run is refused for these, so they change no exit code.
        let disputed = (!self.intake.disputed.is_empty())
            .then(|| ending::disputed(&self.intake.disputed, self.options));
        let done = |next| match self.success_summary() {
            Ok(summary) => Stop::done(summary, next),
            Err(error) => Stop::because(vec![ending::refusal_of(&error)], self.options),
        };
        let mut stop = match (&reasons[..], refusals.is_empty()) {
            ([], true) => done(None),
            ([Reason::Skipped], true) => done(Some(self.options.again(&[]))),
            (_, true) => Stop::because(
                vec![Refusal::needs_person("a session was left to collect", "")],
                self.options,
            ),
            _ => Stop::because(refusals, self.options),
        };
        stop.reasons.extend(disputed.map(ending::Reason::from));
        if self.options.hand_ins_only {
            return stop;
        }
        self.books.note(Edit::NextAction(stop.next.as_ref().map_or(
            "nothing is left to do".into(),
            |_| {
                format!(
                    "{}; see `driver status`",
                    stop.summary.trim_end_matches('.')
                )
            },
        )));
        let _ = self.books.flush();
        stop
    }

    async fn close_books(&mut self, is_complete: bool) -> Result<()> {
        // Work that awaits proof stays open, but what it cost is counted now.
        for session in self.open.values() {
            self.books.account_for(session)?;
        }
        if let Some(fleet) = &self.cx.fleet {
            fleet.sweep(&self.cx, is_complete).await;
        }
        self.books.sync_ledger()?;
        let unsettled: Vec<UnitId> = self
            .plan
            .ids()
            .filter(|id| self.plan.statuses[id.0] == Status::InProgress)
            .collect();
        unsettled
            .into_iter()
            .for_each(|id| self.set_status(id, Status::Todo, Vec::new()));
        if self.target.held.is_some() {
            self.target.reconcile(&self.cx.project)?;
        }
        // Held work has yet to meet the user's changes, and must be rechecked with them.
        if is_complete && self.target.held.is_none() {
            let units = self.plan.all().into_iter().map(|unit| Unit {
                status: self.plan.status_of(unit),
                ..unit.clone()
            });
            let job = Job {
                units: units.collect(),
                ..Job::default()
            };
            self.books.note(Edit::Retro(remarks::recheck_passed(
                &job,
                &self.scheduler.tip().0,
            )));
        }
        self.note_head();
        self.flush()?;
        self.read_edits()?;
        if self.intake.unusable.is_none() {
            recover::obey_orders(&mut self.books)?;
            self.cx.journal.set_fact(
                RESTING,
                Some(&true)
                    .filter(|_| recover::task_folders(&self.cx.paths).len() <= self.open.len()),
            )?;
        }
        self.tidy()?;
        let cx = Arc::clone(&self.cx);
        crate::housekeeping::prune_logs(&cx.paths, cx.project.settings.max_log_bytes);
        if !preflight::sandboxes(&cx.project, &self.plan.all()).is_empty() {
            cx.remove_containers(|_| false).await?;
        }
        Ok(())
    }

    /// The last line of a run that did all that it was asked to.
    fn success_summary(&self) -> Result<String> {
        let sessions = account::sessions(&self.cx.project.file, Some(&self.cx.journal))?;
        let overview = Overview::new(&self.books.latest, &sessions);
        if self.plan.statuses.iter().all(|status| status.is_terminal()) {
            let commit = git::short(oid(self.scheduler.tip())?);
            let branch = &self.target.branch;
            let proofs = overview.proofs();
            return Ok(format!(
                "{proofs}. {branch} is at {commit}, which passes every check."
            ));
        }
        let needed = self.plan.needed_by(&self.options.only);
        let rows = overview
            .rows
            .iter()
            .filter(|row| needed.contains(&*row.unit.id));
        let named = text::list(&self.options.only);
        Ok(format!(
            "{named} and what it needs: {}. The rest of the job is still to do.",
            Proofs::of(rows)
        ))
    }

    fn explain(&self, reason: &Reason) -> Vec<Refusal> {
        let (project, job) = (&*self.cx.project, &self.books.latest);
        let name = |id: &UnitId| self.plan.unit(*id).id.clone();
        vec![match reason {
            Reason::Told | Reason::Skipped => return Vec::new(),
            Reason::Asking(id) => {
                let asked = overview::questions(job)
                    .into_iter()
                    .filter(|(unit, _)| *unit == Some(&name(id)));
                let open: Vec<Refusal> = asked
                    .map(|(unit, text)| ending::question(project, job, unit, text))
                    .map(|question| match self.scheduler.standing(*id) {
                        Standing::Unneeded => ending::offer_to_drop(question, project, &name(id)),
                        _ => question,
                    })
                    .collect();
                if !open.is_empty() {
                    return open;
                }
                Refusal::needs_person(
                    format!(
                        "{} asked a question, which is no longer in the file",
                        name(id)
                    ),
                    "",
                )
            }
            Reason::SameError { units, output } => Refusal::needs_person(
                format!(
                    "{} all failed with the same error, so the cause is not theirs:\n{}",
                    text::list(units.iter().map(name)),
                    text::indent(&self.cx.secrets.mask(output))
                ),
                "mend what they share; these failures used no attempts",
            ),
            Reason::ProviderDown(provider) => {
                let agent = self.plan.agent(*provider);
                let words = self
                    .provider_words
                    .get(agent.name())
                    .cloned()
                    .unwrap_or_default();
                let login = Some(agent::adapter(agent).login)
                    .filter(|login| !login.is_empty())
                    .map(|login| format!(" (to sign in, {login})"));
                Refusal::needs_person(
                    format!("{agent} cannot be used: {words}"),
                    format!(
                        "check its login, balance and model{}; no attempt was used",
                        login.unwrap_or_default()
                    ),
                )
            }
            Reason::PauseTooLong { provider, until } => {
                let agent = self.plan.agent(*provider).name();
                Refusal::needs_person(
                    format!(
                        "{agent} is paused until {}, and a run waits for a day at most: {}",
                        clock::moment(*until),
                        self.why_paused(agent)
                    ),
                    "run the job again later, or with another agent; no attempt was used",
                )
            }
            Reason::Held(id) => match self
                .plan
                .unit(*id)
                .irreversible
                .as_ref()
                .filter(|_| !self.plan.statuses[id.0].is_terminal())
            {
                Some(verb) => Refusal::needs_person(
                    format!(
                        "{} is irreversible ({verb}), and waits for your permission",
                        name(id)
                    ),
                    format!("add {verb:?} to `job.authorized`"),
                ),
                None => Refusal::needs_person(
                    format!("the checkout still holds the changes of {}", name(id)),
                    "commit or discard them",
                ),
            },
            Reason::Deadline => {
                let limit = project
                    .settings
                    .max_wall_clock_seconds
                    .unwrap_or_default()
                    .duration();
                ending::out_of_time(clock::millis(limit))
            }
            Reason::Budget { resource, unit } => {
                let (limits, spent) = match unit {
                    Some(id) => (
                        plan::unit_limits(project, &self.plan.unit(*id)),
                        self.scheduler.spent_by(*id),
                    ),
                    None => (plan::job_limits(project), self.scheduler.spent()),
                };
                ending::budget(
                    *resource,
                    spent[*resource],
                    limits.get(*resource).unwrap_or(0),
                    unit.as_ref().map(name).as_deref(),
                    self.options,
                )
            }
            Reason::Exhausted(id) => ending::exhausted(
                project,
                &name(id),
                &self.cx.journal.sessions_of(&name(id)).unwrap_or_default(),
            ),
            Reason::RecheckFailed => {
                let failed = self.recheck.failures.iter().map(|finding| {
                    let reason = format!(
                        "`{}` fails on the final commit: {}\n{}",
                        finding.run.command,
                        finding.run.how,
                        text::indent(&finding.run.output)
                    );
                    Refusal::new(
                        Code::Exhausted,
                        reason.trim_end(),
                        "mend it, or set `\"recheck\": false` on a unit whose check need not hold at the end; \
                         the next run tries another repair, unless you have dropped this one",
                    )
                });
                return failed.collect();
            }
        }]
    }
}
