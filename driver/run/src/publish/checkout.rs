//! Making a fresh, shallow or detached clone fit to work in, and leaving it on the branch.

use std::env;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::text;
use checkpoints::decision::Action;
use checkpoints::job::Unit;
use job::{Project, account, base_branch, remarks};
use repo::git::{self, Depth, Oid, Remote, Repo};
use repo::workspace::job_files;
use work::job_folder::JOB_FILES;

use super::bookkeeping::JobCommit;
use super::kept::{self, Refs};

pub const FIRST_DEPTH: Depth = Depth::Commits(50);
/// The job's local ref to the last bookkeeping commit that this clone set out to push.
const PUSHED: &str = "pushed";

pub struct Arrival {
    pub tip: Oid,
    /// This clone's own run was cut short, and its files are later than the remote's.
    pub is_resumed: bool,
    /// The branch goes on from the commit that the clone was made for: it is new, or was merged there.
    pub starts_anew: bool,
}

/// The branch that the settings or the job name, else the one that the clone was made for.
pub fn branch(project: &Project) -> Result<String> {
    let repo = &project.repo;
    let in_job = project.job.state.repo.as_ref().map(|state| &state.branch);
    let named = project.settings.branch.as_ref().or(in_job).cloned();
    let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let of_service = || {
        set("GITHUB_HEAD_REF")
            .or_else(|| Some(set("GITHUB_REF")?.strip_prefix("refs/heads/")?.to_owned()))
            .or_else(|| set("CI_COMMIT_BRANCH"))
            .or_else(|| set("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME"))
    };
    if let Some(branch) = named.or(repo.current_branch()?).or_else(of_service) {
        return Ok(branch);
    }
    let head = repo.resolve("HEAD")?;
    let all = repo.refs_under("refs/remotes/")?;
    let at_head = all.iter().filter(|(_, commit)| Some(*commit) == head);
    let names = at_head.filter_map(|(name, _)| name.splitn(4, '/').nth(3));
    match names.filter(|name| *name != "HEAD").collect::<Vec<_>>()[..] {
        [only] => Ok(only.to_owned()),
        _ => bail!(Refusal::bad_input(
            "no branch is checked out, and the job names none",
            "name one with --branch"
        )),
    }
}

pub fn remote(project: &Project, branch: &str) -> Result<String> {
    let job = project.file.source_path();
    if project
        .relative(job)
        .is_none_or(|it| it.starts_with(".git"))
    {
        let job = job.display();
        let reason = format!("--ci commits the job file, but {job} is not in the checkout");
        bail!(Refusal::bad_input(reason, "move it there"));
    }
    let Some(remote) = project.repo.remote_for(Some(branch))? else {
        bail!(Refusal::bad_input(
            "--ci pushes, but this repository has no remote to push to",
            "run `git remote add origin URL`, or leave --ci out"
        ))
    };
    Ok(remote)
}

/// Brings the local branch and the checkout to the job's latest state, `head`.
///
/// The checkout is left detached: the run writes the job's files in it, and they would be in the
/// way of a move of the branch to someone's pushed commit.
pub fn enter(
    remote: Remote,
    project: &Project,
    branch: &str,
    head: Option<Oid>,
) -> Result<Arrival> {
    let repo = remote.repo;
    let name = format!("refs/heads/{branch}");
    let local = repo.resolve(&name)?;
    let is_resumed = local.is_some() && head.is_some_and(|head| is_later_than(project, head));
    let tip = match (local, head) {
        (Some(local), None) => local,
        (Some(local), Some(head)) if is_resumed || repo.is_ancestor(head, local)? => local,
        (Some(local), Some(head)) if !reaches(remote, head, &[local.to_string()])? => {
            bail!(Refusal::needs_person(
                format!(
                    "{branch} is at {} here and at {} on {}, and each has commits that the other lacks",
                    git::short(local),
                    git::short(head),
                    remote.name
                ),
                "merge them, or run the job in a fresh clone"
            ))
        }
        (_, Some(head)) => head,
        (None, None) => git::oid(&repo.git().args(["rev-parse", "HEAD"]).bytes()?)?,
    };
    let switched = repo
        .git()
        .args(["checkout", "--quiet", "--detach", "--no-overwrite-ignore"])
        .arg(if is_resumed {
            "HEAD".into()
        } else {
            tip.to_string()
        })
        .output()?;
    if !switched.success {
        bail!(Refusal::needs_person(
            format!(
                "the job goes on from {branch} on {}, which cannot be checked out:\n{}",
                remote.name,
                text::indent(&switched.stderr)
            ),
            format!("make such changes on {branch}, and push them")
        ));
    }
    match local {
        None => repo.create_branch(branch, tip)?,
        Some(local) => move_branch(repo, branch, local, tip)?,
    }
    Ok(Arrival {
        tip,
        is_resumed,
        starts_anew: local.is_none() && head.is_none(),
    })
}

/// Where the branch goes on from `head`, if it has been merged into the commit `trigger`.
pub fn after_merge(
    remote: Remote,
    project: &Project,
    head: Oid,
    trigger: Oid,
) -> Result<Option<Oid>> {
    let repo = remote.repo;
    // Only a merge gives both the same ledger. To be sure of it takes all the history.
    let ledger = project
        .relative(project.file.ledger().path())
        .unwrap_or_default();
    let ours = repo.objects.entry(head, &ledger)?;
    if ours.is_none()
        || ours != repo.objects.entry(trigger, &ledger)?
        || repo.is_ancestor(trigger, head)?
    {
        return Ok(None);
    } else if repo.is_shallow() {
        remote.fetch(&head.to_string(), Depth::All)?;
    }
    base_branch::after_merge(repo, head, trigger)
}

/// Call it before the push, which may go through although the run is killed.
pub fn note_push(project: &Project, head: Oid, snapshot: &JobCommit) -> Result<()> {
    let repo = &project.repo;
    for (path, entry) in &snapshot.files {
        // The commit holds someone's pushed edit. A run that resumed from the checkout would undo it.
        if repo.objects.entry(head, path)? != Some(*entry) {
            return Ok(());
        }
    }
    repo.set_refs([(project.reference(PUSHED), Some(head))])
}

/// Whether this clone has got as far as `head` itself, and still has the files that it had then.
pub fn is_later_than(project: &Project, head: Oid) -> bool {
    let repo = &project.repo;
    let own = repo.resolve(&project.reference(PUSHED)).ok().flatten();
    own.is_some_and(|own| repo.is_ancestor(head, own).unwrap_or(false))
        && has_ledger_of(project, head)
}

/// Whether the checkout's ledger has all that the one in `commit` has.
pub fn has_ledger_of(project: &Project, commit: Oid) -> bool {
    let repo = &project.repo;
    let ledger = project.file.ledger().path();
    let pushed = || {
        let entry = repo
            .objects
            .entry(commit, &project.relative(ledger)?)
            .ok()?;
        repo.objects.blob(entry?.id).ok()
    };
    let ours = std::fs::read(ledger).unwrap_or_default();
    ours.starts_with(&pushed().unwrap_or_default())
}

pub fn move_branch(repo: &Repo, branch: &str, from: Oid, to: Oid) -> Result<()> {
    match repo.advance(branch, from, to)? {
        git::Moved::InTheWay(why) => bail!(Refusal::needs_person(
            format!("{branch} cannot be moved:\n{}", text::indent(&why)),
            "run the job in a fresh clone"
        )),
        _ => Ok(()),
    }
}

/// Takes the work that other clones have kept.
pub fn restore_refs(project: &Project, refs: &Refs) -> Result<()> {
    let repo = &project.repo;
    // A clone that has run the job before has older untracked job files, not missing ones.
    if let Some(old) = repo.resolve(&project.reference(JOB_FILES))?
        && let Some(new) = refs.get(JOB_FILES)
    {
        let job = project.relative(project.file.source_path());
        let top = job.iter().flatten().next().unwrap_or_default();
        let mut changes = repo.objects.changes(old, *new)?;
        changes.retain(|it| it.path.starts_with(top) && base::files::stays_inside(&it.path));
        job_files::bring_back(repo, &changes, "pushed")?;
    }
    let refs = refs.iter().filter(|(name, _)| kept::travels(name));
    repo.set_refs(refs.map(|(name, commit)| (project.reference(name), Some(*commit))))
}

/// Gives a shallow clone the history back to where the job began, and no more than it must.
pub fn deepen_for(remote: Remote, project: &Project, arrival: &Arrival) -> Result<()> {
    let open = project
        .job
        .units
        .iter()
        .filter(|it| !it.status.is_terminal());
    for decision in open.filter_map(Unit::merge) {
        // If these cannot be fetched, the unit says what it lacks.
        if remote.repo.is_shallow() {
            let _ = remote.fetch(&arrival.tip.to_string(), Depth::All);
        }
        if let Action::Sync { commit, .. } = decision.action {
            let _ = remote.obtain(&commit.to_string(), commit, Depth::All);
        }
    }
    if !remote.repo.is_shallow() {
        return Ok(());
    } else if let Some(end) = remarks::finished_at(&project.job) {
        let _ = reaches(remote, arrival.tip, &[end.to_owned()]);
        // Any other commit since may be a revert, which is known by the work that it undoes.
        let own = project.own_files(&project.job.units);
        let since = end
            .parse::<Oid>()
            .and_then(|end| remote.repo.objects.changes(end, arrival.tip));
        if since
            .unwrap_or_default()
            .iter()
            .all(|it| own.contains(&it.path))
        {
            return Ok(());
        }
    }
    let sessions = account::ledger_sessions(&project.file)?;
    let first = sessions.iter().find_map(|session| {
        let worked_on = session.work.as_ref().map(|work| &work.base);
        worked_on.or(session.landing.as_ref().map(|landing| &landing.onto))
    });
    let recorded = project.job.state.repo.as_ref().map(|state| &state.head_sha);
    let needed: Vec<String> = first
        .map(Oid::to_string)
        .into_iter()
        .chain(recorded.cloned())
        .collect();
    // If these commits cannot be fetched, the staleness guard reports that later.
    let _ = reaches(remote, arrival.tip, &needed);
    Ok(())
}

/// Whether all of `commits` lead to `tip`, in as much history as it takes to tell.
fn reaches(remote: Remote, tip: Oid, commits: &[String]) -> Result<bool> {
    let repo = remote.repo;
    let mut deeper = [FIRST_DEPTH, Depth::Commits(1000), Depth::All].into_iter();
    for commit in commits {
        while !repo
            .resolve(commit)?
            .map_or(Ok(false), |commit| repo.is_ancestor(commit, tip))?
        {
            if !repo.is_shallow() {
                return Ok(false);
            }
            let Some(depth) = deeper.next() else {
                return Ok(false);
            };
            remote.fetch(&tip.to_string(), depth)?;
        }
    }
    Ok(true)
}

/// Puts the checkout on the branch, with `files` as the branch has them.
pub fn leave<'a>(
    repo: &Repo,
    branch: &str,
    files: impl IntoIterator<Item = &'a std::path::PathBuf>,
) -> Result<()> {
    let name = format!("refs/heads/{branch}");
    let mut tracked = Vec::new();
    let Some(tip) = repo.resolve(&name)? else {
        return Ok(());
    };
    for path in files {
        if repo.objects.entry(tip, path)?.is_some() {
            tracked.push(path.clone());
        }
    }
    if !tracked.is_empty() {
        repo.git()
            .args(["--literal-pathspecs", "checkout", "--quiet", &name])
            .args(["--pathspec-from-file=-", "--pathspec-file-nul"])
            .input(base::files::listing(&tracked))
            .bytes()?;
    }
    let switch = ["switch", "--quiet", "--no-overwrite-ignore", "--", branch];
    repo.git().args(switch).bytes().map(drop)
}
