//! A job as it was at one instant.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::editor::Editor;
use super::revision;
use super::sidecar::{self, Sidecar};
use crate::job::Job;
use crate::problem::{Error, Kind, Problems, RawProblem, in_one_line};
use crate::read::{self, MAX_BYTES, Parsed, Source, Syntax};
use crate::{check, graph, schema};

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Snapshot {
    basis: SnapshotParts,
    document: Arc<Value>,
}

/// All of a snapshot but the document, which a transaction takes over.
#[derive(Clone, Debug)]
pub(super) struct SnapshotParts {
    pub job: Arc<Job>,
    graph_faults: Arc<[RawProblem]>,
    source: Arc<Source>,
    sidecar: Option<Arc<Sidecar>>,
    /// The bytes of a file that has the sidecar's name, but is not this job's.
    foreign: Option<Arc<[u8]>>,
}

impl Snapshot {
    pub fn job(&self) -> &Job {
        &self.basis.job
    }

    pub fn shared_job(&self) -> Arc<Job> {
        Arc::clone(&self.basis.job)
    }

    /// The job as it is stored, without defaults, and with the fields that are only kept.
    pub fn document(&self) -> &Value {
        &self.document
    }

    /// The file that writes go to: the source if it is plain JSON, else the sidecar.
    pub fn checkpoint_path(&self) -> &Path {
        self.basis
            .sidecar
            .as_ref()
            .map_or(&self.basis.source.path, |sidecar| &sidecar.path)
    }

    /// Whether the graph of its unfinished units is sound.
    pub fn has_order(&self) -> bool {
        self.graph_faults().is_empty()
    }

    /// The fields in the file that are kept for other tools and have no effect here.
    pub fn unenforced_fields(&self) -> Vec<String> {
        check::unenforced_fields(&self.document)
    }

    /// Where there are faults, the snapshot is a best guess that serves to find more of them.
    pub(super) fn read(
        path: &Path,
        sidecar_path: &Path,
        known: Option<Self>,
    ) -> Result<(Self, Vec<RawProblem>), Problems> {
        let bytes = read::read_bytes(path)?;
        let stored = read::read_optional(sidecar_path)?;
        if let Some(known) = known
            && known.basis.source.bytes == bytes
            && known.basis.bytes_at(sidecar_path) == stored.as_deref()
        {
            return Ok((known, Vec::new()));
        }
        let Parsed {
            source,
            mut document,
            mut faults,
        } = read::parse(path, bytes, &schema::JOB)?;
        let mut sidecar = None;
        let mut foreign = None;
        if source.syntax != Syntax::Json
            || stored
                .as_deref()
                .is_some_and(|stored| sidecar::is_of(stored, path))
        {
            let kept = Sidecar::new(sidecar_path, stored, &document);
            if faults.is_empty() {
                document = kept.merge_into(document, &source)?;
                faults = schema::JOB.check(&document);
            } else if let Ok(merged) = kept.merge_into(document.clone(), &source) {
                document = merged;
            }
            sidecar = Some(Arc::new(kept));
        } else {
            foreign = stored.map(Arc::from);
        }
        let mut job = check::job_of(&document, &mut faults);
        fill_cursor(&mut job);
        let graph_faults = check::graph_faults(&job).into();
        let basis = SnapshotParts {
            job: job.into(),
            graph_faults,
            source: source.into(),
            sidecar,
            foreign,
        };
        Ok((basis.with_document(document.into()), faults))
    }

    pub(super) fn into_parts(self) -> (SnapshotParts, Arc<Value>) {
        (self.basis, self.document)
    }

    pub(super) fn checkpoint_bytes(&self) -> &[u8] {
        self.basis
            .bytes_at(self.checkpoint_path())
            .unwrap_or_default()
    }

    pub(super) fn graph_faults(&self) -> &[RawProblem] {
        &self.basis.graph_faults
    }

    pub(super) fn has_duplicate_ids(&self) -> bool {
        self.graph_faults()
            .iter()
            .any(|fault| fault.kind == Kind::DuplicateId)
    }

    pub(super) fn locate(&self, faults: Vec<RawProblem>) -> Problems {
        match &self.basis.sidecar {
            Some(sidecar) => sidecar.locate(faults, &self.basis.source, self.job()),
            None => self.basis.source.locate(faults),
        }
    }
}

impl SnapshotParts {
    pub fn with_document(self, document: Arc<Value>) -> Snapshot {
        Snapshot {
            basis: self,
            document,
        }
    }

    /// What the source or the sidecar held when it was read.
    pub fn bytes_at(&self, path: &Path) -> Option<&[u8]> {
        match &self.sidecar {
            _ if path == self.source.path => Some(&self.source.bytes),
            Some(sidecar) => sidecar.bytes.as_deref(),
            None => self.foreign.as_deref(),
        }
    }

    /// The snapshot that the edits lead to, if it is one that could be read again.
    /// It takes the job out of `self`, so that the units need no copy.
    pub fn after(&mut self, editor: Editor) -> Result<Snapshot, Error> {
        let mut document = Arc::unwrap_or_clone(editor.document);
        let former = std::mem::take(&mut self.job);
        let mut job = revision::job_after(&mut document, &editor.touched, former)?;
        let (next, graph_faults) = match graph::Graph::of_job(&job) {
            Ok(graph) => (graph.first_ready(), Vec::new()),
            Err(_) => (graph::next_cursor(&job), check::graph_faults(&job)),
        };
        let had_order = self.graph_faults.is_empty() && !editor.tolerates_graph_faults;
        let faults: Vec<RawProblem> = graph_faults
            .iter()
            .filter(|fault| had_order || fault.kind == Kind::DuplicateId)
            .cloned()
            .collect();
        if !faults.is_empty() {
            return Err(Error::Refused(in_one_line(&faults)));
        }
        if let Some(fallback) = editor.cursor_fallback {
            job.cursor = next.map_or(fallback, String::from);
            document["plan"]["cursor"] = job.cursor.as_str().into();
        }
        fill_cursor(&mut job);
        let mut after = Self {
            job: job.into(),
            graph_faults: graph_faults.into(),
            ..self.clone()
        };
        match &self.sidecar {
            Some(sidecar) => {
                let bytes = render(&sidecar.marked(&document, &self.source.path), b"")?;
                after.sidecar = Some(sidecar.holding(bytes).into());
            }
            None => {
                let path = self.source.path.clone();
                let bytes = render(&document, &self.source.bytes)?;
                after.source = Source {
                    path,
                    bytes,
                    syntax: Syntax::Json,
                }
                .into();
            }
        }
        Ok(after.with_document(document.into()))
    }
}

fn fill_cursor(job: &mut Job) {
    if job.cursor.is_empty() {
        let last = job.units.last().map(|unit| &*unit.id);
        job.cursor = graph::next_cursor(job)
            .or(last)
            .unwrap_or_default()
            .to_owned();
    }
}

/// UTF-8 JSON with the indent and the line ends of the `former` text.
fn render(document: &Value, former: &[u8]) -> Result<Vec<u8>, Error> {
    let mut lines = former.split(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let second = lines.next().unwrap_or_default();
    let indent: &[u8] = match second {
        [b'\t', b'"', ..] => b"\t",
        [b' ', b' ', b' ', b' ', b'"', ..] => b"    ",
        _ => b"  ",
    };
    let mut bytes = Vec::with_capacity(former.len() + 1024);
    let mut serializer =
        Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(indent));
    let text = (document.serialize(&mut serializer).map_err(io::Error::from))
        .and_then(|()| String::from_utf8(bytes).map_err(io::Error::other));
    let mut text = text.map_err(|error| Error::Refused(error.to_string()))? + "\n";
    // bantamkit takes backticks for a Markdown fence, even inside a string.
    if text.contains('`') {
        text = text.replace('`', "\\u0060");
    }
    if first.ends_with(b"\r") {
        text = text.replace('\n', "\r\n");
    }
    if text.len() > MAX_BYTES {
        return Err(Error::Refused(
            "the file would be larger than the limit of 64 MiB".into(),
        ));
    }
    Ok(text.into_bytes())
}
