//! The job's refs on their way between clones.
//!
//! A unit's work is replaced at each attempt, so its ref could only be pushed by force. They all
//! travel instead as parents of one ref that only moves forward, whose message names them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use base::exit::Refusal;
use job::Project;
use repo::git::{Depth, Oid, Remote, Repo};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const NAME: &str = "kept";
/// Proven work, with the job's files, that the remote's branch would not take.
pub const UNPUSHED: &str = "unpushed";
/// The job's files during a run, in a commit on top of the branch. Only the run's end, or the next
/// run after a kill, puts such a commit on the branch itself.
pub const STATE: &str = "state";
const VERSION: u64 = 1;

/// By name below the job's refs, such as `work/UNIT`.
pub type Refs = BTreeMap<String, Oid>;

#[derive(Serialize, Deserialize)]
struct Listing {
    refs: Refs,
}

#[derive(Clone, Default)]
pub struct Kept {
    pub at: Option<Oid>,
    pub refs: Refs,
}

impl Kept {
    /// `found` are the job's refs on the remote. Before the first run, those that a person pushed
    /// count as they are.
    pub fn fetch(remote: Remote, project: &Project, found: &Refs) -> Result<Self> {
        let name = project.reference(NAME);
        let prefix = project.reference("");
        let Some(&at) = found.get(&name) else {
            let mut refs = Refs::new();
            for (name, &commit) in found {
                if let Some(short) = name.strip_prefix(&prefix).filter(|name| travels(name)) {
                    remote.obtain(name, commit, Depth::New)?;
                    refs.insert(short.to_owned(), commit);
                }
            }
            return Ok(Self { at: None, refs });
        };
        remote.obtain(&name, at, Depth::New)?;
        let Listing { mut refs } = read_record(remote, &name, at)?;
        refs.retain(|name, commit| {
            (travels(name) || [UNPUSHED, STATE].contains(&name.as_str()))
                && remote.repo.objects.has_commit(*commit)
        });
        Ok(Self { at: Some(at), refs })
    }

    /// What holds `refs`, or `None` if this does already.
    pub fn next(&self, repo: &Repo, refs: Refs) -> Result<Option<Self>> {
        if refs == self.refs {
            return Ok(None);
        }
        let held: BTreeSet<&Oid> = self.at.iter().flat_map(|_| self.refs.values()).collect();
        let new: BTreeSet<&Oid> = refs.values().filter(|id| !held.contains(id)).collect();
        let parents: Vec<Oid> = self.at.iter().chain(new).copied().collect();
        let listing = Listing { refs: refs.clone() };
        let at = write_record(repo, "Keep the job's unfinished work", &listing, &parents)?;
        Ok(Some(Self { at: Some(at), refs }))
    }
}

/// Whether a ref of the job is one that another clone needs, under a name that the driver gives.
pub fn travels(name: &str) -> bool {
    let is_plain = |unit: &str| {
        unit.starts_with(|c: char| c != '.')
            && unit
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    match name.split_once('/') {
        Some((kind, unit)) if job::refs::UNIT_KINDS.contains(&kind) => is_plain(unit),
        _ => name == work::job_folder::JOB_FILES,
    }
}

/// A commit with no files, whose message is a subject and one JSON object.
pub fn write_record(
    repo: &Repo,
    subject: &str,
    record: &impl Serialize,
    parents: &[Oid],
) -> Result<Oid> {
    let mut body = json!(record);
    body["version"] = VERSION.into();
    let empty = repo.git().arg("mktree").input("").id()?;
    repo.join(empty, parents, &format!("{subject}\n\n{body}\n"), false)
}

pub fn read_record<T: DeserializeOwned>(remote: Remote, name: &str, commit: Oid) -> Result<T> {
    let message = remote.repo.objects.commit(commit)?.message;
    let record = message
        .split_once("\n\n")
        .and_then(|(_, body)| serde_json::from_str::<Value>(body).ok())
        .filter(|body| body["version"] == VERSION)
        .and_then(|body| T::deserialize(body).ok());
    record.ok_or_else(|| {
        let remote = remote.name;
        Refusal::needs_person(
            format!("{name} on {remote} is damaged, or was written by a later driver"),
            format!("use that driver, or delete it with `git push {remote} --delete {name}`"),
        )
        .into()
    })
}
