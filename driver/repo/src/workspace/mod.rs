//! Workspaces: private clones outside the repository, in which sessions and checks run.

pub mod carried;
pub mod clone;
mod pool;
mod setup;
pub mod stash;
pub mod submodules;
mod tree;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;
use parking_lot::Mutex;
pub use pool::{Idle, Pool, Prewarm, Slot};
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

const LAID_OUT_FILE: &str = "laid-out-v1.json";
const BORROWED_FILE: &str = "borrowed-v1.json";
/// The id of the one tree that all which a workspace keeps was made from. Absent if there were more.
const MADE_FROM_FILE: &str = "made-from-v1";

/// What all workspaces of a job have in common.
pub struct WorkspaceConfig {
    pub branch: String,
    /// Files of the user's checkout that each workspace gets a copy of.
    pub copies: Vec<PathBuf>,
    /// Paths that the user wants kept from one use to the next.
    pub caches: Vec<PathBuf>,
    /// The scripts that `setup` starts.
    pub setup_scripts: Vec<PathBuf>,
    /// The job's untracked folder.
    pub carried: Option<carried::Carried>,
    /// The user's tags, for tools that take a version from them.
    pub tags: String,
}

/// What a workspace is to hold.
pub struct Contents<'a> {
    pub head: Oid,
    /// The files: `head`, or a tree with uncommitted work on top of it.
    pub files: Oid,
    pub carried: &'a carried::Files,
    /// For a sandbox: the oldest commit that it may see.
    pub sealed_at: Option<Oid>,
}

pub struct Workspace<'a> {
    pub tree: Tree<'a>,
    workspace_config: &'a WorkspaceConfig,
    home: PathBuf,
    /// The files that it was scrubbed down to ahead of time, until it is filled.
    scrubbed: Mutex<Option<Oid>>,
}

impl<'a> Workspace<'a> {
    pub fn at(repo: &'a Repo, workspace_config: &'a WorkspaceConfig, home: PathBuf) -> Self {
        // Some tools take a project's name from its folder.
        let folder = home
            .join("tree")
            .join(repo.root.file_name().unwrap_or(OsStr::new("repo")));
        Self {
            tree: Tree {
                repo,
                folder,
                index: home.join("index"),
            },
            workspace_config,
            home,
            scrubbed: Mutex::default(),
        }
    }

    /// The one whose files are in `folder`, which may have an earlier name of the repository.
    pub fn around(
        repo: &'a Repo,
        workspace_config: &'a WorkspaceConfig,
        folder: &Path,
    ) -> Option<Self> {
        let mut workspace = Self::at(
            repo,
            workspace_config,
            folder.ancestors().nth(2)?.to_owned(),
        );
        workspace.tree.folder = folder.to_owned();
        Some(workspace)
    }

    /// The folder that holds it, and the job's other workspaces.
    pub fn pool_folder(&self) -> Option<&Path> {
        self.home.parent()
    }

    /// The user's own checkout, with only the driver's files in `home`.
    pub fn in_place(repo: &'a Repo, workspace_config: &'a WorkspaceConfig, home: PathBuf) -> Self {
        Self {
            tree: Tree {
                repo,
                folder: repo.root.clone(),
                index: home.join("index"),
            },
            workspace_config,
            home,
            scrubbed: Mutex::default(),
        }
    }

    pub fn scrubbed_to(self, files: Option<Oid>) -> Self {
        Self {
            scrubbed: files.into(),
            ..self
        }
    }

    pub fn folder(&self) -> &Path {
        &self.tree.folder
    }

    pub fn is_in_place(&self) -> bool {
        self.tree.folder == self.tree.repo.root
    }

    /// For files that pass between the driver and what runs here. It holds `TMPDIR` too.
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
        files::remove(&self.tree.index.with_extension("lock"))?;
        files::make_folder(&self.tmp())
    }

    /// Makes it hold `contents` and, but for build caches and what `setup` made, nothing else.
    /// True if it has kept any of those.
    pub fn reset(&self, contents: &Contents) -> Result<bool> {
        anyhow::ensure!(!self.is_in_place(), "the user's checkout is never reset");
        self.fill(contents).or_else(|_| {
            // Whatever the last user did to it, a new one is sound.
            files::remove(&self.home)?;
            self.fill(contents)
        })
    }

    /// True if it keeps things that were made from other files, such as a program whose source is
    /// gone. A check can pass by those alone, so a `cold` reset removes them.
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

    /// Leaves `files`, build caches and what `setup` made, and nothing else. True if there are any
    /// of the latter two.
    pub fn scrub(&self, files: Oid) -> Result<bool> {
        let tree = &self.tree;
        self.clear_scratch()?;
        anyhow::ensure!(
            !tree.folder.is_symlink(),
            "{} is a link",
            tree.folder.display()
        );
        files::remove(&tree.folder.join(".git"))?;
        tree.check_out(files)?;
        let untracked = tree.untracked()?;
        let mut kept = tree.ignored_among(untracked.iter().filter(|path| is_build_cache(path)))?;
        kept.extend(
            self.last_setup()
                .outputs
                .into_iter()
                .chain(self.workspace_config.caches.iter().cloned()),
        );
        for path in &untracked {
            tree.prune(path, &kept)?;
        }
        // Only what `setup` has installed may outlast a use.
        if !self.last_setup().has_succeeded() {
            files::remove(&self.environment())?;
        }
        Ok((kept.iter().map(|path| tree.folder.join(path)))
            .chain([self.environment(), self.builds()])
            .any(|path| path.symlink_metadata().is_ok()))
    }

    fn fill(&self, contents: &Contents) -> Result<bool> {
        let tree = &self.tree;
        let repo = self.tree.repo;
        let scrubbed = self.scrubbed.lock().take();
        let has_stepped =
            scrubbed.is_some_and(|files| tree.step(files, contents.files).unwrap_or(false));
        // A step does not look at what is kept, so anything may be.
        let has_kept = has_stepped || self.scrub(contents.files)?;
        submodules::check_out(tree, contents.files, contents.sealed_at.is_some())?;
        for path in self
            .workspace_config
            .copies
            .iter()
            .filter(|path| repo.root.join(path).is_file())
        {
            files::copy(
                &repo.root.join(path),
                &files::make_room(&tree.folder, path)?,
            )?;
        }
        self.remake_empty_folders()?;
        // Units leave notes there, even if it has nothing to carry yet.
        if let Some(carried) = &self.workspace_config.carried
            && !files::is_real_folder_in(&tree.folder, &carried.folder)
        {
            files::make_folder(&files::make_room(&tree.folder, &carried.folder)?)?;
        }
        contents
            .carried
            .iter()
            .try_for_each(|(path, entry)| carried::place(repo, &tree.folder, path, *entry))?;
        self.renew_clone(contents.head, contents.sealed_at)?;
        Ok(has_kept)
    }

    /// Gives it a new `.git`, at `head`, with the driver's index as its own.
    pub fn renew_clone(&self, head: Oid, sealed_at: Option<Oid>) -> Result<()> {
        let WorkspaceConfig { branch, tags, .. } = self.workspace_config;
        clone::make(
            &self.tree,
            &clone::Plan {
                branch,
                head,
                sealed_at,
                left_out: &self.never_committed(),
                tags,
            },
        )
    }

    /// Paths that the driver or `setup` put here, and that are no part of a unit's work.
    pub fn never_committed(&self) -> Vec<PathBuf> {
        let WorkspaceConfig {
            copies,
            caches,
            carried,
            ..
        } = self.workspace_config;
        let ours = copies
            .iter()
            .chain(caches)
            .chain(carried.iter().map(|carried| &carried.folder));
        let made = self.last_setup().outputs;
        ours.cloned().chain(made).chain(self.borrowed()).collect()
    }

    /// Notes paths that stand for what the user has installed in their checkout.
    pub fn note_borrowed(&self, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let mut all = self.borrowed();
        all.extend(paths.into_iter().filter(|path| path.to_str().is_some()));
        files::replace(&self.private_file(BORROWED_FILE), serde_json::to_vec(&all)?)
    }

    fn borrowed(&self) -> BTreeSet<PathBuf> {
        let record = fs::read(self.private_file(BORROWED_FILE)).unwrap_or_default();
        serde_json::from_slice(&record).unwrap_or_default()
    }

    /// Notes the paths that were put here for this session alone, and hides them from its git.
    pub fn note_laid_out(&self, paths: &[PathBuf]) -> Result<()> {
        let record = self.private_file(LAID_OUT_FILE);
        if paths.is_empty() {
            return files::remove(&record);
        }
        files::replace(&record, serde_json::to_vec(paths)?)?;
        let exclude = self.folder().join(".git/info/exclude");
        // A sandboxed `setup` may have left a link there.
        let is_plain = files::is_real_folder_in(self.folder(), Path::new(".git/info"))
            && !exclude.is_symlink();
        if self.is_in_place() || !is_plain {
            return Ok(());
        }
        let rules = [
            fs::read(&exclude).unwrap_or_default(),
            tree::ignore_rules(paths),
        ]
        .concat();
        files::write(&exclude, rules)
    }

    pub fn laid_out(&self) -> Vec<PathBuf> {
        let record = fs::read(self.private_file(LAID_OUT_FILE)).unwrap_or_default();
        serde_json::from_slice(&record).unwrap_or_default()
    }
}
