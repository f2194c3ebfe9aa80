//! Applying the rules to a session's work, and keeping what is left of it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{files, text};
use checkpoints::journal::{Failure, KeptWork, LeftOut};
use job::protect;
use repo::git::{self, Change, Oid, Work};
use repo::workspace::{carried, submodules};

use super::leaks::{self, Leaks};
use super::{CARRIED_FILE, Collector, Taken, all_of, refused};

/// Past this, an agent's commits land as one.
const MOST_COMMITS: usize = 200;
const MOST_LEFT_OUT: usize = 200;
const UNPUBLISHED: &str = "a submodule with a commit or an edit that its remote does not have";

fn is_below(path: &Path, any: &[PathBuf]) -> bool {
    any.iter().any(|top| path.starts_with(top))
}

fn paths_of(reasons: &[(PathBuf, &str)]) -> Vec<PathBuf> {
    reasons.iter().map(|(path, _)| path.clone()).collect()
}

fn with_reason(paths: Vec<PathBuf>, why: &'static str) -> Vec<(PathBuf, &'static str)> {
    paths.into_iter().map(|path| (path, why)).collect()
}

impl Collector<'_> {
    /// Applies the rules, commits what is left, and points the unit's refs at it.
    pub(super) fn keep(
        &self,
        taken: &Taken,
        message: &str,
        is_final: bool,
    ) -> Result<(KeptWork, Option<Failure>)> {
        let repo = self.repo();
        let base = taken.committed.base;
        let mut leaks = Leaks::new(repo, &self.cx.secrets, base);
        let mut barred = self.private_paths();
        let mut changes = repo.objects.changes(base, taken.tree)?;
        changes.retain(|change| !is_below(&change.path, &barred));
        let mut notes = self.notes()?;
        changes.extend(notes.clone());

        let junk = self.junk(base).in_changes(&changes)?;
        let mut dropped = paths_of(&junk);
        changes.retain(|change| !is_below(&change.path, &dropped));
        let protected = (self.protection).broken_by(self.unit, self.session.sandboxed, &changes);
        let protected = protected.into_iter().map(|(it, why)| (it.to_owned(), why));
        let protected: Vec<_> = protected.collect();
        let mut secret = with_reason(leaks.among(&changes)?, leaks::WHY);
        let links = self.stray_links(&changes, taken.tree)?;
        let undo = if self.workspace.is_in_place() || !is_final {
            "Undo these changes"
        } else {
            "These changes were undone"
        };
        let refuse = |what: &str, reasons: &[(PathBuf, &str)], advice: &str| {
            let lines = reasons.iter().take(50);
            let lines = lines.map(|(path, why)| format!("{}: {why}\n", path.display()));
            let paths = text::list(reasons.iter().map(|(path, _)| path.display()));
            let output = format!("{undo}:\n{}{advice}", lines.collect::<String>());
            (!reasons.is_empty()).then(|| refused(format!("{what} {paths}"), output.trim_end()))
        };
        let refusal = all_of([
            refuse("it changed the protected", &protected, ""),
            refuse("it put a secret in", &secret, leaks::ADVICE),
            refuse(
                "it made the link",
                &links,
                "Link to a tracked file, by a relative path.",
            ),
            unpublished_refusal(&taken.unpublished),
            self.conflict_markers(&changes),
            self.edited_submodules(taken.tree)?,
        ]);

        // Both sides of a note are kept under a ref, and neither was ever tracked.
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
        barred.extend(dropped);

        let tree = repo.restore(taken.tree, &barred, base)?;
        let mut committed = taken.committed.head;
        if !self.is_fit_to_keep(taken, &barred, &mut leaks)? {
            committed = base;
        }
        let mut head = committed;
        if tree != repo.objects.tree(committed)? {
            let message = self.cx.secrets.mask_strong(message);
            head = repo.commit(tree, Some(committed), &message)?;
        }
        let notes = carried::pack(repo, &notes)?;
        if is_final {
            let targets = [(head != base).then_some(head), notes];
            let refs = self.cx.project.work_refs(&self.unit.id).into_iter();
            repo.set_refs(refs.zip(targets).filter(|(_, target)| target.is_some()))?;
        }
        if self.workspace.is_in_place() && taken.committed.head != base {
            // Its commits are not proven, and land with the rest if that changes.
            repo.reseat_branch(&self.cx.workspace_config.branch, taken.committed.head, base)?;
        }
        let work = KeptWork {
            base: base.to_string(),
            committed: committed.to_string(),
            head: head.to_string(),
            notes: notes.map(|id| id.to_string()),
            left_out: self.describe_left_out(taken, &left_out),
        };
        Ok((work, refusal.map(|it| self.cx.secrets.mask_all(it))))
    }

    fn describe_left_out(&self, taken: &Taken, more: &[(PathBuf, &str)]) -> Vec<LeftOut> {
        let earlier = taken
            .left_out
            .iter()
            .map(|(path, why)| (path, why.as_str()));
        let mut all = Vec::new();
        for (path, why) in more.iter().map(|(path, why)| (path, *why)).chain(earlier) {
            let path = self
                .cx
                .secrets
                .mask_strong(&path.to_string_lossy())
                .into_owned();
            let why = self.cx.secrets.mask(why);
            let entry = LeftOut { path, why };
            if all.len() < MOST_LEFT_OUT && !all.contains(&entry) {
                all.push(entry);
            }
        }
        all
    }

    /// A straight, short line in which no commit holds what may not land, even for a moment.
    fn is_fit_to_keep(&self, taken: &Taken, barred: &[PathBuf], leaks: &mut Leaks) -> Result<bool> {
        let Work { base, .. } = taken.committed;
        let line = self.repo().line_of(taken.committed)?;
        let Some(line) = line.filter(|line| line.len() <= MOST_COMMITS) else {
            return Ok(false);
        };
        for &commit in &line {
            let changes = self.repo().objects.changes(base, commit)?;
            let is_unfit = |change: &Change| {
                let is_submodule = change.new.is_some_and(git::Entry::is_submodule);
                is_below(&change.path, barred)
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

    fn notes(&self) -> Result<Vec<Change>> {
        let workspace_config = &self.cx.workspace_config;
        let Some(carried) = &workspace_config.carried else {
            return Ok(Vec::new());
        };
        // `git clean -x` takes the whole folder with it, and nobody means to delete the briefs.
        if self.workspace.is_in_place()
            || !files::is_real_folder_in(self.workspace.folder(), &carried.folder)
        {
            return Ok(Vec::new());
        }
        let given = carried::decode(
            &std::fs::read(self.workspace.private_file(CARRIED_FILE)).unwrap_or_default(),
        );
        let mut changes =
            carried::difference(&given, &carried.scan(self.repo(), self.workspace.folder())?);
        changes.retain(|change| change.new.is_some() || !self.protection.is_own(&change.path));
        changes.retain(|change| !workspace_config.copies.contains(&change.path));
        Ok(changes)
    }

    /// Only a submodule's commit lands, so edits that are in none would be lost.
    fn edited_submodules(&self, tree: Oid) -> Result<Option<Failure>> {
        if self.workspace.is_in_place() {
            return Ok(None);
        }
        let edited = submodules::edited(&self.workspace.tree, tree)?;
        let paths = text::list(edited.iter().map(|path| path.display()));
        Ok((!edited.is_empty()).then(|| {
            refused(
                format!("it left uncommitted changes in the submodule {paths}"),
                "They cannot land. If they are needed, commit them in the submodule, and then \
                 commit the submodule. Otherwise leave it as it was.",
            )
        }))
    }

    /// A unit whose files are meant to hold markers says so with `touches`.
    fn conflict_markers(&self, changes: &[Change]) -> Option<Failure> {
        let has_markers = |entry: Option<git::Entry>| {
            let content = entry
                .and_then(|entry| self.repo().objects.small_blob(entry.id))
                .unwrap_or_default();
            [b"<<<<<<< ", b">>>>>>> "].iter().all(|marker| {
                content
                    .split(|byte| *byte == b'\n')
                    .any(|line| line.starts_with(*marker))
            })
        };
        let marked = changes.iter().filter(|change| {
            has_markers(change.new)
                && !has_markers(change.old)
                && !protect::touches(self.unit, &change.path)
        });
        let paths: Vec<_> = marked.map(|change| change.path.display()).collect();
        (!paths.is_empty()).then(|| {
            refused(
                format!("it left conflict markers in {}", text::list(paths)),
                "",
            )
        })
    }
}

fn unpublished_refusal(submodules: &[PathBuf]) -> Option<Failure> {
    let paths = text::list(submodules.iter().map(|path| path.display()));
    (!submodules.is_empty()).then(|| {
        refused(
            format!("it changed the submodule {paths} in a way that its remote does not have"),
            "Nobody else could check that out. The files of a new submodule were kept as plain \
             files: take its entry out of .gitmodules, or add it again at a commit of its remote.",
        )
    })
}
