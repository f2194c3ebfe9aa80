//! A job as it was at one instant.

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
    job: Arc<Job>,
    /// A transaction takes the document out, to edit it without a copy.
    pub(super) document: Arc<Value>,
    pub(super) graph_faults: Arc<[RawProblem]>,
    source: Arc<Source>,
    sidecar: Option<Arc<Sidecar>>,
    /// The content of the file that has the sidecar's name, even if that is not this job's.
    stored: Arc<Option<Vec<u8>>>,
}

impl Snapshot {
    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn shared_job(&self) -> Arc<Job> {
        Arc::clone(&self.job)
    }

    /// The job as it is stored, without defaults, and with the fields that are only kept.
    pub fn document(&self) -> &Value {
        &self.document
    }

    /// The file that writes go to: the source if it is plain JSON, else the sidecar.
    pub fn checkpoint_path(&self) -> &Path {
        self.sidecar
            .as_ref()
            .map_or(&self.source.path, |sidecar| &sidecar.path)
    }

    /// Whether the graph of its unfinished units is sound.
    pub fn has_order(&self) -> bool {
        self.graph_faults.is_empty()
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
            && known.source.bytes == bytes
            && known.bytes_at(sidecar_path) == stored.as_deref()
        {
            return Ok((known, Vec::new()));
        }
        let Parsed {
            source,
            mut document,
            mut faults,
        } = read::parse(path, bytes, &schema::JOB)?;
        let mut sidecar = None;
        let is_own = |stored: &[u8]| sidecar::is_of(stored, path);
        if source.syntax != Syntax::Json || stored.as_deref().is_some_and(is_own) {
            let kept = Sidecar::new(sidecar_path, &document);
            if let Some(stored) = &stored {
                match kept.merge(stored, &document, &source) {
                    Ok(merged) => document = merged,
                    Err(problems) if faults.is_empty() => return Err(problems),
                    // The source's own problems come first.
                    Err(_) => {}
                }
            }
            if faults.is_empty() {
                faults = schema::JOB.check(&document);
            }
            sidecar = Some(Arc::new(kept));
        }
        let mut job = check::job_of(&document, &mut faults);
        fill_cursor(&mut job);
        let snapshot = Self {
            graph_faults: check::graph_faults(&job).into(),
            job: job.into(),
            document: document.into(),
            source: source.into(),
            sidecar,
            stored: stored.into(),
        };
        Ok((snapshot, faults))
    }

    pub(super) fn locate(&self, faults: Vec<RawProblem>) -> Problems {
        match (&self.sidecar, &*self.stored) {
            (Some(sidecar), Some(stored)) => {
                sidecar.locate(faults, stored, &self.source, &self.job)
            }
            _ => self.source.locate(faults),
        }
    }

    /// What the source or the sidecar held when it was read.
    pub(super) fn bytes_at(&self, path: &Path) -> Option<&[u8]> {
        if path == self.source.path {
            Some(&self.source.bytes)
        } else {
            self.stored.as_deref()
        }
    }

    /// The snapshot that the edits lead to, if it is one that could be read again.
    /// It takes the job out of `self`, so that the units need no copy.
    pub(super) fn after(&mut self, editor: Editor) -> Result<Self, Error> {
        let mut document = Arc::unwrap_or_clone(editor.document);
        let former = std::mem::take(&mut self.job);
        let mut job = revision::job_after(&mut document, &editor.touched, former)?;
        let (next, graph_faults) = match graph::Graph::of_job(&job) {
            Ok(graph) => (graph.first_ready(), Vec::new()),
            Err(_) => (graph::next_cursor(&job), check::graph_faults(&job)),
        };
        let had_order = self.graph_faults.is_empty() && !editor.tolerates_graph_faults;
        let is_duplicate = |fault: &RawProblem| fault.kind == Kind::DuplicateId;
        if graph_faults
            .iter()
            .any(|fault| had_order || is_duplicate(fault))
        {
            return Err(Error::Refused(in_one_line(&graph_faults)));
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
        let Source { path, bytes, .. } = &*self.source;
        match &self.sidecar {
            Some(sidecar) => {
                after.stored = Arc::new(Some(render(&sidecar.marked(&document, path), b"")?))
            }
            None => after.source = Source::json(path, render(&document, bytes)?).into(),
        }
        after.document = document.into();
        Ok(after)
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
    let refused = |error: &dyn ToString| Error::Refused(error.to_string());
    document
        .serialize(&mut serializer)
        .map_err(|error| refused(&error))?;
    let mut text = String::from_utf8(bytes).map_err(|error| refused(&error))? + "\n";
    // bantamkit takes backticks for a Markdown fence, even inside a string.
    if text.contains('`') {
        text = text.replace('`', "\\u0060");
    }
    if first.ends_with(b"\r") {
        text = text.replace('\n', "\r\n");
    }
    if text.len() > MAX_BYTES {
        return Err(refused(
            &"the file would be larger than the limit of 64 MiB",
        ));
    }
    Ok(text.into_bytes())
}
