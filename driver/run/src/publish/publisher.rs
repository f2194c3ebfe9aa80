//! Pushing on a thread of its own, so that a slow remote holds up no session or check.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::{clock, terminal};
use checkpoints::job::Job;
use checkpoints::journal::{Journal, Stage};
use checkpoints::ledger::Durability;
use job::{Project, account};
use parking_lot::Mutex;
use repo::git::Oid;
use repo::workspace::job_files::Files;
use work::job_folder::JOB_FILES;

use super::bookkeeping::{self, JobCommit};
use super::kept::Refs;
use super::link::CiRemote;

/// The lock is renewed so many times in a lifetime, so that a few renewals may fail.
const RENEWALS: u32 = 5;

pub struct Publisher {
    /// Held while git talks to the remote. Take it before `state`.
    link: Mutex<CiRemote>,
    state: Mutex<PublisherState>,
    wake: Sender<()>,
    lifetime: Duration,
}

#[derive(Default)]
struct PublisherState {
    /// The latest snapshot, until it is pushed.
    pending: Option<JobCommit>,
    tip: Option<Oid>,
    has_moved: bool,
    own: BTreeSet<PathBuf>,
    /// The job's files on arrival.
    first_files: Files,
    /// The job's files as they last were with no edit in dispute.
    accepted_files: Files,
    /// Sessions that the ledger has as awaiting proof, each with its unit.
    unproven: Vec<(String, String)>,
    trouble: Option<Refusal>,
    /// The reasons of all troubles so far.
    given: HashSet<String>,
    until_ms: u64,
    has_left: bool,
}

impl Publisher {
    pub fn start(link: CiRemote) -> Result<Arc<Self>> {
        let (wake, woken) = channel();
        let lifetime = link.lock.lifetime;
        let until_ms = link.lock.until_ms();
        let publisher = Arc::new(Self {
            link: Mutex::new(link),
            state: Mutex::new(PublisherState {
                until_ms,
                ..PublisherState::default()
            }),
            wake,
            lifetime,
        });
        let weak = Arc::downgrade(&publisher);
        std::thread::Builder::new().spawn(move || serve(&weak, &woken, lifetime / RENEWALS))?;
        Ok(publisher)
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut CiRemote) -> T) -> T {
        let mut link = self.link.lock();
        let result = action(&mut link);
        let mut state = self.state.lock();
        state.trouble = link.trouble();
        state.until_ms = link.lock.until_ms();
        state.given.extend(link.trouble().map(|it| it.reason));
        result
    }

    /// Notes what the run starts from.
    pub fn begin(&self, project: &Project, tip: Oid) -> Result<()> {
        let own = project.own_files(&project.job.units);
        let first_files = bookkeeping::store(&project.repo, &own)?;
        let sessions = account::ledger_sessions(&project.file)?.into_iter();
        let unproven = sessions.filter(|session| session.stage == Stage::Collected);
        let mut state = self.state.lock();
        state.unproven = unproven.map(|open| (open.id, open.unit)).collect();
        state.tip = Some(tip);
        state.own = own;
        state.first_files = first_files;
        Ok(())
    }

    /// Whether the run has had anything to push before its end.
    pub fn has_moved(&self) -> bool {
        self.state.lock().has_moved
    }

    /// Whether the run began with the job's files committed, and has added nothing to the ledger.
    pub fn has_no_news(&self, project: &Project, last: &JobCommit) -> Result<bool> {
        let state = self.state.lock();
        let ledger = project.file.ledger().path();
        for (path, entry) in &state.first_files {
            if project.repo.objects.entry(last.tip, path)? != Some(*entry) {
                return Ok(false);
            }
        }
        let ledger = project.relative(ledger).unwrap_or_default();
        Ok(!state.has_moved && state.first_files.get(&ledger) == last.files.get(&ledger))
    }

    /// The job as it is now, at `tip` if that has moved. Without `job`, its files hold edits that
    /// nobody has accepted, which a fresh clone would take for the rules: only the ledger is taken
    /// anew, and the others as they were last accepted.
    pub fn snapshot(
        &self,
        project: &Project,
        journal: &Journal,
        job: Option<&Job>,
        tip: Option<Oid>,
    ) -> Result<JobCommit> {
        let repo = &project.repo;
        let mut state = self.state.lock();
        state.has_moved |= tip.is_some();
        state.tip = tip.or(state.tip);
        let Some(tip) = state.tip else {
            bail!("the run has not begun");
        };
        let ledger = project.file.ledger();
        // The ledger has these sessions as `unproven`. A fresh clone has no journal, so each gets a
        // second line with its verdict.
        for (id, unit) in std::mem::take(&mut state.unproven) {
            let mut sessions = journal.sessions_of(&unit)?.into_iter();
            match sessions.find(|session| session.id == id && session.stage >= Stage::Closed) {
                Some(closed) => ledger.append(&account::verdict_line(&closed), Durability::Lazy)?,
                None => state.unproven.push((id, unit)),
            }
        }
        let units = &job.unwrap_or(&project.job).units;
        state.own.extend(project.own_files(units));
        let ledger = project.relative(ledger.path());
        if job.is_some() {
            state.accepted_files = bookkeeping::store(repo, &state.own)?;
        }
        let mut files = state.accepted_files.clone();
        if job.is_none() {
            files.extend(bookkeeping::store(repo, &ledger)?);
        }
        let open = units.iter().filter(|unit| !unit.status.is_terminal());
        let wanted: HashSet<String> = open
            .flat_map(|unit| project.work_refs(&unit.id))
            .chain([project.reference(JOB_FILES)])
            .collect();
        let prefix = project.reference("");
        let refs: Refs = repo
            .refs_under(&prefix)?
            .into_iter()
            .filter(|(name, _)| wanted.contains(name))
            .map(|(name, commit)| (name[prefix.len()..].to_owned(), commit))
            .collect();
        Ok(JobCommit {
            tip,
            files,
            refs,
            own: state.own.clone(),
            is_interim: false,
        })
    }

    /// Has it pushed soon. One that is still waiting is overtaken.
    pub fn submit(&self, mut snapshot: JobCommit) {
        let mut state = self.state.lock();
        snapshot.is_interim &= state.pending.as_ref().is_none_or(|it| it.is_interim);
        state.pending = Some(snapshot);
        let _ = self.wake.send(());
    }

    /// False if there was nothing to push.
    fn push_pending(&self, link: &mut CiRemote) -> Result<bool> {
        let Some(snapshot) = self.state.lock().pending.take() else {
            return Ok(false);
        };
        link.publish(&snapshot).map(|()| true).inspect_err(|_| {
            self.state.lock().pending.get_or_insert(snapshot);
        })
    }

    /// Pushes this one, in place of any that is waiting.
    pub fn push_now(&self, snapshot: JobCommit) -> Result<()> {
        self.with(|link| {
            self.state.lock().pending = Some(snapshot);
            self.push_pending(link).map(drop)
        })
    }

    /// Returns once the remote's branch has all that was submitted.
    pub fn push_submitted(&self) -> Result<()> {
        self.with(|link| self.push_pending(link))?;
        self.trouble().map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// Before a landing on `tip`. If someone has pushed work, the local branch moves to it, so
    /// that the landing finds it there and is proven again.
    pub fn catch_up(&self, tip: Oid) {
        let own = self.state.lock().own.clone();
        warn_of(self.with(|link| {
            self.push_pending(link)?;
            link.catch_up(tip, &own)
        }));
    }

    /// Why the remote takes no more work.
    pub fn trouble(&self) -> Option<Refusal> {
        self.state.lock().trouble.clone()
    }

    pub fn has_given(&self, reason: &str) -> bool {
        self.state.lock().given.contains(reason)
    }

    /// Whether another trigger could take the job any moment now.
    pub fn lock_is_running_out(&self) -> bool {
        clock::now_ms() + clock::millis(self.lifetime / RENEWALS / 2) > self.state.lock().until_ms
    }

    /// Gives the lock back, and puts the checkout on the branch. `is_all_pushed` says that the last
    /// bookkeeping commit has all the job's files.
    pub fn leave(&self, is_all_pushed: bool) {
        self.with(|link| {
            self.state.lock().has_left = true;
            let own = self.state.lock().own.clone();
            warn_of(link.renew(false));
            warn_of(link.leave(is_all_pushed.then_some(&own)));
        });
    }
}

fn serve(publisher: &Weak<Publisher>, woken: &Receiver<()>, renew_every: Duration) {
    loop {
        let is_due = woken.recv_timeout(renew_every) == Err(RecvTimeoutError::Timeout);
        let Some(publisher) = publisher.upgrade() else {
            return;
        };
        warn_of(publisher.with(|link| {
            let has_left = publisher.state.lock().has_left;
            if !has_left && !publisher.push_pending(link)? && is_due {
                link.renew(true)?;
            }
            Ok(())
        }));
    }
}

/// Only warns, since the next push or renewal may well succeed.
fn warn_of(result: Result<()>) {
    if let Err(error) = result {
        terminal::err(&format!("warning: {error:#}"));
    }
}
