//! Telling whether a path leads into the user's checkout, and to what.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use repo::git::{self, Oid, Repo};

/// What an untracked folder of such a name holds was built from the checkout's own sources.
const BUILD_OUTPUTS: [&str; 8] = [
    "target",
    "build",
    "_build",
    ".build",
    "dist",
    "out",
    "zig-out",
    "dist-newstyle",
];

pub struct UsersFiles {
    pub root: PathBuf,
    /// `root`, and other folders that hold the same project.
    roots: Vec<PathBuf>,
    /// The checkout's commit when it was read. Landings move the checkout on, but rebuild nothing
    /// in it.
    pub head: Option<Oid>,
    pub tracked: BTreeSet<PathBuf>,
    /// The tracked symbolic links.
    pub links: Vec<PathBuf>,
    pub submodules: Vec<PathBuf>,
}

/// A place in a checkout.
pub struct Inside {
    pub root: PathBuf,
    pub relative: PathBuf,
}

impl UsersFiles {
    pub fn read(repo: &Repo, others: &[PathBuf]) -> Result<Self> {
        let mut roots = vec![repo.root.as_path()];
        // A linked worktree often borrows the virtualenv of the main one.
        if repo.common_dir.ends_with(".git") {
            roots.extend(repo.common_dir.parent());
        }
        roots.extend(others.iter().map(PathBuf::as_path));
        let listing = repo.git().words("ls-files -z --stage").bytes()?;
        let with_mode = |mode: &[u8]| -> Vec<PathBuf> {
            let records = git::records(&listing).filter(|record| record.starts_with(mode));
            let paths = records.filter_map(|it| it.splitn(2, |byte| *byte == b'\t').nth(1));
            paths.map(git::path).collect()
        };
        Ok(Self {
            root: repo.root.clone(),
            roots: roots.into_iter().flat_map(Path::canonicalize).collect(),
            head: repo.resolve("HEAD")?,
            tracked: with_mode(b"").into_iter().collect(),
            links: with_mode(b"120000"),
            submodules: with_mode(b"160000"),
        })
    }

    /// For a path with no link in it.
    pub fn holds(&self, real: &Path) -> bool {
        self.roots.iter().any(|it| real.starts_with(it))
    }

    /// Where `path` is in the checkout, by whatever links it gets there. It need not exist.
    pub fn locate(&self, path: &Path) -> Option<Inside> {
        let real = enter(path, |real| self.holds(real))?;
        let holders = self.roots.iter().filter(|root| real.starts_with(root));
        let root = holders.max_by_key(|root| root.as_os_str().len())?;
        let relative = real.strip_prefix(root).ok()?;
        (!relative.starts_with(".git")).then(|| Inside {
            root: root.clone(),
            relative: relative.to_owned(),
        })
    }

    /// Whether git tracks this file, or anything in this folder.
    pub fn tracks(&self, relative: &Path) -> bool {
        let next = self.tracked.range(relative.to_owned()..).next();
        next.is_some_and(|path| path.starts_with(relative))
            || self.submodules.iter().any(|it| relative.starts_with(it))
    }

    /// The outermost part of this path in which git tracks nothing.
    pub fn untracked_top<'p>(&self, relative: &'p Path) -> Option<&'p Path> {
        let untracked = relative.ancestors().take_while(|it| !self.tracks(it));
        untracked.last().filter(|it| it.file_name().is_some())
    }

    /// Whether the tree at `top` has the tracked folder that this untracked path lies in, with no
    /// link or file on the way from there.
    pub fn has_place(&self, top: &Path, relative: &Path) -> bool {
        let mut above = relative
            .ancestors()
            .skip(1)
            .filter(|it| it.file_name().is_some());
        above.all(|folder| match top.join(folder).symlink_metadata() {
            Ok(meta) => meta.is_dir(),
            Err(_) => !self.tracks(folder),
        })
    }

    /// Whether it is the user's own rather than the project's, such as a folder of tools or a key.
    pub fn is_users_own(&self, inside: &Inside) -> bool {
        let Some(top) = self.untracked_top(&inside.relative) else {
            return false;
        };
        let is_built = BUILD_OUTPUTS.iter().any(|name| top.ends_with(name));
        !is_built && inside.root.join(top).exists()
    }
}

/// `path`, with links resolved only until `has_arrived` accepts it. Links beyond that stay, since
/// `.venv/bin/python` is itself a link to somewhere else.
pub fn enter(path: &Path, has_arrived: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    if !path.is_absolute() {
        return None;
    }
    let mut parts = path.components();
    let mut real = PathBuf::new();
    while let Some(part) = parts.next() {
        real.push(part);
        if part == Component::ParentDir || real.symlink_metadata().ok()?.is_symlink() {
            real = real.canonicalize().ok()?;
        }
        if has_arrived(&real) && !parts.clone().any(|part| part == Component::ParentDir) {
            real.extend(parts);
            return Some(real);
        }
    }
    None
}
