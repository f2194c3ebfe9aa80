//! The lock on the remote that keeps two triggers from working on one job.
//!
//! It is a line of empty commits under the job's ref `claim`. Each is a child of the one that its
//! writer saw, and a push that is not forced takes only one child: that is the compare-and-swap.

use std::env;
use std::time::Duration;

use anyhow::{Result, bail};
use base::exit::{Code, Refusal};
use base::id::new_id;
use base::{clock, files, text};
use job::Paths;
use repo::git::{Depth, Oid, Remote, Repo};
use serde::{Deserialize, Serialize};

use super::kept::{read_record, write_record};

/// In the job's state folder: the id of this clone's latest lock.
const OWN_FILE: &str = "claim-v1";
const TRIES: usize = 3;
const LOST: &str = "this run's lock ran out, and another driver took the job";

#[derive(Clone, Serialize, Deserialize)]
struct LockRecord {
    run: String,
    holder: String,
    /// Zero once it is given back.
    until_ms: u64,
}

pub struct RemoteLock {
    pub name: String,
    pub lifetime: Duration,
    record: LockRecord,
    at: Option<Oid>,
}

/// A lock that is yet to be pushed.
pub struct Renewal {
    pub commit: Oid,
    until_ms: u64,
}

impl RemoteLock {
    /// Call it with the job's local lock, which shows that this clone's earlier run is dead.
    pub fn take(remote: Remote, name: String, paths: &Paths, lifetime: Duration) -> Result<Self> {
        let own_file = paths.state.join(OWN_FILE);
        let earlier = std::fs::read_to_string(&own_file).unwrap_or_default();
        let record = LockRecord {
            run: new_id(),
            holder: holder(),
            until_ms: 0,
        };
        let mut lock = Self {
            name,
            lifetime,
            record,
            at: None,
        };
        let mut words = String::new();
        for tries in 0..=TRIES {
            lock.at = remote.refs(&[&lock.name])?.get(&lock.name).copied();
            if let Some(theirs) = lock.record_at(remote, lock.at)?
                && theirs.until_ms > clock::now_ms()
                && ![&earlier, &lock.record.run].contains(&&theirs.run)
            {
                bail!(busy("another driver is running this job", &theirs));
            } else if tries == TRIES {
                break;
            }
            let renewal = lock.renewal(remote.repo, true)?;
            match remote.push(&[(lock.name.clone(), renewal.commit)], false)? {
                Ok(()) => {
                    lock.accept(&renewal);
                    files::replace(&own_file, &lock.record.run)?;
                    return Ok(lock);
                }
                Err(refused) => words = refused,
            }
        }
        bail!(remote.refusal("push to", &words))
    }

    pub fn until_ms(&self) -> u64 {
        self.record.until_ms
    }

    /// A commit that extends the lock, or that gives it back unless the run `goes_on`.
    pub fn renewal(&self, repo: &Repo, goes_on: bool) -> Result<Renewal> {
        let mut subject = "Give the job back";
        let mut until_ms = 0;
        if goes_on {
            subject = "Lock the job";
            until_ms = clock::now_ms().saturating_add(clock::millis(self.lifetime));
        }
        let record = LockRecord {
            until_ms,
            ..self.record.clone()
        };
        let commit = write_record(repo, subject, &record, self.at.as_slice())?;
        Ok(Renewal { commit, until_ms })
    }

    pub fn accept(&mut self, pushed: &Renewal) {
        self.at = Some(pushed.commit);
        self.record.until_ms = pushed.until_ms;
    }

    /// Takes note of where the remote has the lock. The refusal is for one that is another's now.
    pub fn confirm(&mut self, remote: Remote, found: Option<Oid>) -> Result<Option<Refusal>> {
        let theirs = self.record_at(remote, found)?;
        if let Some(theirs) = theirs.filter(|theirs| theirs.run != self.record.run) {
            return Ok(Some(busy(LOST, &theirs)));
        }
        self.at = found;
        Ok(None)
    }

    fn record_at(&self, remote: Remote, commit: Option<Oid>) -> Result<Option<LockRecord>> {
        let Some(commit) = commit else {
            return Ok(None);
        };
        remote.obtain(&self.name, commit, Depth::New)?;
        read_record(remote, &self.name, commit).map(Some)
    }
}

fn busy(what: &str, theirs: &LockRecord) -> Refusal {
    let fix = match theirs.until_ms {
        0 => "run the job again".to_owned(),
        until => format!(
            "leave the job to it. If it has died, its lock runs out at {}",
            clock::moment(until)
        ),
    };
    let holder = text::one_line(&theirs.holder, 200);
    Refusal::new(Code::Busy, format!("{what}: {holder}"), fix)
}

/// Where a person can find this run.
fn holder() -> String {
    let github = ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"].map(env::var);
    if let [Ok(server), Ok(repository), Ok(run)] = github {
        return format!("{server}/{repository}/actions/runs/{run}");
    }
    env::var("CI_JOB_URL").unwrap_or_else(|_| {
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        format!("process {} on {host}", std::process::id())
    })
}
