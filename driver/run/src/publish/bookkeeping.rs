//! The bookkeeping commit: the job's own files, on top of the proven tip and what the remote has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{files, secrets, terminal, text};
use job::Project;
use repo::git::{Change, Entry, Oid, Repo};
use repo::workspace::job_files::Files;
use work::collect::leaks::Leaks;

use super::kept::Refs;

/// The job at one moment, stored in the repository.
pub struct JobCommit {
    /// The branch's tip that these files record.
    pub tip: Oid,
    pub files: Files,
    pub refs: Refs,
    /// The paths that count as the job's own, whether they exist or not.
    pub own: BTreeSet<PathBuf>,
    /// The run goes on, so the branch need not get these files yet.
    pub is_interim: bool,
}

/// Stores those of `paths` that exist as git would, even where it ignores them.
pub fn store<'a>(repo: &Repo, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<Files> {
    let can_be_committed = |path: &&PathBuf| {
        let mut folders = path.ancestors().skip(1).filter(|up| *up != Path::new(""));
        let found = repo.root.join(path).symlink_metadata();
        found.is_ok_and(|found| !found.is_dir())
            && !path.starts_with(".git")
            && !folders.any(|folder| checkpoints::checkout::is_top(&repo.root.join(folder)))
    };
    let paths: Vec<_> = paths
        .into_iter()
        .filter(can_be_committed)
        .cloned()
        .collect();
    let scratch = tempfile::tempdir()?;
    let git = || repo.git().with_index(&scratch.path().join("index"));
    git()
        .args(["update-index", "--add", "-z", "--stdin"])
        .input(files::listing(&paths))
        .bytes()?;
    let stored = repo.objects.changes(None, git().arg("write-tree").id()?)?;
    let files = stored.into_iter().filter_map(|it| Some((it.path, it.new?)));
    Ok(files.collect())
}

/// How the remote's branch stands to the proven tip.
pub enum PushState {
    /// It has nothing that the tip lacks.
    Behind,
    /// It holds the tip.
    Ahead,
    /// It lacks the tip, and has only these changes to the job's own files.
    Beside(Vec<Change>),
    /// It lacks the tip, and has work with which the tip was not checked.
    Apart,
}

pub fn push_state(repo: &Repo, head: Oid, tip: Oid, own: &BTreeSet<PathBuf>) -> Result<PushState> {
    Ok(match repo.merge_base(head, tip)? {
        Some(base) if base == tip => PushState::Ahead,
        Some(base) if base == head => PushState::Behind,
        Some(base) => Some(repo.objects.changes(base, head)?)
            .filter(|changes| changes.iter().all(|change| own.contains(&change.path)))
            .map_or(PushState::Apart, PushState::Beside),
        None => PushState::Apart,
    })
}

pub fn subject(project: &Project) -> String {
    format!(
        "Record the state of {}",
        text::one_line(&project.job.id, 50)
    )
}

#[derive(Clone)]
pub struct Bookkeeper {
    /// The commit that the checkout's files began as.
    start: Oid,
    /// The checkout's files as they last went into a commit.
    committed: Files,
    /// Files in which someone's pushed edit clashed with ours. Theirs stays for the rest of the run.
    yielded: BTreeSet<PathBuf>,
    /// Files of whose secrets the user has been told.
    warned: BTreeSet<PathBuf>,
}

impl Bookkeeper {
    pub fn new(start: Oid) -> Self {
        Self {
            start,
            committed: Files::new(),
            yielded: BTreeSet::new(),
            warned: BTreeSet::new(),
        }
    }

    /// Like [`Self::commit`], for a commit that the next one is not built on.
    pub fn draft(&mut self, project: &Project, head: Oid, snapshot: &JobCommit) -> Result<Oid> {
        let mut copy = self.clone();
        let commit = copy.commit(project, head, snapshot)?;
        self.warned = copy.warned;
        Ok(commit)
    }

    /// A commit that holds both `head` and the snapshot, or one of those if it does already.
    pub fn commit(&mut self, project: &Project, head: Oid, snapshot: &JobCommit) -> Result<Oid> {
        let repo = &project.repo;
        let tip = snapshot.tip;
        let (parents, earlier) = match push_state(repo, head, tip, &snapshot.own)? {
            PushState::Behind => (vec![tip], Vec::new()),
            PushState::Ahead => (vec![head], Vec::new()),
            PushState::Beside(changes) => (vec![tip, head], changes),
            PushState::Apart => anyhow::bail!("{head} has work that {tip} was not checked with"),
        };
        let mut edits: BTreeMap<PathBuf, Option<Entry>> = earlier
            .into_iter()
            .map(|change| (change.path, change.new))
            .collect();
        let secrets = secrets::known();
        let mut leaks = Leaks::new(repo, &secrets, self.start);
        for (path, &ours) in &snapshot.files {
            let Some(ours) = self.without_secrets(project, &mut leaks, path, ours)? else {
                continue;
            };
            let base = match self.committed.insert(path.clone(), ours) {
                Some(base) => Some(base),
                None => repo.objects.entry(self.start, path)?,
            };
            let theirs = match edits.get(path) {
                Some(theirs) => *theirs,
                None => repo.objects.entry(parents[0], path)?,
            };
            if base == Some(ours) || theirs == Some(ours) || self.yielded.contains(path) {
                continue;
            } else if theirs == base {
                edits.insert(path.clone(), Some(ours));
            } else if let Some(merged) = merge(repo, path, [Some(ours), base, theirs])? {
                edits.insert(path.clone(), Some(Entry { id: merged, ..ours }));
            } else {
                terminal::err(&format!(
                    "warning: a pushed edit to {} clashes with this run's, and stays as it is. The next run reads from git what has landed",
                    path.display()
                ));
                self.yielded.insert(path.clone());
            }
        }
        let edits = edits.iter().map(|(path, entry)| (path.as_path(), *entry));
        let tree = repo.edit_tree(Some(parents[0]), edits)?;
        if parents.len() == 1 && tree == repo.objects.tree(parents[0])? {
            return Ok(parents[0]);
        }
        repo.join(tree, &parents, &format!("{}\n", subject(project)), true)
    }

    /// The checkpoint and the ledger must be pushed, so their secrets are masked. A brief or a
    /// settings file would mean something else with a mask, so it is not pushed.
    fn without_secrets(
        &mut self,
        project: &Project,
        leaks: &mut Leaks,
        path: &Path,
        entry: Entry,
    ) -> Result<Option<Entry>> {
        let content = project.repo.objects.blob(entry.id)?;
        let places = leaks.places(&content)?;
        if places.is_empty() {
            return Ok(Some(entry));
        }
        let is_needed = project.bookkeeping_files().iter().any(|it| it == path);
        if self.warned.insert(path.to_owned()) {
            let fate = if is_needed {
                "is pushed with that masked"
            } else {
                "is not pushed"
            };
            let path = path.display();
            terminal::err(&format!("warning: {path} holds a secret, and {fate}"));
        }
        if !is_needed {
            return Ok(None);
        }
        let id = (project.repo).store_blob(secrets::mask_places(&content, places))?;
        Ok(Some(Entry { id, ..entry }))
    }
}

/// `head` with the job's files as a run that was killed had them in `state`.
pub fn with_state(project: &Project, head: Oid, state: Oid) -> Result<Oid> {
    let repo = &project.repo;
    let tip = repo.objects.commit(state)?.parents.first().copied();
    match tip {
        Some(tip) if tip == head => Ok(state),
        Some(tip) if repo.is_ancestor(tip, head)? => {
            let changes = repo.objects.changes(tip, state)?.into_iter();
            let files: Files = changes.filter_map(|it| Some((it.path, it.new?))).collect();
            let snapshot = JobCommit {
                tip,
                own: files.keys().cloned().collect(),
                files,
                refs: Refs::new(),
                is_interim: false,
            };
            Bookkeeper::new(tip).commit(project, head, &snapshot)
        }
        _ => Ok(head),
    }
}

/// Both edits of a file: ours, their base, and theirs. A ledger takes the lines of both.
fn merge(repo: &Repo, path: &Path, sides: [Option<Entry>; 3]) -> Result<Option<Oid>> {
    let scratch = tempfile::tempdir()?;
    let versions = ["ours", "base", "theirs"].map(|name| scratch.path().join(name));
    for (file, side) in versions.iter().zip(sides) {
        let content = side.map(|entry| repo.objects.blob(entry.id)).transpose()?;
        std::fs::write(file, content.unwrap_or_default())?;
    }
    let ends_in = |end| path.extension().is_some_and(|found| found == end);
    let merged = repo
        .git()
        .args(["merge-file", "--stdout"])
        .args(ends_in("jsonl").then_some("--union"))
        .args(versions)
        .output()?;
    let is_broken =
        ends_in("json") && serde_json::from_slice::<serde::de::IgnoredAny>(&merged.stdout).is_err();
    if !merged.success || is_broken {
        return Ok(None);
    }
    repo.store_blob(merged.stdout).map(Some)
}
