//! What people have decided about the job, and whether its base has moved.

use base::{clock, text};
use checkpoints::decision::{Action, Decision};
use checkpoints::job::{Job, Status};
use checkpoints::journal::Session;
use repo::git::Oid;
use serde::Serialize;

use crate::base_branch::{self, Base};
use crate::{Project, decisions};

#[derive(Default, Serialize)]
pub struct Decided {
    /// Oldest first.
    pub decisions: Vec<DecisionFacts>,
    pub base_moved: Option<MovedBase>,
}

#[derive(Serialize)]
pub struct DecisionFacts {
    #[serde(flatten)]
    pub decision: Decision,
    pub summary: String,
    pub state: DecisionState,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DecisionState {
    /// Its unit has not landed yet.
    Open,
    InEffect,
    /// Its unit was dropped, or it was undone with git.
    Withdrawn,
    /// A revert with git that no run has seen yet.
    Unrecorded,
}

#[derive(Serialize)]
pub struct MovedBase {
    #[serde(flatten)]
    pub base: Base,
    /// How many of its commits the job's branch lacks.
    pub commits: usize,
    /// What brings them in.
    pub command: String,
}

impl Decided {
    /// What git cannot tell just now is left out, since nothing is decided by this.
    pub fn of(project: &Project, sessions: &[Session]) -> Self {
        let job = &*project.job;
        let facts = |decision: Decision, state| DecisionFacts {
            summary: decision.summary(),
            decision,
            state,
        };
        let recorded = decisions::all(job).map(|decision| {
            let state = match decision
                .unit
                .as_ref()
                .map(|id| job.unit(id).map(|it| it.status))
            {
                _ if decisions::undone::is_undone(job, &decision) => DecisionState::Withdrawn,
                None | Some(Some(Status::Done)) => DecisionState::InEffect,
                Some(None | Some(Status::Dropped)) => DecisionState::Withdrawn,
                Some(_) => DecisionState::Open,
            };
            facts(decision, state)
        });
        let by_hand = decisions::by_hand::since_last_run(project, job, sessions);
        let by_hand = by_hand.unwrap_or_default().into_iter();
        let by_hand = by_hand.map(|decision| facts(decision, DecisionState::Unrecorded));
        let all = Vec::from_iter(recorded.chain(by_hand));

        let branch = decisions::branch(project).ok();
        let base_moved = branch.and_then(|(name, tip)| MovedBase::of(project, job, name, tip));
        Self {
            decisions: all,
            base_moved,
        }
    }

    /// Whether the branch has lost work that the job file still has as done.
    pub fn has_unrecorded_revert(&self) -> bool {
        (self.decisions.iter()).any(|it| it.state == DecisionState::Unrecorded)
    }

    /// A sentence for each decision, and one for the base.
    pub fn lines(&self) -> Vec<String> {
        let of_decisions = self.decisions.iter().map(DecisionFacts::sentence);
        let of_base = self.base_moved.iter().map(MovedBase::line);
        of_decisions.chain(of_base).collect()
    }
}

impl DecisionFacts {
    fn sentence(&self) -> String {
        let Decision { by, at_ms, .. } = &self.decision;
        let when = format!(" at {}", clock::moment(*at_ms));
        let (when, state) = match self.state {
            DecisionState::Open => (&*when, " It has not landed yet."),
            DecisionState::InEffect => (&*when, ""),
            DecisionState::Withdrawn => (&*when, " It was dropped."),
            DecisionState::Unrecorded => ("", " The next run records it, and checks what is left."),
        };
        let sentence = format!("Decided by {by}{when}: {}.{state}", self.summary);
        text::one_line(&sentence, 600)
    }
}

impl MovedBase {
    fn of(project: &Project, job: &Job, branch: &str, tip: Oid) -> Option<Self> {
        let (base, commits) = base_branch::moved(project, job, branch, tip).ok()??;
        let open = job.units.iter().filter(|unit| !unit.status.is_terminal());
        let is_on_its_way = open
            .filter_map(|unit| unit.merge())
            .any(|it| matches!(it.action, Action::Sync { commit, .. } if commit == base.commit));
        let verb = if is_on_its_way { "run" } else { "sync" };
        Some(Self {
            base,
            commits,
            command: format!("driver {verb} {}", project.shown()),
        })
    }

    /// `job` is as the run has left it, and so later than the project's.
    pub fn after_run(project: &Project, job: &Job) -> Option<Self> {
        let branch = &job.state.repo.as_ref()?.branch;
        let tip = project
            .repo
            .resolve(&format!("refs/heads/{branch}"))
            .ok()??;
        Self::of(project, job, branch, tip)
    }

    pub fn line(&self) -> String {
        format!("{} To bring it in: {}", self.sentence(), self.command)
    }

    pub fn sentence(&self) -> String {
        format!(
            "The base has moved: {} has {} that the job's work was not checked with.",
            self.base.name,
            text::count(self.commits, "commit")
        )
    }
}
