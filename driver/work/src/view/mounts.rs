//! The mounts of a view, as bubblewrap's arguments.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{digest, files};
use repo::workspace::Workspace;

use crate::environment::node;

#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
}

#[derive(Default)]
pub struct Mounts {
    /// Each with the path that it covers.
    mounts: Vec<(PathBuf, Vec<String>)>,
}

pub fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Mounts {
    fn add(&mut self, place: &Path, words: &[&str]) {
        let words = words.iter().map(|word| (*word).to_owned());
        self.mounts
            .push((place.to_owned(), words.chain([text(place)]).collect()));
    }

    pub fn bind(&mut self, source: &Path, place: &Path, access: Access) {
        let flag = match access {
            Access::Read => "--ro-bind",
            Access::Write => "--bind",
        };
        self.add(place, &[flag, &text(source)]);
    }

    /// Whether a mount below `top` supplies this path.
    pub fn supplies(&self, top: &Path, path: &Path) -> bool {
        let mut places = self.mounts.iter().map(|(place, _)| place);
        places.any(|place| place != top && place.starts_with(top) && path.starts_with(place))
    }

    /// Puts an empty folder there.
    pub fn cover(&mut self, folder: &Path) {
        self.add(folder, &["--perms", "0700", "--tmpfs"]);
    }

    /// Shows `source` at `place`, and keeps what is written there with the workspace.
    pub fn overlay(&mut self, source: &Path, place: &Path, workspace: &Workspace) -> Result<()> {
        if self.mounts.iter().any(|(taken, _)| taken == place) {
            return Ok(());
        }
        let layer = (workspace.overlays()).join(digest::short([place.as_os_str().as_bytes()]));
        let upper = layer.join("upper");
        let work = layer.join("work");
        if !work.exists() {
            files::empty_folder(&upper)?;
            let caches = node::CACHES.iter().filter(|it| source.join(it).exists());
            for cache in caches {
                mark_deleted(&upper.join(cache))?;
            }
            files::make_folder(&work)?;
        }
        let [source, upper, work] = [source, &upper, &work].map(text);
        self.add(
            place,
            &["--overlay-src", &source, "--overlay", &upper, &work],
        );
        Ok(())
    }

    /// Outer folders come first, or they would cover the inner ones.
    pub fn into_arguments(mut self) -> impl Iterator<Item = String> {
        self.mounts
            .sort_by_key(|(place, _)| place.components().count());
        self.mounts.into_iter().flat_map(|(_, words)| words)
    }
}

/// An overlay takes the device 0:0 for a deleted entry, and any user may make one.
#[cfg(target_os = "linux")]
fn mark_deleted(path: &Path) -> Result<()> {
    use rustix::fs::{CWD, FileType, Mode, mknodat};
    Ok(mknodat(
        CWD,
        path,
        FileType::CharacterDevice,
        Mode::empty(),
        0,
    )?)
}

#[cfg(not(target_os = "linux"))]
fn mark_deleted(_: &Path) -> Result<()> {
    anyhow::bail!("only Linux has overlays")
}
