//! The claim on the remote that keeps two triggers from working on one job.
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

/// In the job's state folder: the id of this clone's latest claim.
const OWN_FILE: &str = "claim-v1";
const TRIES: usize = 3;
const LOST: &str = "this run's claim ran out, and another driver took the job";

#[derive(Clone, Serialize, Deserialize)]
struct LockRecord {
    run: String,
    holder: String,
    /// Zero once it is given back.
    until_ms: u64,
}

pub struct Claim {
    pub name: String,
    pub lease: Duration,
    terms: LockRecord,
    at: Option<Oid>,
}

/// A claim that is yet to be pushed.
pub struct Renewal {
    pub commit: Oid,
    until_ms: u64,
}

impl Claim {
    /// Call it with the job's lock: that shows that this clone's earlier run is dead.
    pub fn take(remote: Remote, name: String, paths: &Paths, lease: Duration) -> Result<Self> {
        let own_file = paths.state.join(OWN_FILE);
        let earlier = std::fs::read_to_string(&own_file).unwrap_or_default();
        let terms = LockRecord {
            run: new_id(),
            holder: holder(),
            until_ms: 0,
        };
        let mut claim = Self {
            name,
            lease,
            terms,
            at: None,
        };
        let mut words = String::new();
        for tries in 0..=TRIES {
            claim.at = remote.refs(&[&claim.name])?.get(&claim.name).copied();
            if let Some(theirs) = claim.terms_at(remote, claim.at)?
                && theirs.until_ms > clock::now_ms()
                && ![&earlier, &claim.terms.run].contains(&&theirs.run)
            {
                bail!(busy("another driver is running this job", &theirs));
            } else if tries == TRIES {
                break;
            }
            let renewal = claim.renewal(remote.repo, true)?;
            match remote.push(&[(claim.name.clone(), renewal.commit)], false)? {
                Ok(()) => {
                    claim.accept(&renewal);
                    files::replace(&own_file, &claim.terms.run)?;
                    return Ok(claim);
                }
                Err(refused) => words = refused,
            }
        }
        bail!(remote.refusal("push to", &words))
    }

    pub fn until_ms(&self) -> u64 {
        self.terms.until_ms
    }

    /// The claim for another lease, or else its end.
    pub fn renewal(&self, repo: &Repo, goes_on: bool) -> Result<Renewal> {
        let (subject, until_ms) = if goes_on {
            (
                "Claim the job",
                clock::now_ms().saturating_add(clock::millis(self.lease)),
            )
        } else {
            ("Give the job back", 0)
        };
        let terms = LockRecord {
            until_ms,
            ..self.terms.clone()
        };
        let commit = write_record(repo, subject, &terms, self.at.as_slice())?;
        Ok(Renewal { commit, until_ms })
    }

    pub fn accept(&mut self, pushed: &Renewal) {
        (self.at, self.terms.until_ms) = (Some(pushed.commit), pushed.until_ms);
    }

    /// Takes note of where the remote has the claim. The refusal is for one that is another's now.
    pub fn confirm(&mut self, remote: Remote, found: Option<Oid>) -> Result<Option<Refusal>> {
        let theirs = self.terms_at(remote, found)?;
        if let Some(theirs) = theirs.filter(|theirs| theirs.run != self.terms.run) {
            return Ok(Some(busy(LOST, &theirs)));
        }
        self.at = found;
        Ok(None)
    }

    fn terms_at(&self, remote: Remote, commit: Option<Oid>) -> Result<Option<LockRecord>> {
        commit
            .map(|commit| {
                remote.obtain(&self.name, commit, Depth::New)?;
                read_record(remote, &self.name, commit)
            })
            .transpose()
    }
}

fn busy(what: &str, theirs: &LockRecord) -> Refusal {
    let fix = match theirs.until_ms {
        0 => "run the job again".to_owned(),
        until => format!(
            "leave the job to it. If it has died, its claim runs out at {}",
            clock::moment(until)
        ),
    };
    let holder = text::one_line(&theirs.holder, 200);
    Refusal::new(Code::Busy, format!("{what}: {holder}"), fix)
}

/// Where a person can find this run.
fn holder() -> String {
    let on_github = || {
        let [server, repository, run] =
            ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"].map(env::var);
        Some(format!(
            "{}/{}/actions/runs/{}",
            server.ok()?,
            repository.ok()?,
            run.ok()?
        ))
    };
    on_github()
        .or_else(|| env::var("CI_JOB_URL").ok())
        .unwrap_or_else(|| {
            let system = rustix::system::uname();
            let host = system.nodename().to_string_lossy();
            format!("process {} on {host}", std::process::id())
        })
}
