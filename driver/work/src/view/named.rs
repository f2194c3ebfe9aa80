//! The checkout's untracked files that a command or a variable names by their full paths.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;
use repo::workspace::Workspace;

use crate::environment::checkout::UsersFiles;
use crate::environment::{Variables, disk, is_incidental, redirect};

/// A folder with more entries than this is shared whole, as one of dependencies.
const MOST_LISTED: usize = 500;

pub struct Named<'a> {
    pub checkout: &'a UsersFiles,
    pub workspace: &'a Workspace<'a>,
    /// A folder that holds this is not taken whole.
    pub job_file: Option<PathBuf>,
}

impl Named<'_> {
    /// From the checkout's root. A file comes with its untracked folder, since a script needs those
    /// beside it. What was built from the checkout's sources is left out, unless it is the agent.
    pub fn find(&self, words: &[String], variables: &Variables, is_agent: bool) -> Vec<PathBuf> {
        let home = variables
            .get("HOME")
            .map(|it| it.to_string_lossy())
            .unwrap_or_default();
        let unquoted = |word: &String| {
            let word = word
                .replace(['"', '\'', '\\'], "")
                .replace(['&', '|', '<', '>'], " ");
            let word = word.replace("${HOME}", &home).replace("$HOME", &home);
            word.replace("~/", &format!("{home}/"))
        };
        let in_words = words.iter().flat_map(|word| [word.clone(), unquoted(word)]);
        let in_words = in_words.map(|text| (text, is_agent));
        let variables_meant = variables.iter().filter(|(name, _)| !is_incidental(name));
        let in_variables =
            variables_meant.map(|(_, value)| (value.to_string_lossy().into_owned(), false));
        let mut found = Vec::new();
        for (text, takes_builds) in in_words.chain(in_variables) {
            let paths = redirect::existing_paths(&text).into_iter();
            found.extend(paths.filter_map(|path| self.to_share(&path, takes_builds)));
        }
        for folder in variables
            .get("PATH")
            .into_iter()
            .flat_map(std::env::split_paths)
        {
            if self
                .checkout
                .locate(&folder)
                .is_some_and(|it| self.checkout.tracks(&it.relative))
            {
                let programs = disk::names_in(&folder)
                    .into_iter()
                    .map(|name| folder.join(name));
                let programs = programs.filter_map(executors::process::find_program);
                found.extend(programs.filter_map(|path| self.to_share(&path, false)));
            }
        }
        found.sort();
        found.dedup_by(|later, earlier| later.starts_with(earlier) && !self.is_socket(later));
        found
            .iter()
            .flat_map(|path| self.entries_of(path))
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

    fn to_share(&self, path: &Path, takes_builds: bool) -> Option<PathBuf> {
        let checkout = self.checkout;
        let inside = checkout
            .locate(path)
            .filter(|it| it.root == checkout.root)?;
        let top = checkout.untracked_top(&inside.relative)?;
        if !checkout.is_users_own(&inside) {
            return (takes_builds && path.is_file()).then_some(inside.relative);
        }
        let holds_job = |folder: &Path| {
            self.job_file
                .as_ref()
                .is_some_and(|it| it.starts_with(folder))
        };
        if holds_job(top) || self.is_socket(&inside.relative) {
            return (!holds_job(&inside.relative) || path.is_file()).then_some(inside.relative);
        }
        Some(top.to_owned())
    }

    pub fn is_socket(&self, path: &Path) -> bool {
        let meta = self.checkout.root.join(path).metadata();
        meta.is_ok_and(|meta| meta.file_type().is_socket() || meta.file_type().is_fifo())
    }

    /// Gives the workspace a copy, unless it has something of that name.
    pub fn copy(&self, path: &Path) -> Result<()> {
        let top = self.workspace.folder();
        if top.join(path).symlink_metadata().is_ok() {
            return Ok(());
        }
        self.workspace.note_borrowed([path.to_owned()])?;
        let from = self.checkout.root.join(path);
        let to = files::make_room(top, path)?;
        if let Ok(target) = from.read_link() {
            disk::link(&target, &to)
        } else if from.is_dir() {
            crate::environment::shared::copy_verbatim(&from, &to)
        } else {
            files::copy(&from, &to)
        }
    }
}
