//! A job on disk: reading it, and changing it without ever losing an update.

mod atomic;
mod editor;
mod lock;
mod revision;
mod sidecar;
mod snapshot;
mod v1;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::check;
use crate::job::{Job, Unit};
use crate::ledger::{Durability, Ledger, Line};
use crate::problem::{Error, Problems, quoted, shown};
use crate::read;
use crate::settings::Settings;
pub use editor::Editor;
use lock::Lock;
pub use snapshot::Snapshot;

/// How often a transaction is redone because an editor saved the file meanwhile.
const MOST_REDOS: usize = 20;

/// A handle on a job file. Clones share what was last read.
#[derive(Clone)]
pub struct JobFile(Arc<Shared>);

struct Shared {
    source: PathBuf,
    sidecar: PathBuf,
    ledger: Ledger,
    latest: Mutex<Option<Snapshot>>,
    /// By `brief_path`: the text that stands in once the file is gone.
    kept_briefs: Mutex<HashMap<String, String>>,
}

/// Differs once the job's files have been written to or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp([Option<[i64; 4]>; 2]);

impl std::fmt::Debug for JobFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("JobFile").field(&self.0.source).finish()
    }
}

impl JobFile {
    /// Touches no file. Problems name the path as it is given here.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let source: PathBuf = path.into();
        Self(Arc::new(Shared {
            sidecar: source.with_extension("checkpoint.json"),
            ledger: Ledger::new(with_suffix(&source, ".log.jsonl")),
            latest: Mutex::new(None),
            kept_briefs: Mutex::default(),
            source,
        }))
    }

    pub fn source_path(&self) -> &Path {
        &self.0.source
    }

    /// Where the checkpoint of a YAML or commented file is kept. See [`Snapshot::checkpoint_path`].
    pub fn sidecar_path(&self) -> &Path {
        &self.0.sidecar
    }

    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    pub fn folder(&self) -> &Path {
        folder_of(&self.0.source)
    }

    pub fn stamp(&self) -> Stamp {
        Stamp([self.source_path(), self.sidecar_path()].map(|path| {
            let file = fs::metadata(path).ok()?;
            Some([
                file.mtime(),
                file.mtime_nsec(),
                file.size() as i64,
                file.ino() as i64,
            ])
        }))
    }

    /// The job, if its syntax, its schema and its ids are sound. Its graph may not be.
    pub fn read(&self) -> Result<Snapshot, Problems> {
        self.read_checking(|_, _| Vec::new(), false)
    }

    /// The job, if its graph is sound as well. The dependencies of a finished unit are not checked.
    pub fn load(&self) -> Result<Snapshot, Problems> {
        self.read_checking(|_, _| Vec::new(), true)
    }

    /// As [`Self::load`], and with all else that would stop a run: a missing brief, a unit with no
    /// check, a model that is not allowed, a bad glob, or a faulty `reviews`.
    pub fn load_for_run(&self, settings: &Settings, root: &Path) -> Result<Snapshot, Problems> {
        let find = |path: &str| self.find(root, path);
        self.read_checking(
            |job, document| check::run_faults(job, document, settings, find),
            true,
        )
    }

    /// Looks a path up from the repository's root, then from the job's folder.
    pub fn find(&self, root: &Path, path: &str) -> Option<PathBuf> {
        [root, self.folder()]
            .iter()
            .map(|base| base.join(path))
            .find(|path| path.exists())
    }

    /// The unit's `brief`, else the text of its `brief_path`, else nothing.
    pub fn brief(&self, root: &Path, unit: &Unit) -> Result<Option<String>, Problems> {
        let (None, Some(path)) = (&unit.brief, &unit.brief_path) else {
            return Ok(unit.brief.clone());
        };
        let found = self.find(root, path);
        if found.is_none()
            && let Some(kept) = self.0.kept_briefs.lock().get(path)
        {
            return Ok(Some(kept.clone()));
        }
        read::read_text(&found.unwrap_or_else(|| root.join(path))).map(Some)
    }

    /// Reads these units' briefs now, so that a run has them after `git stash` or `git switch`.
    pub fn keep_briefs<'a>(&self, root: &Path, units: impl IntoIterator<Item = &'a Unit>) {
        for unit in units {
            if let (None, Some(path)) = (&unit.brief, &unit.brief_path)
                && !unit.status.is_terminal()
                && let Ok(Some(text)) = self.brief(root, unit)
            {
                self.0.kept_briefs.lock().insert(path.clone(), text);
            }
        }
    }

    /// Runs `change` on the job as it is now, under the lock, and writes the result.
    ///
    /// `change` must be quick, and must have no other effects: it runs again if a person saves the
    /// file meanwhile. Nothing is written if it fails, changes nothing, or makes the job invalid.
    pub fn update<T, E: From<Error>>(
        &self,
        mut change: impl FnMut(&Job, &mut Editor) -> Result<T, E>,
    ) -> Result<(T, Snapshot), E> {
        let source = fs::canonicalize(self.source_path()).map_err(|cause| match self.read() {
            Err(problems) => Error::Invalid(problems),
            Ok(_) => Error::writing(self.source_path())(cause),
        })?;
        let lock = Lock::acquire(&source)?;
        for _ in 0..MOST_REDOS {
            let before = self.read().map_err(Error::from)?;
            // Unless a caller still holds a snapshot, the editor now owns the only copy.
            *self.latest() = None;
            let (mut basis, document) = before.into_parts();
            let mut editor = Editor::new(document, self.folder());
            let outcome = change(&basis.job, &mut editor);
            editor.settle_cursor(&basis.job);
            if !editor.is_changed() {
                let after = basis.with_document(editor.document);
                *self.latest() = Some(after.clone());
                let value = outcome?;
                self.append(&editor.lines)?;
                return Ok((value, after));
            }
            let value = outcome?;
            if let Some(after) = self.commit(&mut basis, editor, &lock)? {
                *self.latest() = Some(after.clone());
                return Ok((value, after));
            }
        }
        let file = shown(self.source_path());
        Err(Error::Locked(format!(
            "another program keeps rewriting {file}; stop it and try again"
        ))
        .into())
    }

    /// `None` if the file is no longer the one that the change was based on.
    fn commit(
        &self,
        basis: &mut snapshot::SnapshotParts,
        mut editor: Editor,
        lock: &Lock,
    ) -> Result<Option<Snapshot>, Error> {
        let lines = std::mem::take(&mut editor.lines);
        let briefs = std::mem::take(&mut editor.briefs);
        let after = basis.after(editor)?;
        let path = after.checkpoint_path();
        let bytes = after.checkpoint_bytes();
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let staged = v1::write_briefs(&briefs, self.source_path())
            .and_then(|briefs| Ok((briefs, atomic::draft(&target, bytes, self.source_path())?)));
        if staged.is_ok() && read::read_optional(path)?.as_deref() != basis.bytes_at(path) {
            return Ok(None);
        }
        lock.confirm()?;
        self.append(&lines)?;
        let replaced = staged.and_then(|(briefs, staged)| {
            staged
                .replace()
                .map_err(Error::writing(&target))
                .map(|()| briefs.keep())
        });
        if replaced.is_err() {
            let cancelled: Vec<_> = lines.iter().filter_map(Line::uncommitted).collect();
            // If this append fails too, the cause is the same, so only the write's error is reported.
            let _ = self.append(&cancelled);
        }
        replaced.map(|()| Some(after))
    }

    fn append(&self, lines: &[Line]) -> Result<(), Error> {
        let failed = |cause| Error::Ledger {
            path: self.ledger().path().to_owned(),
            cause,
        };
        lines
            .iter()
            .try_for_each(|line| self.ledger().append(line, Durability::Buffered))
            .map_err(failed)
    }

    fn read_checking(
        &self,
        more_faults: impl FnOnce(&Job, &serde_json::Value) -> Vec<crate::problem::RawProblem>,
        needs_order: bool,
    ) -> Result<Snapshot, Problems> {
        let known = self.latest().clone();
        let (snapshot, mut faults) =
            Snapshot::read(self.source_path(), self.sidecar_path(), known)?;
        let is_readable = faults.is_empty() && !snapshot.has_duplicate_ids();
        if is_readable {
            *self.latest() = Some(snapshot.clone());
        }
        if needs_order || !is_readable {
            faults.extend_from_slice(snapshot.graph_faults());
        }
        faults.extend(more_faults(snapshot.job(), snapshot.document()));
        snapshot.locate(faults).into_result().map(|()| snapshot)
    }

    fn latest(&self) -> MutexGuard<'_, Option<Snapshot>> {
        self.0.latest.lock()
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn no_such_unit(id: &str) -> Error {
    Error::Refused(format!("unit {} is not in the plan", quoted(id)))
}
