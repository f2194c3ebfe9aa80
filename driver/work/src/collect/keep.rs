//! Applying the rules to a session's work, and keeping what is left of it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use checkpoints::journal::{Failure, KeptWork, LeftOut};
use job::protect;
use repo::git::{self, Change, CommitRange, Oid};
use repo::workspace::job_files;

use super::defuse::defused;
use super::leaks::{self, Leaks};
use super::{Collector, Taken, all_of, refuse};

/// Past this, an agent's commits land as one.
const MOST_COMMITS: usize = 200;
const MOST_LEFT_OUT: usize = 200;
const UNPUBLISHED: &str = "a submodule with a commit or an edit that its remote does not have";
const UNPUBLISHED_ADVICE: &str = "Nobody else could check that out. The files of a new submodule \
    were kept as plain files: take its entry out of .gitmodules, or add it again at a commit of \
    its remote.";
const EDITED_ADVICE: &str = "They cannot land. If they are needed, commit them in the submodule, \
    and then commit the submodule. Otherwise leave it as it was.";
const LINK_ADVICE: &str = "Link to a tracked file, by a relative path.";

fn is_below(path: &Path, any: &[PathBuf]) -> bool {
    any.iter().any(|top| path.starts_with(top))
}

fn paths_of(reasons: &[(PathBuf, &str)]) -> Vec<PathBuf> {
    reasons.iter().map(|(path, _)| path.clone()).collect()
}

impl Collector<'_> {
    /// Commits the work without what breaks a rule. Also gives the refusal for those parts.
    pub(super) fn apply_rules(
        &self,
        taken: &Taken,
        stored: impl FnOnce(Oid),
    ) -> Result<(KeptWork, Option<Failure>)> {
        let repo = self.repo();
        let base = taken.committed.base;
        let mut leaks = Leaks::new(repo, &self.cx.secrets, base);
        let mut excluded = taken.private.clone();
        let mut changes = repo.objects.changes(base, taken.tree)?;
        changes.retain(|change| !is_below(&change.path, &excluded));
        let mut notes = taken.notes.clone();
        changes.extend(notes.clone());

        let junk = self.junk(base).in_changes(&changes)?;
        let mut dropped = paths_of(&junk);
        changes.retain(|change| !is_below(&change.path, &dropped));
        let protected = (self.protection).broken_by(self.unit, self.session.sandboxed, &changes);
        let protected = protected.into_iter().map(|(it, why)| (it.to_owned(), why));
        let protected: Vec<_> = protected.collect();
        let secret = leaks.among(&changes)?.into_iter();
        let mut secret: Vec<_> = secret.map(|path| (path, leaks::WHY)).collect();
        let is_seen = |path: &Path| self.source().check_sees_unlanded(self, taken, path);
        let links = self.bad_links(&changes, taken.tree, is_seen)?;
        let undo = if taken.is_reset_afterwards {
            "These changes were undone"
        } else {
            "Undo these changes"
        };
        let refuse_each = |what: &str, reasons: &[(PathBuf, &str)], advice: &str| {
            let lines = reasons.iter().take(50);
            let lines = lines.map(|(path, why)| format!("{}: {why}\n", path.display()));
            let output = format!("{undo}:\n{}{advice}", lines.collect::<String>());
            let summary = |paths: &str| format!("{what} {paths}");
            refuse(&paths_of(reasons), summary, output.trim_end())
        };
        let refusal = all_of([
            refuse_each("it changed the protected", &protected, ""),
            refuse_each("it put a secret in", &secret, leaks::ADVICE),
            refuse_each("it made the link", &links, LINK_ADVICE),
            refuse(
                &taken.unpublished,
                |it| {
                    format!("it changed the submodule {it} in a way that its remote does not have")
                },
                UNPUBLISHED_ADVICE,
            ),
            self.conflict_markers(&changes),
            refuse(
                &taken.edited_submodules,
                |it| format!("it left uncommitted changes in the submodule {it}"),
                EDITED_ADVICE,
            ),
        ]);

        // The old version of a note is stored under a ref too, so it must hold no secret either.
        for note in &notes {
            for side in note.old.iter().chain(&note.new) {
                let is_listed = secret.iter().any(|(path, _)| *path == note.path);
                if !is_listed && leaks.is_in_file(&note.path, *side)? {
                    secret.push((note.path.clone(), leaks::WHY));
                }
            }
        }
        let mut moved = Vec::new();
        for path in &taken.unpublished {
            if (repo.objects.entry(base, path)?).is_some_and(git::Entry::is_submodule) {
                moved.push((path.clone(), UNPUBLISHED));
            }
        }
        let left_out = [junk, secret, links, moved].concat();
        dropped = [paths_of(&left_out), paths_of(&protected)].concat();
        notes.retain(|change| !is_below(&change.path, &dropped));
        excluded.extend(dropped);

        let tree = repo.restore(taken.tree, &excluded, base)?;
        if refusal.is_none() {
            stored(tree);
        }
        let mut committed = base;
        if self.can_keep_commits(taken, &excluded, &mut leaks)? {
            let line = taken
                .messages
                .iter()
                .map(|(id, it)| (*id, self.harmless(it)));
            committed = repo.reword(base, line)?;
        }
        let notes = job_files::pack(repo, &notes)?;
        let mut head = committed;
        if tree != repo.objects.tree(committed)? {
            head = repo.commit_for_ref(tree, committed, &self.harmless(&taken.last_message))?;
        }
        let work = KeptWork {
            base,
            committed,
            head,
            notes,
            left_out: self.describe_left_out(taken, &left_out),
        };
        Ok((work, refusal.map(|it| self.cx.secrets.mask_all(it))))
    }

    /// The commit message with no secret, and with nothing that acts on the job's forge.
    fn harmless(&self, message: &str) -> String {
        let settings = &self.cx.project.settings;
        let masked = self.cx.secrets.mask_strong(message);
        if settings.forge.is_none() {
            return masked.into_owned();
        }
        let template = settings.commit_message.as_deref().unwrap_or_default();
        defused(&masked, &template.replace("{unit}", &self.unit.id))
    }

    fn describe_left_out(&self, taken: &Taken, more: &[(PathBuf, &str)]) -> Vec<LeftOut> {
        let secrets = &self.cx.secrets;
        let earlier = taken.left_out.iter().chain(&taken.ignored);
        let earlier = earlier.map(|(path, why)| (path, &**why));
        let mut all = Vec::new();
        for (path, why) in more.iter().map(|(path, why)| (path, *why)).chain(earlier) {
            let entry = LeftOut {
                path: secrets.mask_strong(&path.to_string_lossy()).into_owned(),
                why: secrets.mask(why),
            };
            if all.len() < MOST_LEFT_OUT && !all.contains(&entry) {
                all.push(entry);
            }
        }
        all
    }

    /// Whether the agent's own commits can stay as they are: a short line with no merge, in which
    /// no commit holds anything that may not land. Otherwise they are squashed.
    pub(super) fn can_keep_commits(
        &self,
        taken: &Taken,
        excluded: &[PathBuf],
        leaks: &mut Leaks,
    ) -> Result<bool> {
        let CommitRange { base, .. } = taken.committed;
        let line = self.repo().line_of(taken.committed)?;
        let squashes = self.cx.project.settings.squash;
        let Some(line) = line.filter(|line| !squashes && line.len() <= MOST_COMMITS) else {
            return Ok(false);
        };
        for &commit in &line {
            let changes = self.repo().objects.changes(base, commit)?;
            let is_unfit = |change: &Change| {
                let is_submodule = change.new.is_some_and(git::Entry::is_submodule);
                is_below(&change.path, excluded)
                    || (is_submodule
                        && change.old.is_none()
                        && !taken.submodules.contains(&change.path))
            };
            let protected =
                (self.protection).broken_by(self.unit, self.session.sandboxed, &changes);
            if changes.iter().any(is_unfit)
                || !protected.is_empty()
                || !self.junk(base).in_changes(&changes)?.is_empty()
            {
                return Ok(false);
            }
        }
        Ok(leaks.first_commit(&line)?.is_none())
    }

    /// A unit whose files are meant to hold markers says so with `touches`.
    fn conflict_markers(&self, changes: &[Change]) -> Option<Failure> {
        let has_markers = |entry: Option<git::Entry>| {
            let content = entry.and_then(|entry| self.repo().objects.small_blob(entry.id));
            let lines = || {
                content
                    .iter()
                    .flat_map(|it| it.split(|byte| *byte == b'\n'))
            };
            let has = |marker: &[u8]| lines().any(|line| line.starts_with(marker));
            has(b"<<<<<<< ") && has(b">>>>>>> ")
        };
        let marked = changes.iter().filter(|change| {
            has_markers(change.new)
                && !has_markers(change.old)
                && !protect::touches(self.unit, &change.path)
        });
        let summary = |paths: &str| format!("it left conflict markers in {paths}");
        refuse(marked.map(|change| &change.path), summary, "")
    }
}
