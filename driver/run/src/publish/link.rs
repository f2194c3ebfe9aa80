//! All that a run does with the remote. Each push renews the lock in the same atomic step, so a
//! run that has lost its lock can push nothing.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::id::new_id;
use base::text;
use job::Project;
use repo::git::{self, Depth, Oid, Remote};

use super::bookkeeping::{self, Bookkeeper, JobCommit, PushState};
use super::checkout::{self, Arrival, FIRST_DEPTH};
use super::kept::{self, Kept, Refs, STATE, UNPUSHED};
use super::lock::RemoteLock;

const TRIES: u32 = 5;
const PAUSE: Duration = Duration::from_millis(500);

pub struct CiRemote {
    project: Arc<Project>,
    remote: String,
    branch: String,
    pub lock: RemoteLock,
    kept: Kept,
    /// The remote's branch, as it was last seen.
    pub on_remote: Option<Oid>,
    /// The bookkeeping commits so far. Set on arrival.
    line: Option<PushedHistory>,
    /// Why the branch can be pushed no more. The work then goes to [`UNPUSHED`].
    stuck: Option<String>,
    /// Another run has the lock.
    lost: Option<Refusal>,
}

#[derive(Clone)]
struct PushedHistory {
    /// What the next bookkeeping commit must hold.
    head: Oid,
    bookkeeper: Bookkeeper,
}

impl PushedHistory {
    /// Moves on to the snapshot's tip, and gives a commit with its files that stays off the branch.
    /// `None` if the branch needs a bookkeeping commit anyway, to join the tip to what it has.
    fn advance(&mut self, project: &Project, snapshot: &JobCommit) -> Result<Option<Oid>> {
        match bookkeeping::push_state(&project.repo, self.head, snapshot.tip, &snapshot.own)? {
            PushState::Behind => self.head = snapshot.tip,
            PushState::Ahead => {}
            PushState::Beside(_) | PushState::Apart => return Ok(None),
        }
        self.bookkeeper
            .draft(project, self.head, snapshot)
            .map(Some)
    }
}

impl CiRemote {
    pub fn new(project: Arc<Project>, remote: String, branch: String, lock: RemoteLock) -> Self {
        Self {
            project,
            remote,
            branch,
            lock,
            kept: Kept::default(),
            on_remote: None,
            line: None,
            stuck: None,
            lost: None,
        }
    }

    pub fn remote(&self) -> Remote<'_> {
        Remote {
            repo: &self.project.repo,
            name: &self.remote,
        }
    }

    fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    fn list(&self) -> Result<Refs> {
        let all_of_job = self.project.reference("*");
        self.remote().refs(&[&self.branch_ref(), &all_of_job])
    }

    /// Takes the job up from where the remote has it, or from `trigger` if the branch is merged there.
    pub fn arrive(&mut self, trigger: Option<Oid>) -> Result<Arrival> {
        let project = Arc::clone(&self.project);
        let found = self.list()?;
        self.on_remote = found.get(&self.branch_ref()).copied();
        if let Some(head) = self.on_remote {
            self.remote()
                .obtain(&self.branch_ref(), head, FIRST_DEPTH)?;
        }
        self.kept = Kept::fetch(self.remote(), &project, &found)?;
        let head = self.with_state(self.with_unpushed()?)?;
        let merged = match head.zip(trigger) {
            Some((head, trigger)) => checkout::after_merge(self.remote(), &project, head, trigger)?,
            None => None,
        };
        let head = merged.or(head);
        let mut arrival = checkout::enter(self.remote(), &project, &self.branch, head)?;
        arrival.starts_anew |= merged.is_some();
        if !arrival.is_resumed {
            checkout::restore_refs(&project, &self.kept.refs)?;
        }
        let start = match head {
            Some(head) if arrival.is_resumed => head,
            _ => arrival.tip,
        };
        self.line = Some(PushedHistory {
            head: start,
            bookkeeper: Bookkeeper::new(start),
        });
        Ok(arrival)
    }

    /// The remote's branch, or the work on top of it that an earlier run could not push.
    fn with_unpushed(&self) -> Result<Option<Oid>> {
        let unpushed = self.kept.refs.get(UNPUSHED).copied();
        let repo = &self.project.repo;
        let (Some(unpushed), Some(head)) = (unpushed, self.on_remote) else {
            return Ok(unpushed.or(self.on_remote));
        };
        if repo.is_shallow() {
            self.remote().fetch(&self.branch_ref(), Depth::All)?;
        }
        match repo.merge_base(head, unpushed)? {
            Some(base) if base == unpushed => Ok(Some(head)),
            Some(base) if base == head => Ok(Some(unpushed)),
            _ => bail!(self.waiting(unpushed, "it has commits that the work lacks")),
        }
    }

    /// `head` with the job's files as a killed run last pushed them, unless that run was this clone's.
    fn with_state(&self, head: Option<Oid>) -> Result<Option<Oid>> {
        let project = &self.project;
        let state = self.kept.refs.get(STATE).copied();
        let (Some(state), Some(head)) = (state, head) else {
            return Ok(state.or(head));
        };
        if checkout::is_later_than(project, head) && checkout::has_ledger_of(project, state) {
            return Ok(Some(head));
        } else if project.repo.is_shallow() && project.repo.merge_base(state, head)?.is_none() {
            self.remote().fetch(&self.branch_ref(), Depth::All)?;
        }
        bookkeeping::with_state(project, head, state).map(Some)
    }

    /// Whether the remote lacks landings that this clone starts with.
    pub fn is_behind(&self, tip: Oid) -> Result<bool> {
        match self.on_remote {
            Some(head) => Ok(!self.project.repo.is_ancestor(tip, head)?),
            None => Ok([UNPUSHED, STATE]
                .iter()
                .any(|it| self.kept.refs.contains_key(*it))),
        }
    }

    pub fn trouble(&self) -> Option<Refusal> {
        let waiting = || Some(self.waiting(*self.kept.refs.get(UNPUSHED)?, self.stuck.as_ref()?));
        self.lost.clone().or_else(waiting)
    }

    fn waiting(&self, unpushed: Oid, why: &str) -> Refusal {
        let remote = &self.remote;
        let kept = self.project.reference(kept::NAME);
        let branch = text::shell_word(&self.branch);
        Refusal::needs_person(
            format!(
                "checked work waits as {} under {kept}, because {branch} on {remote} does not take it:\n{}",
                git::short(unpushed),
                text::indent(why)
            ),
            format!(
                "{}on {branch}, run `git fetch {remote} {kept} && git merge {unpushed} && git push`",
                Remote::fix_for(why)
                    .map(|fix| format!("{fix}. Or, "))
                    .unwrap_or_default()
            ),
        )
    }

    pub fn publish(&mut self, snapshot: &JobCommit) -> Result<()> {
        let project = Arc::clone(&self.project);
        let mut words = String::new();
        let mut refusals = 0;
        for tries in 1..=TRIES {
            let Some(mut line) = self.line.clone() else {
                return Ok(());
            };
            let mut state = None;
            if snapshot.is_interim && self.stuck.is_none() && self.lost.is_none() {
                state = line.advance(&project, snapshot)?;
            }
            if state.is_none() {
                line.head = line.bookkeeper.commit(&project, line.head, snapshot)?;
            }
            if self.lost.is_some() {
                return self.set_aside(line);
            }
            let mut refs = snapshot.refs.clone();
            refs.extend(
                state
                    .filter(|it| *it != line.head)
                    .map(|it| (STATE.to_owned(), it)),
            );
            let mut pushes = Vec::new();
            if self.stuck.is_some() {
                refs.insert(UNPUSHED.into(), line.head);
            } else if self.on_remote != Some(line.head) {
                pushes.push((self.branch_ref(), line.head));
            }
            let kept = self.kept.next(&project.repo, refs)?;
            let at = kept.as_ref().and_then(|kept| kept.at);
            pushes.extend(at.map(|at| (project.reference(kept::NAME), at)));
            checkout::note_push(&project, state.unwrap_or(line.head), snapshot)?;
            let Err(refused) = self.push(pushes, true)? else {
                if self.stuck.is_none() {
                    self.on_remote = Some(line.head);
                }
                self.kept = kept.unwrap_or_else(|| self.kept.clone());
                self.line = Some(line);
                return Ok(());
            };
            words = refused;
            match self.refresh(snapshot.tip, &snapshot.own) {
                Ok(true) => continue,
                // The remote answers and has not moved, so it refuses the push itself.
                Ok(false) if refusals > 0 => drop(self.stuck.get_or_insert(words.clone())),
                Ok(false) => refusals += 1,
                Err(_) => {}
            }
            std::thread::sleep(PAUSE * tries);
        }
        bail!(self.remote().refusal("push to", &words))
    }

    /// With the lock lost, what was paid for goes under a name that no other run has.
    fn set_aside(&mut self, line: PushedHistory) -> Result<()> {
        if self.line.as_ref().map(|last| last.head) != Some(line.head) {
            let name = self.project.reference(&format!("lost/{}", new_id()));
            let pushed = self.remote().push(&[(name.clone(), line.head)], true)?;
            if let (Ok(()), Some(lost)) = (pushed, &mut self.lost) {
                lost.reason += &format!("\nWhat this run had not pushed is under {name}");
            }
            self.line = Some(line);
        }
        Ok(())
    }

    fn push(&mut self, mut refs: Vec<(String, Oid)>, goes_on: bool) -> Result<Result<(), String>> {
        let has_work = !refs.is_empty();
        let renewal = self.lock.renewal(&self.project.repo, goes_on)?;
        refs.push((self.lock.name.clone(), renewal.commit));
        let pushed = self.remote().push(&refs, has_work)?;
        Ok(pushed.map(|()| self.lock.accept(&renewal)))
    }

    /// Renews the lock, or else gives it back.
    pub fn renew(&mut self, goes_on: bool) -> Result<()> {
        let mut words = String::new();
        for _ in 0..2 {
            if self.lost.is_some() {
                return Ok(());
            }
            let Err(refused) = self.push(Vec::new(), goes_on)? else {
                return Ok(());
            };
            words = refused;
            self.confirm(&self.list()?)?;
        }
        bail!(self.remote().refusal("push to", &words))
    }

    fn confirm(&mut self, found: &Refs) -> Result<()> {
        let remote = Remote {
            repo: &self.project.repo,
            name: &self.remote,
        };
        let at = found.get(&self.lock.name).copied();
        self.lost = self.lost.take().or(self.lock.confirm(remote, at)?);
        Ok(())
    }

    /// Looks at the remote again. True if something there is not as it was thought to be.
    fn refresh(&mut self, tip: Oid, own: &BTreeSet<PathBuf>) -> Result<bool> {
        let project = Arc::clone(&self.project);
        let found = self.list()?;
        self.confirm(&found)?;
        let head = found.get(&self.branch_ref()).copied();
        let repo = &project.repo;
        let kept_has_moved = found.get(&project.reference(kept::NAME)) != self.kept.at.as_ref();
        if self.lost.is_some() {
            return Ok(true);
        } else if kept_has_moved {
            // A push can go through although its answer is lost.
            self.kept = Kept::fetch(self.remote(), &project, &found)?;
        }
        if head == self.on_remote {
            return Ok(kept_has_moved);
        }
        if let Some(head) = head
            && self.stuck.is_none()
        {
            self.remote().obtain(&self.branch_ref(), head, Depth::New)?;
            let moved = format!("it was moved to {}", git::short(head));
            if !repo.is_ancestor(self.on_remote.unwrap_or(head), head)? {
                self.stuck = Some(format!("{moved}, which leaves pushed commits behind"));
            } else if let PushState::Apart = bookkeeping::push_state(repo, head, tip, own)? {
                self.stuck = Some(format!("{moved}, with which the work was not checked"));
            } else if let Some(line) = &mut self.line {
                line.head = head;
            }
        }
        self.on_remote = head;
        Ok(true)
    }

    /// If someone has pushed work, moves the local branch to it from `tip`.
    pub fn catch_up(&mut self, tip: Oid, own: &BTreeSet<PathBuf>) -> Result<()> {
        self.refresh(tip, own)?;
        let (Some(line), None, None) = (&self.line, &self.stuck, &self.lost) else {
            return Ok(());
        };
        let repo = &self.project.repo;
        let has_work = || {
            let changes = repo.objects.changes(tip, line.head)?;
            anyhow::Ok(changes.iter().any(|change| !own.contains(&change.path)))
        };
        if repo.is_ancestor(tip, line.head)? && has_work()? {
            checkout::move_branch(repo, &self.branch, tip, line.head)?;
        }
        Ok(())
    }

    /// Leaves the checkout on the branch. With `own`, that is at the last bookkeeping commit.
    pub fn leave(&self, own: Option<&BTreeSet<PathBuf>>) -> Result<()> {
        let (Some(line), repo) = (&self.line, &self.project.repo) else {
            return Ok(());
        };
        let tip = repo.resolve(&self.branch_ref())?.unwrap_or(line.head);
        let own = match own {
            Some(own) if repo.is_ancestor(tip, line.head)? => {
                checkout::move_branch(repo, &self.branch, tip, line.head)?;
                Some(own)
            }
            _ => None,
        };
        checkout::leave(repo, &self.branch, own.into_iter().flatten())
    }
}
