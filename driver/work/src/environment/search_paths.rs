//! Variables such as `PATH`, which list folders to look in.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{digest, files};
use repo::workspace::Workspace;

use super::Variables;
use super::checkout::UsersFiles;
use super::redirect::Redirect;
use crate::environment::disk;

pub const SEARCH_PATHS: [&str; 7] = [
    "PATH",
    "PYTHONPATH",
    "NODE_PATH",
    "RUBYLIB",
    "PERL5LIB",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
];

/// The value for a workspace. `prepended` gives the folders that go before an entry of a search path,
/// and is told its real path too.
pub fn redirected(
    name: &str,
    value: &OsStr,
    redirect: &Redirect,
    prepended: impl Fn(&Path, Option<&Path>) -> Vec<PathBuf>,
) -> OsString {
    if !SEARCH_PATHS.contains(&name) {
        return (value.to_str()).map_or(value.to_owned(), |text| redirect.text(text).into());
    }
    let checkout = redirect.checkout;
    let mut entries = Vec::new();
    for entry in split_paths(value) {
        let real = entry.canonicalize().ok();
        let prepended = prepended(&entry, real.as_deref());
        // Most entries are of this kind, and following each anew would slow every command's start.
        if real.as_ref() == Some(&entry) && !redirect.covers(&entry) {
            entries.extend(prepended.into_iter().chain([entry]));
            continue;
        }
        let moved = redirect.path(&entry);
        match checkout.locate(&entry) {
            // `setup` may make such a folder in the workspace. Until then the user's tools run.
            Some(inside) if checkout.is_users_own(&inside) => {
                let is_replaced = moved.is_some() && name != "PATH";
                entries.push(redirect.workspace.join(inside.relative));
                entries.extend(prepended);
                if !is_replaced {
                    entries.push(entry);
                }
            }
            Some(_) => entries.extend([moved.unwrap_or(entry)].into_iter().chain(prepended)),
            None => entries.extend(prepended.into_iter().chain([moved.unwrap_or(entry)])),
        }
    }
    entries.dedup();
    join_paths(entries).unwrap_or_else(|_| value.to_owned())
}

/// What redirecting an entry of a search path would miss: links in it that lead into the checkout,
/// as `npm link` makes them, or the user's untracked programs in a tracked folder.
pub struct Shadow {
    variable: &'static str,
    entry: PathBuf,
    names: Vec<PathBuf>,
}

pub fn shadows(checkout: &UsersFiles, variables: &Variables) -> Vec<Shadow> {
    let mut shadows = Vec::new();
    for variable in SEARCH_PATHS {
        let entries = variables.get(variable).into_iter().flat_map(split_paths);
        for entry in entries.filter(|entry| entry.is_absolute()) {
            let names = match checkout.locate(&entry) {
                None => links_into(checkout, &entry),
                Some(inside) if checkout.is_users_own(&inside) => links_into(checkout, &entry),
                Some(inside) if variable == "PATH" && checkout.tracks(&inside.relative) => {
                    let mut names = disk::names_in(&entry);
                    names.retain(|name| {
                        !checkout.tracks(&inside.relative.join(name))
                            && executors::process::find_program(entry.join(name)).is_some()
                    });
                    names
                }
                Some(_) => Vec::new(),
            };
            if !names.is_empty() {
                shadows.push(Shadow {
                    variable,
                    entry,
                    names,
                });
            }
        }
    }
    shadows
}

/// The links in `folder`, and in its npm scopes, that lead to the project's own files.
pub fn links_into(checkout: &UsersFiles, folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = PathBuf::from(entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            let target = entry.path().canonicalize().unwrap_or_default();
            if (checkout.locate(&target)).is_some_and(|it| !checkout.is_users_own(&it)) {
                found.push(name);
            }
        } else if name.to_string_lossy().starts_with('@') {
            let inner = links_into(checkout, &entry.path());
            found.extend(inner.into_iter().map(|inner| name.join(inner)));
        }
    }
    found
}

impl Shadow {
    fn folder(&self, workspace: &Workspace) -> PathBuf {
        let entry = self.entry.as_os_str().as_encoded_bytes();
        (workspace.environment()).join(digest::short([self.variable.as_bytes(), entry]))
    }

    pub fn ahead_of(&self, variable: &str, entry: &Path, workspace: &Workspace) -> Option<PathBuf> {
        (variable == self.variable && entry == self.entry).then(|| self.folder(workspace))
    }

    pub fn make(&self, workspace: &Workspace, redirect: &Redirect) -> Result<()> {
        let folder = self.folder(workspace);
        files::make_folder(&folder)?;
        for name in &self.names {
            let Ok(real) = self.entry.join(name).canonicalize() else {
                continue;
            };
            let target = redirect.path(&real).unwrap_or(real);
            let place = files::make_room(&folder, name)?;
            if self.variable == "PATH" {
                // Use a launcher: a shell would skip a link to a program that the work deleted, and
                // run the user's copy.
                write_launcher(&place, &target)?;
            } else {
                disk::link(&target, &place)?;
            }
        }
        Ok(())
    }
}

/// Writes a script that starts `program`.
pub fn write_launcher(place: &Path, program: &Path) -> Result<()> {
    let program = base::text::shell_word(&program.to_string_lossy()).to_string();
    disk::write_program(place, format!("#!/bin/sh\nexec {program} \"$@\"\n"))
}
