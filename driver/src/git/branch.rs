//! Moving the user's branch: only forward, and only from where we believe it is.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use executors::disk;

use super::{Oid, Repo, oid, path};
use crate::exit::Refusal;

/// An editor's own git takes the same locks, for a moment.
const LOCK_TRIES: u32 = 20;
const LOCK_WAIT: Duration = Duration::from_millis(150);

#[derive(Debug, PartialEq, Eq)]
pub enum Moved {
    Yes,
    /// Someone else has moved it, to here.
    Elsewhere(Oid),
    /// The user's checkout cannot take it, in git's words.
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

    pub fn create_branch(&self, branch: &str, at: Oid) -> Result<()> {
        // Nobody else is making this branch, so its lock is what a killed run left.
        let _ = fs::remove_file(self.common_dir.join(format!("refs/heads/{branch}.lock")));
        let create = [
            "update-ref",
            "-m",
            "driver: start",
            &format!("refs/heads/{branch}"),
        ];
        self.committer()
            .with_hooks()
            .args(create)
            .ids([at, Oid::ZERO_SHA1])
            .bytes()
            .map(drop)
    }

    /// A branch that is checked out moves by a real fast-forward there, which refuses to touch
    /// the user's own edits. Any other moves by compare-and-swap.
    pub fn advance(&self, branch: &str, from: Oid, to: Oid) -> Result<Moved> {
        let mut refusal = String::new();
        for tries in 0..=LOCK_TRIES {
            let (at, checkout) = self.locate(branch)?;
            if at == to {
                return Ok(Moved::Yes);
            } else if at != from {
                return Ok(Moved::Elsewhere(at));
            } else if self.is_being_rebased(branch) {
                return Ok(Moved::InTheWay(
                    "a rebase of the branch is in progress".into(),
                ));
            } else if tries > 0 && !refusal.contains(".lock") {
                break;
            } else if tries > 0 {
                std::thread::sleep(LOCK_WAIT);
            }
            let git = self
                .committer()
                .with_hooks()
                .env("GIT_REFLOG_ACTION", "driver");
            let moved = match &checkout {
                Some(checkout) => git
                    .in_folder(checkout)
                    .args([
                        "merge",
                        "--ff-only",
                        "--quiet",
                        "--no-squash",
                        "--no-autostash",
                    ])
                    .args(["--no-overwrite-ignore", "--no-verify-signatures"])
                    .ids([to]),
                None => git
                    .args([
                        "update-ref",
                        "-m",
                        "driver: land",
                        &format!("refs/heads/{branch}"),
                    ])
                    .ids([to, from]),
            }
            .output()?;
            if moved.success {
                return Ok(Moved::Yes);
            } else if moved.is_machines_fault() || checkout.as_deref().is_some_and(disk::is_full) {
                bail!("git cannot move {branch}: {}", moved.stderr);
            }
            refusal = moved.stderr;
        }
        Ok(Moved::InTheWay(refusal))
    }

    /// Moves the checked-out branch and its index, and leaves the files alone: in place, they
    /// are the work itself.
    pub fn reseat(&self, from: Oid, to: Oid) -> Result<()> {
        self.committer()
            .args(["update-ref", "-m", "driver: in place", "HEAD"])
            .ids([to, from])
            .bytes()?;
        self.git()
            .args(["read-tree", "--reset"])
            .ids([to])
            .bytes()
            .map(drop)
    }
}
