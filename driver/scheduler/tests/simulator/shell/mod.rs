//! One run of the driver: it carries the core's actions out, with the real shell's durable effects
//! in their real order, and may crash between any two of them.

mod people;
mod proofs;
mod sessions;

use std::collections::{BTreeMap, VecDeque};

use shiftwork_scheduler::{
    Action, BranchMove, CheckRequest, Event, Millis, Oid, Reason, Scheduler, Start, Step, Ticket,
    UnitId, UnitKind, UnitState, Verdict,
};

use crate::invariants::{Watcher, require};
use crate::world::World;

const MOST_STEPS: usize = 100_000;

pub struct Crash;

enum Due {
    Event(Event),
    /// A look at a session's files, by its id.
    Poll(usize),
    Recheck(Ticket, Oid),
    Swap(BranchMove),
    Landed(BranchMove),
    NotLanded,
    LookAtLeases,
    LookAtBranch,
    Checkpoint,
    Meddling,
}

struct Shell<'a> {
    world: &'a mut World,
    core: Scheduler,
    watcher: Watcher,
    agenda: BTreeMap<(Millis, usize), Due>,
    /// Events that come before anything else can happen.
    answers: VecDeque<Event>,
    planned: usize,
    effects_until_crash: Option<u64>,
    trace: bool,
}

pub fn run(world: &mut World, start: Start, trace: bool) -> Result<Vec<Reason>, Crash> {
    if trace {
        println!("RUN {:?}\n{start:?}", world.config);
    }
    let has_faults = world.trouble > 0;
    let mut shell = Shell {
        watcher: Watcher::new(world, &start),
        core: Scheduler::new(world.config.clone(), start.clone(), world.now),
        agenda: BTreeMap::new(),
        planned: 0,
        effects_until_crash: world.random.maybe(
            if has_faults { 50 } else { 0 },
            0..=start.units.len() as u64 * 10,
        ),
        answers: VecDeque::new(),
        trace,
        world,
    };
    shell.watcher.check_steps_kept(shell.world, &shell.core);
    shell.after(0, Due::LookAtLeases);
    shell.watch_leases();
    if start.waiting {
        shell.within(20_000, Due::Event(Event::WaitOver));
    }
    for _ in 0..shell.world.random.below(if has_faults { 7 } else { 1 }) {
        shell.within(30_000, Due::Meddling);
    }
    shell.run()
}

impl Shell<'_> {
    fn run(&mut self) -> Result<Vec<Reason>, Crash> {
        for _ in 0..MOST_STEPS {
            if let Some(event) = self.answers.pop_front() {
                match self.step(event)? {
                    Some(reasons) => return Ok(reasons),
                    None => continue,
                }
            }
            let next = self.agenda.first_key_value().map(|((time, _), _)| *time);
            let wake = self
                .core
                .next_wake()
                .filter(|wake| next.is_none_or(|next| *wake < next));
            require!(
                every_run_ends,
                wake.or(next).is_some(),
                "the core waits, and nothing is to come"
            );
            let (time, due) = match wake {
                Some(time) => (time, Due::Event(Event::Tick)),
                None => self
                    .agenda
                    .pop_first()
                    .map(|((time, _), due)| (time, due))
                    .expect("something is due"),
            };
            self.world.now = time;
            let event = self.happen(due)?;
            self.answers.extend(event);
        }
        panic!("every_run_ends: not after {MOST_STEPS} steps");
    }

    fn step(&mut self, event: Event) -> Result<Option<Vec<Reason>>, Crash> {
        self.effect()?;
        let actions = self.core.step(self.world.now, event.clone());
        if self.trace {
            println!("{} {event:?}\n        {actions:?}", self.world.now);
        }
        self.watcher.hear(self.world, &event);
        for action in actions {
            self.watcher.see(self.world, &action);
            if let Action::Finish(reasons) = action {
                for id in self
                    .world
                    .ids()
                    .filter_map(|unit| self.world.open_row(unit))
                    .collect::<Vec<_>>()
                {
                    self.effect()?;
                    self.world.write_ledger(id);
                }
                self.world.write_checkpoint();
                self.watcher.check_accounts(self.world, &self.core);
                return Ok(Some(reasons));
            }
            self.carry_out(action)?;
        }
        if self.answers.is_empty() {
            self.watcher.check_rest(self.world);
        }
        Ok(None)
    }

    /// Comes before each durable effect.
    fn effect(&mut self) -> Result<(), Crash> {
        if let Some(left) = &mut self.effects_until_crash {
            *left = left.checked_sub(1).ok_or(Crash)?;
        }
        Ok(())
    }

    fn after(&mut self, delay: Millis, due: Due) {
        self.planned += 1;
        self.agenda
            .insert((self.world.now + delay, self.planned), due);
    }

    fn within(&mut self, longest: Millis, due: Due) {
        let delay = self.world.random.within(1..=longest);
        self.after(delay, due);
    }

    fn row(&self, unit: UnitId) -> usize {
        self.world
            .open_row(unit)
            .expect("the watcher has seen that the unit has a session")
    }

    fn planned(&self, ids: &[UnitId]) -> Event {
        let units = ids.iter().map(|id| (*id, self.world.units[id.0].clone()));
        Event::Planned {
            units: units.collect(),
            width: self.world.units.len(),
        }
    }

    fn carry_out(&mut self, action: Action) -> Result<(), Crash> {
        match action {
            Action::Start(start) => self.start(&start)?,
            Action::Attach(start) => self.after(0, Due::Poll(self.row(start.unit))),
            Action::Stop { unit } => self.stop(unit)?,
            Action::Build { ticket, unit, onto } => self.build(ticket, unit, onto),
            Action::Verify(CheckRequest {
                ticket,
                unit,
                onto,
                commit,
                suspect_tip,
            }) => {
                let failure = self.verify(unit, onto, commit);
                self.answer_check(ticket, failure, suspect_tip);
            }
            Action::Gate(CheckRequest {
                ticket,
                unit,
                commit,
                suspect_tip,
                ..
            }) => {
                let failure = self.gate(commit).map(|kind| self.blame(unit, kind));
                self.answer_check(ticket, failure, suspect_tip);
            }
            Action::Screen(screen) => self.screen(screen),
            Action::FindRace(query) => self.find_race(query),
            Action::ConfirmExam { ticket, .. } => self.confirm_exam(ticket),
            Action::Recheck { ticket, commit } => self.within(3_000, Due::Recheck(ticket, commit)),
            Action::Land(landing) => {
                self.effect()?;
                for (unit, commit) in &landing.units {
                    let id = self.row(*unit);
                    self.world.rows[id].intent = Some(*commit);
                }
                self.within(500, Due::Swap(landing));
            }
            Action::Settle {
                unit,
                verdict,
                next_step,
            } => self.settle(unit, verdict, next_step)?,
            Action::ConfirmClaim { unit, .. } => {
                self.effect()?;
                self.world.set_state(unit, UnitState::Done);
            }
            Action::RefuteClaim { unit } => {
                self.effect()?;
                self.world.reopen(unit);
            }
            Action::AddRepair => {
                self.effect()?;
                let repair = self.world.add_unit(0);
                self.world.units[repair.0].kind = UnitKind::Repair;
                self.answers.push_back(self.planned(&[repair]));
            }
            Action::Refund { unit, attempts, .. } => {
                self.effect()?;
                self.world.refund(unit, attempts);
            }
            Action::Paused { provider, until } => {
                self.effect()?;
                self.world.paused.push((provider, until));
            }
            // The answer to a cancelled ticket still comes, late.
            Action::Cancel { .. }
            | Action::AdoptTip(_)
            | Action::TurnedHot(_)
            | Action::Finish(_) => {}
        }
        Ok(())
    }

    fn settle(
        &mut self,
        unit: UnitId,
        verdict: Verdict,
        next_step: Option<Step>,
    ) -> Result<(), Crash> {
        let id = self.row(unit);
        self.effect()?;
        // The journal has the fix and the verdict together.
        if verdict == Verdict::SentBack {
            let fix = self.world.add_unit(0);
            self.world.units[unit.0].depends_on.push(fix);
            self.answers.push_back(self.planned(&[unit, fix]));
        }
        self.world.rows[id].next_step = next_step;
        self.world.close(id, verdict);
        self.effect()?;
        self.world.write_ledger(id);
        self.within(1_000, Due::Checkpoint);
        Ok(())
    }

    fn happen(&mut self, due: Due) -> Result<Option<Event>, Crash> {
        let moved = self.world.repository.move_since(self.core.tip());
        match due {
            Due::Event(event) => return Ok(Some(event)),
            Due::Poll(id) => return Ok(self.poll(id)),
            Due::Recheck(ticket, commit) => return Ok(Some(self.recheck(ticket, commit))),
            Due::NotLanded => return Ok(Some(Event::NotLanded(Some(moved)))),
            Due::LookAtBranch => return Ok(Some(Event::TipMoved(moved))),
            Due::LookAtLeases => return Ok(Some(self.leases())),
            Due::Meddling => return Ok(self.meddle()),
            Due::Swap(landing) if landing.from != moved.tip => self.within(500, Due::NotLanded),
            Due::Swap(landing) => {
                self.effect()?;
                self.world.repository.branch = landing.to;
                self.within(500, Due::Landed(landing));
            }
            Due::Landed(landing) => {
                self.adopt_proposals(&landing)?;
                return Ok(Some(Event::Landed));
            }
            Due::Checkpoint => {
                self.effect()?;
                self.world.write_checkpoint();
            }
        }
        Ok(None)
    }
}
