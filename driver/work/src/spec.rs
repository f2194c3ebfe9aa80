//! The description of one session: who does it, and what its workspace starts with.

use std::sync::Arc;

use anyhow::Result;
use base::checkout::Checkout;
use checkpoints::job::{Browser, Code, Sandbox, Unit, Work};
use checkpoints::journal::{KeptWork, Session};
use checkpoints::settings::Agent;
use job::Project;
use job::protect::Protection;
use repo::git::{self, Oid};

use crate::WorkContext;
use crate::equipment::skill_unit::SkillUnit;
use crate::kept::{commits_of, notes_of};
use crate::prompt::Resumed;

/// All that a runner needs for one session. Nothing in it refers to the job's history.
pub struct SessionSpec {
    pub unit: Arc<Unit>,
    pub executor: Executor,
    /// Its record before it has a workspace.
    pub session: Session,
    /// The workspace that the scheduler chose. With `None`, any free one is taken.
    pub workspace: Option<usize>,
    pub start: WorkspaceStart,
    /// For an agent.
    pub prompt: String,
    /// Its share of the budget, for a CLI that tells its cost only at the end.
    pub max_usd: Option<f64>,
    /// The id of the unit's first session since it last landed. A replay records its steps under it.
    pub first_id: String,
    pub wanted: Wanted,
}

/// What a session is run for.
pub enum Wanted {
    /// Its work, which is collected under these rules. The session outlives the driver.
    Work(Arc<Protection>),
    /// Only the agent's report, as in `driver new`. Its files are thrown away, and it ends with
    /// the driver.
    Report,
}

impl Wanted {
    pub fn protection(&self) -> Option<&Protection> {
        match self {
            Self::Work(protection) => Some(protection),
            Self::Report => None,
        }
    }
}

/// What does a unit's work.
pub enum Executor {
    Agent(Agent),
    Skill(Box<SkillUnit>),
    Shell(String),
    Code(Code),
    Browser(Browser),
}

impl Executor {
    pub fn of(project: &Project, unit: &Unit) -> Result<Self> {
        Ok(match unit.work() {
            Work::Agent => Self::Agent(project.agent_for(unit).unwrap_or_default()),
            Work::Skill(call) => Self::Skill(Box::new(SkillUnit::open(project, unit, call)?)),
            Work::Run(command) => Self::Shell(command.to_owned()),
            Work::Code(code) => Self::Code(code.clone()),
            Work::Browser(steps) => Self::Browser(steps.clone()),
        })
    }

    /// See [`SkillUnit::own_sandbox`].
    pub(crate) fn own_sandbox(&self) -> Option<&Sandbox> {
        match self {
            Self::Skill(skill) => skill.own_sandbox.as_ref(),
            _ => None,
        }
    }
}

/// What a workspace holds when a session begins.
pub struct WorkspaceStart {
    pub tip: Oid,
    /// The unit's work so far.
    pub kept: Option<KeptWork>,
    /// The agent's earlier commits on top of `tip`.
    pub head: Oid,
    /// The files: `head`, with the uncommitted part of the earlier work.
    pub(crate) files: Oid,
    /// What to tell the agent of the earlier work.
    pub resumed: Resumed,
}

impl WorkspaceStart {
    /// Puts the `kept` work on top of `tip`. In place, `occupies` says whether the checkout holds
    /// that work already.
    pub fn new(cx: &WorkContext, tip: Oid, kept: Option<KeptWork>, occupies: bool) -> Result<Self> {
        let mut start = Self {
            tip,
            kept: None,
            head: tip,
            files: tip,
            resumed: Resumed::default(),
        };
        if cx.checkout == Checkout::InPlace {
            start.resumed.has_work = occupies;
            start.resumed.left_out = kept.iter().flat_map(|it| it.left_out.clone()).collect();
        } else if let Some(kept) = &kept {
            start.merge(cx, kept)?;
            start.resumed.has_work |= !notes_of(&cx.project.repo, Some(kept))?.is_empty();
        }
        Ok(Self { kept, ..start })
    }

    /// A file that conflicts is left as the tip has it, so that no conflict marker can ever land.
    fn merge(&mut self, cx: &WorkContext, kept: &KeptWork) -> Result<()> {
        let repo = &cx.project.repo;
        let work = commits_of(kept);
        if !repo.objects.has_commit(work.head) {
            return Ok(());
        }
        let merged = repo.merge_keeping_both(work, self.tip, |it| cx.project.is_generated(it))?;
        self.files = repo.restore(merged.tree, &merged.conflicts, self.tip)?;
        self.resumed.has_work = self.files != repo.objects.tree(self.tip)?;
        self.resumed.left_out.clone_from(&kept.left_out);
        if merged.conflicts.is_empty() {
            let head = kept.committed;
            self.head = repo.replay(git::CommitRange { head, ..work }, self.tip, false)?;
        } else {
            let patch = repo.patch(work.base, work.head, &merged.conflicts)?;
            self.resumed.lost_patch = cx.secrets.mask(&patch);
            self.resumed.conflicts = merged.conflicts;
        }
        Ok(())
    }
}
