//! Sessions as they begin, end and get their verdicts.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancelled;
use base::exit::{Code, Refusal};
use base::text;
use checkpoints::job::{RepoState, Role, Status};
use checkpoints::journal::{Evidence, Failure, FailureKind, Outcome, Session};
use executors::supervisor::Progress;
use job::account;
use scheduler::{Event, Spend, UnitId, Verdict};
use work::session::Finished;
use work::verdict;

use super::plan::{self, OVERAGE};
use super::{Engine, Message, commit, oid};
use crate::books::Edit;
use crate::display::Notice;
use crate::land::Landed;
use crate::{ending, system};

const KINDS: [(FailureKind, scheduler::FailureKind); 7] = [
    (FailureKind::Session, scheduler::FailureKind::Session),
    (FailureKind::Timeout, scheduler::FailureKind::Timeout),
    (FailureKind::Refused, scheduler::FailureKind::Refused),
    (FailureKind::Conflict, scheduler::FailureKind::Conflict),
    (FailureKind::Check, scheduler::FailureKind::Check),
    (FailureKind::Gate, scheduler::FailureKind::Gate),
    (
        FailureKind::WeakenedTests,
        scheduler::FailureKind::WeakenedTests,
    ),
];

pub fn for_scheduler(
    Failure {
        kind,
        summary,
        output,
    }: Failure,
) -> scheduler::Failure {
    let kind = KINDS
        .iter()
        .find(|(stored, _)| *stored == kind)
        .map_or(scheduler::FailureKind::Refused, |pair| pair.1);
    scheduler::Failure {
        kind,
        summary,
        output,
    }
}

fn for_journal(
    scheduler::Failure {
        kind,
        summary,
        output,
    }: scheduler::Failure,
) -> Failure {
    Failure {
        kind: KINDS
            .iter()
            .find(|(_, inner)| *inner == kind)
            .map_or(FailureKind::Refused, |pair| pair.0),
        summary,
        output,
    }
}

impl Engine<'_> {
    pub(super) fn announce(&mut self, session: &Session, resumed: bool) {
        let Session {
            unit,
            attempt,
            agent,
            model,
            ..
        } = session;
        self.display.tell(&Notice::SessionStarted {
            unit,
            attempt: *attempt,
            agent: agent.as_deref(),
            model: model.as_deref(),
            resumed,
        });
        self.display.show_unit(unit, "working", 0);
    }

    pub(super) fn session_began(&mut self, id: UnitId, session: Session) {
        if self.running.contains_key(&id) && !self.open.contains_key(&id) {
            self.announce(&session, false);
            self.open.insert(id, session);
            if !self.plan.statuses[id.0].is_terminal() {
                self.set_status(id, Status::InProgress, Vec::new());
            }
        }
    }

    pub(super) fn session_progressed(&mut self, id: UnitId, progress: Progress) {
        if let Some(session) = self
            .open
            .get(&id)
            .filter(|_| self.running.contains_key(&id))
        {
            let so_far = Session {
                agent: session.agent.clone(),
                usage: progress.usage,
                duration_ms: progress.elapsed_ms,
                ..Session::default()
            };
            self.display.show_unit(
                &session.unit,
                &progress.activity,
                progress.usage.all_tokens(),
            );
            self.events.push_back(Event::Spent {
                unit: id,
                spend: account::spend(&so_far),
            });
        }
    }

    pub(super) fn session_ended(&mut self, id: UnitId, ended: Result<Box<Finished>>) -> Result<()> {
        let (unit, cx) = (self.plan.unit(id), Arc::clone(&self.cx));
        self.running.remove(&id);
        let Finished {
            mut session,
            news,
            trouble,
            warnings,
        } = match ended {
            Ok(finished) => *finished,
            Err(error) => {
                // If it had begun, the journal keeps it open, and the next run collects it.
                let had_begun = self.open.remove(&id).is_some();
                let (outcome, left_changes) =
                    (scheduler::Outcome::Unfinished, self.occupant == Some(id));
                self.events.push_back(Event::SessionEnded {
                    unit: id,
                    outcome,
                    spend: Spend::default(),
                    left_changes,
                });
                return self.trouble(error, had_begun);
            }
        };
        if plan::is_single_shot(&unit) && session.outcome == Outcome::Interrupted {
            session.outcome = Outcome::Failed;
            session.failure = Some(Failure {
                summary: "it was cut off, and may have taken effect in part".into(),
                ..Failure::default()
            });
        }
        let fix = self.judge_role(id, &mut session).unwrap_or_else(|error| {
            self.guard(Err(error));
            None
        });
        let usage = session.usage;
        self.display.tell(&Notice::SessionEnded {
            unit: &unit.id,
            outcome: session.outcome.as_str(),
            duration_ms: session.duration_ms,
            tokens: usage.tokens(),
            cache_read_tokens: usage.cache_read_tokens,
            cost_usd: usage.cost_usd,
            has_work: session.work.is_some(),
        });
        self.display
            .show_unit(&unit.id, "waiting for its check", usage.all_tokens());
        verdict::denial(&session)
            .into_iter()
            .chain(warnings)
            .for_each(|warning| self.display.warn(&format!("{}: {warning}", unit.id)));
        let outcome = match session.outcome {
            Outcome::Unproven | Outcome::Landed => scheduler::Outcome::Work,
            Outcome::Failed => scheduler::Outcome::Failed(for_scheduler(
                session.failure.clone().unwrap_or_default(),
            )),
            Outcome::Asked if session.said.is_unneeded => scheduler::Outcome::Unneeded,
            Outcome::Asked => scheduler::Outcome::Asked,
            Outcome::SentBack => {
                fix.map_or(scheduler::Outcome::Unfinished, scheduler::Outcome::Needs)
            }
            Outcome::Interrupted | Outcome::OutOfRoom | Outcome::Dropped => {
                scheduler::Outcome::Unfinished
            }
            Outcome::RateLimited => scheduler::Outcome::Limited {
                until: news.resets_at,
            },
            Outcome::Unavailable => scheduler::Outcome::Unavailable,
            Outcome::Refused => scheduler::Outcome::Refused,
        };
        let (agent, settings) = (cx.project.agent_for(&unit), &cx.project.settings);
        if let Some(agent) = &agent
            && session.outcome.is_providers_fault()
        {
            let words = Some(text::one_line(&news.message, 300)).filter(|words| !words.is_empty());
            self.provider_words.insert(
                agent.name().into(),
                words.unwrap_or_else(|| session.outcome.as_str().replace('_', " ")),
            );
        }
        if outcome == scheduler::Outcome::Work
            && usage.cost_usd.is_none()
            && settings
                .max_usd
                .or(settings.budget_for(&unit).usd)
                .is_some()
        {
            let reason = format!(
                "the agent of {} reported no cost, so the limit in dollars (max_usd) cannot be kept",
                unit.id
            );
            self.drain(Refusal::needs_person(
                reason,
                "have it report usage.cost_usd, or its tokens and a model that `prices` lists",
            ));
        }
        let left_changes = session
            .work
            .as_ref()
            .is_some_and(|work| work.head != work.base);
        self.occupant = Some(id).filter(|_| cx.in_place && left_changes);
        let ended = Event::SessionEnded {
            unit: id,
            outcome,
            spend: account::spend(&session),
            left_changes,
        };
        match session.outcome {
            Outcome::SentBack => self.open.remove(&id),
            _ => self.open.insert(id, session),
        };
        let overage = agent
            .as_ref()
            .zip(news.overage_until)
            .filter(|_| !settings.allow_overage);
        if let Some((agent, until)) = overage {
            self.provider_words.insert(
                agent.name().into(),
                "its calls are now billed as extra usage (allow_overage would permit that)".into(),
            );
            self.events.extend(
                self.plan
                    .provider_of(agent)
                    .map(|provider| Event::Pause { provider, until }),
            );
        }
        self.events.push_back(ended);
        if let Some((agent, until)) = overage {
            let mut all: BTreeMap<String, u64> = cx.journal.fact(OVERAGE)?.unwrap_or_default();
            all.insert(agent.name().into(), until);
            cx.journal.set_fact(OVERAGE, Some(&all))?;
        }
        trouble.map_or(Ok(()), |error| self.trouble(error, false))
    }

    /// A session could not be had. If a person can mend that, the others may still finish.
    fn trouble(&mut self, error: anyhow::Error, is_left_open: bool) -> Result<()> {
        match ending::refusal_of(&error) {
            _ if error.is::<Cancelled>() && !is_left_open => {}
            // Its workspace must stay as it is, so no other session may start.
            _ if error.is::<Cancelled>() => self.events.push_front(Event::Drain),
            refusal if refusal.code == Code::Error => return Err(error),
            refusal => self.drain(Refusal {
                code: Code::NeedsPerson,
                ..refusal
            }),
        }
        Ok(())
    }

    pub(super) fn settle(&mut self, id: UnitId, verdict: Verdict) -> Result<()> {
        let unit = self.plan.unit(id);
        self.display.hide_unit(&unit.id);
        self.end_baseline(id);
        let Some(mut session) = self.open.remove(&id) else {
            return Ok(());
        };
        match verdict {
            Verdict::Landed { commit, .. } => {
                session.outcome = Outcome::Landed;
                let commits = session
                    .landing
                    .as_ref()
                    .map(|landing| landing.commits.clone())
                    .unwrap_or_default();
                self.display.tell(&Notice::Landed {
                    unit: &unit.id,
                    commit: &commit.0,
                    changed: !commits.is_empty(),
                    weak: unit.role == Role::Implementer
                        && !session.evidence.as_ref().is_some_and(Evidence::is_proof),
                });
                self.plan.commits[id.0] = if commits.is_empty() {
                    vec![commit.0.to_string()]
                } else {
                    commits
                };
                self.spent_refs.extend(self.cx.project.work_refs(&unit.id));
                self.occupant = None;
            }
            Verdict::Failed { failure, last } => {
                let mut failure = self.cx.secrets.mask_all(for_journal(failure));
                verdict::denial(&session)
                    .into_iter()
                    .for_each(|denial| failure.summary += &format!("; {denial}"));
                let Failure {
                    summary, output, ..
                } = &failure;
                self.display.tell(&Notice::Failed {
                    unit: &unit.id,
                    attempt: session.attempt,
                    reason: summary,
                    output,
                    will_retry: !last,
                });
                (
                    session.outcome,
                    session.failure,
                    session.costs_attempt,
                    session.exhausted,
                ) = (Outcome::Failed, Some(failure), true, last);
            }
            Verdict::Asked => {
                let said = &mut session.said;
                let words = [&said.question, &said.summary, &said.notes]
                    .into_iter()
                    .flatten()
                    .find(|words| !words.trim().is_empty());
                let question = words
                    .cloned()
                    .unwrap_or_else(|| "it is blocked, and did not say why".into());
                self.display.tell(&Notice::Asked {
                    unit: &unit.id,
                    question: &question,
                });
                let (cx, message) = (
                    Arc::clone(&self.cx),
                    format!("shift-work QUESTION: [{}] {question}", unit.id),
                );
                said.question = Some(question);
                self.spawn(async move {
                    system::notify(&cx.project.settings.notify_cmd, &message).await;
                    Message::Nothing
                });
            }
            Verdict::Postponed => {}
            Verdict::Dropped => session.outcome = Outcome::Dropped,
        }
        self.close(id, &mut session)?;
        if !self.options.hand_ins_only
            && let Some(refusal) = ending::refused_commits(&session, self.options)
        {
            self.drain(refusal);
        }
        // A person may answer at once, and needs the question in the file for that. The next
        // session needs a failure's lesson there, and the traps that this one has met.
        if matches!(session.outcome, Outcome::Asked | Outcome::Failed)
            || !session.said.do_not.is_empty()
        {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Enters a session that has its outcome in the books.
    pub(super) fn close(&mut self, id: UnitId, session: &mut Session) -> Result<()> {
        self.plan.statuses[id.0] = account::status_after(session);
        self.books.close(session)?;
        self.total.add(session);
        self.plan.experience.add(session);
        self.intake.settled += 1;
        self.is_unpublished |= !session.outcome.is_providers_fault();
        Ok(())
    }

    pub(super) fn landing_ended(&mut self, landed: Result<Landed>) -> Result<()> {
        self.intake.is_landing = false;
        match landed {
            Ok(Landed::Yes {
                sessions,
                target,
                clashes,
            }) => {
                if let Some(refusal) = target
                    .refusal(&self.cx.project)
                    .filter(|_| self.target.held.is_none())
                {
                    self.display.warn(&refusal.reason);
                }
                for path in clashes {
                    self.display.warn(&format!("a file of the job's folder had changed meanwhile, so both versions are kept: see {}", path.display()));
                }
                let adopted = self.adopt_proposals(&sessions);
                self.open.extend(
                    sessions
                        .into_iter()
                        .filter_map(|session| Some((self.plan.id_of(&session.unit)?, session))),
                );
                self.target = target;
                self.note_head();
                self.events.push_back(Event::Landed);
                adopted
            }
            Ok(Landed::Elsewhere(tip)) => {
                let adopted = self.adopt_tip(tip);
                let tip = if adopted.is_ok() {
                    commit(tip)
                } else {
                    self.scheduler.tip().clone()
                };
                self.events.push_back(Event::NotLanded { tip });
                adopted
            }
            Err(error) => {
                self.events.push_back(Event::NotLanded {
                    tip: self.scheduler.tip().clone(),
                });
                Err(error)
            }
        }
    }

    /// Takes someone else's move of the branch as the new tip, unless it could be an agent's way
    /// round the rules.
    pub(super) fn adopt_tip(&mut self, tip: repo::git::Oid) -> Result<()> {
        let (repo, old, branch) = (
            &self.cx.project.repo,
            oid(self.scheduler.tip())?,
            &self.target.branch,
        );
        let refuse = |what: String| {
            let reason = format!(
                "{branch} was moved to {} during the run, {what}",
                repo::git::short(tip)
            );
            Refusal::needs_person(reason, "put it back, or, if that is your doing, run")
                .with_rerun(self.options.again(&["--accept-head"]))
        };
        if !repo.is_ancestor(old, tip)? {
            anyhow::bail!(refuse(format!(
                "which leaves {} behind",
                repo::git::short(old)
            )));
        }
        let mut changes = repo.objects.changes(old, tip)?;
        changes.retain(|change| !self.plan.protection.is_own(&change.path));
        let protected = self
            .plan
            .protection
            .broken_by(&Default::default(), false, &changes);
        if !protected.is_empty() {
            anyhow::bail!(refuse(format!(
                "which changes the protected {}",
                text::list(protected.iter().map(|(path, _)| path.display()))
            )));
        }
        self.display.note(&format!(
            "{branch} has moved to {}; work is checked on top of that",
            repo::git::short(tip)
        ));
        (self.target.head, self.foreign_tip) = (tip, Some(tip));
        self.note_head();
        Ok(())
    }

    pub(super) fn note_head(&mut self) {
        let state = RepoState {
            branch: self.target.branch.clone(),
            head_sha: self.target.head.to_string(),
            dirty: self.dirty,
        };
        self.books.note(Edit::Repo(state));
    }
}
