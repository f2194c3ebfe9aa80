//! Between the lock and the first session: all that may keep a run from starting.

use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Job, RepoState, Status, Unit};
use checkpoints::journal::{FailureKind, Outcome, Purpose, Session, Stage};
use job::overview::{self, Overview};
use job::rewritten::{self, CommitFate};
use job::staleness::{self, BranchState, Tolerance};
use job::{Project, account, base_branch, checks, remarks};
use repo::git::{self, Oid};
use scheduler::Scope;
use work::check::{self, CheckTarget};
use work::{RunContext, WorkContext, base_commit, commit, job_folder};

use super::display::Display;
use super::ending::{self, Stop};
use super::job_store::{Edit, JobStore};
use super::land::LandingBranch;
use super::lander::Lander;
use super::recover::{self, Recovered};
use super::rules::Rules;
use super::{Options, Run, claims, obstacles, preflight};

pub enum Begun {
    Ready(Box<Ready>),
    /// There is nothing to run.
    Over(Stop),
}

pub struct Ready {
    pub cx: Arc<RunContext>,
    pub display: Display,
    pub scope: Scope,
    pub lander: Lander,
    pub tip: Oid,
    pub gate_binds: bool,
    pub began_ms: u64,
    /// All that the job has had, oldest first.
    pub sessions: Vec<Session>,
    /// Those of them that this run must see through.
    pub open: Vec<Session>,
    pub occupant: Option<String>,
}

/// Starts a run of the job. `was_merged` says that the remote has no branch for the job, so that a
/// finished one came with another branch, perhaps squashed.
pub async fn for_job(run: &Run<'_>, recovered: &mut Recovered, was_merged: bool) -> Result<Begun> {
    let Run {
        project, options, ..
    } = run;
    let cancel = &run.signals.stop;
    let job = Arc::clone(&recovered.job_store.latest);
    let sessions = account::sessions(&project.file, Some(&recovered.job_store.journal))?;
    if let Some(stop) = accept_job(run, recovered, &sessions, was_merged)? {
        return Ok(Begun::Over(stop));
    }
    let branch_state = branch_state(project, &job, &sessions, options)?;
    let occupant = occupant(project, &job, &sessions, &branch_state, options)?;
    let units: Vec<&Unit> = job.units.iter().collect();
    preflight::refuse_all(preflight::missing_parts(project, &units).await?)?;
    // Not before: a call that lacks the agent must not make the job forget its budget.
    options.remember(&run.paths);
    let mut ready = prepare(run, recovered, &sessions, &branch_state, Scope::Job).await?;
    let job_store = &mut recovered.job_store;
    let recorded_head = job.state.repo.as_ref().map(|state| &state.head_sha);
    let judging = claims::judge(
        &ready.cx,
        ready.tip,
        &ready.display,
        job_store,
        recorded_head,
        cancel,
    );
    let confirmed = judging.await?;
    ready.sessions.extend(confirmed);
    // In place, the checkout is not the tip while a unit's work lies in it.
    if occupant.is_none() {
        let job = &job_store.latest;
        ready.gate_binds =
            gate_binds(&ready.cx, job, &ready.sessions, ready.tip, options, cancel).await?;
        commit::try_rules(&ready.cx, &Vec::from_iter(&job.units), ready.tip, cancel).await?;
        obstacles::before_sessions(&ready.cx, job, ready.tip, options, &ready.display, cancel)
            .await?;
    }
    ready.occupant = occupant;
    record_branch(run, job_store, ready, &branch_state)
}

/// Starts a run that only lands hand-ins. It needs no agent. What was handed in may lie on the
/// branch or in the checkout, so neither is stale for that, and the gate is not run on the tip.
pub async fn for_hand_ins(run: &Run<'_>, recovered: &mut Recovered) -> Result<Begun> {
    let sessions = account::sessions(&run.project.file, Some(&recovered.job_store.journal))?;
    if let Some(stop) = accept_job(run, recovered, &sessions, false)? {
        return Ok(Begun::Over(stop));
    }
    let mut tolerance = run.options.tolerance();
    tolerance.new_commits = true;
    tolerance.dirt = true;
    let branch_state = examine(
        &run.project,
        &recovered.job_store.latest,
        &sessions,
        tolerance,
    )?;
    let ready = prepare(run, recovered, &sessions, &branch_state, Scope::HandIns).await?;
    record_branch(run, &mut recovered.job_store, ready, &branch_state)
}

/// Takes the job file as the rules. Gives a stop if the job is finished, or waits for an answer.
fn accept_job(
    run: &Run,
    recovered: &mut Recovered,
    sessions: &[Session],
    was_merged: bool,
) -> Result<Option<Stop>> {
    let project = &run.project;
    if !recovered.disputed.is_empty() && !run.options.accept_job {
        bail!(ending::disputed(&recovered.disputed, run.options));
    }
    let job = Arc::clone(&recovered.job_store.latest);
    let rules = Rules::of(&job, &project.settings_file.settings);
    recovered.job_store.accept(rules)?;
    let mut questions = overview::questions(&job);
    questions.retain(|(unit, _)| unit.is_none());
    if !questions.is_empty() {
        let ask = |(_, text)| ending::question(project, &job, None, text);
        let questions = questions.into_iter().map(ask).collect();
        return Ok(Some(Stop::because(questions, run.options)));
    }
    if let Some(commit) = remarks::finished_at(&job)
        && (was_merged || !rewritten::has_lost_its_end(&project.repo, &job))
        && (run.options.ci || put_branch_at_end(run, &mut recovered.job_store, commit)?)
    {
        let proofs = Overview::new(&job, sessions).proofs();
        let words = format!(
            "the job was finished at {commit:.7}, with {proofs}. Add a unit to go on with it, or start another round with --fresh."
        );
        return Ok(Some(Stop::done(words, None)));
    }
    Ok(None)
}

/// For a finished job: whether the branch that the run is told to use has its `end`. One that is
/// missing is made there.
fn put_branch_at_end(run: &Run, job_store: &mut JobStore, end: &str) -> Result<bool> {
    let repo = &run.project.repo;
    let Some(branch) = &run.project.settings.branch else {
        return Ok(true);
    };
    let tip = repo.resolve(&format!("refs/heads/{branch}"))?;
    // A shallow clone may lack the end, and then cannot tell.
    let Some(end) = repo.resolve(end)? else {
        return Ok(tip.is_some());
    };
    if let Some(tip) = tip {
        return repo.is_ancestor(end, tip);
    } else if run.options.accept_head || !repo.is_branch_name(branch)? {
        return Ok(false);
    }
    repo.create_branch(branch, end)?;
    Display::new(run.options.json).note(&format!("{branch} is made at {end:.7}"));
    job_store.note(Edit::Repo(RepoState {
        branch: branch.clone(),
        head_sha: end.to_string(),
        dirty: false,
    }));
    job_store.flush_or_refuse().map(|()| true)
}

/// Brings the job's store in line with the branch, takes up open sessions, and builds images.
async fn prepare(
    run: &Run<'_>,
    recovered: &mut Recovered,
    sessions: &[Session],
    branch_state: &BranchState,
    scope: Scope,
) -> Result<Ready> {
    let Run {
        project,
        paths,
        options,
        ..
    } = run;
    let job_store = &mut recovered.job_store;
    let display = Display::new(options.json);
    if !branch_state.dirty.is_empty() && !options.in_place {
        display.warn(&unseen_changes(branch_state));
    }
    let is_to_examine = |it: &Unit| !it.status.is_terminal() && project.settings.is_examined(it);
    if options.in_place && job_store.latest.units.iter().any(is_to_examine) {
        display.warn("examiners need workspaces of their own, so with --in-place no unit gets one");
    }
    for (unit, commits) in &branch_state.recovered {
        display.note(&format!("{unit} has landed already, as git shows"));
        job_store.set_status(unit, Status::Done, commits.clone());
    }
    follow_rewrite(job_store, branch_state, &display);
    reopen_answered(job_store, sessions);
    if recovered.is_new_here {
        job_folder::restore_job_files(project)?;
    }
    let mut tip = branch_state.tip;
    let mut target = LandingBranch {
        branch: branch_state.branch.clone(),
        head: tip,
        held: None,
    };
    if branch_state.exists {
        tip = target.reconcile(project)?;
    }
    if options.in_place
        && let Some(refusal) = target.refusal(project)
    {
        bail!(refusal);
    }
    let checkout = options.checkout();
    let mut cx = WorkContext::new(Arc::clone(project), paths.clone(), &target.branch, checkout)?;
    apply_history(&mut cx, &job_store.latest, sessions, tip, options);
    // Whoever hands work in has no flag to give, and needs the hook's verdict on that work.
    cx.allows_red_hook |= scope == Scope::HandIns;
    work::hidden::read_all(&cx)?;
    if let Some(notice) = cx.check_confinement()? {
        display.warn(&notice);
    }
    let source = project.file.source_path();
    let label = project.relative(source);
    paths.label(&label.unwrap_or_else(|| job::locate::absolute(source)))?;
    job_store.flush_or_refuse()?;
    if project.settings.has_fleet() {
        cx.fleet = Some(crate::fleet::backend()?.open(&cx, tip).await?);
    }
    let cx = RunContext::new(cx, Arc::clone(&job_store.journal));
    let open = recover::open_sessions(project, paths, job_store).await?;
    let is_elsewhere = |it: &Session| it.checkout != checkout && it.workspace.is_some();
    if open.iter().any(is_elsewhere) {
        let how = if options.in_place { "without" } else { "with" };
        bail!(Refusal::needs_person(
            format!("a session is left from a run {how} --in-place"),
            format!("resume the job {how} that flag")
        ));
    }
    proof::turns::hold_while_running(&cx, &open);
    let sandboxes = preflight::sandboxes(project, &Vec::from_iter(&job_store.latest.units));
    if !sandboxes.is_empty() {
        let is_open = |task: &str| open.iter().any(|session| session.id == task);
        cx.remove_containers(is_open).await?;
    }
    for sandbox in &sandboxes {
        tokio::select! {
            image = cx.image(sandbox) => drop(image?),
            () = run.signals.stop.cancelled() => run.signals.stop.check()?,
        }
    }
    let sessions = account::sessions(&project.file, Some(&job_store.journal))?;
    Ok(Ready {
        cx: Arc::new(cx),
        display,
        scope,
        lander: Lander::new(target, !branch_state.dirty.is_empty()),
        tip,
        gate_binds: !was_left_red(&sessions) && !options.allow_red_gate,
        began_ms: run.began_ms,
        sessions,
        open,
        occupant: None,
    })
}

/// The last step, so that a run which is refused leaves no new branch behind.
fn record_branch(
    run: &Run,
    job_store: &mut JobStore,
    ready: Ready,
    branch_state: &BranchState,
) -> Result<Begun> {
    run.signals.stop.check()?;
    if !branch_state.exists {
        let repo = &run.project.repo;
        repo.create_branch(&branch_state.branch, ready.tip)?;
        if let Some(note) = base_branch::note(repo, &branch_state.branch)? {
            job_store.note(Edit::Retro(note));
        }
    }
    job_store.note(Edit::Repo(ready.lander.repo_state()));
    job_store.flush_or_refuse()?;
    Ok(Begun::Ready(Box::new(ready)))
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
        job_store.set_status(id, status, commits);
    }
}

pub fn unseen_changes(branch_state: &BranchState) -> String {
    format!(
        "agents will not see your uncommitted changes to {}",
        text::list(branch_state.dirty.iter().map(|path| path.display()))
    )
}

/// The staleness guard's verdict on a run of the job.
pub fn branch_state(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    options: &Options,
) -> Result<BranchState> {
    if !options.accept_head {
        let by_unit = account::by_unit(sessions);
        let open = job.units.iter().filter(|unit| !unit.status.is_terminal());
        let mut latest = open.filter_map(|unit| by_unit.get(unit.id.as_str())?.last());
        if let Some(refusal) = latest.find_map(|last| ending::refused_commits(last, options)) {
            bail!(refusal);
        }
    }
    let mut tolerance = options.tolerance();
    // `dirty` binds only the first run.
    tolerance.dirt = sessions.iter().any(|session| !session.id.is_empty());
    examine(project, job, sessions, tolerance)
}

/// A session that is still running in place may have moved the branch itself.
fn examine(
    project: &Project,
    job: &Job,
    sessions: &[Session],
    mut tolerance: Tolerance,
) -> Result<BranchState> {
    let is_running = |it: &&Session| it.checkout == Checkout::InPlace && it.stage == Stage::Started;
    let running = sessions.iter().find(is_running);
    tolerance.any |= running.is_some();
    let mut branch_state = staleness::examine(project, job, sessions, &tolerance)?;
    if let Some(running) = running {
        branch_state.tip = running.tip;
        branch_state.recovered.clear();
    }
    Ok(branch_state)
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
        let create = if branch_state.exists { "" } else { "-c " };
        let branch = &branch_state.branch;
        bail!(Refusal::bad_input(
            format!("--in-place works on the branch that is checked out, and that is not {branch}"),
            format!(
                "run `git switch {create}{}` first",
                text::shell_word(branch)
            )
        ));
    }
    let mut occupant = None;
    let mut foreign = Vec::from_iter(&branch_state.dirty);
    if let Some(last) = sessions.last()
        && last.checkout == Checkout::InPlace
        && last.outcome != Outcome::Landed
        && job
            .unit(&last.unit)
            .is_some_and(|it| !it.status.is_terminal())
    {
        let changes = match &last.work {
            Some(work) => repo.objects.changes(work.base, work.head)?,
            None => Vec::new(),
        };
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
fn reopen_answered(job_store: &mut JobStore, sessions: &[Session]) {
    let job = Arc::clone(&job_store.latest);
    let asking = overview::questions(&job);
    let sessions = account::by_unit(sessions);
    for unit in job.units.iter().filter(|it| it.status == Status::Blocked) {
        let last = sessions.get(unit.id.as_str()).and_then(|all| all.last());
        if last.is_some_and(|last| last.outcome == Outcome::Asked)
            && !asking.iter().any(|(asker, _)| *asker == Some(&unit.id))
        {
            job_store.note(Edit::Commanded {
                unit: unit.id.clone(),
                status: Status::Todo,
            });
        }
    }
}

/// Whether the latest landing left the gate red.
fn was_left_red(sessions: &[Session]) -> bool {
    let landed = sessions.iter().filter(|it| it.outcome == Outcome::Landed);
    let landings = landed.filter_map(|it| it.landing.as_ref());
    let latest = landings.max_by_key(|it| it.at_ms);
    latest.is_some_and(|it| it.gate_red)
}

/// The gate and the pre-commit hook may fail on the tip only with the user's word, or by the job's
/// own doing.
fn may_be_red(job: &Job, sessions: &[Session], options: &Options) -> bool {
    let is_open = |unit: &Unit| matches!(unit.status, Status::Todo | Status::InProgress);
    let is_repairing = (job.units.iter()).any(|unit| unit.changes_landed_work() && is_open(unit));
    options.allow_red_gate || was_left_red(sessions) || is_repairing
}

/// Tells a new context where the job began, and whether its hook may fail on the tip.
pub fn apply_history(
    cx: &mut WorkContext,
    job: &Job,
    sessions: &[Session],
    tip: Oid,
    options: &Options,
) {
    let start = base_commit::job_start(&cx.project.repo, sessions);
    cx.workspace_config.refs.job_start = start.or(Some(tip));
    cx.allows_red_hook = may_be_red(job, sessions, options);
}

/// Runs the gate on the tip.
pub async fn gate_binds(
    cx: &WorkContext,
    job: &Job,
    sessions: &[Session],
    tip: Oid,
    options: &Options,
    cancel: &Cancel,
) -> Result<bool> {
    let mut to_do = Vec::from_iter(&job.units);
    to_do.retain(|unit| matches!(unit.status, Status::Todo | Status::InProgress));
    let (Some(gate), [_, ..]) = (checks::gate(&job.units, &cx.project.settings), &to_do[..]) else {
        return Ok(true);
    };
    let target = CheckTarget::of(cx, tip, Purpose::Baseline)?;
    let run = check::run_on_tip(cx, &gate, &target, cancel).await?;
    if !run.passed && !may_be_red(job, sessions, options) {
        bail!(obstacles::red_gate(cx, &gate, &run, options));
    }
    Ok(run.passed)
}
