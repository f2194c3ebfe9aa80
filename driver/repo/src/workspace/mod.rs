//! Workspaces: private clones outside the repository, in which sessions and checks run.

pub mod clone;
pub mod job_files;
mod lent;
mod pool;
mod reachable;
mod refs;
mod setup;
pub mod stash;
pub mod submodules;
mod tree;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use base::files;
use parking_lot::Mutex;
pub use pool::{Idle, Pool, Prewarm, Scrubbed, Slot};
pub use reachable::ReachableObjects;
pub use refs::UsersRefs;
use serde::de::DeserializeOwned;
pub use tree::Tree;

use crate::git::{Oid, Repo};

/// Ignored folders that stay from one use to the next, because their tools can tell what is stale.
/// `__pycache__` is not among them: Python misses a change of the same size in the same second.
const BUILD_CACHES: [&str; 8] = [
    "target",
    "node_modules",
    ".venv",
    ".gradle",
    ".build",
    "_build",
    ".zig-cache",
    "dist-newstyle",
];

fn is_build_cache(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| BUILD_CACHES.iter().any(|cache| name == *cache))
}

const SKILL_FOLDERS_FILE: &str = "laid-out-v1.json";
const BORROWED_FILE: &str = "borrowed-v1.json";
/// Holds the id of the tree that the workspace's caches were built from. Absent if they were built
/// from several.
const MADE_FROM_FILE: &str = "made-from-v1";

/// What all workspaces of a job have in common.
pub struct WorkspaceConfig {
    pub branch: String,
    /// Files of the user's checkout that each workspace gets a copy of.
    pub copies: Vec<PathBuf>,
    /// Paths that the user wants kept from one use to the next.
    pub caches: Vec<PathBuf>,
    /// Whether a file says which dependencies the project has.
    pub is_manifest: fn(&Path) -> bool,
    /// The scripts that `setup` starts.
    pub setup_scripts: Vec<PathBuf>,
    /// The job's untracked folder.
    pub job_files: Option<job_files::UntrackedFolder>,
    pub refs: UsersRefs,
    /// What workspaces borrow in place of all the user's objects, which hold hidden tests.
    pub reachable: Option<ReachableObjects>,
}

/// What a workspace is to hold.
pub struct Contents<'a> {
    pub head: Oid,
    /// The files: `head`, or a tree with uncommitted work on top of it.
    pub files: Oid,
    pub job_files: &'a job_files::Files,
    /// For a sandbox: the oldest commit that it may see.
    pub sealed_at: Option<Oid>,
    /// For a check: where the job's branch stands if it is a trunk, such as `main`.
    pub trunk_at: Option<Oid>,
}

pub struct Workspace<'a> {
    pub tree: Tree<'a>,
    config: &'a WorkspaceConfig,
    home: PathBuf,
    /// After prewarming, the next fill need only write the difference.
    scrubbed: Mutex<Option<Scrubbed>>,
}

impl<'a> Workspace<'a> {
    fn new(repo: &'a Repo, config: &'a WorkspaceConfig, home: PathBuf, folder: PathBuf) -> Self {
        let index = home.join("index");
        Self {
            tree: Tree {
                repo,
                folder,
                index,
            },
            config,
            home,
            scrubbed: Mutex::default(),
        }
    }

    /// A private clone in `home`.
    pub fn at(repo: &'a Repo, config: &'a WorkspaceConfig, home: PathBuf) -> Self {
        // Some tools take a project's name from its folder.
        let name = repo.root.file_name().unwrap_or(OsStr::new("repo"));
        let folder = home.join("tree").join(name);
        Self::new(repo, config, home, folder)
    }

    /// The one whose files are in `folder`, which may have an earlier name of the repository.
    pub fn around(repo: &'a Repo, config: &'a WorkspaceConfig, folder: &Path) -> Option<Self> {
        let home = folder.ancestors().nth(2)?.to_owned();
        Some(Self::new(repo, config, home, folder.to_owned()))
    }

    /// The folder that holds it, and the job's other workspaces.
    pub fn pool_folder(&self) -> Option<&Path> {
        self.home.parent()
    }

    /// The user's own checkout, with only the driver's files in `home`.
    pub fn in_place(repo: &'a Repo, config: &'a WorkspaceConfig, home: PathBuf) -> Self {
        Self::new(repo, config, home, repo.root.clone())
    }

    pub fn prewarmed(self, scrubbed: Option<Scrubbed>) -> Self {
        Self {
            scrubbed: scrubbed.into(),
            ..self
        }
    }

    pub fn folder(&self) -> &Path {
        &self.tree.folder
    }

    pub fn is_in_place(&self) -> bool {
        self.tree.is_users_checkout()
    }

    /// For files that pass between the driver and what runs here. It holds a sandbox's `TMPDIR` too.
    pub fn scratch(&self) -> PathBuf {
        self.home.join("io")
    }

    pub fn tmp(&self) -> PathBuf {
        self.scratch().join("tmp")
    }

    /// Holds its own virtualenvs, and links that stand in for the user's.
    pub fn environment(&self) -> PathBuf {
        self.home.join("environment")
    }

    /// Holds what was written to the dependencies that it shares with the checkout.
    pub fn overlays(&self) -> PathBuf {
        self.environment().join("overlays")
    }

    /// Holds its own build folders, in place of those that the user shares among projects.
    pub fn builds(&self) -> PathBuf {
        self.home.join("builds")
    }

    /// A file of the driver's own, which no sandbox sees.
    pub fn private_file(&self, name: &str) -> PathBuf {
        self.home.join(name)
    }

    pub fn clear_scratch(&self) -> Result<()> {
        files::remove(&self.scratch())?;
        self.tree.unlock_index()?;
        files::make_folder(&self.tmp())
    }

    /// Makes it hold `contents` and, but for build caches and what `setup` made, nothing else.
    /// True if it has kept any of those.
    pub fn reset(&self, contents: &Contents) -> Result<bool> {
        anyhow::ensure!(!self.is_in_place(), "the user's checkout is never reset");
        // A folder that holds a cache keeps the case that the last session gave its name.
        if let Ok(has_kept) = self.fill(contents)
            && matches!(self.tree.has_respelled_paths(), Ok(false))
        {
            return Ok(has_kept);
        }
        // The last session may have left it in any state, so start from an empty folder.
        files::remove(&self.home)?;
        self.fill(contents)
    }

    /// As [`Self::reset`], but true only if the caches were built from another tree. They may then
    /// hold a program whose source is gone, by which a check could pass. A `cold` reset removes
    /// such caches.
    pub fn reset_for_check(&self, contents: &Contents, cold: bool) -> Result<bool> {
        let record = self.private_file(MADE_FROM_FILE);
        let tree = self.tree.repo.objects.tree(contents.files)?.to_string();
        if self.reset(contents)? && fs::read(&record).unwrap_or_default() != tree.as_bytes() {
            if !cold {
                return files::remove(&record).map(|()| true);
            }
            files::remove(&self.home)?;
            self.reset(contents)?;
        }
        files::write(&record, tree).map(|()| false)
    }

    /// Removes everything but `files`, build caches and what `setup` made. True if any of the
    /// latter two are there.
    pub fn scrub(&self, files: Oid) -> Result<bool> {
        let tree = &self.tree;
        self.clear_scratch()?;
        let shown = tree.folder.display();
        anyhow::ensure!(!tree.folder.is_symlink(), "{shown} is a link");
        files::remove(&tree.folder.join(".git"))?;
        tree.check_out(files)?;
        let mut untracked = Vec::new();
        if !tree.has_only_paths_of(files) {
            tree.remove_inner_git_folders(files)?;
            untracked = tree.untracked()?;
        }
        let mut kept = tree.ignored_among(untracked.iter().filter(|path| is_build_cache(path)))?;
        let setup = self.last_setup();
        kept.extend_from_slice(&setup.outputs);
        kept.extend_from_slice(&self.config.caches);
        for path in &untracked {
            tree.prune(path, &kept)?;
        }
        // The path of a copy that is gone is free for a unit's work again.
        let mut borrowed = self.borrowed();
        if !borrowed.is_empty() {
            borrowed.retain(|path| kept.iter().any(|it| path.starts_with(it)));
            files::replace(
                &self.private_file(BORROWED_FILE),
                serde_json::to_vec(&borrowed)?,
            )?;
        }
        // Only what `setup` has installed may outlast a use.
        if !setup.has_succeeded() {
            files::remove(&self.environment())?;
        }
        Ok((kept.iter().map(|path| tree.folder.join(path)))
            .chain([self.environment(), self.builds()])
            .any(|path| path.symlink_metadata().is_ok()))
    }

    /// As [`Self::scrub`], but after prewarming it writes only the files that differ.
    pub fn catch_up(&self, files: Oid) -> Result<Scrubbed> {
        let update = |it: &Scrubbed| self.tree.update_changed(it, files).unwrap_or(false);
        Ok(match self.scrubbed.lock().take().filter(update) {
            Some(earlier) => Scrubbed { files, ..earlier },
            None => Scrubbed {
                files,
                has_kept: self.scrub(files)?,
                at: Instant::now(),
            },
        })
    }

    fn fill(&self, contents: &Contents) -> Result<bool> {
        let tree = &self.tree;
        let repo = self.tree.repo;
        let has_kept = self.catch_up(contents.files)?.has_kept;
        tree.freeze_collisions()?;
        submodules::check_out(tree, contents.files, contents.sealed_at.is_some())?;
        for path in &self.config.copies {
            let source = repo.root.join(path);
            if source.is_file() {
                files::copy(&source, &files::make_room(&tree.folder, path)?)?;
            }
        }
        self.remake_empty_folders()?;
        // Units write their notes to the job's folder, so it must exist even if it is empty.
        if let Some(job_files) = &self.config.job_files
            && !files::is_real_folder_in(&tree.folder, &job_files.folder)
        {
            files::make_folder(&files::make_room(&tree.folder, &job_files.folder)?)?;
        }
        for (path, entry) in contents.job_files {
            job_files::place(repo, &tree.folder, path, *entry)?;
        }
        self.renew_clone(contents.head, contents.sealed_at, contents.trunk_at)?;
        Ok(has_kept)
    }

    /// Gives it a new `.git`, at `head`, with the driver's index as its own.
    pub fn renew_clone(
        &self,
        head: Oid,
        sealed_at: Option<Oid>,
        trunk_at: Option<Oid>,
    ) -> Result<()> {
        let plan = clone::ClonePlan {
            branch: &self.config.branch,
            head,
            sealed_at,
            left_out: &self.never_committed(),
            refs: &self.config.refs,
            reachable: self.config.reachable.as_ref(),
            trunk_at,
        };
        clone::make(&self.tree, &plan)
    }

    /// Paths that the driver or `setup` put here, and that are no part of a unit's work.
    pub fn never_committed(&self) -> Vec<PathBuf> {
        let mut paths = [&self.config.copies[..], &self.config.caches].concat();
        paths.extend(self.config.job_files.iter().map(|it| it.folder.clone()));
        paths.extend(self.last_setup().outputs);
        paths.extend(self.borrowed());
        paths.extend_from_slice(self.tree.repo.untracked_hooks());
        paths
    }

    /// A JSON file of the driver's own. One that is missing or damaged counts as empty.
    fn read_record<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let record = fs::read(self.private_file(name)).unwrap_or_default();
        serde_json::from_slice(&record).unwrap_or_default()
    }

    /// Records paths that are copies of, or links to, what the user has installed in their
    /// checkout, and hides them from its git.
    pub fn note_borrowed(&self, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let mut all = self.borrowed();
        let is_new = |path: &PathBuf| path.to_str().is_some() && all.insert(path.clone());
        let new: Vec<PathBuf> = paths.into_iter().filter(is_new).collect();
        if new.is_empty() {
            return Ok(());
        }
        files::replace(&self.private_file(BORROWED_FILE), serde_json::to_vec(&all)?)?;
        self.hide_from_git(&new)
    }

    pub fn borrowed(&self) -> BTreeSet<PathBuf> {
        self.read_record(BORROWED_FILE)
    }

    /// Records the skills that were copied here for this session alone, and hides them from its
    /// git.
    pub fn record_skill_folders(&self, paths: &[PathBuf]) -> Result<()> {
        let record = self.private_file(SKILL_FOLDERS_FILE);
        if paths.is_empty() {
            return files::remove(&record);
        }
        files::replace(&record, serde_json::to_vec(paths)?)?;
        self.hide_from_git(paths)
    }

    fn hide_from_git(&self, paths: &[PathBuf]) -> Result<()> {
        let exclude = self.folder().join(".git/info/exclude");
        // A sandboxed `setup` may have left a link there.
        let is_plain = files::is_real_folder_in(self.folder(), Path::new(".git/info"))
            && !exclude.is_symlink();
        if self.is_in_place() || !is_plain {
            return Ok(());
        }
        let mut rules = fs::read(&exclude).unwrap_or_default();
        rules.extend(tree::ignore_rules(paths));
        files::write(&exclude, rules)
    }

    pub fn skill_folders(&self) -> Vec<PathBuf> {
        self.read_record(SKILL_FOLDERS_FILE)
    }
}
