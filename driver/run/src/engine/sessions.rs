//! Starting a session, taking up a hand-in or an earlier run's session, and following them.

use std::sync::Arc;

use anyhow::Result;
use base::clock;
use checkpoints::job::Status;
use checkpoints::journal::{Outcome, Session, Stage, Step};
use executors::supervisor::{Progress, Task};
use job::account;
use job::checks::exclusive_of;
use job::lease::{LeaseWorkspace, Leases, Turn};
use job::steps::unit_for;
use proof::turns;
use scheduler::{Declined, Event, SessionStart, UnitId, UnitKind};
use work::Assignment;
use work::session::{self, Finished};
use work::verdict::ProviderNews;
use work::{Use, job_folder};

use super::{Engine, Message};
use crate::display::Notice;
use crate::fleet::{self, sent::Sent};
use crate::intents::Intent;
use crate::lease_table;
use crate::lease_workspace;

impl Engine<'_> {
    /// The scheduler gets its answer even after an error, and hears of the error first.
    pub(super) fn start(&mut self, start: &SessionStart) {
        let declined = self.try_start(start).unwrap_or_else(|error| {
            self.fail(&error);
            Some(Declined::Stopped)
        });
        if let Some(why) = declined {
            self.tell(Event::StartDeclined {
                unit: start.unit,
                why,
            });
        }
    }

    fn try_start(&mut self, start: &SessionStart) -> Result<Option<Declined>> {
        let id = start.unit;
        let assignment = self.assignment(start, Step::Work);
        let running = self.tasks.sessions.keys();
        let running: Vec<_> = running.map(|id| self.plan.unit(*id).id.clone()).collect();
        match lease_table::take_for_run(&self.cx, &assignment.unit, &running)? {
            Turn::HandedIn(session, workspace) => {
                self.receive_hand_in(id, assignment, *session, workspace);
                return Ok(None);
            }
            Turn::Lent { until_ms } => {
                self.display.note(&format!(
                    "{} is leased to another agent until {}",
                    assignment.unit.id,
                    clock::moment(until_ms)
                ));
                return Ok(Some(Declined::Leased));
            }
            Turn::Free if !self.scheduler.starts_sessions() => return Ok(Some(Declined::Stopped)),
            Turn::Free if self.is_name_leased(id)? => return Ok(Some(Declined::Leased)),
            Turn::Free => {}
        }
        if self.reopen_kept_work(id, start.step, start.attempt)?
            || self.open_merge(start)?
            || self.ask_about_reverted(start)?
        {
            self.attach(&SessionStart {
                workspace: None,
                ..start.clone()
            })?;
            return Ok(None);
        }
        // These prompts describe other units from the job file, which may be behind.
        if matches!(
            self.scheduler.kind(id),
            UnitKind::Planner | UnitKind::Review
        ) || self.plan.unit(id).decision.is_some()
        {
            self.flush()?;
        }
        let mut assignment = self.assignment(start, start.step);
        if let Some(declined) = self.set_exam(id, &mut assignment)? {
            return Ok(Some(declined));
        }
        self.set_merge(&mut assignment)?;
        // A ref keeps the job folder's files from `git gc` until the session is collected.
        job_folder::keep_job_files(&self.cx)?;
        let mut intent = None;
        if start.step == Step::Work {
            intent = self.lander.declare_intent(&self.cx, &assignment.unit)?;
        }
        if let Some(intent) = &intent {
            // A push reads the job file, which may give the run cause to stop.
            let pushed = self.push_if_due();
            if pushed.is_err() || !self.scheduler.starts_sessions() {
                intent.withdraw(&self.cx)?;
                return pushed.map(|()| Some(Declined::Stopped));
            }
        }
        assignment.latest = Arc::clone(&self.job_store.latest);
        self.launch(id, assignment, intent);
        Ok(None)
    }

    /// Whether a unit with one of this one's `exclusive` names was leased since the scheduler last
    /// heard of the leases. None is from now on, since the table has this unit.
    fn is_name_leased(&self, id: UnitId) -> Result<bool> {
        let names_of = |id| exclusive_of(&self.plan.unit(id), &self.cx.project.settings).to_vec();
        let names = names_of(id);
        if names.is_empty() {
            return Ok(false);
        }
        let leases = Leases::read(&self.cx.paths)?.lent.into_iter();
        let in_force = leases.filter(|(_, lease)| lease.is_in_force());
        let others = in_force.filter_map(|(unit, _)| self.plan.id_of(&unit));
        Ok(others.flat_map(names_of).any(|name| names.contains(&name)))
    }

    fn assignment(&self, start: &SessionStart, step: Step) -> Assignment {
        let unit = self.plan.unit(start.unit);
        let mut unit = unit_for(&unit, step, &self.cx.project.settings);
        if step == start.step {
            unit.fallback = start.fallback;
        }
        Assignment {
            unit: Arc::new(unit),
            step,
            exam: None,
            attempt: start.attempt,
            tip: start.tip,
            workspace: start.workspace,
            latest: Arc::clone(&self.job_store.latest),
            protection: Arc::clone(&self.plan.protection),
            max_usd: start.max_micro_usd.map(|micro| micro as f64 / 1e6),
            occupies: start.occupies_checkout,
        }
    }

    fn launch(&mut self, id: UnitId, assignment: Assignment, intent: Option<Intent>) {
        let cx = Arc::clone(&self.cx);
        let (watcher, cancel) = self.tasks.watch_session(id);
        self.display
            .show_unit(&assignment.unit.id, "getting its workspace", 0);
        if assignment.step == Step::Work {
            self.begin_baseline(id, &assignment.unit, assignment.tip);
        }
        let baseline = self.tasks.baselines.get(&id).cloned().unwrap_or_default();
        self.tasks.spawn(async move {
            let session = async {
                let _turn = turns::for_session(&cx, &assignment.unit, &baseline, &cancel).await?;
                work::assignment::run(&cx, &assignment, watcher, &cancel).await
            };
            let ended = match intent {
                Some(intent) => intent.push_before(&cx, session).await,
                None => session.await,
            };
            Message::Ended(id, ended.map(Box::new))
        });
    }

    fn receive_hand_in(
        &mut self,
        id: UnitId,
        assignment: Assignment,
        session: Session,
        workspace: Option<LeaseWorkspace>,
    ) {
        let cx = Arc::clone(&self.cx);
        let (_, cancel) = self.tasks.watch_session(id);
        self.display.note(&format!("{} is handed in", session.unit));
        if session.outcome == Outcome::Unproven {
            self.begin_baseline(id, &assignment.unit, session.tip.or(assignment.tip));
        }
        self.tasks.spawn(async move {
            let received = async {
                let _turn = turns::for_hand_in(&cx, &assignment.unit, &cancel).await?;
                lease_workspace::receive(&cx, &assignment, session, workspace, &cancel).await
            };
            Message::Ended(id, received.await.map(Box::new))
        });
    }

    pub(super) fn attach(&mut self, start: &SessionStart) -> Result<()> {
        let id = start.unit;
        let cx = Arc::clone(&self.cx);
        let session = self.session_of(id)?;
        let as_it_began = SessionStart {
            attempt: session.attempt,
            fallback: session.fallback,
            ..start.clone()
        };
        let assignment = self.assignment(&as_it_began, session.step);
        let (watcher, cancel) = self.tasks.watch_session(id);
        if session.step != Step::Reproof {
            self.announce(&session, true);
        }
        let turn = (session.stage == Stage::Started).then(|| turns::adopt(&cx, &assignment.unit));
        // With an exam the guard finds its own baseline, since a ruling may have changed the tests.
        if session.step.is_attempt() && session.exam.is_none() {
            // A session that is known only from the ledger has no tip.
            self.begin_baseline(id, &assignment.unit, session.tip.or(assignment.tip));
        }
        if session.stage == Stage::Started
            && let Some(sent) = Sent::read(&cx.paths.task(&session.id))
        {
            self.tasks.spawn(async move {
                let _turn = turn;
                let ended = async {
                    fleet::backend()?
                        .attach(&cx, sent, session, &watcher, &cancel)
                        .await
                };
                Message::Ended(id, ended.await.map(Box::new))
            });
        } else if let Some(number) = start.workspace {
            let slot = cx
                .pool(Use::of(&session), session.sandboxed)
                .take_numbered(number);
            self.report_progress_so_far(id, &session);
            self.tasks.spawn(async move {
                let _turn = turn;
                let ended =
                    work::assignment::attach(&cx, &assignment, session, slot, watcher, &cancel)
                        .await;
                Message::Ended(id, ended.map(Box::new))
            });
        } else {
            let finished = Finished {
                session,
                news: ProviderNews::default(),
                trouble: None,
                warnings: Vec::new(),
            };
            self.tasks
                .spawn(async move { Message::Ended(id, Ok(Box::new(finished))) });
        }
        Ok(())
    }

    /// A session that has ended meanwhile reports its whole cost with its end, which comes at once.
    fn report_progress_so_far(&mut self, id: UnitId, session: &Session) {
        let task = Task::adopt(self.cx.paths.task(&session.id));
        if task.is_running() {
            let mut progress = task.progress();
            let models = [progress.model.as_deref(), session.model.as_deref()];
            progress.usage = session::priced(progress.usage, models, &self.cx.project.settings);
            let since_start = clock::now_ms().saturating_sub(session.started_ms);
            progress.elapsed_ms = task.elapsed_ms().unwrap_or(since_start);
            self.session_progressed(id, progress);
        }
    }

    fn announce(&mut self, session: &Session, resumed: bool) {
        let unit = &session.unit;
        self.display.tell(&Notice::SessionStarted {
            unit,
            step: session.step,
            attempt: session.attempt,
            agent: session.agent.as_deref(),
            model: session.model.as_deref(),
            resumed,
        });
        self.display.show_unit(unit, "working", 0);
    }

    pub(super) fn session_began(&mut self, id: UnitId, session: Session) {
        if self.tasks.sessions.contains_key(&id) && !self.open.contains_key(&id) {
            self.announce(&session, false);
            self.open.insert(id, session);
            if !self.scheduler.is_dropped(id) {
                self.set_status(id, Status::InProgress);
            }
        }
    }

    pub(super) fn session_progressed(&mut self, id: UnitId, progress: Progress) {
        if let Some(session) = self.open.get(&id)
            && self.tasks.sessions.contains_key(&id)
        {
            let so_far = Session {
                agent: session.agent.clone(),
                usage: progress.usage,
                duration_ms: progress.elapsed_ms,
                ..Session::default()
            };
            let tokens = progress.usage.all_tokens();
            self.display
                .show_unit(&session.unit, &progress.activity, tokens);
            let spend = account::spend(&so_far);
            self.tell(Event::Spent { unit: id, spend });
        }
    }
}
