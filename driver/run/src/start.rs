//! Between the lock and the first session: all that may keep a run from starting.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::exit::Refusal;
use base::{clock, text};
use checkpoints::job::{Job, Status, Unit};
use checkpoints::journal::{FailureKind, Outcome, Purpose, Session, Stage};
use job::overview::{self, Overview};
use job::rewritten::{self, CommitFate};
use job::staleness::{self, BranchState};
use job::{Paths, Project, account, checks, remarks};
use repo::git::{self, Oid};
use work::check::{self, CheckTarget};
use work::{Context, job_folder, prove};

use super::display::Display;
use super::ending::{self, Stop};
use super::job_store::{Edit, JobStore};
use super::land::Target;
use super::recover::{self, Recovered};
use super::system::Signals;
use super::{Options, claims, preflight, rules};

pub enum Begun {
    Ready(Box<Ready>),
    /// There is nothing to run.
    Over(Stop),
}

pub struct Ready {
    pub cx: Arc<Context>,
    pub display: Display,
    pub target: Target,
    pub tip: Oid,
    pub gate_binds: bool,
    pub dirty: bool,
    pub began_ms: u64,
    /// All that the job has had, oldest first.
    pub sessions: Vec<Session>,
    /// By unit.
    pub open: HashMap<String, Session>,
    pub occupant: Option<String>,
    /// Set under `--ci`.
    pub publisher: Option<Arc<super::ci::Publisher>>,
}

/// `was_merged` says that the remote has no branch for the job, so that a finished one came with
/// another branch, perhaps squashed.
pub async fn begin(
    project: &Arc<Project>,
    paths: &Paths,
    recovered: &mut Recovered,
    options: &Options,
    signals: &Signals,
    was_merged: bool,
) -> Result<Begun> {
    let began_ms = clock::now_ms();
    let display = Display::new(options.json);
    let job_store = &mut recovered.job_store;
    if !recovered.disputed.is_empty() && !options.accept_job {
        bail!(ending::disputed(&recovered.disputed, options));
    }
    job_store.accept(rules::Rules::of(
        &job_store.latest,
        &project.settings_file.settings,
    ))?;
    let job = Arc::clone(&job_store.latest);
    let job_wide = overview::questions(&job)
        .into_iter()
        .filter(|(unit, _)| unit.is_none());
    let job_wide: Vec<Refusal> = job_wide
        .map(|(_, text)| ending::question(project, &job, None, text))
        .collect();
    if !job_wide.is_empty() {
        return Ok(Begun::Over(Stop::because(job_wide, options)));
    }
    let sessions = account::sessions(&project.file, Some(&job_store.journal))?;
    if let Some(commit) = remarks::finished_at(&job)
        && (was_merged || !rewritten::has_lost_its_end(&project.repo, &job))
    {
        let proofs = Overview::new(&job, &sessions).proofs();
        let words = format!(
            "the job was finished at {commit:.7}, with {proofs}. Add a unit to go on with it."
        );
        return Ok(Begun::Over(Stop::done(words, None)));
    }

    let beginning = job.state.repo.as_ref().map(|state| state.head_sha.clone());
    let branch_state = branch_state(project, &job, &sessions, options)?;
    let occupant = occupant(project, &job, &sessions, &branch_state, options)?;
    if !options.hand_ins_only {
        let units: Vec<&Unit> = job.units.iter().collect();
        preflight::refuse_all(preflight::missing_parts(project, &units).await?)?;
    }
    if !branch_state.dirty.is_empty() && !options.in_place {
        display.warn(&unseen_changes(&branch_state));
    }
    for (unit, commits) in &branch_state.recovered {
        display.note(&format!("{unit} has landed already, as git shows"));
        job_store.note(Edit::Status {
            unit: unit.clone(),
            status: Status::Done,
            commits: commits.clone(),
        });
    }
    follow_rewrite(job_store, &branch_state, &display);
    reopen_answered(job_store, &job, &sessions);
    if recovered.is_new_here {
        job_folder::restore_carried(project)?;
    }
    let mut target = Target {
        branch: branch_state.branch.clone(),
        head: branch_state.tip,
        held: None,
    };
    let tip = if branch_state.exists {
        target.reconcile(project)?
    } else {
        branch_state.tip
    };
    if let Some(refusal) = target.refusal(project).filter(|_| options.in_place) {
        bail!(refusal);
    }
    let mut cx = work::WorkContext::new(
        Arc::clone(project),
        paths.clone(),
        &target.branch,
        options.checkout(),
    )?;
    let source = project.file.source_path();
    paths.label(
        &project
            .relative(source)
            .unwrap_or_else(|| job::locate::absolute(source)),
    )?;
    job_store.flush_or_refuse()?;
    if cx.project.settings.has_fleet() {
        cx.fleet = Some(crate::fleet::backend()?.open(&cx, tip).await?);
    }
    let cx = Context::new(cx, Arc::clone(&job_store.journal));
    let open = recover::open_sessions(project, paths, job_store).await?;
    if open
        .values()
        .any(|session| session.checkout != options.checkout() && session.workspace.is_some())
    {
        let how = if options.in_place { "without" } else { "with" };
        bail!(Refusal::needs_person(
            format!("a session is left from a run {how} --in-place"),
            format!("resume the job {how} that flag")
        ));
    }
    let job = Arc::clone(&job_store.latest);
    for (place, sandbox) in preflight::sandboxes(project, &job.units.iter().collect::<Vec<_>>())
        .iter()
        .enumerate()
    {
        if place == 0 {
            cx.remove_containers(|task| open.values().any(|session| session.id == task))
                .await?;
        }
        tokio::select! {
            image = cx.image(sandbox) => drop(image?),
            () = signals.stop.cancelled() => signals.stop.check()?,
        }
    }
    if !options.hand_ins_only {
        claims::judge(&cx, job_store, beginning, tip, &display, &signals.stop).await?;
    }
    let job = Arc::clone(&job_store.latest);
    let sessions = account::sessions(&project.file, Some(&job_store.journal))?;
    // In place, the checkout is not the tip while a unit's work lies in it. And what was handed
    // in may be part of the tip.
    let gate_binds = if occupant.is_some() || options.hand_ins_only {
        !was_left_red(&sessions) && !options.allow_red_gate
    } else {
        gate_binds(&cx, &job, &sessions, tip, options, &signals.stop).await?
    };
    signals.stop.check()?;
    if !branch_state.exists {
        project.repo.create_branch(&target.branch, tip)?;
    }
    job_store.note(Edit::Repo(checkpoints::job::RepoState {
        head_sha: target.head.to_string(),
        ..branch_state.state()
    }));
    job_store.flush_or_refuse()?;
    let dirty = !branch_state.dirty.is_empty();
    Ok(Begun::Ready(Box::new(Ready {
        cx: Arc::new(cx),
        display,
        target,
        tip,
        gate_binds,
        dirty,
        began_ms,
        sessions,
        open,
        occupant,
        publisher: None,
    })))
}

/// Brings the record in line with a branch whose history was rewritten.
fn follow_rewrite(job_store: &mut JobStore, branch_state: &BranchState, display: &Display) {
    if remarks::finished_at(&job_store.latest).is_some() || !branch_state.displaced.is_empty() {
        job_store.note(Edit::Unfinished);
    }
    for (unit, fate) in &branch_state.displaced {
        let id = &unit.id;
        let (status, commits) = match fate {
            CommitFate::Moved(commits) => {
                let last = commits.last().map_or("", String::as_str);
                display.note(&format!(
                    "{id} is at {last:.7} now, and will be checked again"
                ));
                (Status::Done, commits.clone())
            }
            CommitFate::Gone if unit.irreversible.is_some() => {
                display.warn(&format!("the commits of {id} are gone. It is irreversible, so only `driver retry` runs it again"));
                (Status::Blocked, Vec::new())
            }
            CommitFate::Gone => {
                display.warn(&format!(
                    "the work of {id} is gone from the branch: it is open again"
                ));
                (Status::Todo, Vec::new())
            }
        };
        job_store.note(Edit::Status {
            unit: id.clone(),
            status,
            commits,
        });
    }
}

pub fn unseen_changes(branch_state: &BranchState) -> String {
    format!(
        "agents will not see your uncommitted changes to {}",
        text::list(branch_state.dirty.iter().map(|path| path.display()))
    )
}

/// The staleness guard's verdict. A session that runs in place may have moved the branch itself.
pub fn branch_state(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    options: &Options,
) -> Result<BranchState> {
    let mut tolerance = options.tolerance();
    // `dirty` binds only the first run.
    tolerance.dirt |= sessions.iter().any(|session| !session.id.is_empty());
    if !options.accept_head && !options.hand_ins_only {
        let by_unit = account::by_unit(sessions);
        let open = job.units.iter().filter(|unit| !unit.status.is_terminal());
        let mut latest = open.filter_map(|unit| by_unit.get(unit.id.as_str())?.last());
        if let Some(refusal) = latest.find_map(|last| ending::refused_commits(last, options)) {
            bail!(refusal);
        }
    }
    let Some(running) = sessions
        .iter()
        .find(|session| session.checkout == Checkout::InPlace && session.stage == Stage::Started)
    else {
        return staleness::examine(project, job, sessions, &tolerance);
    };
    tolerance.any = true;
    let branch_state = staleness::examine(project, job, sessions, &tolerance)?;
    Ok(BranchState {
        tip: running.tip,
        recovered: Vec::new(),
        ..branch_state
    })
}

/// In place: the unit whose unfinished work lies in the checkout. Any other change is refused.
pub fn occupant(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    branch_state: &BranchState,
    options: &Options,
) -> Result<Option<String>> {
    let repo = &project.repo;
    if !options.in_place {
        return Ok(None);
    } else if repo.current_branch()?.as_ref() != Some(&branch_state.branch) {
        let switch = format!(
            "run `git switch {}{}` first",
            if branch_state.exists { "" } else { "-c " },
            text::shell_word(&branch_state.branch)
        );
        bail!(Refusal::bad_input(
            format!(
                "--in-place works on the branch that is checked out, and that is not {}",
                branch_state.branch
            ),
            switch
        ));
    }
    let is_open = |session: &&Session| {
        job.unit(&session.unit)
            .is_some_and(|unit| !unit.status.is_terminal())
    };
    let mut occupant = None;
    let mut foreign = Vec::from_iter(&branch_state.dirty);
    if let Some(last) = sessions
        .last()
        .filter(|session| {
            session.checkout == Checkout::InPlace && session.outcome != Outcome::Landed
        })
        .filter(is_open)
    {
        let work = last.work.as_ref().map(prove::commits_of).transpose()?;
        let changes = work
            .map(|work| repo.objects.changes(work.base, work.head))
            .transpose()?
            .unwrap_or_default();
        let is_there = |change: &git::Change| {
            branch_state.dirty.contains(&change.path)
                || (change.old.is_none() && repo.root.join(&change.path).exists())
        };
        if last.stage == Stage::Started {
            return Ok(Some(last.unit.clone()));
        }
        if changes.iter().any(is_there) {
            occupant = Some(last.unit.clone());
            // Its changes to protected files are not in its kept work.
            let was_refused = (last.failure.iter()).any(|it| it.kind == FailureKind::Refused);
            foreign.retain(|path| !was_refused && changes.iter().all(|it| it.path != **path));
        }
    }
    if !foreign.is_empty() {
        let reason = format!(
            "--in-place needs a clean checkout, and these have uncommitted changes: {}",
            text::list(foreign.iter().map(|path| path.display()))
        );
        bail!(Refusal::needs_person(reason, "commit or stash those files"));
    }
    Ok(occupant)
}

/// A person may answer by taking the question out of the file.
fn reopen_answered(job_store: &mut JobStore, job: &Job, sessions: &[Session]) {
    let asking = overview::questions(job);
    let sessions = account::by_unit(sessions);
    let had_asked = |unit: &Unit| {
        sessions
            .get(unit.id.as_str())
            .and_then(|all| all.last())
            .is_some_and(|last| last.outcome == Outcome::Asked)
    };
    for unit in job
        .units
        .iter()
        .filter(|unit| unit.status == Status::Blocked && had_asked(unit))
    {
        if !asking.iter().any(|(asker, _)| *asker == Some(&unit.id)) {
            job_store.note(Edit::Ordered {
                unit: unit.id.clone(),
                status: Status::Todo,
            });
        }
    }
}

fn was_left_red(sessions: &[Session]) -> bool {
    let landings = sessions
        .iter()
        .filter(|session| session.outcome == Outcome::Landed)
        .filter_map(|session| session.landing.as_ref());
    landings
        .max_by_key(|landing| landing.at_ms)
        .is_some_and(|landing| landing.gate_red)
}

/// Runs the gate on the tip. It may be red only with the user's word, or by the job's own doing.
pub async fn gate_binds(
    cx: &work::WorkContext,
    job: &Job,
    sessions: &[Session],
    tip: Oid,
    options: &Options,
    cancel: &Cancel,
) -> Result<bool> {
    let mut to_do = job
        .units
        .iter()
        .filter(|unit| matches!(unit.status, Status::Todo | Status::InProgress));
    let Some(gate) =
        checks::gate(&job.units, &cx.project.settings).filter(|_| to_do.clone().next().is_some())
    else {
        return Ok(true);
    };
    let run = check::run_on_tip(
        cx,
        &gate,
        &CheckTarget::of(cx, tip, Purpose::Baseline)?,
        cancel,
    )
    .await?;
    if !run.passed
        && !options.allow_red_gate
        && !was_left_red(sessions)
        && !to_do.any(|unit| unit.is_repair)
    {
        bail!(ending::red_gate(&run, "before any work", options));
    }
    Ok(run.passed)
}
