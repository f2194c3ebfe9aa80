//! A job's units in the scheduler's terms. Runs and the MCP server both start from this, so that
//! they agree on which units are ready.

use std::collections::{HashMap, HashSet};

use base::clock;
use checkpoints::graph::overlap;
use checkpoints::job::{Job, Unit};
use checkpoints::journal::Session;
pub use job::overview::{Questions, state_by_status};
use job::{Project, account};
use scheduler::{Limits, ProviderId, Resource, SpentBudget, UnitId, UnitState};

use crate::{Options, ending, records};

/// The `named` units and all that they need, as far as that leads through units that `count`.
pub fn with_dependencies(
    units: &[Unit],
    named: &[String],
    count: fn(&Unit) -> bool,
) -> HashSet<String> {
    let units: HashMap<&str, &Unit> = units.iter().map(|unit| (unit.id.as_str(), unit)).collect();
    let mut chosen = HashSet::new();
    let mut pending = Vec::from_iter(named);
    while let Some(id) = pending.pop() {
        if let Some(unit) = units.get(id.as_str())
            && count(unit)
            && chosen.insert(id.clone())
        {
            pending.extend(&unit.depends_on);
        }
    }
    chosen
}

pub fn unit_ids(job: &Job) -> HashMap<&str, UnitId> {
    let names = job.units.iter().map(|unit| unit.id.as_str());
    names.zip((0..).map(UnitId)).collect()
}

/// As much of each unit as readiness and recovery go by.
pub fn outline(job: &Job, state_of: impl Fn(&Unit) -> UnitState) -> Vec<scheduler::Unit> {
    let ids = unit_ids(job);
    let id_of = |name: &String| ids.get(name.as_str()).copied();
    let outline = |unit: &Unit| scheduler::Unit {
        state: match state_of(unit) {
            // Only a run can do git's part of a revert or a sync.
            UnitState::Open if unit.merge().is_some() => UnitState::Skipped,
            state => state,
        },
        depends_on: unit.depends_on.iter().filter_map(id_of).collect(),
        touches: unit.touches.clone().unwrap_or_default(),
        is_irreversible: unit.irreversible.is_some(),
        ..scheduler::Unit::default()
    };
    job.units.iter().map(outline).collect()
}

/// The units that are ready and share no files with a taken one, whatever the budgets and waits.
pub fn free_units(job: &Job, state_of: impl Fn(&Unit) -> UnitState) -> Vec<&Unit> {
    let units = outline(job, state_of);
    let offer = scheduler::offer(units, &[], Limits::default(), false, overlap);
    offer.free.iter().map(|id| &job.units[id.0]).collect()
}

/// What an agent outside a run may lease now, and what keeps the other ready units back.
pub struct LeaseOffer<'a> {
    /// In the job's order.
    pub free: Vec<&'a Unit>,
    /// The externals that the whole job waits for.
    pub awaited: Vec<&'a str>,
    /// A sentence for each.
    pub spent_budgets: Vec<String>,
}

/// `taken` are the units that an agent or a run has.
pub fn offer<'a>(
    project: &Project,
    job: &'a Job,
    sessions: &[Session],
    taken: &HashSet<String>,
) -> LeaseOffer<'a> {
    let questions = Questions::new(job, sessions);
    let mut units = outline(job, |unit| match questions.state_of(unit, job) {
        state if !state.is_finished() && taken.contains(&unit.id) => UnitState::Leased,
        state => state,
    });
    for (outlined, unit) in units.iter_mut().zip(&job.units) {
        outlined.provider = project.agent_for(unit).map(|_| ProviderId(0));
        outlined.examiner = project.settings.is_examined(unit).then_some(ProviderId(0));
        outlined.reader = unit.is_agents_task().then_some(ProviderId(0));
        outlined.exclusive = job::checks::exclusive_of(unit, &project.settings).to_vec();
        outlined.limits = unit_limits(project, unit);
    }
    let ids = unit_ids(job);
    let record = |session: &Session| records::of(session, ids.get(&*session.unit).copied());
    let history: Vec<_> = sessions.iter().map(record).collect();
    let externals = job
        .state
        .external
        .iter()
        .filter(|it| it.awaited().is_some());
    let awaited: Vec<&str> = externals.map(|it| it.reference.as_str()).collect();
    let offer = scheduler::offer(
        units,
        &history,
        job_limits(project),
        !awaited.is_empty(),
        overlap,
    );
    let explain = |budget: SpentBudget| {
        let unit = budget.unit.map(|id| job.units[id.0].id.as_str());
        ending::budget(budget, unit, &Options::default()).reason
    };
    LeaseOffer {
        free: offer.free.iter().map(|id| &job.units[id.0]).collect(),
        awaited,
        spent_budgets: offer.spent_budgets.into_iter().map(explain).collect(),
    }
}

pub fn job_limits(project: &Project) -> Limits {
    let settings = &project.settings;
    let budget = project.job.budget.unwrap_or_default();
    Limits::default()
        .with(Resource::Sessions, settings.max_sessions)
        .with(Resource::AllTokens, settings.max_tokens)
        .with(Resource::MicroUsd, settings.max_usd.map(account::micro_usd))
        .with(Resource::Entries, budget.units)
        .with(Resource::Tokens, budget.tokens)
        .with(Resource::SessionMillis, budget.wallclock_ms)
}

pub fn unit_limits(project: &Project, unit: &Unit) -> Limits {
    let budget = project.settings.budget_for(unit);
    Limits::default()
        .with(Resource::Sessions, budget.sessions)
        .with(Resource::AllTokens, budget.tokens)
        .with(Resource::MicroUsd, budget.usd.map(account::micro_usd))
        .with(
            Resource::SessionMillis,
            budget.seconds.map(|limit| clock::millis(limit.duration())),
        )
}
