//! Sessions as they end and get their verdicts.

use base::oid::Oid;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancelled;
use base::exit::Code;
use base::text;
use checkpoints::job::Role;
use checkpoints::journal::{Evidence, Failure, Outcome, Session, Step};
use job::lease::Origin;
use job::steps::unit_for;
use job::{account, lease, remarks};
use proof::race;
use scheduler::{Declined, Event, Impasse, SessionEnd, StopCause, UnitId, Verdict};
use work::exam::Exam;
use work::session::Finished;
use work::verdict::{self, ProviderNews};

use super::{Engine, Message, roles, steps};
use crate::display::Notice;
use crate::{OVERAGE, ending, intents, records, system};

/// The scheduler's verdict may turn these outcomes into others, so they are shown only with it.
fn is_provisional(outcome: Outcome) -> bool {
    matches!(outcome, Outcome::SentBack | Outcome::Interrupted)
}

impl Engine<'_> {
    pub(super) fn session_ended(&mut self, id: UnitId, finished: Finished) {
        let mut session = finished.session;
        let repo = &self.cx.project.repo;
        let paths = (session.work.as_ref()).and_then(|work| race::paths_of_work(repo, work).ok());
        let outcome = records::outcome(&session, finished.news.resets_at);
        // A CLI that fails may not get to its price, but has a cap or counts its tokens. A command has neither.
        let is_command =
            (session.agent.as_deref()).is_some_and(|it| executors::agent::named(it).is_err());
        let mut end = SessionEnd {
            unit: id,
            step: session.step,
            fallback: session.fallback,
            paths: paths.unwrap_or_default(),
            is_new_work: session.step == Step::Work && Origin::of(&session) == Origin::Run,
            has_hint: remarks::has_hint(&self.job_store.latest, &session.unit),
            is_free: session.is_free,
            is_unpriced: session.usage.cost_usd.is_none()
                && (outcome == scheduler::Outcome::Work || is_command),
            outcome,
            spend: account::spend(&session),
            left_changes: records::has_changes(&session),
            is_on_branch: lease::judged_against(&session).is_some(),
            proposed_units: 0,
        };
        if !self.scheduler.is_dropped(id)
            && let Err(error) = self
                .check_step(&mut session, &mut end)
                .and_then(|()| self.check_role(&mut session, &mut end))
        {
            self.fail(&error);
        }
        if !is_provisional(session.outcome) {
            self.show_end(&session);
        }
        let tokens = session.usage.all_tokens();
        self.display
            .show_unit(&session.unit, "waiting for its check", tokens);
        let denial = verdict::denial(&session);
        for warning in denial.into_iter().chain(finished.warnings) {
            self.display.warn(&format!("{}: {warning}", session.unit));
        }
        if let Err(error) = self.hear_provider(id, &session, &finished.news) {
            self.fail(&error);
        }
        if let Some(error) = finished.trouble {
            self.report_session_error(&error);
        }
        self.open.insert(id, session);
        self.tell(Event::SessionEnded(end));
    }

    /// A session could not be begun, or its work could not be collected.
    pub(super) fn session_broke(&mut self, id: UnitId, error: &anyhow::Error) {
        self.report_session_error(error);
        // If it had begun, the journal keeps it open, and the next run collects it.
        if self.put_away(id).is_some() {
            self.tell(Event::SessionEnded(SessionEnd {
                unit: id,
                outcome: scheduler::Outcome::Uncollected,
                ..SessionEnd::default()
            }));
        } else {
            self.tell(Event::StartDeclined {
                unit: id,
                why: Declined::Stopped,
            });
        }
    }

    fn report_session_error(&mut self, error: &anyhow::Error) {
        let mut refusal = ending::refusal_of(error);
        match refusal.code {
            _ if error.is::<Cancelled>() => {}
            Code::Error => self.stop(StopCause::Error, refusal),
            _ => {
                refusal.code = Code::NeedsPerson;
                self.stop(StopCause::SessionUnavailable, refusal);
            }
        }
    }

    fn hear_provider(&mut self, id: UnitId, session: &Session, news: &ProviderNews) -> Result<()> {
        let unit = unit_for(&self.plan.unit(id), session.step, &self.cx.project.settings);
        let agents = self.cx.project.agents_for(&unit);
        let Some(agent) = agents.get(session.fallback) else {
            return Ok(());
        };
        let name = agent.name();
        if session.outcome.is_providers_fault() {
            let mut words = text::one_line(&news.message, 300);
            if words.is_empty() {
                words = session.outcome.as_str().replace('_', " ");
            }
            let before = self
                .details
                .provider_words
                .insert(name.into(), words.clone());
            if session.outcome == Outcome::Refused
                && agents.len() > 1
                && before.as_ref() != Some(&words)
            {
                self.display
                    .warn(&format!("{name} cannot be used: {words}"));
            }
        }
        if !self.cx.project.settings.allow_overage
            && let Some(until) = news.overage_until
            && let Some(provider) = self.plan.provider_of(agent)
        {
            let words = "its calls are now billed as extra usage (allow_overage would permit that)";
            self.details
                .provider_words
                .insert(name.into(), words.into());
            self.tell(Event::Pause { provider, until });
            let mut all: BTreeMap<String, u64> = self.cx.journal.fact(OVERAGE)?.unwrap_or_default();
            all.insert(name.into(), until);
            self.cx.journal.set_fact(OVERAGE, Some(&all))?;
        }
        Ok(())
    }

    fn show_end(&mut self, session: &Session) {
        self.display.tell(&Notice::SessionEnded {
            unit: &session.unit,
            outcome: session.outcome,
            duration_ms: session.duration_ms,
            tokens: session.usage.tokens(),
            cache_read_tokens: session.usage.cache_read_tokens,
            cost_usd: session.usage.cost_usd,
            has_work: session.work.is_some(),
        });
    }

    /// Takes the unit off the display, ends its baseline, and gives its session if it has one.
    fn put_away(&mut self, id: UnitId) -> Option<Session> {
        self.display.hide_unit(&self.plan.unit(id).id);
        if let Some(baseline) = self.tasks.baselines.remove(&id) {
            baseline.cancel.cancel();
        }
        self.open.remove(&id)
    }

    pub(super) fn settle(
        &mut self,
        id: UnitId,
        verdict: Verdict,
        next_step: Option<Step>,
    ) -> Result<()> {
        let Some(mut session) = self.put_away(id) else {
            return Ok(());
        };
        session.next_step = next_step;
        if is_provisional(session.outcome) {
            match &verdict {
                Verdict::CutOff => intents::cut_off(&mut session),
                Verdict::Escalated(Impasse::Dispute(_)) => {}
                Verdict::Escalated(impasse) => {
                    session.said.question = Some(roles::question_on(impasse, &session));
                    session.outcome = Outcome::Asked;
                }
                _ => {}
            }
            self.show_end(&session);
        }
        match verdict {
            Verdict::Landed { commit, .. } => self.mark_landed(id, &mut session, commit)?,
            Verdict::Failed { failure, last } => self.mark_failed(&mut session, failure, last),
            Verdict::LostRace { failure, contested } => {
                session.lost_race = Some(contested);
                self.mark_failed(&mut session, failure, false);
            }
            Verdict::StillFails(failure) => self.mark_failed(&mut session, failure, false),
            Verdict::CutOff => self.mark_failed(&mut session, intents::cut_off_failure(), true),
            Verdict::HandedOn if session.step == Step::Reading => {
                self.mark_handed_on(&mut session, Outcome::Reviewed)?;
            }
            Verdict::HandedOn => self.mark_handed_on(&mut session, Outcome::Examined)?,
            Verdict::Suspect => self.mark_handed_on(&mut session, Outcome::Suspect)?,
            Verdict::Discarded { failure, last } => {
                self.mark_discarded(&mut session, failure, last)
            }
            Verdict::Disputed(failure) => {
                session.failure = self.cx.secrets.mask_all(failure.map(steps::as_stored));
                self.mark_handed_on(&mut session, Outcome::Disputed)?;
            }
            Verdict::Escalated(Impasse::Dispute(failure)) => {
                session.failure = self.cx.secrets.mask_all(failure.map(steps::as_stored));
                session.said.question = Some(self.question_on_dispute(id, &session)?);
                session.outcome = Outcome::Asked;
                self.ask(&mut session);
            }
            Verdict::Asked | Verdict::Escalated(_) => self.ask(&mut session),
            Verdict::SentBack => return self.send_back(id, session),
            Verdict::Postponed => {}
            Verdict::Dropped => session.outcome = Outcome::Dropped,
        }
        self.close(&mut session)?;
        // The job file is written at once: `driver answer` reads the question from it, and the next
        // session reads the failure's lesson and `do_not`.
        if matches!(session.outcome, Outcome::Asked | Outcome::Failed)
            || !session.said.do_not.is_empty()
        {
            self.flush()?;
        }
        Ok(())
    }

    fn mark_landed(&mut self, id: UnitId, session: &mut Session, commit: Oid) -> Result<()> {
        session.outcome = Outcome::Landed;
        let exam = Exam::read(&self.cx.project.repo, session.exam)?;
        let checks = exam.map(|it| it.commands()).unwrap_or_default();
        self.plan.set_exam_checks(id, checks);
        self.display.tell(&Notice::Landed {
            unit: &session.unit,
            commit,
            changed: session.landing.iter().any(|it| !it.commits.is_empty()),
            weak: self.plan.unit(id).role == Role::Implementer
                && (self.plan.unit(id).merge().is_none() || records::has_changes(session))
                && !session.evidence.as_ref().is_some_and(Evidence::is_proof),
            suspect: session.evidence.iter().any(|it| !it.suspect.is_empty()),
        });
        let refs = self.cx.project.work_refs(&session.unit);
        self.intake.spent_refs.extend(refs);
        Ok(())
    }

    fn mark_failed(&mut self, session: &mut Session, failure: Failure, last: bool) {
        let mut failure = self.cx.secrets.mask_all(steps::as_stored(failure));
        if let Some(denial) = verdict::denial(session) {
            failure.summary += &format!("; {denial}");
        }
        session.outcome = Outcome::Failed;
        self.display.tell(&Notice::Failed {
            unit: &session.unit,
            attempt: session.attempt,
            reason: &failure.summary,
            output: &failure.output,
            will_retry: !last,
            costs_attempt: !session.is_excused(),
            lost_race: session.lost_race.is_some(),
        });
        session.failure = Some(failure);
        session.costs_attempt = !session.is_excused();
        session.exhausted = last;
    }

    fn ask(&mut self, session: &mut Session) {
        let said = &mut session.said;
        let question = [&said.question, &said.summary, &said.notes]
            .into_iter()
            .flatten()
            .find(|words| !words.trim().is_empty())
            .map_or("it is blocked, and did not say why", String::as_str)
            .to_owned();
        self.display.tell(&Notice::Asked {
            unit: &session.unit,
            question: &question,
        });
        let message = format!("shift-work QUESTION: [{}] {question}", session.unit);
        said.question = Some(question);
        let cx = Arc::clone(&self.cx);
        self.tasks.spawn(async move {
            system::notify(&cx.project.settings.notify_cmd, &message).await;
            Message::Nothing
        });
    }

    /// Enters a session that has its outcome in the job store.
    pub(super) fn close(&mut self, session: &mut Session) -> Result<()> {
        self.job_store.close(session)?;
        self.totals.closed.add(session);
        self.plan.experience.add(session);
        self.intake.settled += 1;
        self.lander.session_closed(session);
        Ok(())
    }
}
