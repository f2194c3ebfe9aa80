//! Taking what a session left in its workspace into the repository, as far as the rules allow.

mod checkout;
mod hooks;
mod junk;
mod keep;
pub mod leaks;
mod links;
pub mod lost;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{files, text};
use checkpoints::job::Unit;
use checkpoints::journal::{Failure, FailureKind, KeptWork, Outcome, Session, Stage};
use job::protect::Protection;
use junk::Junk;
use repo::git::{self, Entry, Oid, Repo, Work};
use repo::workspace::{Workspace, clone, stash, submodules};

use super::{WorkContext, blocking, in_place};

/// The carried folder as the session was given it.
pub const CARRIED_FILE: &str = "carried";

pub struct Collector<'a> {
    pub cx: &'a WorkContext,
    pub workspace: &'a Workspace<'a>,
    pub unit: &'a Unit,
    pub session: &'a Session,
    pub protection: &'a Protection,
}

#[derive(Default)]
pub struct Collected {
    /// Without whatever broke a rule, so that a retry can go on from it. `None` if it is lost.
    pub work: Option<KeptWork>,
    pub refusal: Option<Failure>,
    /// For the user.
    pub warnings: Vec<String>,
}

impl Collected {
    /// Puts it in the session's record, and gives all that the user is to be warned of.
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

/// What the user is to know of the work that a session has not kept.
pub fn warning(session: &Session) -> Option<String> {
    if session.workspace_lost {
        return Some(lost::WARNING.into());
    }
    let left_out = session.work.as_ref()?.left_out.iter();
    let named = text::list(left_out.map(|it| format!("{} ({})", it.path, it.why)));
    (!named.is_empty()).then(|| format!("left out of its work: {named}"))
}

/// What a workspace holds, before the rules are applied.
struct Taken {
    committed: Work,
    tree: Oid,
    /// The folders that are to be stored as submodules.
    submodules: Vec<PathBuf>,
    /// Submodules whose state only this workspace has.
    unpublished: Vec<PathBuf>,
    /// What is not in `tree`, and why.
    left_out: Vec<(PathBuf, String)>,
}

pub fn refused(summary: String, output: impl Into<String>) -> Failure {
    Failure {
        kind: FailureKind::Refused,
        summary,
        output: output.into(),
    }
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

    fn junk(&self, base: Oid) -> Junk<'_> {
        Junk {
            repo: self.repo(),
            unit: self.unit,
            base,
            top: self.workspace.folder(),
        }
    }

    pub async fn collect(&self, cancel: &Cancel) -> Result<Collected> {
        let collected = match blocking(|| self.is_lost()) {
            Ok(true) => return Ok(Collected::default()),
            Ok(false) => self.collect_what_is_there(cancel).await,
            Err(error) => Err(error),
        };
        match collected {
            Err(_) if !files::is_real_folder(self.workspace.folder()) => Ok(Collected::default()),
            collected => collected,
        }
    }

    async fn collect_what_is_there(&self, cancel: &Cancel) -> Result<Collected> {
        let operation = clone::unfinished_operation(&self.dot_git());
        let mut refusal = operation.map(|name| refused(format!("it left a {name} half done"), ""));
        let warnings = blocking(|| self.import_submodules())?;
        let mut taken = blocking(|| self.take())?;
        let mut message = self.message();
        if refusal.is_none() && self.wants_hooks(&taken)? {
            refusal = self.run_hooks(&mut taken, &mut message, cancel).await?;
        }
        if self.session.outcome != Outcome::Unproven && !self.workspace.is_in_place() {
            let base = taken.committed.base;
            taken.tree = blocking(|| stash::apply(&self.workspace.tree, base, taken.tree))?;
        }
        let (work, broken) = blocking(|| self.keep(&taken, &message, true))?;
        Ok(Collected {
            work: Some(work),
            refusal: broken.or(refusal),
            warnings,
        })
    }

    /// What collecting now would give, but with no hook run and none of the unit's refs moved.
    pub fn preview(&self) -> Result<Result<KeptWork, Failure>> {
        if self.is_lost()? {
            return Ok(Err(refused("the workspace was deleted".into(), "")));
        }
        self.import_submodules()?;
        let (work, broken) = self.keep(&self.take()?, &self.message(), false)?;
        Ok(broken.map_or(Ok(work), Err))
    }

    fn take(&self) -> Result<Taken> {
        let tree = &self.workspace.tree;
        let committed = self.commits()?;
        let mut declared = submodules::declared(tree)?;
        // In place, a submodule's repository stays in the user's checkout.
        let mut unpublished = Vec::new();
        if !self.workspace.is_in_place() {
            unpublished = submodules::unpublished(tree, &declared, committed.base)?;
        }
        declared.retain(|path| !unpublished.contains(path));
        if self.session.sandboxed {
            submodules::remove_git_folders(tree, committed.head)?;

            submodules::remove_git_folders(tree, tree.staged()?)?;
        }
        let mut strays = self
            .repo()
            .objects
            .changes(committed.base, committed.head)?;
        strays.retain(|change| {
            change.new.is_some_and(Entry::is_submodule)
                && !change.old.is_some_and(Entry::is_submodule)
                && !declared.contains(&change.path)
        });
        tree.treat_as_folders(&Vec::from_iter(strays.into_iter().map(|it| it.path)))?;
        let mut taken = Taken {
            committed,
            tree: committed.head,
            submodules: declared,
            unpublished,
            left_out: Vec::new(),
        };
        self.snapshot(&mut taken)?;
        Ok(taken)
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
        let given = self.session.first_head;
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

    /// The agent's own commits. If it went back in history, its work starts from there, so that
    /// landing it undoes nothing.
    fn commits(&self) -> Result<Work> {
        let repo = self.repo();
        let folder = self.workspace.folder();
        let tip = self.session.tip;
        let first = self.session.first_head;
        let head = if self.workspace.is_in_place() {
            repo.resolve("HEAD")?
        } else {
            clone::head(folder)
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
        let branch = &self.cx.workspace_config.branch;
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
        Ok(work)
    }

    /// What is never committed, even if the agent adds it by force.
    fn private_paths(&self) -> Vec<PathBuf> {
        let workspace_config = &self.cx.workspace_config;
        let mut paths = [workspace_config.copies.clone(), self.workspace.laid_out()].concat();
        paths.extend(
            workspace_config
                .carried
                .iter()
                .map(|carried| carried.folder.clone()),
        );
        if self.workspace.is_in_place() {
            paths.extend(self.cx.project.own_files([self.unit]));
            paths.extend(in_place::users_files(self.cx, self.workspace));
        }
        paths
    }

    /// Stores the files as they are now. Junk is left out first, since storing it takes long and
    /// fills the user's repository.
    fn snapshot(&self, taken: &mut Taken) -> Result<()> {
        let tree = &self.workspace.tree;
        tree.unlock_index()?;
        let mut unwanted = [self.workspace.never_committed(), self.private_paths()].concat();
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
        let (stored, unaddable) = tree.snapshot()?;
        ensure!(!self.has_vanished(), "the workspace is being deleted");
        let junk = junk.into_iter().map(|(path, why)| (path, why.to_owned()));
        let unaddable = unaddable.into_iter().map(|(path, words)| {
            let why = format!("git cannot add it: {}", text::one_line(&words, 200));
            (path, why)
        });
        taken.tree = stored;
        taken.left_out = junk.chain(unaddable).collect();
        Ok(())
    }

    fn message(&self) -> String {
        let id = text::one_line(&self.unit.id, 100);
        let title = text::one_line(&self.unit.title, 200);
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
}
