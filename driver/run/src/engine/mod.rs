//! The shell around the scheduler: it carries actions out, and turns what happens into events.
//!
//! One loop owns all of a run's state. Work runs in tasks, which report back by message.

mod actions;
mod ahead;
mod finish;
mod gating;
mod intake;
mod lending;
mod plan;
mod proving;
mod publish;
mod recheck;
mod roles;
mod settle;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base::cancel::Cancel;
use base::clock;
use base::exit::{Code, Refusal};
use checkpoints::journal::{Session, Stage};
use executors::supervisor::Progress;
use job::account::Tally;
use repo::git::{self, Oid};
use repo::workspace::Slot;
use scheduler::{Commit, Event, Reason, Scheduler, Standing, Ticket, UnitId};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use work::guarded::Baseline;
use work::prove::Proof;
use work::session::Finished;
use work::{Context, Use};

use self::intake::Intake;
use self::plan::Plan;
use super::Options;
use super::books::Books;
use super::display::{Display, Notice};
use super::ending::{self, Stop};
use super::land::{Landed, Target};
use super::start::Ready;
use super::system::Signals;

/// How often the job file, the settings, the orders and the branch are looked at.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The same, while the run only waits: for an `until_cmd`, a limit's end or a lent unit.
const IDLE_LOOK_EVERY: Duration = Duration::from_secs(1);
/// The checkpoint is at most this far behind the journal.
const LONGEST_LAG: Duration = Duration::from_secs(1);

enum Message {
    Began(UnitId, Box<Session>),
    Progress(UnitId, Progress),
    Ended(UnitId, Result<Box<Finished>>),
    Built(Ticket, Proof<Oid>),
    Checked(Box<gating::Checked>),
    Landed(Result<Landed>),
    Rechecked(Ticket, Result<recheck::Findings>),
    /// With the external's `until_cmd`.
    Waited(String, Result<()>),
    ChoreDone,
    Nothing,
}

struct Engine<'a> {
    cx: Arc<Context>,
    options: &'a Options,
    scheduler: Scheduler,
    plan: Plan,
    books: Books,
    display: Display,
    intake: Intake,
    ahead: ahead::Ahead,
    target: Target,
    dirty: bool,
    /// The latest tip that someone else made, which no gate has vouched for.
    foreign_tip: Option<Oid>,
    /// Nothing more can be proven, so the run waits only for what is being paid for.
    ends_with_its_sessions: bool,
    /// Each unit's session, from its start until it is settled.
    open: HashMap<UnitId, Session>,
    /// The workspaces of an earlier run's sessions, until they are attached to.
    claimed: HashMap<UnitId, Slot>,
    running: HashMap<UnitId, actions::Running>,
    baselines: HashMap<UnitId, Baseline>,
    tickets: HashMap<Ticket, Cancel>,
    /// By `until_cmd`.
    waits: HashMap<String, Cancel>,
    occupant: Option<UnitId>,
    /// The last thing that each provider said, by its agent's name.
    provider_words: HashMap<String, String>,
    recheck: recheck::State,
    /// Of the closed sessions.
    total: Tally,
    /// Refs of work that has landed, to delete when there is time.
    spent_refs: HashSet<String>,
    /// Why the shell itself has told the scheduler to stop.
    troubles: Vec<Refusal>,
    events: VecDeque<Event>,
    tasks: JoinSet<Message>,
    sender: UnboundedSender<Message>,
    next_flush: Instant,
    publisher: Option<Arc<super::ci::Publisher>>,
    is_unpublished: bool,
    ended: Option<Vec<Reason>>,
}

pub async fn run(ready: Ready, books: Books, options: &Options, signals: &Signals) -> Result<Stop> {
    let (sender, mut messages) = unbounded_channel();
    let mut engine = Engine::new(ready, books, options, sender)?;
    let (mut looks, mut has_heard_signal) = (ticks(LOOK_EVERY), false);
    let reasons = loop {
        engine.step();
        if engine.is_unpublished {
            let published = engine.publish();
            engine.guard(published);
            continue;
        }
        if let Some(reasons) = engine.ended.take() {
            break reasons;
        }
        if looks.period() != engine.look_every() {
            looks = ticks(engine.look_every());
        }
        let wake = engine
            .scheduler
            .next_wake()
            .map(|at| Duration::from_millis(at.saturating_sub(clock::now_ms())));
        // A task's last message follows its progress, so the progress is read first.
        let result = tokio::select! {
            biased;
            () = signals.stop.fired(), if !has_heard_signal => {
                has_heard_signal = true;
                engine.display.note("stopping; the sessions' work is kept");
                engine.abort(ending::signalled(signals.received().unwrap_or(Code::Terminated)));
                Ok(())
            }
            _ = looks.tick() => engine.look(),
            Some(message) = messages.recv() => engine.hear(message),
            Some(joined) = engine.tasks.join_next() => {
                // A task that panicked will never answer, so the scheduler cannot finish. The
                // sessions run on, as after any crash.
                engine.hear(joined?)
            }
            () = tokio::time::sleep(wake.unwrap_or_default()), if wake.is_some() => {
                engine.events.push_back(Event::Tick);
                Ok(())
            }
        };
        engine.guard(result);
    };
    Ok(engine.finish(reasons).await)
}

fn ticks(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

impl<'a> Engine<'a> {
    fn new(
        ready: Ready,
        books: Books,
        options: &'a Options,
        sender: UnboundedSender<Message>,
    ) -> Result<Self> {
        let job = Arc::clone(&books.latest);
        let (plan, scheduler) = Plan::start(&ready, &job, options)?;
        let Ready {
            cx,
            mut display,
            target,
            dirty,
            sessions,
            open,
            occupant,
            publisher,
            ..
        } = ready;
        let open: HashMap<UnitId, Session> = open
            .into_values()
            .filter_map(|session| Some((plan.id_of(&session.unit)?, session)))
            .collect();
        for sandboxed in [false, true] {
            let journal = Arc::clone(&cx.journal);
            cx.pool(Use::Session, sandboxed).keep_while(move |number| {
                journal.is_uncollected(number, sandboxed).unwrap_or(true)
            });
        }
        // A session that was collected has left its workspace, and another may be in it now.
        let claim = |session: &Session| {
            if session.stage != Stage::Started {
                return None;
            }
            let pool = cx.pool(Use::Session, session.sandboxed);
            Some(pool.claim(session.workspace?))
        };
        let to_do = plan
            .ids()
            .filter(|id| {
                !matches!(
                    scheduler.standing(*id),
                    Standing::Finished | Standing::Skipped
                )
            })
            .count();
        display.tell(&Notice::RunStarted {
            job: &job.id,
            branch: &target.branch,
            units: job.units.len(),
            to_do,
            jobs: cx.project.settings.jobs,
        });
        display.go_live();
        let mut engine = Self {
            claimed: open
                .iter()
                .filter_map(|(id, session)| Some((*id, claim(session)?)))
                .collect(),
            occupant: occupant.and_then(|unit| plan.id_of(&unit)),
            total: Tally::of(
                sessions
                    .iter()
                    .filter(|session| session.stage >= Stage::Closed),
            ),
            intake: Intake::new(&cx.project),
            ahead: ahead::Ahead::default(),
            cx,
            options,
            scheduler,
            plan,
            books,
            display,
            target,
            dirty,
            foreign_tip: None,
            ends_with_its_sessions: false,
            open,
            running: HashMap::new(),
            baselines: HashMap::new(),
            tickets: HashMap::new(),
            waits: HashMap::new(),
            provider_words: HashMap::new(),
            recheck: recheck::State::default(),
            spent_refs: HashSet::new(),
            troubles: Vec::new(),
            events: VecDeque::from([Event::Tick]),
            tasks: JoinSet::new(),
            sender,
            next_flush: Instant::now(),
            publisher,
            is_unpublished: false,
            ended: None,
        };
        engine.watch_leases()?;
        match options.hand_ins_only {
            true => engine.events.push_back(Event::Drain),
            false => engine.begin_waits(&job),
        }
        Ok(engine)
    }

    /// Feeds the scheduler, and carries out what it asks for, until both are quiet.
    fn step(&mut self) {
        if self.ends_with_its_sessions && self.running.is_empty() {
            self.events.push_back(Event::Abort);
        }
        while let Some(event) = self.events.pop_front() {
            for action in self.scheduler.step(clock::now_ms(), event) {
                let result = self.carry_out(action);
                self.guard(result);
            }
        }
        self.begin_chore();
    }

    fn look_every(&self) -> Duration {
        let is_idle = self.running.is_empty()
            && self.tickets.is_empty()
            && !self.intake.is_landing
            && !self.books.is_behind();
        if is_idle { IDLE_LOOK_EVERY } else { LOOK_EVERY }
    }

    fn hear(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Began(unit, session) => self.session_began(unit, *session),
            Message::Progress(unit, progress) => self.session_progressed(unit, progress),
            Message::Ended(unit, ended) => return self.session_ended(unit, ended),
            Message::Built(ticket, proof) => {
                if self.tickets.remove(&ticket).is_some() {
                    let result = proof?.map(commit).map_err(settle::for_scheduler);
                    self.events.push_back(Event::Built { ticket, result });
                }
            }
            Message::Checked(checked) => return self.check_ended(*checked),
            Message::Landed(landed) => return self.landing_ended(landed),
            Message::Rechecked(ticket, findings) => {
                if self.tickets.remove(&ticket).is_some() {
                    return self.recheck_ended(ticket, findings?);
                }
            }
            Message::Waited(command, result) => {
                if self.waits.contains_key(&command) {
                    result?;
                    self.wait_ended(command);
                }
            }
            Message::ChoreDone => self.ahead.chore = None,
            Message::Nothing => {}
        }
        Ok(())
    }

    /// After an error nothing more is tried: the run ends in its last good state.
    fn guard(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.abort(ending::refusal_of(&error));
        }
    }

    fn abort(&mut self, why: Refusal) {
        self.troubles.push(why);
        self.events.push_front(Event::Abort);
    }

    /// Starts no more sessions, but sees the running ones through.
    fn drain(&mut self, why: Refusal) {
        self.troubles.push(why);
        self.events.push_front(Event::Drain);
    }

    fn spawn(&mut self, work: impl Future<Output = Message> + Send + 'static) {
        self.tasks.spawn(work);
    }
}

fn commit(id: Oid) -> Commit {
    Commit(id.to_string().into())
}

fn oid(commit: &Commit) -> Result<Oid> {
    git::oid(commit.0.as_bytes())
}
