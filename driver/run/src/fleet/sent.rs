//! The note of a task that is out, in its task's folder. A later run picks it up from there,
//! and `driver status` and `driver stop` read it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{files, text};
use executors::supervisor::Progress;
use job::Paths;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ticket::{Beat, FleetTicket, SentKind};

const SENT_FILE: &str = "sent-v1.json";
const SEEN_FILE: &str = "seen-v1.json";
/// Past this, `status` counts the tasks of each place.
const MOST_LINES: usize = 40;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sent {
    pub address: String,
    pub remote: String,
    pub ticket: FleetTicket,
    /// `None` for a check of the whole job.
    pub unit: Option<String>,
    #[serde(skip)]
    pub folder: PathBuf,
}

/// What the driver last heard of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    pub beat: Option<Beat>,
    pub wait: Option<FleetWait>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FleetWait {
    FreeWorker,
    NoWorker,
    Server,
    /// Its worker holds it.
    HandOver,
}

impl Sent {
    pub fn read(folder: &Path) -> Option<Self> {
        let sent = serde_json::from_slice(&std::fs::read(folder.join(SENT_FILE)).ok()?).ok()?;
        Some(Self {
            folder: folder.to_owned(),
            ..sent
        })
    }

    pub fn all(paths: &Paths) -> Vec<Self> {
        let mut folders = paths.task_folders();
        folders.sort();
        folders.iter().filter_map(|it| Self::read(it)).collect()
    }

    pub fn write(&self) -> Result<()> {
        let file = self.folder.join(SENT_FILE);
        files::make_folder(&self.folder)?;
        files::replace(&file, serde_json::to_vec(self)?)?;
        if self.ticket.kind == SentKind::Session {
            // Synced, or after a power cut the next run would take the session for one that never
            // began.
            for path in [file.as_path(), &self.folder] {
                File::open(path)?.sync_all()?;
            }
        }
        Ok(())
    }

    /// Removes the note of a task that has come back.
    pub fn forget(&self) -> Result<()> {
        files::remove(&self.folder.join(SENT_FILE))
    }

    pub fn seen(&self) -> Seen {
        let bytes = std::fs::read(self.folder.join(SEEN_FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// The task goes on even if this cannot be written.
    pub fn note(&self, seen: &Seen) {
        if let Ok(bytes) = serde_json::to_vec(seen) {
            let _ = files::replace(&self.folder.join(SEEN_FILE), bytes);
        }
    }

    pub fn progress(&self) -> Progress {
        self.seen().beat.unwrap_or_default().progress
    }

    pub fn is_held(&self) -> bool {
        self.seen().wait == Some(FleetWait::HandOver)
    }

    fn place(&self) -> String {
        let queue = text::cell(&self.ticket.queue, 60);
        let Seen { beat, wait } = self.seen();
        match (wait, beat) {
            (None, Some(beat)) => format!("on {}", text::cell(&beat.worker, 60)),
            (Some(FleetWait::HandOver), Some(beat)) => {
                format!(
                    "held by {}, which could not hand it over",
                    text::cell(&beat.worker, 60)
                )
            }
            (Some(FleetWait::Server), _) => "unknown, while Temporal does not answer".into(),
            _ => format!("waiting for a worker of the queue {queue}"),
        }
    }
}

pub fn no_worker(queue: &str) -> String {
    format!(
        "worker is listening on the queue {}. Start one: driver worker --queue {}",
        text::cell(&text::shell_word(queue), 60),
        text::shell_word(queue)
    )
}

/// For `driver status`.
pub fn lines(all: &[Sent]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut counts: BTreeMap<String, [usize; 2]> = BTreeMap::new();
    for sent in all {
        let kind = sent.ticket.kind;
        let place = sent.place();
        let unit = text::cell(sent.unit.as_deref().unwrap_or("the job"), 40);
        lines.push(format!("{unit}: {} {place}", kind.as_str()));
        counts.entry(place).or_default()[kind as usize] += 1;
    }
    if lines.len() > MOST_LINES {
        let line = |(place, [sessions, checks]): (String, [usize; 2])| {
            let counts = [(sessions, "session"), (checks, "check")];
            let [sessions, checks] = counts.map(|(count, noun)| text::count(count, noun));
            format!("{sessions} and {checks} {place}")
        };
        lines = counts.into_iter().map(line).collect();
    }
    let deaf = all
        .iter()
        .filter(|it| it.seen().wait == Some(FleetWait::NoWorker));
    let queues: BTreeSet<&str> = deaf.map(|sent| sent.ticket.queue.as_str()).collect();
    lines.extend(
        queues
            .iter()
            .map(|queue| format!("No {}", no_worker(queue))),
    );
    lines
}

pub fn json(all: &[Sent]) -> Value {
    let entry = |sent: &Sent| {
        let Seen { beat, wait } = sent.seen();
        json!({
            "unit": sent.unit,
            "kind": sent.ticket.kind,
            "queue": sent.ticket.queue,
            "worker": beat.map(|beat| beat.worker),
            "waiting": wait,
            "workflow_id": sent.ticket.workflow_id(),
        })
    };
    all.iter().map(entry).collect()
}

/// Ends tasks that no driver is following, and gives how many sessions that ended.
pub async fn recall(all: &[Sent]) -> Result<usize> {
    if all.is_empty() {
        return Ok(0);
    }
    super::backend()?.recall(all).await
}
