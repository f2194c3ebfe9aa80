//! An examiner's tests as they are stored: one commit on top of the tip that they were written for,
//! whose message says how they are run.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use checkpoints::job::Unit;
use checkpoints::journal::{ExamChecks, KeptWork};
use job::Project;
use repo::git::{Change, CommitRange, Oid, Repo};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const SUBJECT: &str = "An examiner's tests\n\n";
const VISIBLE_MESSAGE: &str = "test: add acceptance tests";

#[derive(Serialize, Deserialize)]
struct Message {
    version: u32,
    #[serde(flatten)]
    checks: ExamChecks,
}

#[derive(Clone, Debug)]
pub struct Exam {
    pub commits: CommitRange,
    /// It has a `verify`, and has `hidden_verify` exactly if it has hidden files.
    pub checks: ExamChecks,
}

/// An exam on top of a commit.
#[derive(Clone, Copy)]
pub struct ExamOnTip {
    /// A commit with the tests that the implementer sees.
    pub visible: Oid,
    /// A tree with all of them.
    pub whole: Oid,
}

impl Exam {
    /// `tree` is `base` with the tests.
    pub fn store(repo: &Repo, base: Oid, tree: Oid, checks: ExamChecks) -> Result<Self> {
        let message = Message {
            version: VERSION,
            checks,
        };
        let text = format!("{SUBJECT}{}\n", serde_json::to_string(&message)?);
        let head = repo.commit(tree, [base], &text)?;
        Ok(Self {
            commits: CommitRange { base, head },
            checks: message.checks,
        })
    }

    /// `None` if there is no commit, or if this clone lacks it.
    pub fn read(repo: &Repo, commit: Option<Oid>) -> Result<Option<Self>> {
        let Some(head) = commit.filter(|id| repo.objects.has_commit(*id)) else {
            return Ok(None);
        };
        let commit = repo.objects.commit(head)?;
        let text = commit.message.strip_prefix(SUBJECT).unwrap_or_default();
        let message = serde_json::from_str::<Message>(text).ok();
        let (message, &base) = (message.filter(|it| it.version == VERSION))
            .zip(commit.parents.first())
            .with_context(|| format!("{head} holds no exam that this release can read"))?;
        Ok(Some(Self {
            commits: CommitRange { base, head },
            checks: message.checks,
        }))
    }

    /// The inner error lists the files in which the tests conflict with `tip`.
    pub fn on(&self, project: &Project, tip: Oid) -> Result<Result<ExamOnTip, Vec<PathBuf>>> {
        let repo = &project.repo;
        let merged = repo.merge_keeping_both(self.commits, tip, |it| project.is_generated(it))?;
        if !merged.conflicts.is_empty() {
            return Ok(Err(merged.conflicts));
        }
        let tree = repo.restore(merged.tree, &self.hidden_paths(), tip)?;
        let mut visible = tip;
        if tree != repo.objects.tree(tip)? {
            visible = repo.commit(tree, [tip], VISIBLE_MESSAGE)?;
        }
        let whole = merged.tree;
        Ok(Ok(ExamOnTip { visible, whole }))
    }

    /// Whether this is the message of an [`ExamOnTip::visible`] that is not the tip itself.
    pub fn is_visible_commit(message: &str) -> bool {
        message.trim_end() == VISIBLE_MESSAGE
    }

    pub fn hidden_paths(&self) -> Vec<PathBuf> {
        self.checks.hidden.iter().map(PathBuf::from).collect()
    }

    /// Its changes to files: the visible ones, and the hidden ones.
    pub fn changes(&self, repo: &Repo) -> Result<(Vec<Change>, Vec<Change>)> {
        let hidden = self.hidden_paths();
        let all = repo.objects.changes(self.commits.base, self.commits.head)?;
        Ok(all.into_iter().partition(|it| !hidden.contains(&it.path)))
    }

    /// The visible check, and the hidden one if there is any.
    pub fn commands(&self) -> Vec<String> {
        let all = self.checks.verify.iter().chain(&self.checks.hidden_verify);
        all.cloned().collect()
    }

    /// The unit as its implementer knows it, with the check of the visible tests.
    pub fn set_for(&self, unit: &Unit) -> Unit {
        Unit {
            exam_checks: Vec::from_iter(self.checks.verify.clone()),
            ..unit.clone()
        }
    }

    /// For the workspace of a later examiner, which goes on from these tests.
    pub fn as_work(&self) -> KeptWork {
        KeptWork {
            base: self.commits.base,
            committed: self.commits.base,
            head: self.commits.head,
            ..KeptWork::default()
        }
    }
}
