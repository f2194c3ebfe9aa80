//! Which files of a checkout are the job's own, whose changes are no change to the work.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use checkpoints::job::Unit;
use checkpoints::{JobFile, settings};

use super::locate;

/// A job file's place in a checkout. Nothing here starts git.
pub struct Layout<'a> {
    pub file: &'a JobFile,
    pub root: &'a Path,
}

impl Layout<'_> {
    /// `path` from the root, if it lies below it. The file itself need not exist.
    pub fn relative(&self, path: &Path) -> Option<PathBuf> {
        let path = locate::absolute(path);
        Some(path.strip_prefix(self.root).ok()?.to_owned())
    }

    /// The files that the driver itself writes.
    pub fn bookkeeping_files(&self) -> Vec<PathBuf> {
        let file = self.file;
        let target = file.source_path().canonicalize().unwrap_or_default();
        let all = [
            file.source_path(),
            file.sidecar_path(),
            file.ledger().path(),
            &target,
        ];
        all.into_iter()
            .filter_map(|path| self.relative(path))
            .collect()
    }

    /// Checkpoint, ledger and briefs, with the places where settings would be found.
    pub fn own_files<'u>(&self, units: impl IntoIterator<Item = &'u Unit>) -> BTreeSet<PathBuf> {
        let file = self.file;
        let root = self.root;
        let settings = [file.folder(), root].map(|folder| folder.join(settings::FILE_NAME));
        let briefs: BTreeSet<&String> = units
            .into_iter()
            .filter_map(|unit| unit.brief_path.as_ref())
            .collect();
        let briefs = briefs
            .into_iter()
            .map(|path| file.find(root, path).unwrap_or_else(|| root.join(path)));
        (settings.into_iter().chain(briefs))
            .filter_map(|path| self.relative(&path))
            .chain(self.bookkeeping_files())
            .collect()
    }
}
