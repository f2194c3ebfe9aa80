//! The job's units as this run has accepted them, and as the scheduler needs them described.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use base::checkout::Checkout;
use base::clock;
use checkpoints::graph::Graph;
use checkpoints::job::{Job, Role, Status, Unit};
use checkpoints::journal::{Session, Stage, Step};
use checkpoints::settings::{Agent, Settings};
use job::Project;
use job::checks::{Verifies, exclusive_of};
use job::estimate::Experience;
use job::protect::Protection;
use job::steps::unit_for;
use scheduler::{Config, ProviderId, Scheduler, Start, UnitId, UnitKind, UnitState};
use work::roles::change;

use super::readiness::{Questions, job_limits, unit_limits, with_dependencies};
use super::start::Ready;
use super::{OVERAGE, Options, preflight, records};

pub struct Plan {
    units: Vec<Arc<Unit>>,
    index: HashMap<String, UnitId>,
    /// Each is one agent, or a list of several that are providers too.
    providers: Vec<Vec<Agent>>,
    pub experience: Experience,
    pub protection: Arc<Protection>,
    /// With `--only`, the units of this run.
    chosen: Option<HashSet<String>>,
    /// Examiners and second readers need workspaces of their own, which a run in place lacks.
    has_workspaces: bool,
    /// Whether each agent that has been looked for is on this machine.
    installed: HashMap<Agent, bool>,
}

impl Plan {
    pub fn start(ready: &Ready, job: &Job, options: &Options) -> Result<(Self, Scheduler)> {
        let project = &*ready.cx.project;
        let graph = Graph::of_job(job)
            .map_err(|_| anyhow::anyhow!("the job's graph changed as the run began"))?;
        let batches = graph.plan();
        let mut closed: Vec<Session> = ready.sessions.clone();
        closed.retain(|session| session.stage >= Stage::Closed);
        let mut plan = Self {
            units: Vec::new(),
            has_workspaces: ready.cx.checkout == Checkout::Pooled,
            installed: HashMap::new(),
            index: HashMap::new(),
            providers: Vec::new(),
            experience: Experience::of(&closed),
            protection: Arc::new(Protection::new(project, &[])),
            chosen: (!options.only.is_empty()).then(HashSet::new),
        };
        // A unit of any role may be added during the run.
        let roles = project.settings.roles.values().map(|role| &role.agent);
        let lists = roles.chain([&project.settings.agent]);
        let mut fallbacks = BTreeMap::new();
        for list in lists.filter(|list| list.len() > 1) {
            let members = list
                .chunks(1)
                .map(|it| provider_for(&mut plan.providers, it));
            let members = Vec::from_iter(members);
            fallbacks.insert(provider_for(&mut plan.providers, list), members);
        }
        plan.choose_more(&job.units, &options.only);
        let questions = Questions::new(job, &closed);
        let described = plan.add(project, &questions, job.units.iter().collect());
        let mut units: Vec<_> = described.into_iter().map(|(_, unit)| unit).collect();
        // The cursor's unit gets place 0, which overrides its place in the sequence.
        let places = batches.sequence.iter().copied().zip(1..);
        for (name, place) in places.chain([(job.cursor.as_str(), 0)]) {
            if let Some(id) = plan.id_of(name) {
                units[id.0].order = place;
            }
        }
        let sessions = closed.iter().chain(&ready.open);
        let history = sessions.map(|session| {
            let mut record = records::of(session, plan.id_of(&session.unit));
            // Kept work is checked before any session is bought.
            if session.check_again {
                record.next_step = Some(Step::Reproof);
            }
            record
        });
        let planned = change::planned_so_far(job);
        let start = Start {
            units,
            width: batches.width,
            history: history.collect(),
            tip: ready.tip,
            gate_binds: ready.gate_binds,
            waiting: job.state.external.iter().any(|it| it.awaited().is_some()),
            fallbacks,
            paused: plan.stored_pauses(ready)?,
            occupant: ready.occupant.as_ref().and_then(|unit| plan.id_of(unit)),
            planning_allowance: project.settings.max_planned_units.saturating_sub(planned),
        };
        let scheduler = Scheduler::new(config(ready), start, clock::now_ms());
        Ok((plan, scheduler))
    }

    /// The providers whose calls an earlier run found to be billed as extra usage.
    fn stored_pauses(&self, ready: &Ready) -> Result<Vec<(ProviderId, u64)>> {
        if ready.cx.project.settings.allow_overage {
            return Ok(Vec::new());
        }
        let overage: BTreeMap<String, u64> = ready.cx.journal.fact(OVERAGE)?.unwrap_or_default();
        let providers = self.providers.iter().enumerate();
        let paused = providers.filter_map(|(id, agents)| match &agents[..] {
            [agent] => Some((ProviderId(id), *overage.get(agent.name())?)),
            _ => None,
        });
        Ok(paused.collect())
    }

    /// Takes units up, or new definitions of known ones, and describes them.
    pub fn add(
        &mut self,
        project: &Project,
        questions: &Questions,
        new: Vec<&Unit>,
    ) -> Vec<(UnitId, scheduler::Unit)> {
        for &unit in &new {
            let shared = Arc::new(unit.clone());
            match self.id_of(&unit.id) {
                Some(id) => self.units[id.0] = shared,
                None => {
                    self.index.insert(unit.id.clone(), UnitId(self.units.len()));
                    self.units.push(shared);
                }
            }
        }
        self.protection = Arc::new(Protection::new(project, &self.all()));
        let verifies = Verifies::of(self.all(), &project.settings);
        let describe = |unit: &Unit| {
            let agents_of =
                |unit: &Unit| Some(project.agents_for(unit)).filter(|it| !it.is_empty());
            let agent_for = |step| agents_of(&unit_for(unit, step, &project.settings));
            let is_judged = self.has_workspaces && unit.is_agents_task();
            let is_examined = is_judged && project.settings.is_examined(unit);
            let examiner = is_examined.then(|| agent_for(Step::Exam)).flatten();
            // No job is refused for want of a second reader: its suspect work lands flagged.
            let reader = is_judged.then(|| agent_for(Step::Reading)).flatten();
            let reader = reader.filter(|agents| {
                let is_elsewhere =
                    project.settings.has_fleet() || project.settings.sandbox_for(unit).is_some();
                is_elsewhere
                    || agents.iter().all(|agent| {
                        let is_here = || preflight::missing_agent(project, agent).is_none();
                        *self.installed.entry(agent.clone()).or_insert_with(is_here)
                    })
            });
            let mut provider = |agents: Vec<Agent>| provider_for(&mut self.providers, &agents);
            let mut state = questions.state_of(unit, &project.job);
            if let Some(chosen) = &self.chosen
                && !chosen.contains(&unit.id)
                && !state.is_finished()
            {
                state = UnitState::Skipped;
            }
            let needs = unit.depends_on.iter();
            let id = self.index[&unit.id];
            let described = scheduler::Unit {
                depends_on: needs.filter_map(|id| self.index.get(id).copied()).collect(),
                estimate: self.experience.unit_ms(unit),
                name: unit.id.clone(),
                mentions: mentions_of(unit),
                provider: agents_of(unit).map(&mut provider),
                examiner: examiner.map(&mut provider),
                reader: reader.map(&mut provider),
                touches: unit.touches.clone().unwrap_or_default(),
                exclusive: exclusive_of(unit, &project.settings).to_vec(),
                order: self.units.len() + id.0,
                may_leave_gate_red: verifies.may_leave_gate_red(unit),
                is_irreversible: unit.irreversible.is_some(),
                lacks_permission: !project.job.authorizes(unit),
                kind: kind_of(unit),
                limits: unit_limits(project, unit),
                state,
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
                unit.title.clone_from(&edited.title);
                unit.brief.clone_from(&edited.brief);
            }
        }
    }

    pub fn has_examiner(&self, id: UnitId, settings: &Settings) -> bool {
        self.has_workspaces && settings.is_examined(&self.units[id.0])
    }

    /// The checks of the examiner's tests that have landed with the unit must hold from now on.
    pub fn set_exam_checks(&mut self, id: UnitId, checks: Vec<String>) {
        if self.units[id.0].exam_checks != checks {
            Arc::make_mut(&mut self.units[id.0]).exam_checks = checks;
        }
    }

    /// With `--only`: takes the named units into the run, with all that they need now.
    pub fn choose_more(&mut self, units: &[Unit], only: &[String]) {
        if let Some(chosen) = &mut self.chosen {
            chosen.extend(with_dependencies(units, only, |it| {
                !it.status.is_terminal()
            }));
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

    /// The unit's `status` as this run knows it, whatever the file says.
    pub fn status_of(&self, unit: &Unit, scheduler: &Scheduler) -> Status {
        let Some(id) = self.id_of(&unit.id) else {
            return unit.status;
        };
        match scheduler.state(id) {
            UnitState::Done | UnitState::Claimed => Status::Done,
            UnitState::Dropped => Status::Dropped,
            _ if scheduler.is_dropped(id) => Status::Dropped,
            UnitState::Working | UnitState::Proving => Status::InProgress,
            UnitState::Asking | UnitState::Unneeded | UnitState::Exhausted => Status::Blocked,
            UnitState::Open | UnitState::Leased | UnitState::Held => Status::Todo,
            UnitState::Skipped => unit.status,
        }
    }

    /// The accepted units, with their present statuses.
    pub fn units_now(&self, scheduler: &Scheduler) -> Vec<Unit> {
        let now = |unit: &Unit| Unit {
            status: self.status_of(unit, scheduler),
            ..unit.clone()
        };
        self.all().into_iter().map(now).collect()
    }

    pub fn agent(&self, provider: ProviderId) -> &Agent {
        &self.providers[provider.0][0]
    }

    pub fn provider_of(&self, agent: &Agent) -> Option<ProviderId> {
        let place = self
            .providers
            .iter()
            .position(|known| known == std::slice::from_ref(agent));
        place.map(ProviderId)
    }
}

fn provider_for(providers: &mut Vec<Vec<Agent>>, agents: &[Agent]) -> ProviderId {
    let known = providers.iter().position(|known| known == agents);
    ProviderId(known.unwrap_or_else(|| {
        providers.push(agents.to_vec());
        providers.len() - 1
    }))
}

fn mentions_of(unit: &Unit) -> Vec<String> {
    let is_of_a_path = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    let texts = unit.brief.iter().chain([&unit.title]);
    let words = texts.flat_map(|text| text.split(|c| !is_of_a_path(c)));
    let paths = words.map(|word| word.trim_end_matches('.'));
    (paths
        .filter(|word| word.contains(['/', '.']))
        .map(String::from))
    .collect()
}

fn kind_of(unit: &Unit) -> UnitKind {
    match unit.role {
        Role::Planner => UnitKind::Planner,
        Role::Reviewer => UnitKind::Review,
        _ if unit.is_repair => UnitKind::Repair,
        _ if unit.merge().is_some() => UnitKind::Merge,
        _ => UnitKind::Task,
    }
}

fn config(ready: &Ready) -> Config {
    let project = &ready.cx.project;
    let settings = &project.settings;

    Config {
        jobs: settings.jobs,
        verify_jobs: match settings.jobs {
            1 => 1,
            jobs => settings.verify_jobs.unwrap_or(jobs),
        },
        max_attempts: settings.max_retries,
        max_review_rounds: settings.max_review_rounds,
        limits: job_limits(project),
        deadline: time_limit_ms(settings).map(|limit| ready.began_ms.saturating_add(limit)),
        has_gate: settings.gate.is_some(),
        checkout: ready.cx.checkout,
        scope: ready.scope,
        overlap: checkpoints::graph::overlap,
    }
}

pub fn time_limit_ms(settings: &Settings) -> Option<u64> {
    Some(clock::millis(settings.max_wall_clock_seconds?.duration()))
}
