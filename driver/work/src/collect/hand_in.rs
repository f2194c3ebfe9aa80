//! Work that an agent has committed in the user's checkout, and handed in.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use base::text;
use repo::git;

use super::leaks::{self, Leaks};
use super::{Collected, Collector, all_of, refuse, refused};

impl Collector<'_> {
    /// The commits are on the branch already, so nothing can be left out of them, only refused.
    pub fn judge_commits(&self) -> Result<Collected> {
        let repo = self.repo();
        let work = (self.session.work.clone()).context("a hand-in names no work")?;
        let before = self.session.tip;
        let head = work.head;
        let mut changes = repo.objects.changes(before, head)?;
        changes.retain(|change| !self.protection.is_own(&change.path));
        let advice = format!("Commit them again as {} has them.", git::short(before));
        let refuse = |what: &str, paths: Vec<PathBuf>| {
            refuse(&paths, |paths| format!("{what} {paths}"), &advice)
        };
        let protected = self.protection.broken_by(self.unit, false, &changes);
        let protected = protected.into_iter().map(|(path, _)| path.to_owned());
        let junk = self.junk(before).in_changes(&changes)?.into_iter();
        // These commits are checked in a workspace, which has no untracked files.
        let links = self.bad_links(&changes, head, |_| Ok(false))?.into_iter();

        let mut leaks = Leaks::new(repo, &self.cx.secrets, before);
        let mut leak = None;
        if let Some(commit) = leaks.first_commit(&repo.commits_between(before, head)?)? {
            let paths = leaks.among(&repo.objects.changes_in(commit)?)?;
            let mut place = text::list(paths.iter().map(|path| path.display()));
            if place.is_empty() {
                place = "its message or its author".into();
            }
            let commit = git::short(commit);
            let summary = format!("the commit {commit} holds a secret in {place}");
            let advice = format!(
                "Do not push. Run `git reset --soft {}`, take the secret out, and commit again. {}",
                git::short(before),
                leaks::ADVICE
            );
            leak = Some(refused(summary, advice));
        }
        let refusal = all_of([
            refuse("it changed the protected", protected.collect()),
            leak,
            refuse(
                "it committed dependencies, build output or a huge file in",
                junk.map(|(path, _)| path).collect(),
            ),
            refuse(
                "it committed a link out of the repository at",
                links.map(|(path, _)| path).collect(),
            ),
        ]);
        Ok(Collected {
            work: Some(work),
            refusal: refusal.map(|it| self.cx.secrets.mask_all(it)),
            warnings: Vec::new(),
        })
    }
}
