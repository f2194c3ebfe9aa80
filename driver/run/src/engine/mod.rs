//! The shell around the scheduler: it carries actions out, and turns what happens into events.
//! The decisions are the scheduler's, where the simulator can test them.
//!
//! One loop owns all of a run's state. Work runs in tasks, which report back by message.

mod actions;
mod checks;
mod decisions;
mod finish;
mod intake;
mod landing;
mod prewarm;
mod recheck;
mod roles;
mod sessions;
mod settle;
mod steps;
mod tasks;
mod unpinned;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use base::clock::{self, Stopwatch};
use base::exit::{Code, Refusal};
use checkpoints::job::Status;
use checkpoints::journal::Session;
use job::lease::Leases;
use repo::git::Oid;
use scheduler::{Action, Event, Reason, Scheduler, StopCause, UnitId, UnitState};
use tokio::time::{Interval, MissedTickBehavior};
use work::RunContext;

use self::intake::Intake;
use self::tasks::{Message, Tasks};
use super::Options;
use super::display::{Display, Notice};
use super::ending::{self, Stop};
use super::job_store::JobStore;
use super::lander::Lander;
use super::plan::Plan;
use super::reasons::Details;
use super::start::Ready;
use super::system::Signals;
use super::totals::Totals;

/// How often the job file, the settings, people's commands and the branch are looked at.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The same, while the run only waits: for an `until_cmd`, a limit's end or a leased unit.
const IDLE_LOOK_EVERY: Duration = Duration::from_secs(1);
/// The checkpoint is at most this far behind the journal.
const LONGEST_LAG: Duration = Duration::from_secs(1);

struct Engine<'a> {
    cx: Arc<RunContext>,
    options: &'a Options,
    scheduler: Scheduler,
    /// What the scheduler has asked for, and is yet to be done.
    actions: VecDeque<Action>,
    plan: Plan,
    job_store: JobStore,
    lander: Lander,
    intake: Intake,
    tasks: Tasks,
    /// Each unit's session, from its start until it is settled.
    open: HashMap<UnitId, Session>,
    /// Exams for which a new one was asked. If none comes, the unit goes on without.
    stale_exams: HashSet<Oid>,
    display: Display,
    totals: Totals,
    details: Details,
    stopwatch: Stopwatch,
}

/// What the loop has waited for.
enum Wake {
    Signal,
    Look,
    Message(Message),
    Timer,
}

pub async fn run(
    ready: Ready,
    job_store: JobStore,
    options: &Options,
    signals: &Signals,
) -> Result<Stop> {
    let mut engine = Engine::new(ready, job_store, options)?;
    let mut looks = ticks(LOOK_EVERY);
    let mut has_heard_signal = false;
    let reasons = loop {
        if let Some(reasons) = engine.carry_out_all() {
            break reasons;
        }
        engine.prewarm_for_session();
        engine.steer_idle_search();
        if looks.period() != engine.look_every() {
            looks = ticks(engine.look_every());
        }
        let wake = engine
            .scheduler
            .next_wake()
            .map(|at| Duration::from_millis(at.saturating_sub(clock::now_ms())));
        engine.notice_sleep(Duration::MAX);
        let woken = tokio::select! {
            biased;
            () = signals.stop.cancelled(), if !has_heard_signal => Wake::Signal,
            _ = looks.tick() => Wake::Look,
            // A task that panicked will never answer, so the scheduler cannot finish. The
            // sessions run on, as after any crash.
            message = engine.tasks.next_message() => Wake::Message(message?),
            () = tokio::time::sleep(wake.unwrap_or_default()), if wake.is_some() => Wake::Timer,
        };
        engine.notice_sleep(looks.period());
        let result = match woken {
            Wake::Signal => {
                has_heard_signal = true;
                engine.display.note("stopping; the sessions' work is kept");
                let signal = signals.received().unwrap_or(Code::Terminated);
                engine.stop(StopCause::Signal, ending::signalled(signal));
                Ok(())
            }
            Wake::Look => engine.look(),
            Wake::Message(message) => engine.hear(message),
            Wake::Timer => {
                engine.tell(Event::Tick);
                Ok(())
            }
        };
        if let Err(error) = result {
            engine.fail(&error);
        }
    };
    Ok(engine.finish(reasons).await)
}

fn ticks(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

impl<'a> Engine<'a> {
    fn new(ready: Ready, job_store: JobStore, options: &'a Options) -> Result<Self> {
        let job = Arc::clone(&job_store.latest);
        let (plan, scheduler) = Plan::start(&ready, &job, options)?;
        for id in plan.ids() {
            tracing::debug!(?id, name = %plan.unit(id).id, state = ?scheduler.state(id), "unit");
        }
        let to_do = plan.ids().map(|id| scheduler.state(id));
        let to_do = to_do.filter(|state| !state.is_finished() && *state != UnitState::Skipped);
        let mut display = ready.display;
        display.tell(&Notice::RunStarted {
            job: &job.id,
            branch: &ready.lander.target.branch,
            units: job.units.len(),
            to_do: to_do.count(),
            jobs: ready.cx.project.settings.jobs,
        });
        display.go_live();
        let open = ready.open.into_iter();
        let mut engine = Self {
            open: open
                .filter_map(|session| Some((plan.id_of(&session.unit)?, session)))
                .collect(),
            intake: Intake::new(&ready.cx.project),
            cx: ready.cx,
            options,
            scheduler,
            actions: VecDeque::new(),
            plan,
            job_store,
            lander: ready.lander,
            tasks: Tasks::new(),
            stale_exams: HashSet::new(),
            display,
            totals: Totals::of(&ready.sessions),
            details: Details::default(),
            stopwatch: Stopwatch::start(),
        };
        let awaits_externals = engine.scheduler.starts_sessions();
        // The scheduler's first event, so that hand-ins come before any session of the run's own.
        engine.watch_leases()?;
        if awaits_externals {
            engine.begin_waits(&job);
        }
        Ok(engine)
    }

    /// The scheduler hears of it at once, so its answers to questions are never out of date.
    fn tell(&mut self, event: Event) {
        self.notice_sleep(Duration::MAX);
        if !matches!(event, Event::Tick | Event::Spent { .. }) {
            tracing::debug!(?event);
        }
        let actions = self.scheduler.step(clock::now_ms(), event);
        self.actions.extend(actions);
    }

    /// The scheduler must hear of sleep before it hears the time. The loop can have been awake for
    /// `longest` since the last call.
    fn notice_sleep(&mut self, longest: Duration) {
        let asleep = clock::millis(self.stopwatch.lap(longest).asleep);
        if asleep > 0 {
            self.tell(Event::Slept(asleep));
            if let Err(error) = Leases::extend_by_sleep(&self.cx.paths, asleep) {
                self.fail(&error);
            }
        }
    }

    /// Gives the scheduler's reasons once it has ended the run.
    fn carry_out_all(&mut self) -> Option<Vec<Reason>> {
        let mut ended = None;
        loop {
            while let Some(action) = self.actions.pop_front() {
                tracing::debug!(?action);
                if let Action::Finish(reasons) = action {
                    ended = Some(reasons);
                } else if let Err(error) = self.carry_out(action) {
                    self.fail(&error);
                }
            }
            if let Err(error) = self.push_if_due() {
                self.fail(&error);
            }
            if self.actions.is_empty() {
                return ended;
            }
        }
    }

    fn look_every(&self) -> Duration {
        let is_idle = self.tasks.sessions.is_empty()
            && self.tasks.tickets.is_empty()
            && !self.scheduler.is_landing()
            && !self.job_store.is_behind();
        if is_idle { IDLE_LOOK_EVERY } else { LOOK_EVERY }
    }

    fn hear(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Began(unit, session) => self.session_began(unit, *session),
            Message::Progress(unit, progress) => self.session_progressed(unit, progress),
            Message::Collecting(unit, session, tree) => {
                self.prewarm_for_check(unit, &session, tree)
            }
            Message::Ended(unit, ended) => {
                self.tasks.sessions.remove(&unit);
                match ended {
                    Ok(finished) => self.session_ended(unit, *finished),
                    Err(error) => self.session_broke(unit, &error),
                }
            }
            Message::Built(ticket, proof) => {
                if self.tasks.tickets.remove(&ticket).is_some() {
                    let result = proof?;
                    self.tell(Event::Built { ticket, result });
                }
            }
            Message::RaceJudged(ticket, contested) => {
                if self.tasks.tickets.remove(&ticket).is_some() {
                    let contested = contested?;
                    self.tell(Event::RaceJudged { ticket, contested });
                }
            }
            Message::ExamChecked(ticket, proof) => {
                if self.tasks.tickets.remove(&ticket).is_some() {
                    let result = proof?;
                    self.tell(Event::ExamChecked { ticket, result });
                }
            }
            Message::Checked(checked) => self.check_ended(*checked)?,
            Message::Landed(landed) => self.landing_ended(landed),
            Message::Rechecked(ticket, findings) => {
                if self.tasks.tickets.remove(&ticket).is_some() {
                    self.recheck_ended(ticket, findings?)?;
                }
            }
            Message::Waited(command, result) => {
                if self.tasks.waits.contains_key(&command) {
                    result?;
                    self.wait_ended(command);
                }
            }
            Message::Prewarmed => self.tasks.prewarm = None,
            Message::Searched => self.tasks.idle_search.running = None,
            Message::Nothing => {}
        }
        Ok(())
    }

    /// After an error nothing more is tried: the run ends in its last good state.
    fn fail(&mut self, error: &anyhow::Error) {
        self.stop(StopCause::Error, ending::refusal_of(error));
    }

    fn stop(&mut self, cause: StopCause, why: Refusal) {
        self.details.troubles.push(why);
        self.tell(Event::Stop(cause));
    }

    fn session_of(&self, unit: UnitId) -> Result<Session> {
        let session = self.open.get(&unit).cloned();
        session.with_context(|| format!("{} has no open session", self.plan.unit(unit).id))
    }

    fn set_status(&mut self, id: UnitId, status: Status) {
        self.job_store
            .set_status(&self.plan.unit(id).id, status, Vec::new());
    }
}
