//! Random jobs, sessions and people.

use std::collections::{BTreeMap, BTreeSet};

use shiftwork_scheduler::Checkout;
use shiftwork_scheduler::{
    Config, Failure, FailureKind, Limits, Outcome, ProviderId, Resource, Scope, Unit, UnitId,
    UnitKind, UnitState, offer,
};

use crate::invariants::require;
use crate::random::Random;
use crate::repository::{Change, Repository};
use crate::world::{Lease, Process, World};

const SHARED_ERROR: &str = "command not found";
const NAMES: [&str; 2] = ["database", "port"];
const TOUCHES: [&str; 5] = ["src/a.rs", "src/b.rs", "src", "docs", "docs/x.md"];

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
            max_attempts: random.pick(&[1, 2, 3]),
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
            random,
            now: 1_000_000,
            config,
            units: Vec::new(),
            false_claims: BTreeSet::new(),
            clocked_out: BTreeMap::new(),
            fired: BTreeSet::new(),
            planned_units: 0,
            leases: BTreeMap::new(),
            rows: Vec::new(),
            ledger: Vec::new(),
            repository: Repository::new(red_start),
            paused: Vec::new(),
            occupant: None,
        };
        let (count, density) = (
            world.random.pick(&[1, 3, 6, 10, 24]),
            world.random.pick(&[0, 10, 40]),
        );
        for _ in 0..count {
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
            provider: random.maybe(80, 0..=1).map(|id| ProviderId(id as usize)),
            touches: random
                .percent(20)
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
            limits: limits(random, self.trouble.min(8), 2),
            ..Unit::default()
        };
        self.units.push(unit);
        UnitId(self.units.len() - 1)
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
        for resource in Resource::ALL {
            let by_job: u64 = self
                .rows
                .iter()
                .map(|row| row.spend_at(self.now)[resource])
                .sum();
            let by_unit: u64 = self
                .rows_of(unit)
                .map(|row| row.spend_at(self.now)[resource])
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
            1 => format!("its own error at {}", self.now),
            _ => SHARED_ERROR.to_owned(),
        };
        Failure {
            kind,
            summary: String::new(),
            output,
        }
    }

    pub fn spawn(&mut self, id: usize) {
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
        if self.lacks_a_tool && self.random.percent(80) {
            outcome = Outcome::Failed(Failure {
                output: SHARED_ERROR.to_owned(),
                ..self.failure(FailureKind::Session)
            });
        }
        self.rows[id].process = Some(Process {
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
            is_unpriced: self.random.percent(self.trouble / 10),
            is_on_branch: false,
            proposed_units: if kind == UnitKind::Planner && self.trouble > 0 {
                self.random.below(4)
            } else {
                0
            },
        });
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
