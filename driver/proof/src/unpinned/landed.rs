//! What a unit landed, and the checks that it passed.

use base::digest;
use checkpoints::job::{Role, Unit};
use checkpoints::journal::{Outcome, Session};
use checkpoints::settings::Settings;
use job::checks::{self, Check};
use job::{Project, lease};
use repo::git::{CommitRange, Oid, trailers};
use repo::workspace::job_files::Files;

pub struct LandedWork<'a> {
    pub unit: &'a Unit,
    pub range: CommitRange,
    gate: Option<Check>,
    /// Files of the job's untracked folder that its checks get, beside those of the checkout.
    pub job_files: Files,
}

impl<'a> LandedWork<'a> {
    /// For a unit that is done, with its sessions, oldest first. `None` if this clone lacks its work.
    pub fn of<'s>(
        project: &Project,
        unit: &'a Unit,
        sessions: impl DoubleEndedIterator<Item = &'s Session>,
        gate: Option<Check>,
    ) -> Option<Self> {
        Some(Self {
            unit,
            range: range_of(project, unit, sessions)?,
            gate,
            job_files: Files::new(),
        })
    }

    /// The unit's own checks, and then the gate if it is none of them.
    pub(super) fn checks(&self, settings: &Settings) -> Vec<Check> {
        let mut all = checks::of_unit(self.unit, settings);
        all.extend(self.gate.clone().filter(|gate| !all.contains(gate)));
        all
    }

    pub(super) fn checks_digest(&self, settings: &Settings) -> String {
        digest::of(self.checks(settings).iter().map(Check::identity))
    }

    /// Why its work is never made wrong.
    pub(super) fn exemption(&self) -> Option<&'static str> {
        if self.unit.role != Role::Implementer {
            Some("only an implementer's work is measured")
        } else if self.unit.merge().is_some() {
            Some("a revert or a sync has no check of its own")
        } else if self.unit.irreversible.is_some() {
            Some("an irreversible unit's work is never run with wrong edits")
        } else {
            None
        }
    }
}

/// The commits before and after the unit's work.
fn range_of<'a>(
    project: &Project,
    unit: &Unit,
    sessions: impl DoubleEndedIterator<Item = &'a Session>,
) -> Option<CommitRange> {
    let objects = &project.repo.objects;
    let known = |id: Oid| objects.has_commit(id).then_some(id);
    let head = known(unit.commits.last()?.parse().ok()?)?;
    let sessions = Vec::from_iter(sessions);
    let landed = sessions.iter().rfind(|it| it.outcome == Outcome::Landed);
    // Of a revert or a sync, only an agent's part is anything to read.
    if unit.merge().is_some() {
        if sessions.iter().all(|it| it.agent.is_none()) {
            return None;
        }
        let work = landed.and_then(|session| session.work.as_ref());
        if let Some((base, head)) = work.and_then(|it| known(it.base).zip(known(it.head))) {
            return Some(CommitRange { base, head });
        }
    }
    let base = match landed.and_then(|session| Some((session, session.landing.as_ref()?))) {
        // Commits that an agent made on the branch itself lie before what it was put onto.
        Some((session, landing)) if landing.commit == head => {
            lease::judged_against(session).unwrap_or(landing.onto)
        }
        // Without a landing record, only the trailer tells a unit's own commit from one that it was
        // merely checked on.
        _ if trailers::unit_of(&objects.commit(head).ok()?.message, &project.job.id)?
            == unit.id =>
        {
            let first = objects.commit(unit.commits.first()?.parse().ok()?).ok()?;
            *first.parents.first()?
        }
        _ => return None,
    };
    known(base).map(|base| CommitRange { base, head })
}
