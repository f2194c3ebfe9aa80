//! Landing: the intent goes to the journal, and then one move of a ref commits it.

use std::path::PathBuf;

use anyhow::Result;
use base::checkout::Checkout;
use base::exit::Refusal;
use base::{clock, crash, files, text};
use checkpoints::journal::{Durability, Landing, Session};
use checkpoints::name::safe_name;
use job::Project;
use job::refs::HELD;
use repo::git::{CommitRange, Moved, Oid, Repo};
use repo::workspace::job_files;
use work::session::RECORD_FILE;
use work::{RunContext, kept};

#[derive(Clone, Debug)]
pub struct LandingBranch {
    pub branch: String,
    /// Where the branch itself is, as far as the checkpoint goes.
    pub head: Oid,
    /// Why the branch is not being moved, while work lands under [`HELD`].
    pub held: Option<String>,
}

pub enum Landed {
    Yes {
        sessions: Vec<Session>,
        target: LandingBranch,
        clashes: Vec<PathBuf>,
    },
    Elsewhere(Oid),
}

/// Each session comes with the commit on which it was proven, in order.
pub fn land(
    cx: &RunContext,
    mut target: LandingBranch,
    from: Oid,
    proven: Vec<(Session, Oid)>,
    gate_red: bool,
) -> Result<Landed> {
    let repo = &cx.project.repo;
    let mut to = from;
    let mut sessions = Vec::new();
    for (session, commit) in proven {
        let commits = repo
            .line_of(CommitRange {
                base: to,
                head: commit,
            })?
            // A sync is one merge commit.
            .unwrap_or_else(|| vec![commit]);
        let landing = Landing {
            onto: to,
            commit,
            commits,
            gate_red,
            at_ms: clock::now_ms(),
        };
        sessions.push(Session {
            landing: Some(landing),
            ..session
        });
        to = commit;
    }
    // If the ref need not move, recovery takes the intent for the landing. So the branch is checked
    // before that is written.
    if to == from
        && target.held.is_none()
        && let Moved::Elsewhere(tip) = repo.advance(&target.branch, from, to)?
    {
        return Ok(Landed::Elsewhere(tip));
    }
    crash::point("before-intent");
    cx.journal.save(&sessions, Durability::Synced)?;
    for session in &sessions {
        // The task folder's record gets the intent too. A journal that is rebuilt from it would
        // otherwise take the landing for forged.
        let copy = cx.paths.task(&session.id).join(RECORD_FILE);
        if copy.exists() {
            files::replace(&copy, serde_json::to_vec(session)?)?;
        }
    }
    crash::point("after-intent");
    if to != from && target.held.is_none() {
        if cx.checkout == Checkout::InPlace {
            repo.reseat_branch(&target.branch, from, to)?
        } else {
            match repo.advance(&target.branch, from, to)? {
                Moved::Yes => {}
                Moved::Elsewhere(tip) => return Ok(Landed::Elsewhere(tip)),
                Moved::InTheWay(why) => target.held = Some(why),
            }
        }
    }
    match target.held {
        Some(_) => repo.set_refs([(cx.project.reference(HELD), Some(to))])?,
        None => target.head = to,
    }
    crash::point("after-ref");
    let clashes = sessions
        .iter()
        .map(|session| bring_notes_back(repo, session))
        .collect::<Result<Vec<_>>>()?
        .concat();
    Ok(Landed::Yes {
        sessions,
        target,
        clashes,
    })
}

/// Gives the files that were written beside a version of the user's.
pub fn bring_notes_back(repo: &Repo, session: &Session) -> Result<Vec<PathBuf>> {
    job_files::bring_back(
        repo,
        &kept::notes_of(repo, session.work.as_ref())?,
        &safe_name(&session.unit),
    )
}

impl LandingBranch {
    /// Brings held work to the branch if that is possible now. Gives the commit to build on.
    pub fn reconcile(&mut self, project: &Project) -> Result<Oid> {
        let repo = &project.repo;
        let name = project.reference(HELD);
        let Some(held) = repo.resolve(&name)? else {
            return Ok(self.head);
        };
        let at = repo
            .resolve(&format!("refs/heads/{}", self.branch))?
            .unwrap_or(self.head);
        let moved = match repo.merge_base(at, held)? {
            Some(base) if base == held => Moved::Yes,
            Some(base) if base == at => repo.advance(&self.branch, at, held)?,
            _ => Moved::Elsewhere(at),
        };
        self.held = match moved {
            Moved::Yes => None,
            Moved::InTheWay(why) => Some(why),
            Moved::Elsewhere(_) => Some("it has commits that the work lacks".into()),
        };
        if self.held.is_some() {
            return Ok(held);
        }
        repo.set_refs([(name, None)])?;
        if repo.is_ancestor(self.head, held)? {
            self.head = held;
        }
        Ok(self.head)
    }

    pub fn refusal(&self, project: &Project) -> Option<Refusal> {
        let why = self.held.as_ref()?;
        let name = project.reference(HELD);
        let branch = &self.branch;
        Some(Refusal::needs_person(
            format!(
                "checked work waits under {name}, because {branch} cannot be moved to it:\n{}",
                text::indent(why)
            ),
            format!(
                "commit or stash your changes; then, on {branch}, run `git merge {name}`, and the job again to recheck it"
            ),
        ))
    }
}
