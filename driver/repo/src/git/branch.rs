//! Moving the user's branch: only forward, and only from where we believe it is.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base::exit::Refusal;

use super::checkout::Try;
use super::{Oid, Repo, oid, path};

/// An editor's git, or another job's, takes the same locks for a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const LOCK_WAIT: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Eq)]
pub enum Moved {
    Yes,
    /// Someone else has moved the branch, to this commit.
    Elsewhere(Oid),
    /// The user's checkout cannot take the move. Holds git's message.
    InTheWay(String),
}

impl Repo {
    /// Where the branch is, and the checkout that has it checked out.
    pub(super) fn locate(&self, branch: &str) -> Result<(Oid, Option<PathBuf>)> {
        let name = format!("refs/heads/{branch}");
        let format = "--format=%(refname)%00%(objectname)%00%(worktreepath)%00";
        let listing = self.git().args(["for-each-ref", format, &name]).bytes()?;
        match listing.split(|byte| *byte == 0).collect::<Vec<_>>()[..] {
            [found, id, checkout, _] if found == name.as_bytes() => Ok((
                oid(id)?,
                Some(path(checkout)).filter(|checkout| checkout.is_dir()),
            )),
            _ => bail!(Refusal::needs_person(
                format!("the branch {branch} was deleted during the run"),
                "make it again, or name another with --branch",
            )),
        }
    }

    fn is_being_rebased(&self, branch: &str) -> bool {
        let linked = fs::read_dir(self.common_dir.join("worktrees")).into_iter();
        let checkouts = linked.flatten().flatten().map(|entry| entry.path());
        let files = ["rebase-merge/head-name", "rebase-apply/head-name"];
        checkouts
            .chain([self.common_dir.clone()])
            .flat_map(|git_dir| files.map(|file| fs::read_to_string(git_dir.join(file))))
            .flatten()
            .any(|name| name.trim_end().strip_prefix("refs/heads/") == Some(branch))
    }

    /// A branch that is `name` in another case, where that would be the same file.
    pub fn branch_in_other_case(&self, name: &str) -> Result<Option<String>> {
        if self.setting("core.ignorecase") != Some("true") {
            return Ok(None);
        }
        let ask = "for-each-ref --format=%(refname:lstrip=2) refs/heads";
        let listing = self.git().words(ask).text()?;
        let mut alike = listing
            .lines()
            .filter(|it| it.to_lowercase() == name.to_lowercase());
        Ok(alike.find(|it| *it != name).map(String::from))
    }

    pub fn create_branch(&self, branch: &str, at: Oid) -> Result<()> {
        // Nobody else is making this branch, so a lock on it was left by a killed run.
        let _ = fs::remove_file(self.common_dir.join(format!("refs/heads/{branch}.lock")));
        let name = format!("refs/heads/{branch}");
        let git = self.committer().with_hooks();
        let create = git.args(["update-ref", "-m", "driver: start", &name]);
        create.ids([at, Oid::NONE]).run()
    }

    /// Only this branch moves, by compare-and-swap. A checkout that has it follows, unless the
    /// user's own edits are in the way.
    pub fn advance(&self, branch: &str, from: Oid, to: Oid) -> Result<Moved> {
        let began = Instant::now();
        let mut refusal = None;
        let head = fs::read_to_string(self.git_dir.join("HEAD")).unwrap_or_default();
        let is_here = head.trim_end().strip_prefix("ref: refs/heads/") == Some(branch);
        // The first try spares itself a git process: a fast-forward refuses if this is untrue.
        let mut presumed = is_here.then(|| (from, Some(self.root.clone())));
        loop {
            self.mend_crossed_switch()?;
            let (at, checkout) = presumed.take().map_or_else(|| self.locate(branch), Ok)?;
            if at == to {
                return Ok(Moved::Yes);
            } else if at != from {
                return Ok(Moved::Elsewhere(at));
            } else if let Some(why) = refusal {
                return Ok(Moved::InTheWay(why));
            } else if self.is_being_rebased(branch) {
                return Ok(Moved::InTheWay(
                    "a rebase of the branch is in progress".into(),
                ));
            }
            let moving = self.begin_move(checkout.as_ref().unwrap_or(&self.root), from, to)?;
            let tried = match &checkout {
                Some(checkout) => self.fast_forward(checkout, branch, from, to)?,
                None => self.swap(branch, from, to)?,
            };
            match tried {
                Try::Moved => {
                    self.remember(moving);
                    // An error here must not fail a move that has happened. The next call retries.
                    let _ = self.mend_crossed_switch();
                    return Ok(Moved::Yes);
                }
                Try::Busy(_) if began.elapsed() < LOCK_PATIENCE => std::thread::sleep(LOCK_WAIT),
                Try::Busy(why) | Try::Refused(why) => refusal = Some(why),
            }
        }
    }

    fn swap(&self, branch: &str, from: Oid, to: Oid) -> Result<Try> {
        let name = format!("refs/heads/{branch}");
        let git = self.committer().with_hooks();
        let swap = git.args(["update-ref", "-m", "driver: land", &name]);
        let swapped = swap.ids([to, from]).output()?;
        if swapped.success {
            return Ok(Try::Moved);
        } else if swapped.is_machines_fault() {
            bail!("git cannot move {branch}: {}", swapped.stderr);
        }
        Ok(Try::Refused(swapped.stderr))
    }

    /// Moves the checked-out `branch` and its index, and leaves the files alone: in place, they are
    /// the work itself. It refuses if the user has switched to another branch.
    pub fn reseat_branch(&self, branch: &str, from: Oid, to: Oid) -> Result<()> {
        if self.current_branch()?.as_deref() != Some(branch) {
            bail!(Refusal::needs_person(
                format!("--in-place works on {branch}, which is no longer checked out"),
                "switch back to it, and run the job again",
            ));
        }
        let name = format!("refs/heads/{branch}");
        self.committer()
            .args(["update-ref", "-m", "driver: in place", &name])
            .ids([to, from])
            .bytes()?;
        self.git().words("read-tree --reset").ids([to]).run()
    }
}
