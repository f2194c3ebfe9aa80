//! The job's units as this run has accepted them, and as the scheduler needs them described.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use base::clock;
use checkpoints::graph::Graph;
use checkpoints::job::{Job, Status, Unit, Work};
use checkpoints::journal::{Session, Stage};
use checkpoints::settings::Agent;
use job::account::{self, Tally};
use job::checks::Verifies;
use job::estimate::Experience;
use job::protect::Protection;
use job::{Project, overview};
use scheduler::{Config, Limits, ProviderId, Resource, Scheduler, Standing, Start, UnitId};

use crate::Options;
use crate::start::Ready;

/// The journal's fact that says until when each agent's calls are billed as extra usage.
pub const OVERAGE: &str = "overage";

pub struct Plan {
    units: Vec<Arc<Unit>>,
    /// As this run knows them, whatever the file says.
    pub statuses: Vec<Status>,
    /// What proves each unit that is done. Empty for one that is only claimed.
    pub commits: Vec<Vec<String>>,
    index: HashMap<String, UnitId>,
    providers: Vec<Agent>,
    pub experience: Experience,
    pub protection: Arc<Protection>,
    /// The most units that can ever run at once.
    pub width: usize,
    /// With `--only`, the units of this run.
    chosen: Option<HashSet<String>>,
}

impl Plan {
    pub fn start(ready: &Ready, job: &Job, options: &Options) -> Result<(Self, Scheduler)> {
        let (project, settings) = (&*ready.cx.project, &ready.cx.project.settings);
        let graph = Graph::of_job(job)
            .map_err(|_| anyhow::anyhow!("the job's graph changed as the run began"))?;
        let batches = graph.plan();
        let closed: Vec<Session> = ready
            .sessions
            .iter()
            .filter(|session| session.stage >= Stage::Closed)
            .cloned()
            .collect();
        let mut plan = Self {
            units: Vec::new(),
            statuses: Vec::new(),
            commits: Vec::new(),
            index: HashMap::new(),
            providers: Vec::new(),
            experience: Experience::of(&closed),
            protection: Arc::new(Protection::new(project, &[])),
            width: batches.width,
            chosen: (!options.only.is_empty())
                .then(|| with_dependencies(&job.units, &options.only)),
        };
        let mut units: Vec<_> = plan
            .add(project, job, job.units.iter().collect())
            .into_iter()
            .map(|(_, unit)| unit)
            .collect();
        for (place, id) in [job.cursor.as_str()]
            .into_iter()
            .chain(batches.sequence)
            .enumerate()
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            plan.id_of(id)
                .into_iter()
                .for_each(|id| units[id.0].order = place);
        }
        for (id, sessions) in account::by_unit(&closed)
            .into_iter()
            .filter_map(|(unit, sessions)| Some((plan.id_of(unit)?, sessions)))
        {
            let tally = Tally::of(sessions.iter().copied());
            let own_ms = sessions
                .iter()
                .rfind(|session| session.costs_attempt)
                .map(|session| session.duration_ms);
            let unit = &mut units[id.0];
            (unit.attempts_used, unit.spent, unit.estimate) = (
                tally.attempts_used,
                tally.spend,
                own_ms.unwrap_or(unit.estimate),
            );
        }
        for id in overview::unneeded(job, &closed)
            .iter()
            .filter_map(|it| plan.id_of(it))
        {
            if units[id.0].standing == Standing::Asking {
                units[id.0].standing = Standing::Unneeded;
            }
        }
        ready
            .open
            .keys()
            .filter_map(|unit| plan.id_of(unit))
            .for_each(|id| units[id.0].standing = Standing::Working);

        let overage: BTreeMap<String, u64> = ready
            .cx
            .journal
            .fact(OVERAGE)?
            .filter(|_| !settings.allow_overage)
            .unwrap_or_default();
        let paused = plan
            .providers
            .iter()
            .enumerate()
            .filter_map(|(id, agent)| Some((ProviderId(id), *overage.get(agent.name())?)));
        let config = Config {
            jobs: settings.jobs,
            verify_jobs: settings.verify_jobs.unwrap_or(settings.jobs),
            max_attempts: settings.max_retries,
            limits: job_limits(project),
            deadline: settings.max_wall_clock_seconds.map(|limit| {
                ready
                    .began_ms
                    .saturating_add(clock::millis(limit.duration()))
            }),
            has_gate: settings.gate.is_some(),
            in_place: options.in_place,
            overlap: checkpoints::graph::overlap,
        };
        let start = Start {
            units,
            tip: super::commit(ready.tip),
            gate_binds: ready.gate_binds,
            spent: Tally::of(&closed).spend,
            waiting: options.hand_ins_only
                || job
                    .state
                    .external
                    .iter()
                    .any(|external| external.awaited().is_some()),
            paused: paused.collect(),
            occupant: ready.occupant.as_ref().and_then(|unit| plan.id_of(unit)),
        };
        Ok((plan, Scheduler::new(config, start, clock::now_ms())))
    }

    /// Takes units of `job` up, or new definitions of known ones, and describes them.
    pub fn add(
        &mut self,
        project: &Project,
        job: &Job,
        new: Vec<&Unit>,
    ) -> Vec<(UnitId, scheduler::Unit)> {
        for &unit in &new {
            let id = *self
                .index
                .entry(unit.id.clone())
                .or_insert(UnitId(self.units.len()));
            if id.0 < self.units.len() {
                self.units[id.0] = Arc::new(unit.clone());
            } else {
                self.units.push(Arc::new(unit.clone()));
                self.statuses.push(unit.status);
                self.commits.push(unit.commits.clone());
            }
        }
        self.protection = Arc::new(Protection::new(project, &self.all()));
        let verifies = Verifies::of(self.all(), &project.settings);
        let asking: HashSet<&str> = overview::questions(job)
            .into_iter()
            .filter_map(|(unit, _)| unit)
            .collect();
        let describe = |unit: &Unit| {
            let agent = project.agent_for(unit);
            let standing = match unit.status {
                Status::Done | Status::Dropped => Standing::Finished,
                _ if self
                    .chosen
                    .as_ref()
                    .is_some_and(|chosen| !chosen.contains(&unit.id)) =>
                {
                    Standing::Skipped
                }
                _ if asking.contains(unit.id.as_str()) => Standing::Asking,
                Status::Blocked => Standing::Exhausted,
                _ if !project.job.authorizes(unit) => Standing::Held,
                _ => Standing::Open,
            };
            let id = self.index[&unit.id];
            let described = scheduler::Unit {
                depends_on: unit
                    .depends_on
                    .iter()
                    .filter_map(|id| self.index.get(id).copied())
                    .collect(),
                estimate: self.experience.unit_ms(unit),
                provider: agent.map(|agent| {
                    let known = self.providers.iter().position(|known| *known == agent);
                    self.providers.extend(known.is_none().then_some(agent));
                    ProviderId(known.unwrap_or(self.providers.len() - 1))
                }),
                touches: unit.touches.clone().unwrap_or_default(),
                order: self.units.len() + id.0,
                may_leave_gate_red: verifies.may_leave_gate_red(unit),
                is_single_shot: is_single_shot(unit),
                limits: unit_limits(project, unit),
                standing,
                ..scheduler::Unit::default()
            };
            (id, described)
        };
        new.into_iter().map(describe).collect()
    }

    /// Takes up edits to titles and briefs, which prove nothing and so need no acceptance.
    pub fn reword(&mut self, job: &Job) {
        for edited in &job.units {
            let Some(unit) = self.id_of(&edited.id).map(|id| &mut self.units[id.0]) else {
                continue;
            };
            if (&unit.title, &unit.brief) != (&edited.title, &edited.brief)
                && unit.brief.is_some() == edited.brief.is_some()
            {
                let unit = Arc::make_mut(unit);
                (unit.title, unit.brief) = (edited.title.clone(), edited.brief.clone());
            }
        }
    }

    /// The named units, and all that they need.
    pub fn needed_by<'a>(&'a self, named: &'a [String]) -> HashSet<&'a str> {
        let mut needed = HashSet::new();
        let mut pending = Vec::from_iter(named);
        while let Some(name) = pending.pop() {
            if let Some(id) = self.id_of(name)
                && needed.insert(name.as_str())
            {
                pending.extend(&self.units[id.0].depends_on);
            }
        }
        needed
    }

    /// With `--only`: the plan has changed, and the named units may need more now.
    pub fn choose_more(&mut self, units: &[Unit], only: &[String]) {
        if let Some(chosen) = &mut self.chosen {
            chosen.extend(with_dependencies(units, only));
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = UnitId> + Clone + use<> {
        (0..self.units.len()).map(UnitId)
    }

    pub fn all(&self) -> Vec<&Unit> {
        self.units.iter().map(Arc::as_ref).collect()
    }

    pub fn unit(&self, id: UnitId) -> Arc<Unit> {
        Arc::clone(&self.units[id.0])
    }

    pub fn id_of(&self, unit: &str) -> Option<UnitId> {
        self.index.get(unit).copied()
    }

    pub fn status_of(&self, unit: &Unit) -> Status {
        self.id_of(&unit.id)
            .map_or(unit.status, |id| self.statuses[id.0])
    }

    pub fn agent(&self, provider: ProviderId) -> &Agent {
        &self.providers[provider.0]
    }

    pub fn provider_of(&self, agent: &Agent) -> Option<ProviderId> {
        self.providers
            .iter()
            .position(|known| known == agent)
            .map(ProviderId)
    }
}

/// An agent can look at what its last attempt did. A command would just do it again.
pub fn is_single_shot(unit: &Unit) -> bool {
    unit.irreversible.is_some() && unit.work() != Work::Agent
}

pub fn job_limits(project: &Project) -> Limits {
    let (settings, budget) = (&project.settings, project.job.budget.unwrap_or_default());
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

fn with_dependencies(units: &[Unit], named: &[String]) -> HashSet<String> {
    let units: HashMap<&str, &Unit> = units.iter().map(|unit| (unit.id.as_str(), unit)).collect();
    let (mut chosen, mut pending) = (HashSet::new(), Vec::from_iter(named));
    while let Some(id) = pending.pop() {
        let unit = units
            .get(id.as_str())
            .filter(|unit| !unit.status.is_terminal() && chosen.insert(id.clone()));
        pending.extend(unit.into_iter().flat_map(|unit| &unit.depends_on));
    }
    chosen
}
