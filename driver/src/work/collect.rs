//! Taking what a session left in its workspace into the repository, as far as the rules allow.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use checkpoints::job::Unit;
use checkpoints::journal::{Failure, FailureKind, KeptWork, Outcome, Session};
use executors::process::find_program;

use super::cancel::Cancel;
use super::launch::{Launch, Program};
use super::{Context, blocking, in_place};
use crate::exit::Refusal;
use crate::git::{self, Change, Oid, Repo, Work};
use crate::job::protect::{self, Protection};
use crate::text;
use crate::workspace::{Workspace, carried, clone, files, stash, submodules};

/// The carried folder as the session was given it.
pub const CARRIED_FILE: &str = "carried";

const COMMIT_HOOKS: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];
const RUN_HOOKS: &str = r#"git hook run --ignore-missing pre-commit &&
git hook run --ignore-missing prepare-commit-msg -- "$DRIVER_MESSAGE" message &&
git hook run --ignore-missing commit-msg -- "$DRIVER_MESSAGE""#;
/// Past this, an agent's commits land as one.
const MOST_COMMITS: usize = 200;

pub struct Collector<'a> {
    pub cx: &'a Context,
    pub workspace: &'a Workspace<'a>,
    pub unit: &'a Unit,
    pub session: &'a Session,
    pub protection: &'a Protection,
}

pub struct Collected {
    /// Without whatever broke a rule, so that a retry can go on from it.
    pub work: KeptWork,
    pub refusal: Option<Failure>,
    /// For the user.
    pub warnings: Vec<String>,
}

fn refused(summary: String, output: impl Into<String>) -> Failure {
    Failure {
        kind: FailureKind::Refused,
        summary,
        output: output.into(),
    }
}

impl Collector<'_> {
    fn repo(&self) -> &Repo {
        &self.cx.project.repo
    }

    pub async fn collect(&self, cancel: &Cancel) -> Result<Collected> {
        let operation = clone::unfinished_operation(&self.dot_git());
        let mut refusal = operation.map(|name| refused(format!("it left a {name} half done"), ""));
        let warnings = blocking(|| self.import_submodules())?;
        let committed = blocking(|| self.commits())?;
        let mut message = self.message();
        let mut snapshot = blocking(|| self.snapshot())?;
        if let (Ok(tree), None) = (&snapshot, &refusal)
            && self.wants_hooks(*tree, committed.head)?
        {
            let (tree, failure) = self
                .run_hooks(*tree, committed.head, &mut message, cancel)
                .await?;
            (snapshot, refusal) = (tree, failure);
        }
        let mut tree = snapshot.or_else(|error| {
            refusal = Some(refused("git cannot add its files".into(), error));
            self.repo().objects.tree(committed.head)
        })?;
        if self.session.outcome != Outcome::Unproven && !self.workspace.is_in_place() {
            tree = blocking(|| stash::apply(&self.workspace.tree, committed.base, tree))?;
        }
        let (work, broken) = blocking(|| self.keep(committed, tree, &message, true))?;
        Ok(Collected {
            work,
            refusal: broken.or(refusal),
            warnings,
        })
    }

    /// What collecting now would give, but with no hook run and none of the unit's refs moved.
    pub fn preview(&self) -> Result<Result<KeptWork, Failure>> {
        self.import_submodules()?;
        let committed = self.commits()?;
        let tree = match self.snapshot()? {
            Ok(tree) => tree,
            Err(error) => return Ok(Err(refused("git cannot add its files".into(), error))),
        };
        let (work, broken) = self.keep(committed, tree, &self.message(), false)?;
        Ok(broken.map_or(Ok(work), Err))
    }

    fn dot_git(&self) -> PathBuf {
        if self.workspace.is_in_place() {
            self.repo().git_dir.clone()
        } else {
            self.workspace.folder().join(".git")
        }
    }

    /// Gives a warning for each submodule that now has a commit which only this machine has.
    fn import_submodules(&self) -> Result<Vec<String>> {
        if self.workspace.is_in_place() {
            return Ok(Vec::new());
        }
        let given = git::oid(self.session.first_head.as_bytes())?;
        let refs = self.cx.project.reference("commits");
        let unpushed = submodules::import(&self.workspace.tree, given, &refs)?;
        let warn = |path: PathBuf| {
            format!(
                "it committed in the submodule {}, where that is kept under {refs}/; push it before you share the branch",
                path.display()
            )
        };
        Ok(unpushed.into_iter().map(warn).collect())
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

    /// The agent's own commits. If it went back in history, its work starts from there, so that
    /// landing it undoes nothing.
    fn commits(&self) -> Result<Work> {
        let (repo, folder) = (self.repo(), self.workspace.folder());
        let [tip, first] =
            [&self.session.tip, &self.session.first_head].map(|id| git::oid(id.as_bytes()));
        let (tip, first) = (tip?, first?);
        let head = match self.workspace.is_in_place() {
            true => repo.resolve("HEAD")?,
            false => clone::head(folder),
        };
        let mut work = Work {
            base: tip,
            head: first,
        };
        if let Some(head) = head.filter(|head| *head != first)
            && (self.workspace.is_in_place() || clone::import(repo, folder, head, tip)?)
            && let Some(base) = repo.merge_base(tip, head)?
        {
            work = Work { base, head };
            self.workspace.tree.track(head)?;
        }
        let branch = &self.cx.furnishing.branch;
        if self.workspace.is_in_place()
            && (work.base != tip || repo.current_branch()?.as_ref() != Some(branch))
        {
            let reason = format!(
                "the session of {} took the checkout away from {branch} at {}",
                self.unit.id,
                git::short(tip)
            );
            bail!(Refusal::needs_person(
                reason,
                "check that branch out at that commit again"
            ));
        }
        if self.session.sandboxed {
            submodules::disarm(&self.workspace.tree, work.head)?;
            submodules::disarm(
                &self.workspace.tree,
                repo.git()
                    .with_index(&self.workspace.tree.index)
                    .arg("write-tree")
                    .id()?,
            )?;
        }
        Ok(work)
    }

    /// What is never committed, even if the agent adds it by force.
    fn private_paths(&self) -> Vec<PathBuf> {
        let furnishing = &self.cx.furnishing;
        let mut paths = [furnishing.copies.clone(), self.workspace.laid_out()].concat();
        paths.extend(
            furnishing
                .carried
                .iter()
                .map(|carried| carried.folder.clone()),
        );
        if self.workspace.is_in_place() {
            paths.extend(self.cx.project.own_files([self.unit]));
            paths.extend(in_place::users_files(self.workspace));
        }
        paths
    }

    fn snapshot(&self) -> Result<Result<Oid, String>> {
        if !files::is_real_folder(self.workspace.folder()) {
            return Ok(Err("the workspace is gone".into()));
        }
        files::remove(&self.workspace.tree.index.with_extension("lock"))?;
        let left_out = [self.workspace.never_committed(), self.private_paths()];
        self.workspace.tree.snapshot(&left_out.concat())
    }

    fn message(&self) -> String {
        let (id, title) = (
            text::one_line(&self.unit.id, 100),
            text::one_line(&self.unit.title, 200),
        );
        let summary = self
            .session
            .said
            .summary
            .as_deref()
            .map(|summary| text::one_line(summary, 500));
        // A unit with no title of its own is better described by what was done.
        let title = summary
            .clone()
            .filter(|_| self.unit.title == self.unit.id)
            .map_or(title, |summary| text::clip(&summary, 72).into());
        let subject = match &self.cx.project.settings.commit_message {
            Some(template) => template
                .split("{unit}")
                .map(|part| part.replace("{title}", &title))
                .collect::<Vec<_>>()
                .join(&id),
            None => title.clone(),
        };
        let body = summary
            .filter(|summary| *summary != title)
            .map(|summary| format!("\n\n{summary}"));
        format!("{subject}{}\n", body.unwrap_or_default())
    }

    /// Hooks run code from the workspace, so never on the host for a sandboxed unit.
    fn wants_hooks(&self, tree: Oid, committed: Oid) -> Result<bool> {
        let has_hook = || {
            COMMIT_HOOKS
                .iter()
                .any(|name| find_program(self.repo().hooks_dir().join(name)).is_some())
        };
        let is_to_land = self.session.outcome == Outcome::Unproven && !self.session.sandboxed;
        Ok(is_to_land && tree != self.repo().objects.tree(committed)? && has_hook())
    }

    /// The hooks that `git commit` would run. A formatter that fails because it has just mended
    /// the files gets a second run.
    async fn run_hooks(
        &self,
        mut tree: Oid,
        head: Oid,
        message: &mut String,
        cancel: &Cancel,
    ) -> Result<(Result<Oid, String>, Option<Failure>)> {
        let message_file = self.workspace.scratch().join("COMMIT_EDITMSG");
        let variables = [
            ("DRIVER_MESSAGE", &message_file),
            ("GIT_INDEX_FILE", &self.workspace.tree.index),
        ];
        let env = BTreeMap::from(
            variables.map(|(name, path)| (name.to_owned(), path.to_string_lossy().into_owned())),
        );
        if !self.workspace.is_in_place() {
            blocking(|| self.workspace.renew_clone(head, None))?;
        }
        for is_last in [false, true] {
            self.workspace.clear_scratch()?;
            files::write(&message_file, &*message)?;
            let launch = Launch {
                env: env.clone(),
                ..Launch::brief(self.cx, Program::Shell(RUN_HOOKS), None)
            };
            let ran = launch.run(self.cx, self.workspace, cancel).await?;
            let after = blocking(|| self.snapshot())?;
            if ran.passed {
                *message = std::fs::read_to_string(&message_file).unwrap_or(message.clone());
                return Ok((after, None));
            }
            match after {
                Ok(mended) if mended != tree && !is_last => tree = mended,
                after => {
                    return Ok((
                        after,
                        Some(refused(
                            format!("a git hook refused the commit: {}", ran.how),
                            ran.output,
                        )),
                    ));
                }
            }
        }
        Ok((Ok(tree), None))
    }

    /// Applies the rules, commits what is left, and points the unit's refs at it.
    fn keep(
        &self,
        mut committed: Work,
        tree: Oid,
        message: &str,
        is_final: bool,
    ) -> Result<(KeptWork, Option<Failure>)> {
        let (repo, base) = (self.repo(), committed.base);
        let agents_head = committed.head;
        let mut barred = self.private_paths();
        let mut changes = repo.objects.changes(base, tree)?;
        changes.retain(|change| !barred.iter().any(|path| change.path.starts_with(path)));
        let mut notes = self.notes()?;
        let all = [changes.clone(), notes.clone()].concat();
        let mut broken = self
            .protection
            .broken_by(self.unit, self.session.sandboxed, &all);
        broken.extend(
            stray_repositories(&changes)
                .map(|path| (path, "a git repository of its own, which is no submodule")),
        );
        let refusal = match broken.is_empty() {
            true => (self.conflict_markers(&changes)).or(self.edited_submodules(tree)?),
            false => {
                let undone = if self.workspace.is_in_place() || !is_final {
                    "Undo these changes"
                } else {
                    "These changes were undone"
                };
                let reasons: Vec<String> = broken
                    .iter()
                    .take(50)
                    .map(|(path, why)| format!("{}: {why}", path.display()))
                    .collect();
                let summary = format!(
                    "it changed the protected {}",
                    text::list(broken.iter().map(|(path, _)| path.display()))
                );
                Some(refused(
                    summary,
                    format!("{undone}:\n{}", reasons.join("\n")),
                ))
            }
        };
        barred.extend(broken.iter().map(|(path, _)| path.to_path_buf()));
        notes.retain(|change| !broken.iter().any(|(path, _)| *path == change.path));
        let tree = repo.restore(tree, &barred, base)?;
        if !self.is_fit_to_keep(committed, &barred)? {
            committed.head = base;
        }
        let head = match tree == repo.objects.tree(committed.head)? {
            true => committed.head,
            false => repo.commit(tree, Some(committed.head), message)?,
        };
        let notes = carried::pack(repo, &notes)?;
        let targets = [Some(head).filter(|head| *head != base), notes];
        let refs = self
            .cx
            .project
            .work_refs(&self.unit.id)
            .into_iter()
            .zip(targets);
        repo.set_refs(refs.filter(|(_, target)| is_final && target.is_some()))?;
        if self.workspace.is_in_place() && agents_head != base {
            // Its commits are not proven, and land with the rest if that changes.
            repo.reseat(agents_head, base)?;
        }
        let [base, committed, head] = [base, committed.head, head].map(|id| id.to_string());
        Ok((
            KeptWork {
                base,
                committed,
                head,
                notes: notes.map(|id| id.to_string()),
            },
            refusal,
        ))
    }

    /// A straight, short line in which no commit holds what may not land, such as a copied secret.
    fn is_fit_to_keep(&self, committed: Work, barred: &[PathBuf]) -> Result<bool> {
        let Some(line) = self
            .repo()
            .line_of(committed)?
            .filter(|line| line.len() <= MOST_COMMITS)
        else {
            return Ok(false);
        };
        for commit in line {
            let changes = self.repo().objects.changes(committed.base, commit)?;
            if changes
                .iter()
                .any(|change| barred.iter().any(|path| change.path.starts_with(path)))
                || !self
                    .protection
                    .broken_by(self.unit, self.session.sandboxed, &changes)
                    .is_empty()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn notes(&self) -> Result<Vec<Change>> {
        let Some(carried) = self
            .cx
            .furnishing
            .carried
            .as_ref()
            .filter(|_| !self.workspace.is_in_place())
        else {
            return Ok(Vec::new());
        };
        // `git clean -x` takes the whole folder with it, and nobody means to delete the briefs.
        if !files::is_real_folder_in(self.workspace.folder(), &carried.folder) {
            return Ok(Vec::new());
        }
        let given = carried::decode(
            &std::fs::read(self.workspace.private_file(CARRIED_FILE)).unwrap_or_default(),
        );
        let mut changes =
            carried::difference(&given, &carried.scan(self.repo(), self.workspace.folder())?);
        changes.retain(|change| change.new.is_some() || !self.protection.is_own(&change.path));
        Ok(changes)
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

/// Git would store only such a folder's commit id, and its files would be lost.
fn stray_repositories(changes: &[Change]) -> impl Iterator<Item = &Path> {
    let declares_some = changes
        .iter()
        .any(|change| change.path == Path::new(".gitmodules"));
    let is_submodule = |entry: Option<git::Entry>| entry.is_some_and(git::Entry::is_submodule);
    changes
        .iter()
        .filter(move |change| {
            !declares_some && is_submodule(change.new) && !is_submodule(change.old)
        })
        .map(|change| change.path.as_path())
}
