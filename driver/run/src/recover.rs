//! Opening a job's store, and finishing what a run that was killed left half done.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use base::checkout::Checkout;
use base::exit::Refusal;
use base::{crash, files, terminal};
use checkpoints::job::{Job, RepoState};
use checkpoints::journal::{Durability, Journal, Outcome, Session, Stage};
use executors::supervisor::Task;
use job::refs::HELD;
use job::{Paths, Project, account, permission, refs, rounds};
use repo::git::{Oid, Repo};
use scheduler::{Fate, GitFacts, RecordStage};
use work::session::RECORD_FILE;

use super::job_store::{DISPUTED, Edit, JobStore};
use super::land;
use super::lock::{self, Lock};
use super::rules::Rules;
use super::{OVERAGE, decisions, intents, readiness, records, rollback};
use crate::fleet::sent::{self, Sent};

/// The journal's fact that says which round of the job it is of.
pub(crate) const ROUND: &str = "round";

pub struct Recovered {
    pub job_store: JobStore,
    /// Edits since a session could have made them, which nobody has accepted.
    pub disputed: Vec<String>,
    /// The job has never run on this machine, or its journal was lost.
    pub is_new_here: bool,
}

/// Who opens the job. Any command but a run keeps the accepted settings, since it does not know the
/// run's `--config`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Run,
    OtherCommand,
}

/// Brings the ledger and the checkpoint up to the journal and git, and carries out people's waiting commands.
/// Sessions that may still be running are left open.
pub fn open(
    project: &Arc<Project>,
    paths: &Paths,
    _held: &Lock,
    caller: Caller,
) -> Result<Recovered> {
    let git_has_ended = lock::outwait_git(paths, &project.repo)?;
    refs::reserve(project, paths)?;
    if git_has_ended {
        project.repo.clear_ref_locks(&project.reference(""));
        project.repo.clear_ref_locks(&refs::pins(paths));
    }
    let journal = Arc::new(open_journal(paths)?);
    follow_round(project, paths, &journal)?;
    let is_afresh = align(project, paths, &journal)?;
    let mut job_store = JobStore::new(Arc::clone(project), Arc::clone(&journal), paths.clone())?;
    // The run that held the lock before us may have written since the job was loaded.
    job_store
        .reread()
        .map_err(|problems| Refusal::bad_input(problems, ""))?;
    job_store.restore_ledger()?;
    if !is_afresh {
        rollback::restore_checkpoint(project, &mut job_store)?;
    }
    let is_new_here = job_store.accepted == Rules::default();
    let mut unrecorded = journal.sessions()?;
    unrecorded.retain(|session| session.stage < Stage::Recorded);
    let was_unwatched = unrecorded.iter().any(|session| session.workspace.is_some())
        && journal.fact::<bool>(super::RESTING)?.is_none();
    let is_in_doubt = !is_new_here && (was_unwatched || journal.fact::<bool>(DISPUTED)?.is_some());
    let rules_now = |job_store: &JobStore| {
        let mut now = Rules::of(&job_store.latest, &project.settings_file.settings);
        if caller == Caller::OtherCommand && job_store.accepted.settings.is_some() {
            now.settings.clone_from(&job_store.accepted.settings);
        }
        now
    };
    if !is_in_doubt {
        job_store.accept(rules_now(&job_store))?;
    }
    replay(project, paths, &mut job_store, unrecorded, git_has_ended)?;
    if caller == Caller::Run {
        intents::close_unanswered(project, &mut job_store)?;
    }
    job_store.flush_or_refuse()?;
    job_store.record_reverts_since_last_run(project)?;
    apply_commands(&mut job_store)?;
    let disputed = job_store.accepted.changes(&rules_now(&job_store));
    if !disputed.is_empty() {
        journal.set_fact(DISPUTED, Some(&true))?;
    }
    Ok(Recovered {
        job_store,
        disputed,
        is_new_here,
    })
}

pub fn apply_commands(job_store: &mut JobStore) -> Result<()> {
    for command in job_store.journal.commands()? {
        job_store.apply_command(&command)?;
        job_store.flush_or_refuse()?;
        crash::point("after-obeying-order");
        job_store.journal.forget_first_commands(1)?;
    }
    Ok(())
}

fn open_journal(paths: &Paths) -> Result<Journal> {
    let path = paths.journal();
    match Journal::open(&path).and_then(|journal| journal.examine().map(|()| journal)) {
        Err(error) if error.is_damage() => {
            terminal::err(&format!(
                "warning: {error}; rebuilding it from the checkpoint, the ledger and git"
            ));
            fs::rename(&path, path.with_extension("damaged"))?;
            ["sqlite-wal", "sqlite-shm"]
                .iter()
                .try_for_each(|end| files::remove(&path.with_extension(end)))?;
            Ok(Journal::open(&path)?)
        }
        opened => Ok(opened?),
    }
}

/// Empties a journal that is of an earlier round than the job file and the ledger.
fn follow_round(project: &Project, paths: &Paths, journal: &Journal) -> Result<()> {
    let number = rounds::number(&project.job);
    if journal.fact::<u32>(ROUND)?.unwrap_or(1) >= number {
        return Ok(());
    }
    let ours: HashSet<String> = journal.sessions()?.into_iter().map(|it| it.id).collect();
    let counted = account::ledger_sessions(&project.file)?;
    if !counted.iter().any(|session| ours.contains(&session.id)) {
        files::remove(&paths.state.join("run-state"))?;
        journal.clear(OVERAGE)?;
    }
    Ok(journal.set_fact(ROUND, Some(&number))?)
}

/// Gives the journal the sessions that only the ledger or a task's folder has. True if the job was
/// started afresh, which has the journal forget the earlier round.
fn align(project: &Project, paths: &Paths, journal: &Journal) -> Result<bool> {
    let mut ledger = account::ledger_sessions(&project.file)?;
    ledger.retain(|session| !session.id.is_empty());
    let in_ledger: HashSet<&String> = ledger.iter().map(|session| &session.id).collect();
    let ours = journal.sessions()?;
    let gone: Vec<&Session> = ours
        .iter()
        .filter(|session| session.stage == Stage::Recorded && !in_ledger.contains(&session.id))
        .collect();
    let is_afresh = !gone.is_empty()
        && (account::job_of(journal)?.is_some_and(|id| id != project.job.id)
            || (ledger.is_empty() && rollback::is_undone(project, journal, &gone)?));
    if is_afresh {
        journal.forget(gone.iter().map(|session| session.id.as_str()))?;
        journal.forget_checks()?;
        permission::revoke_all(journal)?;
        decisions::forget_all(journal)?;
        if ledger.is_empty() {
            files::remove(&paths.state.join("run-state"))?;
        }
    }
    let mut known: HashSet<String> = ours.into_iter().map(|session| session.id).collect();
    let tasks = fs::read_dir(paths.tasks()).into_iter().flatten().flatten();
    let mut missing: Vec<Session> = tasks
        .filter_map(|task| {
            serde_json::from_slice(&fs::read(task.path().join(RECORD_FILE)).ok()?).ok()
        })
        .collect();
    missing.extend(ledger);
    missing.retain(|session| known.insert(session.id.clone()));
    missing.sort_by_key(|session| session.started_ms);
    journal.save(&missing, Durability::Lazy)?;
    Ok(is_afresh)
}

/// Gathers what git and the tasks' folders say of `sessions`, and has the scheduler judge them.
fn fates(project: &Project, paths: &Paths, job: &Job, sessions: &[Session]) -> Result<Vec<Fate>> {
    let repo = &project.repo;
    let mut tips = Vec::from_iter(repo.resolve(&project.reference(HELD))?);
    if let Some(state) = &job.state.repo {
        tips.extend(repo.resolve(&format!("refs/heads/{}", state.branch))?);
    }
    let ids = readiness::unit_ids(job);
    let mut facts = GitFacts::default();
    let mut all = Vec::new();
    for session in sessions {
        let mut record = records::of(session, ids.get(session.unit.as_str()).copied());
        let folder = paths.task(&session.id);
        if session.stage == Stage::Started
            && Sent::read(&folder).is_none()
            && !Task::adopt(folder).has_begun()
        {
            record.stage = match session.worker {
                Some(_) => RecordStage::GivenUp,
                None => RecordStage::Unlaunched,
            };
        }
        if session.stage < Stage::Closed {
            if let Some(work) = record.work
                && repo.objects.has_commit(work)
            {
                facts.present.insert(work);
            }
            if let Some(landing) = record.landing {
                for tip in &tips {
                    if repo.is_ancestor(landing, *tip)? {
                        facts.landed.insert(landing);
                    }
                }
            }
        }
        all.push(record);
    }
    let units = readiness::outline(job, readiness::state_by_status);
    Ok(scheduler::recover(&units, &all, &facts))
}

fn close_as_landed(
    project: &Project,
    job_store: &mut JobStore,
    session: &mut Session,
) -> Result<()> {
    land::bring_notes_back(&project.repo, session)?;
    session.outcome = Outcome::Landed;
    job_store.close(session)
}

/// Ends the session if it still runs, and notes what it has cost.
async fn end_session(paths: &Paths, session: &mut Session) -> Result<()> {
    if session.stage != Stage::Started {
        return Ok(());
    }
    let folder = paths.task(&session.id);
    if let Some(sent) = Sent::read(&folder) {
        sent::recall(std::slice::from_ref(&sent)).await?;
        let progress = sent.progress();
        session.usage = progress.usage;
        session.duration_ms = progress.elapsed_ms;
        return Ok(());
    }
    let mut task = Task::adopt(folder);
    task.stop();
    let ended = task.finish().await.ok();
    let progress = task.progress();
    session.duration_ms = ended
        .as_ref()
        .map_or(progress.elapsed_ms, |it| it.duration_ms);
    session.usage = ended
        .and_then(|it| it.report)
        .map_or(progress.usage, |it| it.usage);
    Ok(())
}

/// Finishes what the last run had decided: its verdicts, and the landings that reached the branch.
fn replay(
    project: &Project,
    paths: &Paths,
    job_store: &mut JobStore,
    unrecorded: Vec<Session>,
    git_has_ended: bool,
) -> Result<()> {
    let mut state = job_store.latest.state.repo.clone();
    let fates = fates(project, paths, &job_store.latest, &unrecorded)?;
    for (mut session, fate) in unrecorded.into_iter().zip(fates) {
        if let Some(state) = &mut state {
            mend_landing(&project.repo, state, &session, fate, git_has_ended)?;
        }
        match fate {
            Fate::Settled => job_store.follow_up(&session)?,
            Fate::Landed => close_as_landed(project, job_store, &mut session)?,
            // Only a run deals with the others, in `open_sessions`.
            _ => {}
        }
    }
    if let Some(state) = state {
        job_store.note(Edit::Repo(state));
    }
    Ok(())
}

/// Clears up after the session's landing if a kill cut it short, and moves the head in `state` up
/// to it if it reached the branch.
fn mend_landing(
    repo: &Repo,
    state: &mut RepoState,
    session: &Session,
    fate: Fate,
    git_has_ended: bool,
) -> Result<()> {
    let Some(landing) = &session.landing else {
        return Ok(());
    };
    let commit = landing.commit;
    let reaches = |tip: Option<Oid>| tip.map_or(Ok(false), |tip| repo.is_ancestor(commit, tip));
    let tip = repo.resolve(&format!("refs/heads/{}", state.branch))?;
    let is_on_branch = reaches(tip)?;
    if git_has_ended && session.stage < Stage::Closed {
        let began = UNIX_EPOCH + Duration::from_millis(landing.at_ms);
        repo.clear_landing_locks(&state.branch, began);
        if !is_on_branch && session.checkout == Checkout::Pooled {
            repo.undo_half_landing(&state.branch, commit, began)?;
        }
    }
    if fate == Fate::Landed
        && session.checkout == Checkout::InPlace
        && tip == Some(commit)
        && repo.current_branch()?.as_ref() == Some(&state.branch)
    {
        let reset = repo.git().args(["read-tree", "--reset"]);
        reset.ids([commit]).output()?;
    }
    let has_landed = fate == Fate::Landed || session.outcome == Outcome::Landed;
    if has_landed && is_on_branch && !reaches(state.head_sha.parse().ok())? {
        state.head_sha = commit.to_string();
    }
    Ok(())
}

/// The sessions that this run must see through. An open one that nothing can come of any
/// more is closed, and every task that is no session's is ended.
pub async fn open_sessions(
    project: &Project,
    paths: &Paths,
    job_store: &mut JobStore,
) -> Result<Vec<Session>> {
    let all = job_store.journal.sessions()?;
    let fates = fates(project, paths, &job_store.latest, &all)?;
    let mut open = Vec::new();
    for (mut session, fate) in all.into_iter().zip(fates) {
        match fate {
            Fate::Settled => {}
            Fate::Resume => open.push(session),
            Fate::Landed => close_as_landed(project, job_store, &mut session)?,
            Fate::Forget => job_store.journal.forget([session.id.as_str()])?,
            Fate::WriteOff => job_store.close(&mut session)?,
            Fate::Abandon => {
                end_session(paths, &mut session).await?;
                session.outcome = Outcome::Dropped;
                job_store.close(&mut session)?;
            }
            Fate::CutOff => {
                intents::cut_off(&mut session);
                job_store.close(&mut session)?;
            }
        }
    }
    let kept: HashSet<_> = open.iter().map(|it| paths.task(&it.id)).collect();
    for folder in paths.task_folders() {
        if kept.contains(&folder) {
            continue;
        }
        let mut task = Task::adopt(folder.clone());
        task.stop();
        let _ = task.finish().await;
        files::remove(&folder)?;
    }
    Ok(open)
}
