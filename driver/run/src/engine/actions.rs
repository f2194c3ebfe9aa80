//! Carrying out what the scheduler asks for.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use base::cancel::Cancel;
use base::{clock, crash};
use checkpoints::job::{Job, Role, Status};
use checkpoints::journal::{Session, Stage, Wait};
use executors::supervisor::{Progress, Task};
use job::checks::{self, Check};
use repo::git::Oid;
use scheduler::{Action, Commit, Event, Landing, Resource, Ticket, UnitId};
use work::prove::{self, Candidate};
use work::session::{self, Assignment, Finished};
use work::verdict::ProviderNews;
use work::{blocking, job_folder};

use super::{Engine, Message, oid, plan};
use crate::books::Edit;
use crate::display::Notice;
use crate::fleet::sent::Sent;
use crate::{external, fleet, land};

/// A CLI refuses a limit of nothing.
const SMALLEST_SHARE_USD: f64 = 0.01;

/// A session that has not reported its end.
pub struct Running {
    cancel: Cancel,
    /// The part of `max_usd` that it may use, while its cost is not known.
    share_usd: f64,
}

impl Engine<'_> {
    pub(super) fn carry_out(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Start { unit, attempt, tip }
                if self.yield_to_lease(unit, attempt, oid(&tip)?) => {}
            Action::Start { unit, attempt, tip } => match self.reopen_kept_work(unit, attempt) {
                Ok(true) => self.attach(unit)?,
                // The scheduler waits for an answer, even after an error.
                reopened => {
                    self.guard(reopened.map(drop));
                    self.start(unit, attempt, oid(&tip)?);
                }
            },
            Action::Attach { unit } => self.attach(unit)?,
            Action::Stop { unit } => self
                .running
                .get(&unit)
                .into_iter()
                .for_each(|running| running.cancel.fire()),
            Action::Build { ticket, unit, onto } => {
                let (cx, session, onto) =
                    (Arc::clone(&self.cx), self.session_of(unit)?, oid(&onto)?);
                self.issue(ticket);
                self.spawn(async move {
                    Message::Built(ticket, blocking(|| prove::build(&cx, &session, onto)))
                });
            }
            Action::Verify {
                ticket,
                unit,
                onto,
                commit,
            } => {
                let candidate = self.candidate(unit, &onto, &commit, "being checked")?;
                crash::point("before-verify");
                self.begin_verify(ticket, unit, candidate);
            }
            Action::Gate {
                ticket,
                unit,
                commit,
            } => {
                let tip = self.scheduler.tip().clone();
                let candidate = self.candidate(unit, &tip, &commit, "at the gate")?;
                self.begin_gate(ticket, unit, candidate)?;
            }
            Action::Recheck { ticket, commit } => self.begin_recheck(ticket, oid(&commit)?),
            Action::Cancel { ticket } => self
                .tickets
                .remove(&ticket)
                .into_iter()
                .for_each(|cancel| cancel.fire()),
            Action::Land(landing) => {
                // The scheduler waits for an answer, even to a landing that could not begin.
                self.begin_landing(&landing)
                    .or_else(|error| self.landing_ended(Err(error)))?;
            }
            Action::Settle { unit, verdict } => self.settle(unit, verdict)?,
            Action::Refund { unit } => {
                self.books.forgive(&self.plan.unit(unit).id, 1)?;
                if self.plan.statuses[unit.0] == Status::Blocked
                    && self.scheduler.standing(unit) == scheduler::Standing::Open
                {
                    self.set_status(unit, Status::Todo, Vec::new());
                }
            }
            Action::Paused { provider, until } => {
                let agent = self.plan.agent(provider).name();
                let reason = self.why_paused(agent);
                self.display.tell(&Notice::Paused {
                    agent,
                    until_ms: until,
                    reason,
                });
                self.cx.journal.add_wait(&Wait {
                    what: agent.into(),
                    is_provider: true,
                    from_ms: clock::now_ms(),
                    until_ms: until,
                })?;
            }
            Action::Finish(reasons) => self.ended = Some(reasons),
        }
        Ok(())
    }

    pub(super) fn why_paused(&self, agent: &str) -> &str {
        let stored = "its calls would be billed as extra usage (allow_overage would permit that)";
        self.provider_words
            .get(agent)
            .map_or(stored, String::as_str)
    }

    pub(super) fn issue(&mut self, ticket: Ticket) -> Cancel {
        self.tickets.entry(ticket).or_default().clone()
    }

    pub(super) fn set_status(&mut self, id: UnitId, status: Status, commits: Vec<String>) {
        (self.plan.statuses[id.0], self.plan.commits[id.0]) = (status, commits.clone());
        self.books.note(Edit::Status {
            unit: self.plan.unit(id).id.clone(),
            status,
            commits,
        });
    }

    fn session_of(&self, unit: UnitId) -> Result<Session> {
        self.open
            .get(&unit)
            .cloned()
            .with_context(|| format!("{} has no open session", self.plan.unit(unit).id))
    }

    fn candidate(
        &mut self,
        id: UnitId,
        onto: &Commit,
        commit: &Commit,
        doing: &str,
    ) -> Result<Candidate> {
        let session = self.session_of(id)?;
        self.display
            .show_unit(&session.unit, doing, session.usage.all_tokens());
        Ok(Candidate {
            unit: self.plan.unit(id),
            onto: job::lease::judged_against(&session).unwrap_or(oid(onto)?),
            session,
            commit: oid(commit)?,
            baseline: self.baselines.get(&id).cloned().unwrap_or_default(),
            gate: self.gate(),
        })
    }

    pub(super) fn gate(&self) -> Option<Check> {
        checks::gate(self.plan.all(), &self.cx.project.settings)
    }

    pub(super) fn checks_of(&self, id: UnitId) -> Vec<Check> {
        let status = |unit: &_| self.plan.status_of(unit);
        checks::to_pass(
            &self.plan.unit(id),
            &self.plan.all(),
            &self.cx.project.settings,
            status,
        )
    }

    pub(super) fn assignment(&self, id: UnitId, attempt: u32, tip: Oid) -> Assignment {
        Assignment {
            unit: self.plan.unit(id),
            attempt,
            tip,
            latest: Arc::clone(&self.books.latest),
            protection: Arc::clone(&self.plan.protection),
            max_usd: self.share_of_budget(id),
            occupies: self.occupant == Some(id),
            ordered: None,
        }
    }

    /// What is left, split between the sessions that could run beside this one.
    fn share_of_budget(&self, id: UnitId) -> Option<f64> {
        let (project, usd) = (&self.cx.project, |micro: u64| micro as f64 / 1e6);
        let free_slots = project
            .settings
            .jobs
            .min(self.plan.width)
            .saturating_sub(self.running.len())
            .max(1);
        let promised: f64 = self.running.values().map(|running| running.share_usd).sum();
        let of_job = project.settings.max_usd.map(|limit| {
            (limit - usd(self.scheduler.spent()[Resource::MicroUsd]) - promised) / free_slots as f64
        });
        let own_limit = plan::unit_limits(project, &self.plan.unit(id)).get(Resource::MicroUsd);
        let of_unit = own_limit.map(|limit| {
            usd(limit.saturating_sub(self.scheduler.spent_by(id)[Resource::MicroUsd]))
        });
        of_job
            .into_iter()
            .chain(of_unit)
            .reduce(f64::min)
            .map(|share| share.max(SMALLEST_SHARE_USD))
    }

    /// Notes a session as running, and gives what its task needs.
    pub(super) fn watch(
        &mut self,
        id: UnitId,
        assignment: &Assignment,
    ) -> (impl session::Watcher + use<>, Cancel) {
        let (sender, cancel) = (self.sender.clone(), Cancel::default());
        self.running.insert(
            id,
            Running {
                cancel: cancel.clone(),
                share_usd: assignment.max_usd.unwrap_or(0.0),
            },
        );
        let watcher = move |session: &Session, progress: Option<Progress>| {
            let _ = sender.send(progress.map_or_else(
                || Message::Began(id, Box::new(session.clone())),
                |progress| Message::Progress(id, progress),
            ));
        };
        (watcher, cancel)
    }

    fn start(&mut self, id: UnitId, attempt: u32, tip: Oid) {
        // Their prompts tell of other units as the file has them, and the file may be behind.
        if matches!(self.plan.unit(id).role, Role::Planner | Role::Reviewer) {
            let flushed = self.flush();
            self.guard(flushed);
        }
        // Its ref keeps the folder's files from `git gc` until the session is collected.
        let kept = job_folder::keep_carried(&self.cx);
        self.guard(kept);
        let intent = self.declare_intent(id).unwrap_or_else(|error| {
            self.guard(Err(error));
            None
        });
        // The scheduler asked before it heard of the trouble, which may be one action old.
        if !self.troubles.is_empty() {
            return self.events.push_back(Event::Lent(id));
        }
        let (cx, assignment) = (Arc::clone(&self.cx), self.assignment(id, attempt, tip));
        let (watcher, cancel) = self.watch(id, &assignment);
        self.display
            .show_unit(&assignment.unit.id, "getting its workspace", 0);
        self.begin_baseline(id, tip);
        self.spawn(async move {
            let session = session::run(&cx, &assignment, watcher, &cancel);
            let ended = match intent {
                Some(intent) => intent.push_before(&cx, session).await,
                None => session.await,
            };
            Message::Ended(id, ended.map(Box::new))
        });
    }

    fn attach(&mut self, id: UnitId) -> Result<()> {
        let (cx, session, slot) = (
            Arc::clone(&self.cx),
            self.session_of(id)?,
            self.claimed.remove(&id),
        );
        let assignment = self.assignment(id, session.attempt, oid(self.scheduler.tip())?);
        let (watcher, cancel) = self.watch(id, &assignment);
        self.announce(&session, true);
        // A session that is known only from the ledger has no tip.
        let began_on = repo::git::oid(session.tip.as_bytes()).ok();
        self.begin_baseline(id, began_on.unwrap_or(assignment.tip));
        let sent = Sent::read(&cx.paths.task(&session.id));
        if let Some(sent) = sent.filter(|_| session.stage == Stage::Started) {
            self.spawn(async move {
                let ended = async {
                    fleet::backend()?
                        .attach(&cx, sent, session, &watcher, &cancel)
                        .await
                }
                .await;
                Message::Ended(id, ended.map(Box::new))
            });
            return Ok(());
        }
        let Some(slot) = slot.filter(|_| session.stage == Stage::Started) else {
            let finished = Finished {
                session,
                news: ProviderNews::default(),
                trouble: None,
                warnings: Vec::new(),
            };
            self.spawn(async move { Message::Ended(id, Ok(Box::new(finished))) });
            return Ok(());
        };
        // One that ended meanwhile reports its whole cost with its end, which comes at once.
        let task = Task::adopt(cx.paths.task(&session.id));
        if task.is_running() {
            let mut progress = task.progress();
            progress.usage = session::priced(
                progress.usage,
                [progress.model.as_deref(), session.model.as_deref()],
                &cx.project.settings,
            );
            self.session_progressed(
                id,
                Progress {
                    elapsed_ms: clock::now_ms().saturating_sub(session.started_ms),
                    ..progress
                },
            );
        }
        self.spawn(async move {
            Message::Ended(
                id,
                session::attach(&cx, &assignment, session, slot, watcher, &cancel)
                    .await
                    .map(Box::new),
            )
        });
        Ok(())
    }

    fn begin_landing(&mut self, landing: &Landing) -> Result<()> {
        self.publish()?;
        let publisher = self.publisher.clone();
        let proven = landing
            .units
            .iter()
            .map(|(unit, commit)| Ok((self.session_of(*unit)?, oid(commit)?)))
            .collect::<Result<_>>()?;
        let (cx, target, from, gate_red) = (
            Arc::clone(&self.cx),
            self.target.clone(),
            oid(&landing.from)?,
            landing.gate_red,
        );
        self.intake.is_landing = true;
        self.spawn(async move {
            if let Some(publisher) = publisher {
                blocking(|| publisher.catch_up(from));
            }
            Message::Landed(blocking(|| land::land(&cx, target, from, proven, gate_red)))
        });
        Ok(())
    }

    pub(super) fn begin_waits(&mut self, job: &Job) {
        for external in &job.state.external {
            let Some(command) = external
                .awaited()
                .filter(|command| !self.waits.contains_key(*command))
            else {
                continue;
            };
            let (cx, external, command, cancel) = (
                Arc::clone(&self.cx),
                external.clone(),
                command.to_owned(),
                Cancel::default(),
            );
            self.waits.insert(command.clone(), cancel.clone());
            self.display.tell(&Notice::Waiting {
                reference: &external.reference,
            });
            self.spawn(async move {
                let from_ms = clock::now_ms();
                let waited = external::wait(&cx, &external, &command, &cancel).await;
                let noted = cx.journal.add_wait(&Wait {
                    what: external.reference,
                    is_provider: false,
                    from_ms,
                    until_ms: clock::now_ms(),
                });
                Message::Waited(command, waited.and(noted.map_err(Into::into)))
            });
        }
    }

    pub(super) fn wait_ended(&mut self, until_cmd: String) {
        self.waits
            .remove(&until_cmd)
            .into_iter()
            .for_each(|cancel| cancel.fire());
        self.books.note(Edit::ExternalMet { until_cmd });
        if self.waits.is_empty() {
            self.events.push_back(Event::WaitOver);
        }
    }
}
