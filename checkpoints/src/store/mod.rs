//! A job on disk: reading it, and changing it without ever losing an update.

mod editor;
mod lock;
mod revision;
mod sidecar;
mod snapshot;
mod v1;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::atomic::{Draft, Mode};
use base::files::{FileStamp, folder_of};
use parking_lot::{Mutex, MutexGuard};

use crate::check;
use crate::job::{Job, Unit};
use crate::ledger::{Durability, Ledger, Line};
use crate::problem::{Error, Kind, Problems, RawProblem, quoted, shown};
use crate::read;
use crate::settings::Settings;
pub use editor::Editor;
use lock::Lock;
pub use snapshot::Snapshot;

/// How often a transaction is redone because an editor saved the file meanwhile.
const MOST_REDOS: usize = 20;

/// A handle on a job file. Clones share what was last read.
#[derive(Clone, Debug)]
pub struct JobFile(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    source: PathBuf,
    sidecar: PathBuf,
    ledger: Ledger,
    latest: Mutex<Option<Snapshot>>,
    /// Each brief's text by `brief_path`, for use once its file is gone.
    kept_briefs: Mutex<HashMap<String, String>>,
}

/// Differs once the job's files have been written to or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp([FileStamp; 2]);

impl JobFile {
    /// Touches no file. Problems name the path as it is given here.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let source: PathBuf = path.into();
        Self(Arc::new(Shared {
            sidecar: source.with_extension("checkpoint.json"),
            ledger: Ledger::new(source.with_added_extension("log.jsonl")),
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
        Stamp([self.source_path(), self.sidecar_path()].map(|it| FileStamp::of(fs::metadata(it))))
    }

    /// The job, if its syntax, its schema and its ids are sound. Its graph may not be.
    pub fn read(&self) -> Result<Snapshot, Problems> {
        self.read_checking(|_| Vec::new())
    }

    /// The job, if its graph is sound as well. The dependencies of a finished unit are not checked.
    pub fn load(&self) -> Result<Snapshot, Problems> {
        self.read_checking(|snapshot| snapshot.graph_faults.to_vec())
    }

    /// As [`Self::load`], and with all else that would stop a run: a missing brief, a unit with no
    /// check, a model that is not allowed, a bad glob, or a faulty `reviews`.
    pub fn load_for_run(&self, settings: &Settings, root: &Path) -> Result<Snapshot, Problems> {
        let find = |path: &str| self.find(root, path);
        self.read_checking(|snapshot| {
            let more = check::run_faults(snapshot.job(), snapshot.document(), settings, find);
            [&snapshot.graph_faults[..], &more].concat()
        })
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
            let mut before = self.read().map_err(Error::from)?;
            // Unless a caller still holds a snapshot, the editor now owns the only copy.
            *self.latest() = None;
            let mut editor = Editor::new(std::mem::take(&mut before.document), self.folder());
            let outcome = change(before.job(), &mut editor);
            editor.settle_cursor(before.job());
            if !editor.is_changed {
                before.document = editor.document;
                *self.latest() = Some(before.clone());
                let value = outcome?;
                self.append(&editor.lines)?;
                return Ok((value, before));
            }
            let value = outcome?;
            if let Some(after) = self.commit(before, editor, &lock)? {
                *self.latest() = Some(after.clone());
                return Ok((value, after));
            }
        }
        let file = shown(self.source_path());
        let message = format!("another program keeps rewriting {file}; stop it and try again");
        Err(Error::Locked(message).into())
    }

    /// `None` if the file is no longer the one that the change was based on.
    fn commit(
        &self,
        mut before: Snapshot,
        mut editor: Editor,
        lock: &Lock,
    ) -> Result<Option<Snapshot>, Error> {
        let lines = std::mem::take(&mut editor.lines);
        let briefs = std::mem::take(&mut editor.briefs);
        let after = before.after(editor)?;
        let path = after.checkpoint_path();
        let bytes = after.bytes_at(path).unwrap_or_default();
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let staged = v1::write_briefs(&briefs, self.source_path())
            .and_then(|briefs| Ok((briefs, draft(&target, bytes, self.source_path())?)));
        if staged.is_ok() && read::read_optional(path)?.as_deref() != before.bytes_at(path) {
            return Ok(None);
        }
        lock.confirm()?;
        self.append(&lines)?;
        let replaced = staged.and_then(|(briefs, staged)| {
            staged.replace().map_err(Error::writing(&target))?;
            briefs.keep();
            Ok(())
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
            .try_for_each(|line| self.ledger().append(line, Durability::Lazy))
            .map_err(failed)
    }

    /// Reads the job, and reports what `more_faults` finds along with its own problems.
    fn read_checking(
        &self,
        more_faults: impl FnOnce(&Snapshot) -> Vec<RawProblem>,
    ) -> Result<Snapshot, Problems> {
        let known = self.latest().clone();
        let (snapshot, mut faults) =
            Snapshot::read(self.source_path(), self.sidecar_path(), known)?;
        let mut more = more_faults(&snapshot);
        let is_duplicate = |fault: &RawProblem| fault.kind == Kind::DuplicateId;
        if faults.is_empty() && !snapshot.graph_faults.iter().any(is_duplicate) {
            *self.latest() = Some(snapshot.clone());
        } else if more.is_empty() {
            // An invalid job reports its graph's problems too, even to a caller that did not ask
            // for them.
            more = snapshot.graph_faults.to_vec();
        }
        faults.extend(more);
        snapshot.locate(faults).into_result().map(|()| snapshot)
    }

    fn latest(&self) -> MutexGuard<'_, Option<Snapshot>> {
        self.0.latest.lock()
    }
}

/// A synced draft with the mode and owner of `target` or, if that is new, of `like`.
fn draft(target: &Path, bytes: &[u8], like: &Path) -> Result<Draft, Error> {
    let model = if target.exists() { target } else { like };
    let draft = Draft::new(target, bytes, Mode::Like(model)).and_then(Draft::synced);
    draft.map_err(Error::writing(target))
}

fn no_such_unit(id: &str) -> Error {
    Error::Refused(format!("unit {} is not in the plan", quoted(id)))
}

fn unit_id(unit: &serde_json::Value) -> &str {
    unit["id"].as_str().unwrap_or_default()
}
