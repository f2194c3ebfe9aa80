//! One run of the driver: it carries the core's actions out, with the real shell's durable effects
//! in their real order, and may crash between any two of them.

use std::collections::BTreeMap;

use shiftwork_scheduler::{
    Action, Commit, Event, FailureKind, Landing, Millis, Outcome, ProviderId, Reason, Scheduler,
    Standing, Ticket, UnitId,
};

use crate::invariants::{Watcher, require};
use crate::repository::Change;
use crate::world::{Intent, Row, TURN, World};

const MOST_STEPS: usize = 100_000;

pub struct Crash;

enum Due {
    Event(Event),
    /// A look at a session's files, by its id.
    Poll(usize),
    Recheck(Ticket, Commit),
    Swap(Landing),
    NotLanded,
    LookAtBranch,
    Checkpoint,
    Meddling,
}

struct Shell<'a> {
    world: &'a mut World,
    core: Scheduler,
    watcher: Watcher,
    agenda: BTreeMap<(Millis, usize), Due>,
    planned: usize,
    effects_until_crash: Option<u64>,
    has_repaired: bool,
    trace: bool,
}

pub fn run(world: &mut World, trace: bool) -> Result<Vec<Reason>, Crash> {
    let start = world.recover();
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
        has_repaired: false,
        trace,
        world,
    };
    shell.after(0, Due::Event(Event::Tick));
    for id in shell.world.ids() {
        if shell
            .world
            .open_row(id)
            .is_some_and(|row| shell.world.rows[row].drop_wanted)
        {
            shell.after(0, Due::Event(Event::Dropped(id)));
        }
    }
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
            if let Some(event) = self.happen(due)?
                && let Some(reasons) = self.step(event)?
            {
                return Ok(reasons);
            }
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
        self.watcher.check_rest(self.world);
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

    fn answer_check(&mut self, ticket: Ticket, passes: bool, kind: FailureKind) {
        let result = if passes {
            Ok(())
        } else {
            Err(self.world.failure(kind))
        };
        self.within(3_000, Due::Event(Event::Checked { ticket, result }));
    }

    fn carry_out(&mut self, action: Action) -> Result<(), Crash> {
        match action {
            Action::Start { unit, .. } => {
                self.effect()?;
                let has_model = self.world.units[unit.0].provider.is_some();
                self.world.rows.push(Row {
                    unit: unit.0,
                    has_model,
                    ..Row::default()
                });
                self.follow(unit)?;
            }
            Action::Attach { unit } => self.follow(unit)?,
            Action::Stop { unit } => {
                self.effect()?;
                let (id, end) = (
                    self.row(unit),
                    self.world.now + self.world.random.within(0..=TURN),
                );
                if let Some(process) = self.world.rows[id]
                    .process
                    .as_mut()
                    .filter(|process| process.ends > end)
                {
                    (process.ends, process.outcome) = (end, Outcome::Unfinished);
                    self.after(end - self.world.now, Due::Poll(id));
                }
            }
            Action::Build { ticket, unit, onto } => {
                let id = self.row(unit);
                let built = self.world.repository.apply(
                    id,
                    unit,
                    self.world.rows[id].process().change,
                    &onto,
                );
                let result = built.ok_or_else(|| self.world.failure(FailureKind::Conflict));
                self.within(100, Due::Event(Event::Built { ticket, result }));
            }
            Action::Verify {
                ticket,
                unit,
                onto,
                commit,
            } => {
                let change = self.world.rows[self.row(unit)].process().change;
                let passes = self.world.repository.passes_verify(change, &onto);
                // Work that changes tests has the gate run with its `verify`.
                let runs_gate = self.world.config.has_gate && self.world.random.percent(25);
                match passes && runs_gate && self.world.repository.node(&commit).gate_red {
                    true => self.answer_check(ticket, false, FailureKind::Gate),
                    false => self.answer_check(ticket, passes, FailureKind::Check),
                }
            }
            Action::Gate { ticket, commit, .. } => {
                self.answer_check(
                    ticket,
                    !self.world.repository.node(&commit).gate_red,
                    FailureKind::Gate,
                );
            }
            Action::Recheck { ticket, commit } => self.within(3_000, Due::Recheck(ticket, commit)),
            Action::Land(landing) => {
                self.effect()?;
                for (unit, commit) in &landing.units {
                    let id = self.row(*unit);
                    let intent = Intent {
                        at: self.world.now,
                        commit: commit.clone(),
                        gate_red: landing.gate_red,
                    };
                    self.world.rows[id].intent = Some(intent);
                }
                self.within(500, Due::Swap(landing));
            }
            Action::Settle { unit, verdict } => {
                let id = self.row(unit);
                self.effect()?;
                self.world.close(id, verdict);
                self.effect()?;
                self.world.write_ledger(id);
                self.within(1_000, Due::Checkpoint);
            }
            Action::Refund { unit } => {
                self.effect()?;
                self.world.refund(unit);
            }
            Action::Paused { provider, until } => {
                self.effect()?;
                self.world.paused.push((provider, until));
            }
            // The answer to a cancelled ticket still comes, late.
            Action::Cancel { .. } | Action::Finish(_) => {}
        }
        Ok(())
    }

    fn follow(&mut self, unit: UnitId) -> Result<(), Crash> {
        let id = self.row(unit);
        if self.world.rows[id].process.is_none() {
            self.effect()?;
            self.world.spawn(id);
        }
        self.after(0, Due::Poll(id));
        Ok(())
    }

    fn happen(&mut self, due: Due) -> Result<Option<Event>, Crash> {
        let tip = self.world.repository.branch.clone();
        match due {
            Due::Event(event) => return Ok(Some(event)),
            Due::Poll(id) => return Ok(self.poll(id)),
            Due::Recheck(ticket, commit) => return Ok(Some(self.recheck(ticket, &commit))),
            Due::NotLanded => return Ok(Some(Event::NotLanded { tip })),
            Due::LookAtBranch => return Ok(Some(Event::TipMoved { tip })),
            Due::Meddling => return Ok(self.meddle()),
            Due::Swap(landing) if landing.from != tip => self.within(500, Due::NotLanded),
            Due::Swap(landing) => {
                self.effect()?;
                self.world.repository.branch = landing.to;
                self.within(500, Due::Event(Event::Landed));
            }
            Due::Checkpoint => {
                self.effect()?;
                self.world.write_checkpoint();
            }
        }
        Ok(None)
    }

    fn poll(&mut self, id: usize) -> Option<Event> {
        let (row, now) = (&self.world.rows[id], self.world.now);
        let (unit, spend, process) = (UnitId(row.unit), row.spend_at(now), row.process().clone());
        if row.verdict.is_some() || !self.watcher.is_running(unit) {
            return None;
        }
        if now < process.ends {
            let next_turn = TURN - (now - process.started) % TURN;
            self.after(next_turn.min(process.ends - now), Due::Poll(id));
            return Some(Event::Spent { unit, spend });
        }
        let left_changes = process.change != Change::Nothing;
        if self.world.config.in_place {
            self.world.occupant = left_changes.then_some(unit);
        }
        Some(Event::SessionEnded {
            unit,
            outcome: process.outcome,
            spend,
            left_changes,
        })
    }

    fn recheck(&mut self, ticket: Ticket, commit: &Commit) -> Event {
        let node = self.world.repository.node(commit);
        let passed = !(node.regressed || self.world.config.has_gate && node.gate_red);
        if passed || self.has_repaired || !self.watcher.awaits(ticket) {
            return Event::Rechecked { ticket, passed };
        }
        self.has_repaired = true;
        let id = self.world.add_unit(0);
        self.world.repairs.push(id);
        Event::Planned(vec![(id, self.world.units[id.0].clone())])
    }

    fn meddle(&mut self) -> Option<Event> {
        let unit = self.world.any_unit();
        Some(match self.world.random.below(14) {
            0 => Event::Drain,
            1 => Event::Abort,
            2 => Event::Pause {
                provider: ProviderId(self.world.random.below(2)),
                until: self.world.now + self.world.random.within(0..=30_000),
            },
            3 | 4 => {
                let id = self.world.add_unit(20);
                Event::Planned(vec![(id, self.world.units[id.0].clone())])
            }
            5 | 6 if self.world.standing(unit) != Standing::Skipped => {
                self.world.reopen(unit);
                Event::Reopened(unit)
            }
            7..=9 => {
                self.world.set_standing(unit, Standing::Finished);
                if let Some(id) = self.world.open_row(unit) {
                    self.world.rows[id].drop_wanted = true;
                }
                Event::Dropped(unit)
            }
            _ => {
                self.world.repository.commit_as_someone_else();
                if self.world.random.percent(50) {
                    self.within(2_000, Due::LookAtBranch);
                }
                return None;
            }
        })
    }
}
