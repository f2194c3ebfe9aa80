//! Random jobs, sessions and people.

use std::collections::{BTreeMap, BTreeSet};

use shiftwork_scheduler::Checkout;
use shiftwork_scheduler::{
    Config, Failure, FailureKind, Limits, Outcome, ProviderId, Resource, Scope, Step, Unit, UnitId,
    UnitKind, UnitState, offer,
};

use crate::invariants::require;
use crate::progress::Progress;
use crate::random::Random;
use crate::repository::{Change, Repository};
use crate::world::{Lease, Process, World};

const SHARED_ERROR: &str = "command not found";
/// Only examiners and second readers use the last one.
pub const PROVIDERS: usize = 3;
/// It stands for a list of two of them.
const LIST_ID: usize = PROVIDERS;
pub const LIST: ProviderId = ProviderId(LIST_ID);
const NAMES: [&str; 2] = ["database", "port"];
const TOUCHES: [&str; 5] = ["src/a.rs", "src/b.rs", "src", "docs", "docs/x.md"];

pub fn members(provider: ProviderId) -> Vec<ProviderId> {
    match provider {
        LIST => vec![ProviderId(1), ProviderId(0)],
        single => vec![single],
    }
}

pub fn overlap(left: &str, right: &str) -> bool {
    left.starts_with(right) || right.starts_with(left)
}

/// About enough for `sessions` sessions, of one resource or of none.
fn limits(random: &mut Random, chance: u64, sessions: u64) -> Limits {
    let resource = random.pick(&Resource::ALL);
    let per_session = match resource {
        Resource::Sessions | Resource::Entries => 1,
        Resource::SessionMillis => 5_000,
        Resource::MicroUsd => 60_000,
        _ => 300,
    };
    Limits::default().with(resource, random.maybe(chance, 1..=sessions * per_session))
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let in_place = random.percent(10);
        let has_gate = random.percent(60);
        let red_start = has_gate && random.percent(15);
        let config = Config {
            jobs: if in_place {
                1
            } else {
                random.pick(&[1, 2, 3, 4, 8, 24])
            },
            verify_jobs: random.pick(&[1, 1, 2, 3, 8]),
            max_attempts: random.pick(&[1, 2, 3, 4]),
            max_review_rounds: random.pick(&[0, 1, 2]),
            scope: Scope::Job,
            limits: Limits::default(),
            deadline: None,
            has_gate,
            checkout: in_place.into(),
            overlap,
        };
        let mut world = Self {
            trouble: random.pick(&[3, 15, 40, 70]),
            lacks_a_tool: random.percent(8),
            scrutiny: if in_place {
                0
            } else {
                random.pick(&[0, 0, 25, 90])
            },
            random,
            now: 1_000_000,
            config,
            units: Vec::new(),
            false_claims: BTreeSet::new(),
            clocked_out: BTreeMap::new(),
            fired: BTreeSet::new(),
            progress: Vec::new(),
            fresh_exams: BTreeSet::new(),
            allowed: BTreeSet::new(),
            planned_units: 0,
            leases: BTreeMap::new(),
            rows: Vec::new(),
            sessions: Vec::new(),
            ledger: Vec::new(),
            repository: Repository::new(red_start),
            paused: Vec::new(),
            occupant: None,
        };
        let (count, density) = (
            world.random.pick(&[1, 3, 6, 10, 24]),
            world.random.pick(&[0, 10, 40]),
        );
        // A unit with more steps takes longer to simulate.
        let most = if world.scrutiny > 0 { 10 } else { count };
        for _ in 0..count.min(most) {
            let id = world.add_unit(density);
            if world.random.percent(8) {
                let states = [
                    UnitState::Done,
                    UnitState::Claimed,
                    UnitState::Claimed,
                    UnitState::Held,
                    UnitState::Skipped,
                    UnitState::Asking,
                ];
                world.units[id.0].state = world.random.pick(&states);
            }
            let unit = &mut world.units[id.0];
            unit.lacks_permission = unit.state == UnitState::Held;
            if unit.state == UnitState::Claimed && world.random.percent(50) {
                world.false_claims.insert(id);
            }
            if unit.provider.is_some() && world.random.percent(30) {
                unit.kind = world.random.pick(&[UnitKind::Planner, UnitKind::Review]);
            }
            if unit.state == UnitState::Claimed && world.random.percent(50) {
                let kind = world.random.pick(&[
                    FailureKind::Check,
                    FailureKind::WeakenedTests,
                    FailureKind::Refused,
                ]);
                world
                    .clocked_out
                    .insert(id, world.false_claims.contains(&id).then_some(kind));
            }
            if world.random.percent(8) {
                world.lease_out(id);
            }
        }
        world
    }

    /// `density` is its chance to depend on each earlier unit.
    pub fn add_unit(&mut self, density: u64) -> UnitId {
        let earlier = self.ids();
        let random = &mut self.random;
        let unit = Unit {
            depends_on: earlier.filter(|_| random.percent(density)).collect(),
            provider: (random.percent(80)).then(|| ProviderId(random.pick(&[0, 1, LIST_ID]))),
            touches: random
                .percent(20 + self.scrutiny / 3)
                .then(|| random.pick(&TOUCHES).to_owned())
                .into_iter()
                .collect(),
            exclusive: (NAMES.iter().filter(|_| random.percent(12)))
                .map(|name| name.to_string())
                .collect(),
            estimate: random.within(0..=9_000),
            order: random.below(8),
            may_leave_gate_red: random.percent(8),
            is_irreversible: random.percent(15),
            limits: limits(
                random,
                self.trouble.min(8 + self.scrutiny / 3),
                2 + self.scrutiny / 30,
            ),
            ..Unit::default()
        };
        self.units.push(unit);
        self.sessions.push(Vec::new());
        self.progress.push(Progress::default());
        let id = UnitId(self.units.len() - 1);
        self.choose_roles(id);
        id
    }

    fn choose_roles(&mut self, id: UnitId) {
        let mut role = || {
            let provider = ProviderId(self.random.below(PROVIDERS));
            self.random.percent(self.scrutiny).then_some(provider)
        };
        self.units[id.0].examiner = role();
        self.units[id.0].reader = role();
    }

    /// Between two runs, a person answers some questions and edits the job.
    pub fn step_in(&mut self) {
        for id in self.ids() {
            if self.state(id) == UnitState::Asking && self.random.percent(50) {
                self.retry(id);
            }
            if self.open_row(id).is_none() && self.random.percent(10) {
                self.choose_roles(id);
            }
        }
    }

    pub fn retry(&mut self, unit: UnitId) {
        self.reopen(unit);
        if !self.units[unit.0].is_single_shot() && self.random.percent(40) {
            self.allowed.insert(unit);
        }
    }

    /// An outside agent asks for the unit, as the MCP server would have it do.
    pub fn lease_out(&mut self, unit: UnitId) {
        let waiting = self.random.percent(10);
        let now = |id: UnitId| Unit {
            state: match self.state(id) {
                UnitState::Open if self.lease(id).is_some() => UnitState::Leased,
                state => state,
            },
            ..self.units[id.0].clone()
        };
        let records = self.records();
        let units = self.ids().map(now).collect();
        let is_free = offer(units, &records, self.config.limits, waiting, overlap)
            .free
            .contains(&unit);
        if !is_free
            || self.config.checkout == Checkout::InPlace
            || self.units[unit.0].provider.is_none()
        {
            return;
        }
        let is_ready = self.is_ready(unit) && self.lease(unit).is_none();
        require!(
            a_unit_has_one_worker,
            is_ready,
            "{unit:?} is leased, and is not free"
        );
        let awaited = self.progress[unit.0].awaited(&self.units[unit.0]);
        require!(
            nothing_paid_for_is_lost,
            awaited.is_none(),
            "{unit:?} is leased, and its work waits for {awaited:?}"
        );
        let at_work = self
            .rows
            .iter()
            .filter(|row| row.verdict.is_none() && row.step != Step::Exam);
        for theirs in at_work.flat_map(|row| &self.units[row.unit].touches) {
            let is_in_use = self.units[unit.0]
                .touches
                .iter()
                .any(|ours| overlap(ours, theirs));
            require!(
                rules_hold_still,
                !is_in_use,
                "{unit:?} is leased, and {theirs} is in use"
            );
        }
        for resource in Resource::ALL {
            let by_job: u64 = self
                .rows
                .iter()
                .map(|row| row.spend_at(self.now)[resource])
                .sum();
            let by_unit: u64 = self
                .rows_of(unit)
                .map(|row| row.spend_of_unit_at(self.now)[resource])
                .sum();
            let is_within = self
                .config
                .limits
                .get(resource)
                .is_none_or(|limit| by_job < limit)
                && self.units[unit.0]
                    .limits
                    .get(resource)
                    .is_none_or(|limit| by_unit < limit);
            require!(
                leases_keep_to_budgets_and_waits,
                is_within && !waiting,
                "{unit:?} is leased past {resource:?}, or while the job waits"
            );
        }
        let lease = Lease {
            until: self.now + self.random.within(1..=20_000),
            ends_in_hand_in: self.random.percent(70),
        };
        self.leases.insert(unit, lease);
    }

    pub fn any_unit(&mut self) -> UnitId {
        UnitId(self.random.below(self.units.len()))
    }

    pub fn choose_budgets(&mut self) {
        let sessions = (self.rows.len() + self.units.len()) as u64;
        self.config.limits = limits(&mut self.random, 35, sessions);
        self.config.deadline = self.random.maybe(12, self.now..=self.now + 40_000);
        self.config.scope = if self.random.percent(7) {
            Scope::HandIns
        } else {
            Scope::Job
        };
    }

    /// The faults stop, and a person gives the job all that it asks for.
    pub fn calm_down(&mut self) {
        self.trouble = 0;
        self.lacks_a_tool = false;
        // Commits that broke a rule are reverted, which leaves the work undone.
        for kind in self.clocked_out.values_mut().flatten() {
            *kind = FailureKind::Check;
        }
        self.occupant = None;
        self.allowed.clear();
        self.config.limits = Limits::default();
        self.config.deadline = None;
        self.config.scope = Scope::Job;
        for id in self.ids() {
            self.units[id.0].limits = Limits::default();
            self.units[id.0].lacks_permission = false;
            let state = self.state(id);
            if self.is_dropped_repair(id) || !(state.is_finished() || state.is_in_flight()) {
                self.reopen(id);
            }
        }
    }

    pub fn is_dropped_repair(&self, unit: UnitId) -> bool {
        self.units[unit.0].kind == UnitKind::Repair && self.state(unit) == UnitState::Dropped
    }

    pub fn failure(&mut self, kind: FailureKind) -> Failure {
        let output = match self.random.below(4) {
            0 => String::new(),
            1 => format!("its own error, number {}", self.now % 997),
            _ => SHARED_ERROR.to_owned(),
        };
        let summary = match kind {
            FailureKind::WeakenedTests | FailureKind::Unproven => {
                self.random.pick(&["one test", "one test", "another"])
            }
            _ => "",
        };
        Failure {
            kind,
            summary: summary.to_owned(),
            output,
        }
    }

    pub fn spawn(&mut self, id: usize) {
        let mut process = self.attempt(id);
        let unit = UnitId(self.rows[id].unit);
        match self.rows[id].step {
            Step::Work => {}
            Step::Reproof => {
                process.ends = self.now;
                process.outcome = Outcome::Work;
                process.is_unpriced = false;
                process.flaw.take_if(|_| self.random.percent(70));
                // Once the faults stop, the work turns out to be good.
                if let Some(work) = self.finished_work(unit).filter(|_| self.trouble > 0) {
                    process.change = work.change;
                    process.is_suspect = work.is_suspect;
                    process.proposed_units = work.proposed_units;
                }
            }
            step => {
                process.outcome = self.judgement(step);
                process.proposed_units = 0;
            }
        }
        self.rows[id].process = Some(process);
    }

    /// How the session of an examiner or a second reader ends.
    fn judgement(&mut self, step: Step) -> Outcome {
        if self.random.percent(self.trouble / 2) {
            return match self.bad_outcome(true) {
                Outcome::Unneeded => Outcome::Asked,
                outcome => outcome,
            };
        }
        if step != Step::Exam && self.trouble > 0 && self.random.percent(35) {
            return Outcome::Objected(self.failure(FailureKind::Objection));
        }
        Outcome::Work
    }

    /// An agent tends to repeat the flaw of its last work.
    fn flaw(&mut self, unit: UnitId) -> Option<FailureKind> {
        let last = self.finished_work(unit).and_then(|work| work.flaw);
        if last.is_some() && self.trouble > 0 && self.random.percent(50) {
            return last;
        }
        let kind = self.random.pick(&[
            FailureKind::TestChange,
            FailureKind::Dispute,
            FailureKind::WeakenedTests,
            FailureKind::Unproven,
        ]);
        let chance = match self.units[unit.0].examiner {
            Some(_) => (self.trouble * 10).min(40),
            None => self.trouble / 3,
        };
        self.random.percent(chance).then_some(kind)
    }

    fn attempt(&mut self, id: usize) -> Process {
        let unit = UnitId(self.rows[id].unit);
        let has_model = self.rows[id].has_model;
        let kind = self.units[unit.0].kind;
        let mut outcome = Outcome::Work;
        let mut change = Change::Good;
        if kind == UnitKind::Repair {
            change = Change::Repairs;
        } else if self.units[unit.0].may_leave_gate_red {
            change = Change::BreaksGate;
        }
        if self.random.percent(self.trouble) {
            change = self.doubtful_change();
        }
        if kind == UnitKind::Review && self.trouble > 0 && self.random.percent(60) {
            let fix_refused = self.random.percent(10).then(|| "a v1 file".to_owned());
            outcome = Outcome::Rejected { fix_refused };
            change = self.random.pick(&[Change::Nothing, Change::Good]);
        }
        if self.units[unit.0].is_single_shot() && self.random.percent(self.trouble) {
            outcome = Outcome::Unfinished;
        }
        if self.random.percent(self.trouble / 2) {
            outcome = self.bad_outcome(has_model);
        }
        let may_dispute = has_model && !self.rows[id].is_handed_in;
        if may_dispute && self.random.percent(self.trouble / 10) {
            outcome = Outcome::Disputed;
        }
        if self.lacks_a_tool && self.random.percent(80) {
            outcome = Outcome::Failed(Failure {
                output: SHARED_ERROR.to_owned(),
                ..self.failure(FailureKind::Session)
            });
        }
        Process {
            started: self.now,
            // Round lengths make sessions end together, and so make batches.
            ends: self.now + self.random.maybe(50, 1..=9_000).unwrap_or(4_000),
            tokens_per_turn: if has_model {
                self.random.within(0..=200)
            } else {
                0
            },
            outcome,
            change,
            flaw: self.flaw(unit),
            is_suspect: self.trouble > 0 && self.random.percent(35),
            is_unpriced: self.random.percent(self.trouble / 10),
            is_on_branch: false,
            proposed_units: if kind == UnitKind::Planner && self.trouble > 0 {
                self.random.below(4)
            } else {
                0
            },
        }
    }

    fn doubtful_change(&mut self) -> Change {
        let other = self.any_unit();
        self.random.pick(&[
            Change::Nothing,
            Change::LeavesGateAsItIs,
            Change::FailsVerify,
            Change::BreaksGate,
            Change::ConflictsWith(other),
            Change::FailsVerifyWith(other),
            Change::BreaksGateWith(other),
            Change::UndoesEarlierWork,
        ])
    }

    fn bad_outcome(&mut self, has_model: bool) -> Outcome {
        match self.random.below(if has_model { 14 } else { 3 }) {
            0 => Outcome::Failed(self.failure(FailureKind::Session)),
            1 => Outcome::Failed(self.failure(FailureKind::Timeout)),
            2 => Outcome::Failed(self.failure(FailureKind::Refused)),
            3 => Outcome::Asked,
            4 => Outcome::Refused,
            5 | 6 => Outcome::Unavailable,
            7 | 8 => Outcome::Limited {
                until: self.random.maybe(70, self.now..=self.now + 60_000),
            },
            9 | 10 => Outcome::Unneeded,
            _ => Outcome::Unfinished,
        }
    }
}
