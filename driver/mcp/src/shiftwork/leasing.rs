//! `shiftwork_clock_in` with `claim`: a unit that nobody else gets, in a workspace of its own.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use base::id::new_id;
use base::{clock, text};
use checkpoints::graph::overlap;
use checkpoints::job::{Job, Unit, Work};
use checkpoints::journal::{Journal, Outcome, Session, Stage};
use checkpoints::ledger::{Durability, Line};
use checkpoints::problem::quoted;
use checkpoints::settings::Settings;
use checkpoints::{JobFile, Snapshot};
use job::checks::exclusive_of;
use job::lease::{Lease, LeaseWorkspace, Leases};
use job::{LoadFor, Paths, Project, locate, overview, refs, remarks};
use run::hand_ins;
use run::readiness::{self, LeaseOffer};
use serde_json::{Value, json};
use work::prompt::Resumed;

use super::Refused;
use super::replies::{self, with};
use crate::tool::Call;

const PATCH_BYTES: usize = 16 << 10;

/// A job in its repository, as far as leases and hand-ins need it.
pub struct LeaseService {
    pub project: Arc<Project>,
    pub paths: Paths,
    pub verifies: bool,
}

/// A lease that is in the table, but has no workspace of its own yet.
struct Grant {
    snapshot: Snapshot,
    unit: Unit,
    lease: Lease,
    /// The lapsed one that it replaces.
    former: Option<Lease>,
}

enum LeaseAnswer {
    Granted(Box<Grant>),
    /// The reply for a job that has nothing to lend.
    Declined(Value),
}

impl LeaseService {
    pub fn open(file: &JobFile, verifies: bool) -> Result<Self> {
        let path = file.source_path();
        let project = if verifies {
            run::load(&hand_ins::options(path))?
        } else {
            Arc::new(Project::open(path, None, LoadFor::Read, |_| {})?)
        };
        Ok(Self {
            paths: project.paths()?,
            project,
            verifies,
        })
    }

    /// When a lease that begins or is renewed now ends.
    pub fn expiry(&self) -> u64 {
        let term = self.project.settings.session_timeout_seconds.duration();
        clock::now_ms().saturating_add(clock::millis(term))
    }

    pub fn journal(&self) -> Result<Option<Journal>> {
        Ok(Journal::open_existing(&self.paths.journal())?)
    }

    pub fn sessions(&self) -> Result<Vec<Session>> {
        Ok(self.journal()?.map_or(Ok(Vec::new()), |it| it.sessions())?)
    }

    pub fn lend(&self, call: &Call) -> Result<Value> {
        if let Some(id) = call.optional_text("lease") {
            return self.renew(id);
        }
        refs::reserve(&self.project, &self.paths)?;
        let job = &self.project.job;
        let is_finished = |id: &str| job.unit(id).is_some_and(|unit| unit.status.is_terminal());
        Leases::end(&self.paths, |unit, lease| {
            is_finished(unit) && !lease.is_in_force()
        })?;
        let asked = call.optional_text("unit_id");
        let grant = match Leases::update(&self.paths, |leases| self.grant(leases, asked))? {
            LeaseAnswer::Granted(grant) => grant,
            LeaseAnswer::Declined(reply) => return Ok(reply),
        };
        call.progress.tell("preparing the workspace");
        let mut workspace = LeaseWorkspace::new(&self.paths);
        let prepared = self.prepare(&grant, &mut workspace, call);
        let Grant { unit, lease, .. } = &*grant;
        let settled = Leases::update(&self.paths, |leases| {
            let held = leases.get_mut(&unit.id, &lease.id).context(
                "the lease ran out while its workspace was prepared; raise session_timeout_seconds",
            )?;
            match (&prepared, &grant.former) {
                (Ok(_), _) => {
                    held.workspace = Some(workspace.clone());
                    held.expires_ms = self.expiry();
                }
                (Err(_), Some(former)) => *held = former.clone(),
                (Err(_), None) => return Ok(leases.lent.remove(&unit.id).unwrap_or_default()),
            }
            Ok(held.clone())
        });
        let (more, ready) = prepared
            .and_then(|more| Ok((more, settled?)))
            .or_else(|error| workspace.remove().and(Err(error)))?;
        lease
            .workspace
            .iter()
            .try_for_each(LeaseWorkspace::remove)?;
        let ledger = self.project.file.ledger();
        let _ = ledger.append(&Line::brief(&unit.id, unit.role), Durability::Lazy);
        Ok(with(self.brief(&grant.snapshot, unit, &ready)?, more))
    }

    fn renew(&self, id: &str) -> Result<Value> {
        let (snapshot, unit, lease) = Leases::update(&self.paths, |leases| {
            let (snapshot, taken) = self.survey(leases)?;
            let mut all = leases.lent.iter_mut();
            let (unit, lease) = all
                .find(|(_, lease)| lease.id == id && lease.hand_in.is_none())
                .ok_or_else(|| lapsed(id))?;
            let job = snapshot.job();
            let unit = job.unit(unit).ok_or_else(|| lapsed(id))?.clone();
            let is_rival = |other: &&Unit| {
                other.id != unit.id
                    && (share_files(&unit, other)
                        || share_a_name(&unit, other, &self.project.settings))
            };
            if !lease.is_in_force()
                && let Some(rival) = busy(job, &taken).find(is_rival)
            {
                bail!(
                    "lease {} ran out, and {}, which touches the same files or needs the same `exclusive` name, has begun since; renew it once that has landed",
                    quoted(id),
                    rival.id
                );
            }
            lease.expires_ms = self.expiry();
            lease.is_accounted_for = false;
            Ok((snapshot, unit, lease.clone()))
        })?;
        self.brief(&snapshot, &unit, &lease)
    }

    /// The job as it is now, and the units that an agent or a run has.
    fn survey(&self, leases: &Leases) -> Result<(Snapshot, HashSet<String>)> {
        // The journal first: a run writes the checkpoint before it marks a session as recorded.
        let sessions = self.sessions()?;
        let snapshot = self.project.file.load().map_err(job::refusal)?;
        let open = sessions.iter().filter(|it| it.stage < Stage::Recorded);
        let lent = leases.lent.iter().filter(|(_, lease)| lease.holds());
        let taken = (open.map(|session| &session.unit))
            .chain(lent.map(|(unit, _)| unit))
            .chain(leases.units_of_run());
        Ok((snapshot, taken.cloned().collect()))
    }

    fn grant(&self, leases: &mut Leases, asked: Option<&str>) -> Result<LeaseAnswer> {
        let (snapshot, taken) = self.survey(leases)?;
        let sessions = job::account::sessions(&self.project.file, self.journal()?.as_ref())?;
        let offer = readiness::offer(&self.project, snapshot.job(), &sessions, &taken);
        let unit = match choose(snapshot.job(), &taken, offer, asked) {
            Ok(unit) => unit.clone(),
            Err(reply) => return Ok(LeaseAnswer::Declined(reply)),
        };
        let former = leases.lent.remove(&unit.id);
        let lease = Lease {
            id: new_id(),
            expires_ms: self.expiry(),
            workspace: former.as_ref().and_then(|former| former.workspace.clone()),
            ..Lease::default()
        };
        leases.lent.insert(unit.id.clone(), lease.clone());
        Ok(LeaseAnswer::Granted(Box::new(Grant {
            snapshot,
            unit,
            lease,
            former,
        })))
    }

    /// Fills `workspace` with the unit's work so far, and gives what the reply is to say of that.
    fn prepare(&self, grant: &Grant, workspace: &mut LeaseWorkspace, call: &Call) -> Result<Value> {
        let unit = &grant.unit;
        let source = self.project.file.source_path();
        let sessions = self.sessions()?;
        let earlier = sessions.iter().rev().filter(|it| it.unit == unit.id);
        let mut earlier = earlier.take_while(|session| session.outcome != Outcome::Landed);
        // Without --verify no command of the job's is run, so `setup` is left to the agent.
        let project = Arc::new(Project::open(source, None, LoadFor::Read, |settings| {
            settings.setup.take_if(|_| !self.verifies);
        })?);
        project.repo.pin_under(refs::pins(&self.paths));
        let resumed = run::block_on(async {
            let salvaged = match &grant.lease.workspace {
                Some(lapsed) => run::lease_workspace::salvage(lapsed, &project, unit).await?,
                None => None,
            };
            let kept = salvaged.or_else(|| earlier.clone().find_map(|it| it.work.clone()));
            run::lease_workspace::fill(workspace, &project, unit, kept.as_ref(), &call.cancel).await
        })?;
        let place = project.relative(source);
        self.paths
            .label(&place.unwrap_or_else(|| locate::absolute(source)))?;
        let failure = earlier.find_map(|session| session.failure.as_ref());
        Ok(with(of_resumed(&resumed), json!({"last_failure": failure})))
    }

    fn brief(&self, snapshot: &Snapshot, unit: &Unit, lease: &Lease) -> Result<Value> {
        let project = &self.project;
        let settings = &self.project.settings;
        let text = project.file.brief(&project.repo.root, unit);
        let guidance = remarks::guidance_for(snapshot.job(), &unit.id).into_iter();
        let guidance: Vec<_> = guidance
            .map(|(question, text)| json!({"question": question, "text": text}))
            .collect();
        let workdir = settings.workdir_for(Some(unit));
        let setup = settings.setup.as_deref().filter(|_| !self.verifies);
        let setup =
            setup.map(|it| job::workdir::command_from(&workdir, &settings.workdir_for(None), it));
        let more = json!({
            "lease": lease.id,
            "expires_ms": lease.expires_ms,
            "workspace": lease.workspace.as_ref().map(|workspace| workspace.path.to_string_lossy()),
            "base": lease.workspace.as_ref().map(|workspace| workspace.tip),
            "brief_text": text.map_err(job::refusal)?.as_deref().unwrap_or(&unit.title),
            "verify": settings.verify_for(unit),
            "setup": setup,
            "workdir": workdir.to_str().filter(|folder| !folder.is_empty()),
            "guidance": Some(guidance).filter(|all| !all.is_empty()),
        });
        Ok(with(replies::brief(snapshot, unit), more))
    }
}

/// The cursor's unit if that is free, else the first in the plan's order.
fn choose<'a>(
    job: &'a Job,
    taken: &HashSet<String>,
    offer: LeaseOffer<'a>,
    asked: Option<&str>,
) -> Result<&'a Unit, Value> {
    let escalate = |reason: String| json!({"result": "escalate", "reason": reason, "open_questions": job.handoff.open_questions});
    if let Some((_, text)) = overview::questions(job)
        .iter()
        .find(|(unit, _)| unit.is_none())
    {
        return Err(escalate(format!("open question: {text}")));
    }
    let busy: Vec<&Unit> = busy(job, taken).collect();
    let (free, commands): (Vec<&Unit>, Vec<&Unit>) = offer
        .free
        .into_iter()
        .partition(|unit| unit.work() == Work::Agent);
    let named = free.iter().find(|it| it.id == asked.unwrap_or(&job.cursor));
    let ids = |units: &[&Unit]| text::list(units.iter().map(|unit| &unit.id));
    let is_out_of_budget = free.is_empty() && !offer.spent_budgets.is_empty();
    match (named.or(free.first().filter(|_| asked.is_none())), asked) {
        (Some(unit), _) => Ok(unit),
        _ if job.units.iter().all(|unit| unit.status.is_terminal()) => Err(replies::success()),
        _ if !offer.awaited.is_empty() => Err(json!({
            "result": "wait",
            "reason": format!("the job waits for {}, which `driver run` watches", text::list(&offer.awaited)),
        })),
        _ if is_out_of_budget => Err(escalate(text::list(&offer.spent_budgets))),
        (None, Some(id)) => Err(Refused(format!(
            "unit {} is not ready, is taken, or is no work for an agent; ready now: {}",
            quoted(id),
            if free.is_empty() {
                "none".into()
            } else {
                ids(&free)
            }
        ))
        .into()),
        _ if !commands.is_empty() => Err(json!({
            "result": "wait",
            "reason": format!("what is ready needs no agent, and `driver run` does it: {}", ids(&commands)),
        })),
        _ if busy.is_empty() => Err(escalate(
            "every unit that is left needs a person or a `driver run` first; see `driver status`"
                .into(),
        )),
        _ => Err(json!({
            "result": "wait",
            "reason": format!("no unit is free until one of these has landed, which takes --verify or a `driver run`: {}", ids(&busy)),
        })),
    }
}

fn busy<'a>(job: &'a Job, taken: &HashSet<String>) -> impl Iterator<Item = &'a Unit> {
    let units = job.units.iter();
    units.filter(|unit| !unit.status.is_terminal() && taken.contains(&unit.id))
}

fn share_files(unit: &Unit, other: &Unit) -> bool {
    let mut ours = unit.touches.iter().flatten();
    ours.any(|ours| other.touches.iter().flatten().any(|it| overlap(ours, it)))
}

fn share_a_name(unit: &Unit, other: &Unit, settings: &Settings) -> bool {
    let theirs = exclusive_of(other, settings);
    exclusive_of(unit, settings)
        .iter()
        .any(|name| theirs.contains(name))
}

pub fn lapsed(id: &str) -> anyhow::Error {
    anyhow!(
        "lease {} has ended, and its unit has moved on with the work so far; clock in again",
        quoted(id)
    )
}

/// What an agent needs to know of the earlier work in its workspace.
pub fn of_resumed(resumed: &Resumed) -> Value {
    let mut told = json!({"resumed": resumed.has_work});
    if !resumed.left_out.is_empty() {
        told["left_out"] = json!(resumed.left_out);
    }
    if !resumed.conflicts.is_empty() {
        let paths = resumed.conflicts.iter();
        told["conflicts"] = paths.map(|path| path.to_string_lossy()).collect();
        told["lost_patch"] = text::clip(&resumed.lost_patch, PATCH_BYTES).into();
    }
    told
}
