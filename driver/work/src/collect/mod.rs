//! Taking what a session left in its workspace into the repository, as far as the rules allow.

mod defuse;
mod hand_in;
mod hooks;
pub mod ignored;
pub(crate) mod in_place;
mod junk;
mod keep;
pub mod leaks;
mod links;
pub mod lost;
mod pooled;

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use base::cancel::Cancel;
use base::{files, text};
use checkpoints::job::Unit;
use checkpoints::journal::{Failure, FailureKind, KeptWork, Outcome, Session, Stage};
use job::protect::Protection;
use junk::Junk;
pub use junk::persons_touches;
use repo::git::{Change, CommitRange, Entry, Oid, Repo};
use repo::workspace::{Workspace, submodules};

use super::commit::message::Wording;
use super::{WorkContext, blocking};

/// A private file of the workspace: the job's untracked files before the unit's work.
pub(crate) const JOB_FILES_RECORD: &str = "carried";

pub struct Collector<'a> {
    pub cx: &'a WorkContext,
    pub workspace: &'a Workspace<'a>,
    pub unit: &'a Unit,
    pub session: &'a Session,
    pub protection: &'a Protection,
}

#[derive(Default)]
pub struct Collected {
    /// The work without whatever broke a rule, so that a retry can go on from it. `None` if it is
    /// lost.
    pub work: Option<KeptWork>,
    pub refusal: Option<Failure>,
    /// For the user.
    pub warnings: Vec<String>,
}

impl Collected {
    /// Puts the result in the session's record, and gives the warnings for the user.
    pub fn enter(mut self, session: &mut Session) -> Vec<String> {
        session.stage = Stage::Collected;
        session.work = self.work;
        if session.work.is_none() {
            lost::note(session);
        }
        if session.outcome == Outcome::Unproven && self.refusal.is_some() {
            session.outcome = Outcome::Failed;
            session.failure = self.refusal;
        }
        self.warnings.extend(warning(session));
        self.warnings
    }
}

/// The warning for the user, if a session's work was lost or some of it left out.
pub fn warning(session: &Session) -> Option<String> {
    if session.workspace_lost {
        return Some(lost::WARNING.into());
    }
    let left_out = session.work.as_ref()?.left_out.iter();
    // Most ignored files are litter, and matter only if a check fails.
    let left_out = left_out.filter(|it| !ignored::is_ignored(it));
    let named = text::list(left_out.map(|it| format!("{} ({})", it.path, it.why)));
    (!named.is_empty()).then(|| format!("left out of its work: {named}"))
}

/// What a workspace holds, before the rules are applied.
#[derive(Default)]
struct Taken {
    /// The agent's own commits.
    committed: CommitRange,
    /// Those commits, oldest first, each with the message that it is to land with.
    messages: Vec<(Oid, String)>,
    /// For the commit of what the agent left uncommitted.
    last_message: String,
    /// The files, committed or not.
    tree: Oid,
    /// The name of a merge, a rebase or the like that the agent left half done.
    unfinished: Option<&'static str>,
    /// The folders that are to be stored as submodules.
    submodules: Vec<PathBuf>,
    /// Submodules whose state only this workspace has.
    unpublished: Vec<PathBuf>,
    edited_submodules: Vec<PathBuf>,
    /// The changes to the job's untracked files.
    notes: Vec<Change>,
    /// What is never committed, even if the agent adds it by force.
    private: Vec<PathBuf>,
    /// What is not in `tree`, and why.
    left_out: Vec<(PathBuf, String)>,
    ignored: Vec<(PathBuf, String)>,
    /// The next session starts from the kept work, and so will not find what was refused.
    is_reset_afterwards: bool,
    warnings: Vec<String>,
}

/// The steps that differ between a private clone and the user's checkout, in their order.
trait Source: Sync {
    /// Whether something else than the session removed these `missing` files of `all` tracked ones.
    fn was_deleted(&self, collector: &Collector, missing: usize, all: usize) -> Result<bool>;
    /// Reads what the agent did with git, and none of the files yet.
    fn find_commits(&self, collector: &Collector) -> Result<Taken>;
    /// Adds the work that is not among the tracked files.
    fn take_the_rest(&self, collector: &Collector, taken: &mut Taken) -> Result<()>;
    /// Whether a check would find a file at `path` that the session made and that does not land.
    fn check_sees_unlanded(
        &self,
        collector: &Collector,
        taken: &Taken,
        path: &Path,
    ) -> Result<bool>;
    /// Takes the agent's commits off the user's branch, once they are recorded elsewhere.
    fn take_commits_off(&self, collector: &Collector, committed: CommitRange) -> Result<()>;
}

pub fn refused(summary: String, output: impl Into<String>) -> Failure {
    Failure {
        kind: FailureKind::Refused,
        summary,
        output: output.into(),
    }
}

/// A refusal for these paths, if there are any. `summary` is given them as a list.
fn refuse<'p>(
    paths: impl IntoIterator<Item = &'p PathBuf>,
    summary: impl FnOnce(&str) -> String,
    advice: &str,
) -> Option<Failure> {
    let listed = text::list(paths.into_iter().map(|path| path.display()));
    (!listed.is_empty()).then(|| refused(summary(&listed), advice))
}

/// One refusal for all that is wrong, so that one retry can mend it.
fn all_of(refusals: impl IntoIterator<Item = Option<Failure>>) -> Option<Failure> {
    refusals.into_iter().flatten().reduce(|all, next| {
        let output = format!("{}\n{}", all.output, next.output);
        refused(format!("{}; {}", all.summary, next.summary), output.trim())
    })
}

impl Collector<'_> {
    fn repo(&self) -> &Repo {
        &self.cx.project.repo
    }

    fn source(&self) -> &'static dyn Source {
        if self.workspace.is_in_place() {
            &in_place::InPlace
        } else {
            &pooled::Pooled
        }
    }

    fn junk(&self, base: Oid) -> Junk<'_> {
        Junk {
            repo: self.repo(),
            unit: self.unit,
            base,
            top: self.workspace.folder(),
        }
    }

    /// `stored` is told the work's tree as soon as that is known, if the work breaks no rule.
    pub async fn collect(&self, stored: impl FnOnce(Oid), cancel: &Cancel) -> Result<Collected> {
        let collected = match blocking(|| self.is_lost()) {
            Ok(true) => return Ok(Collected::default()),
            Ok(false) => self.collect_what_is_there(stored, cancel).await,
            Err(error) => Err(error),
        };
        match collected {
            Err(_) if !files::is_real_folder(self.workspace.folder()) => Ok(Collected::default()),
            collected => collected,
        }
    }

    async fn collect_what_is_there(
        &self,
        stored: impl FnOnce(Oid),
        cancel: &Cancel,
    ) -> Result<Collected> {
        let mut taken = blocking(|| self.take())?;
        let half_done = |name| refused(format!("it left a {name} half done"), "");
        let mut refusal = taken.unfinished.map(half_done);
        if refusal.is_none() && self.wants_hooks(&taken)? {
            refusal = self.run_hooks(&mut taken, cancel).await?;
        }
        blocking(|| {
            self.source().take_the_rest(self, &mut taken)?;
            let (work, broken_rule) = self.apply_rules(&taken, stored)?;
            self.cx.project.keep_work(self.session, &work)?;
            self.source().take_commits_off(self, taken.committed)?;
            Ok(Collected {
                work: Some(work),
                // What an examiner leaves lands only with an attempt, and a hook that runs the tests
                // must refuse failing ones.
                refusal: (broken_rule.or(refusal)).filter(|_| self.session.step.is_attempt()),
                warnings: taken.warnings,
            })
        })
    }

    fn take(&self) -> Result<Taken> {
        let tree = &self.workspace.tree;
        let config = &self.cx.workspace_config;
        let mut taken = self.source().find_commits(self)?;
        let CommitRange { base, head } = taken.committed;
        taken.private.extend_from_slice(&config.copies);
        taken.private.extend(self.workspace.skill_folders());
        (taken.private).extend(config.job_files.iter().map(|it| it.folder.clone()));
        if self.session.sandboxed {
            submodules::remove_git_folders(tree, head)?;
            submodules::remove_git_folders(tree, tree.staged()?)?;
        }
        // A repository that the agent committed without declaring it lands as plain files.
        let mut nested = self.repo().objects.changes(base, head)?;
        nested.retain(|change| {
            change.new.is_some_and(Entry::is_submodule)
                && !change.old.is_some_and(Entry::is_submodule)
                && !taken.submodules.contains(&change.path)
        });
        tree.treat_as_folders(&Vec::from_iter(nested.into_iter().map(|it| it.path)))?;
        if tree.has_only_paths_of(head) {
            tree.leave_out(&self.unwanted(&taken))?;
            self.store(&mut taken)?;
        } else {
            let ignored = std::thread::scope(|scope| {
                let listing = scope.spawn(|| tree.ignored());
                self.snapshot(&mut taken)?;
                listing.join().unwrap_or_else(|panic| resume_unwind(panic))
            })?;
            taken.ignored = self.ignored_files(&taken, ignored)?;
        }
        self.draft_messages(&mut taken)?;
        Ok(taken)
    }

    /// The agent's own commits, if it left HEAD at `head`. If it went back in history, its work
    /// starts from there, so that landing it undoes nothing.
    fn commits_up_to(&self, head: Option<Oid>) -> Result<CommitRange> {
        let session = self.session;
        let head = self.head_before_hooks().or(head);
        if let Some(head) = head.filter(|head| *head != session.first_head)
            && let Some(base) = self.repo().merge_base(session.tip, head)?
        {
            self.workspace.tree.track(head)?;
            return Ok(CommitRange { base, head });
        }
        Ok(CommitRange {
            base: session.tip,
            head: session.first_head,
        })
    }

    /// Stores the files as they are now. Junk is left out first, since storing it takes long and
    /// fills the user's repository.
    fn snapshot(&self, taken: &mut Taken) -> Result<()> {
        let tree = &self.workspace.tree;
        tree.unlock_index()?;
        let mut unwanted = self.unwanted(taken);
        tree.leave_out(&unwanted)?;
        let mut new_files = Vec::new();
        for path in tree.files_to_add(&taken.submodules)? {
            let found = tree.folder.join(&path).symlink_metadata();
            let mut size = found.map_or(0, |meta| meta.len());
            if size > junk::LARGEST_NEW_FILE && tree.is_in_lfs(&path)? {
                size = 0;
            }
            new_files.push((path, size));
        }
        let junk = self.junk(taken.committed.base).among(&new_files)?;
        unwanted.extend(junk.iter().map(|(path, _)| path.clone()));
        tree.leave_out(&unwanted)?;
        taken.left_out = Vec::from_iter(junk.into_iter().map(|(path, why)| (path, why.into())));
        self.store(taken)
    }

    /// What is no part of a unit's work.
    fn unwanted(&self, taken: &Taken) -> Vec<PathBuf> {
        [self.workspace.never_committed(), taken.private.clone()].concat()
    }

    fn store(&self, taken: &mut Taken) -> Result<()> {
        let (stored, unaddable) = self.workspace.tree.snapshot()?;
        ensure!(!self.has_vanished(), "the workspace is being deleted");
        taken.tree = stored;
        for (path, words) in unaddable {
            let why = format!("git cannot add it: {}", text::one_line(&words, 200));
            taken.left_out.push((path, why));
        }
        Ok(())
    }

    /// The best message for each commit. A hook may yet ask for another.
    fn draft_messages(&self, taken: &mut Taken) -> Result<()> {
        let wording = Wording::of(&self.cx.project, self.unit);
        for commit in self.repo().line_of(taken.committed)?.unwrap_or_default() {
            let written = self.repo().objects.commit(commit)?.message;
            let best = wording.for_agents_commit(&written).swap_remove(0);
            taken.messages.push((commit, best));
        }
        let summary = self.session.said.summary.as_deref();
        taken.last_message = wording.for_the_rest(summary).swap_remove(0);
        Ok(())
    }
}
