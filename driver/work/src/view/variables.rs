//! Variables that name untracked files of the checkout, such as a key or a folder of tools. In the
//! view they lead to a place outside the workspace, so that a file of the user's never stands in
//! for one that the work is to make or build.

use std::env::{join_paths, split_paths};
use std::path::{Path, PathBuf};

use anyhow::Result;
use executors::process::find_program;

use super::named::Named;
use crate::environment::redirect;
use crate::environment::{SEARCH_PATHS, Variables, is_incidental};

pub struct Moved {
    /// What belongs below the place, from the checkout's root.
    pub paths: Vec<PathBuf>,
    /// Only those that change.
    pub variables: Variables,
}

/// `stays` says which paths, from the checkout's root, the workspace has at their own place.
pub fn lead_to(
    place: &Path,
    named: &Named,
    variables: &Variables,
    stays: impl Fn(&Path) -> bool,
) -> Result<Moved> {
    let mut paths = Vec::new();
    let mut take = |path: &Path| {
        let relative = named.checkout.locate(path)?.relative;
        paths.push(named.to_share(path, false).filter(|_| !stays(&relative))?);
        Some(place.join(relative))
    };
    let mut changed = Variables::new();
    for (name, value) in variables.iter().filter(|(name, _)| !is_incidental(name)) {
        let moved = if SEARCH_PATHS.contains(&name.as_str()) {
            // The workspace's own folder comes first, since the work may make it.
            let mut entries = Vec::new();
            for entry in split_paths(value) {
                let mut users = Vec::from_iter(take(&entry));
                if users.is_empty() && name == "PATH" && named.checkout.locate(&entry).is_some() {
                    let programs = job::entries(&entry).into_iter().filter_map(find_program);
                    let taken: Vec<_> = programs.filter_map(|it| take(&it)).collect();
                    users.extend(taken.first().and_then(|it| it.parent()).map(PathBuf::from));
                }
                entries.push(entry);
                entries.extend(users);
            }
            join_paths(entries)?
        } else if let Some(text) = value.to_str() {
            let existing = redirect::existing_paths(text);
            let mut text = text.to_owned();
            for path in existing {
                if let Some(moved) = take(&path) {
                    text = text.replace(&*path.to_string_lossy(), &moved.to_string_lossy());
                }
            }
            text.into()
        } else {
            continue;
        };
        if moved != *value {
            changed.insert(name.clone(), moved);
        }
    }
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier) && !named.is_socket(later));
    Ok(Moved {
        paths,
        variables: changed,
    })
}
