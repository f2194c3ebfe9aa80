//! Holding a session's work to the user's commit hooks, whether or not its agent ran them.

use anyhow::Result;
use base::cancel::Cancel;
use base::files;
use checkpoints::journal::{Failure, Outcome, Step};
use repo::git::{COMMIT_HOOKS, Oid};

use super::leaks::Leaks;
use super::{Collector, Taken, refused};
use crate::blocking;
use crate::commit::hooks::{Hooks, PRE_COMMIT, Writer};
use crate::commit::{self, message::Wording};
use crate::launch::Ran;

/// A private file of the workspace: a session's id, and where its agent left HEAD.
const HEAD_RECORD: &str = "head-before-hooks-v1";

impl Collector<'_> {
    /// Hooks run code from the workspace, so never on the host for a sandboxed unit.
    pub(super) fn wants_hooks(&self, taken: &Taken) -> Result<bool> {
        let session = self.session;
        let is_to_land = session.outcome == Outcome::Unproven
            && session.step != Step::Reading
            && !session.sandboxed;
        let has_work = taken.tree != self.repo().objects.tree(taken.committed.base)?;
        Ok(is_to_land && has_work && COMMIT_HOOKS.iter().any(|it| self.repo().has_hook(it)))
    }

    /// Where the agent left HEAD, if an earlier try at collecting has moved it for the hooks.
    pub(super) fn head_before_hooks(&self) -> Option<Oid> {
        let record = std::fs::read_to_string(self.workspace.private_file(HEAD_RECORD)).ok()?;
        let (session, head) = record.split_once(' ')?;
        let head = head.parse().ok().filter(|_| session == self.session.id)?;
        self.repo().objects.has_commit(head).then_some(head)
    }

    /// Gives the hooks' refusal, if the work is to blame for it. If they refuse a commit without
    /// the work too, that is an error: the work then waits in its workspace for the next run.
    pub(super) async fn run_hooks(
        &self,
        taken: &mut Taken,
        cancel: &Cancel,
    ) -> Result<Option<Failure>> {
        let record = format!("{} {}", self.session.id, taken.committed.head);
        files::replace(&self.workspace.private_file(HEAD_RECORD), record)?;
        blocking(|| self.source().take_commits_off(self, taken.committed))?;
        let (what, ran) = match self.pre_commit(taken, cancel).await? {
            Err(ran) => ("the commit", ran),
            Ok(hooks) => match self.choose_messages(&hooks, taken).await? {
                Some(ran) => (
                    "every commit message, so commit with one that it accepts",
                    ran,
                ),
                None => return Ok(None),
            },
        };
        // Try the hooks without the work, to see who is to blame. A fleet's worker does that before
        // each session instead, since it could not hold the work back.
        if !self.workspace.is_in_place() && self.cx.history.journal().is_some() {
            commit::try_rules(self.cx, &[self.unit], self.session.tip, cancel).await?;
        }
        let summary = format!("a git hook refused {what}: {}", ran.how);
        Ok(Some(refused(summary, ran.output)))
    }

    /// The hook sees all of the work as staged, the agent's commits included. A formatter that
    /// fails because it has just mended the files gets a second run.
    async fn pre_commit<'a>(
        &'a self,
        taken: &mut Taken,
        cancel: &'a Cancel,
    ) -> Result<Result<Hooks<'a>, Ran>> {
        let base = taken.committed.base;
        let mut is_last = false;
        loop {
            let hooks = blocking(|| Hooks::stage(self.cx, self.workspace, base, cancel))?;
            if !self.repo().has_hook("pre-commit") {
                return Ok(Ok(hooks));
            }
            let ran = hooks.run(PRE_COMMIT).await?;
            let before = taken.tree;
            blocking(|| self.snapshot(taken))?;
            if ran.passed {
                return Ok(Ok(hooks));
            } else if is_last || taken.tree == before {
                return Ok(Err(ran));
            }
            is_last = true;
        }
    }

    /// Gives each commit that will land a message that the hooks accept, or else their refusal.
    async fn choose_messages(&self, hooks: &Hooks<'_>, taken: &mut Taken) -> Result<Option<Ran>> {
        let repo = self.repo();
        let wording = Wording::of(&self.cx.project, self.unit);
        let mut leaks = Leaks::new(repo, &self.cx.secrets, taken.committed.base);
        let keeps_commits = blocking(|| self.can_keep_commits(taken, &taken.private, &mut leaks))?;
        for (commit, chosen) in taken.messages.iter_mut().filter(|_| keeps_commits) {
            let messages = wording.for_agents_commit(&repo.objects.commit(*commit)?.message);
            match hooks.choose(&messages, Writer::Agent).await? {
                Ok(message) => *chosen = message,
                Err(ran) => return Ok(Some(ran)),
            }
        }
        if !keeps_commits || taken.tree != repo.objects.tree(taken.committed.head)? {
            let messages = wording.for_the_rest(self.session.said.summary.as_deref());
            match hooks.choose(&messages, Writer::Driver).await? {
                Ok(message) => taken.last_message = message,
                Err(ran) => return Ok(Some(ran)),
            }
        }
        Ok(None)
    }
}
