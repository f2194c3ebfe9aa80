//! The checkout's untracked files that a command names by their full paths. In the view they are at
//! those paths, and no part of the work.

use std::fs::{self, File};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use base::files;
use repo::git::COMMIT_HOOKS;
use repo::workspace::Workspace;

use crate::environment::checkout::UsersFiles;
use crate::environment::shared::copy_verbatim;
use crate::environment::{disk, redirect};

/// A folder with more entries than this is shared whole, as one of dependencies.
const MOST_LISTED: usize = 500;
const LONGEST_SCRIPT: u64 = 256 << 10;
/// A script with one of these looks for files beside itself.
const OWN_FOLDER: [&str; 6] = [
    "$0",
    "${0",
    "BASH_SOURCE",
    "__file__",
    "import ",
    "require(",
];

pub struct Named<'a> {
    pub checkout: &'a UsersFiles,
    pub workspace: &'a Workspace<'a>,
    /// A folder that holds this is not taken whole.
    pub job_file: Option<PathBuf>,
    pub home: String,
}

impl Named<'_> {
    /// From the checkout's root. A file comes with its untracked folder, since a script needs those
    /// beside it. What was built from the checkout's sources is left out, unless it is the agent.
    pub fn find(&self, argv: &[String], workdir: &Path, is_agent: bool) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = argv.iter().flat_map(|word| self.paths_in(word)).collect();
        let siblings: Vec<PathBuf> = paths.iter().flat_map(|it| self.siblings_of(it)).collect();
        let hooks = self.workspace.tree.repo.hooks_dir();
        let mut scripts = Vec::from(COMMIT_HOOKS.map(|name| hooks.join(name)));
        // An agent's script may name what the agent is to keep away from.
        if !is_agent {
            let started = argv
                .iter()
                .flat_map(|word| guard::scripts::started_by(word, workdir));
            scripts.extend(started.map(|path| self.checkout.root.join(path)));
        }
        paths.extend(
            scripts
                .iter()
                .flat_map(|it| self.paths_in(&script_text(it))),
        );
        paths.extend(siblings);
        let mut found: Vec<_> = paths
            .iter()
            .filter_map(|it| self.to_share(it, is_agent))
            .collect();
        found.sort();
        found.dedup_by(|later, earlier| later.starts_with(earlier) && !self.is_socket(later));
        found
            .iter()
            .flat_map(|path| self.entries_of(path))
            .collect()
    }

    /// The absolute paths that exist in shell text, or in one argument.
    fn paths_in(&self, text: &str) -> Vec<PathBuf> {
        let home = &self.home;
        let plain = text
            .replace(['"', '\'', '\\'], "")
            .replace(['&', '|', '<', '>'], " ");
        let plain = plain.replace("${HOME}", home).replace("$HOME", home);
        let plain = plain.replace("~/", &format!("{home}/"));
        [text, &plain]
            .into_iter()
            .flat_map(redirect::existing_paths)
            .collect()
    }

    /// The files beside an untracked script that it mentions.
    fn siblings_of(&self, script: &Path) -> Vec<PathBuf> {
        let text = self
            .to_share(script, false)
            .map(|_| script_text(script))
            .unwrap_or_default();
        if !OWN_FOLDER.iter().any(|sign| text.contains(sign)) {
            return Vec::new();
        }
        let is_mentioned = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let module = name.strip_suffix(".py").unwrap_or(&name);
            let mut words = text.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
            words.any(|word| word == name || word == module)
        };
        job::entries(files::folder_of(script))
            .into_iter()
            .filter(is_mentioned)
            .collect()
    }

    /// Each file on its own, so that what a unit adds beside them can land.
    fn entries_of(&self, top: &Path) -> Vec<PathBuf> {
        let mut entries = Vec::new();
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            let source = self.checkout.root.join(&path);
            let names = disk::names_in(&source);
            if names.is_empty() || source.is_symlink() {
                entries.push(path);
            } else {
                pending.extend(names.iter().map(|name| path.join(name)));
            }
            if entries.len() + pending.len() > MOST_LISTED || source.join(".git").exists() {
                return vec![top.to_owned()];
            }
        }
        entries
    }

    /// What to take from the checkout so that `path` is there. `None` if git tracks it.
    pub fn to_share(&self, path: &Path, takes_builds: bool) -> Option<PathBuf> {
        let checkout = self.checkout;
        let inside = checkout
            .locate(path)
            .filter(|it| it.root == checkout.root)?;
        let top = checkout.untracked_top(&inside.relative)?;
        if !checkout.is_users_own(&inside) {
            return (takes_builds && path.is_file()).then_some(inside.relative);
        }
        let holds_job = |folder: &Path| self.job_file.iter().any(|it| it.starts_with(folder));
        if holds_job(top) || self.is_socket(&inside.relative) {
            return (!holds_job(&inside.relative) || path.is_file()).then_some(inside.relative);
        }
        Some(top.to_owned())
    }

    pub fn is_socket(&self, path: &Path) -> bool {
        let meta = self.checkout.root.join(path).metadata();
        meta.is_ok_and(|meta| meta.file_type().is_socket() || meta.file_type().is_fifo())
    }

    /// The sockets directly in a folder, since a database's socket does not work through an overlay.
    pub fn sockets_in(&self, folder: &Path) -> Vec<PathBuf> {
        let names = disk::names_in(&self.checkout.root.join(folder));
        names
            .iter()
            .map(|name| folder.join(name))
            .filter(|it| self.is_socket(it))
            .collect()
    }

    /// Copies it to the same place below `top`.
    pub fn copy(&self, path: &Path, top: &Path) -> Result<()> {
        let from = self.checkout.root.join(path);
        let to = files::make_room(top, path)?;
        if let Ok(target) = from.read_link() {
            return disk::link(&target, &to);
        } else if from.is_dir() {
            return copy_verbatim(&from, &to);
        }
        files::copy(&from, &to)?;
        // It may have been built from the checkout's sources, and `make` must not take it for fresh.
        Ok(File::open(&to)?.set_modified(UNIX_EPOCH + Duration::from_secs(1))?)
    }
}

/// Empty for anything but a small text file.
fn script_text(path: &Path) -> String {
    let is_small = path
        .metadata()
        .is_ok_and(|it| it.is_file() && it.len() <= LONGEST_SCRIPT);
    let text = is_small.then(|| fs::read_to_string(path).ok());
    text.flatten().unwrap_or_default()
}
