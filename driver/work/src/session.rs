//! One session, from its workspace to its collected work.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail};
use base::cancel::{Cancel, Cancelled};
use base::checkout::Checkout;
use base::exit::Refusal;
use base::{clock, crash, files};
use checkpoints::job::{Unit, Work};
use checkpoints::journal::{Durability, KeptWork, Outcome, Session};
use checkpoints::settings::{Agent, Settings};
use checkpoints::usage::Usage;
use executors::agent::{self, Exit, Request};
use executors::supervisor::{Progress, Task};
use job::protect::Protection;
use repo::git::{self, Oid};
use repo::workspace::{Contents, Slot, Workspace, carried};

use super::collect::{CARRIED_FILE, Collector};
use super::launch::{self, Launch, Program};
use super::prompt::Resumed;
pub use super::spec::{SessionSpec, Start};
use super::verdict::{self, ProviderNews};
use super::{Use, WorkContext, blocking, check, in_place, prove, scope};
use crate::equipment;
use crate::equipment::skill_unit::{self, SkillUnit};

/// In the task's folder: a copy of the journal's record, from which a lost journal is rebuilt.
pub const RECORD_FILE: &str = "session-v1.json";

pub struct Finished {
    pub session: Session,
    pub news: ProviderNews,
    /// A fault of the machine that ended it. It costs no attempt, and needs a person.
    pub trouble: Option<anyhow::Error>,
    pub warnings: Vec<String>,
}

/// Is told of a session's start, and of its progress.
pub trait Watcher: Fn(&Session, Option<Progress>) + Send + Sync {}
impl<T: Fn(&Session, Option<Progress>) + Send + Sync> Watcher for T {}

pub async fn run_here(
    cx: &WorkContext,
    spec: &SessionSpec,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let unit = &spec.unit;
    let project = &cx.project;
    let settings = &project.settings;
    let skill = blocking(|| SkillUnit::of(project, unit))?;
    let own_sandbox = skill.as_ref().and_then(|skill| skill.own_sandbox.as_ref());
    let agent = project.agent_for(unit);
    let sandbox = settings.sandbox_for(unit).or(own_sandbox);
    let pool = cx.pool(Use::Session, sandbox.is_some());
    let mut slot = match spec.workspace {
        Some(number) => pool.claim(number),
        None => pool.take(),
    };
    let workspace = cx.workspace(&slot).scrubbed_to(tokio::select! {
        scrubbed = slot.scrubbed() => scrubbed,
        () = cancel.cancelled() => bail!(Cancelled),
    });
    let (head, _) = fill_workspace(
        cx,
        unit,
        &spec.start,
        &workspace,
        own_sandbox.is_some(),
        cancel,
    )
    .await?;
    if workspace.is_in_place() {
        blocking(|| in_place::note_users_files(cx, &workspace, spec))?;
    }
    let mut session = Session {
        workspace: Some(slot.number),
        sandboxed: sandbox.is_some(),
        first_head: head.to_string(),
        ..spec.session.clone()
    };
    let mut env = variables(cx, &session);
    let protection = spec.protection.as_deref();
    let equipment = match protection {
        Some(_) => {
            blocking(|| equipment::session::equip(cx, &workspace, unit, &session, &mut env))?
        }
        None => String::new(),
    };
    let program = match (unit.work(), &agent) {
        (_, Some(agent)) => {
            let prompt = spec.prompt.clone() + &equipment;
            agent_program(
                cx,
                &workspace,
                (unit, &session),
                agent,
                &prompt,
                spec.max_usd,
                &mut env,
            )?
        }
        (Work::Run(command), _) => Program::Shell(command),
        (Work::Code(code), _) => Program::Code(code),
        (Work::Browser(steps), _) => Program::Browser(steps),
        (Work::Skill(_) | Work::Agent, None) => {
            let skill = skill.as_ref().context("a unit has no work to do")?;
            skill.program(project, &workspace, &spec.first_id)?
        }
    };
    if let Some(sandbox) = sandbox {
        cx.image(sandbox).await?;
    }
    cancel.check()?;
    session.started_ms = clock::now_ms();
    crash::point("before-start");
    blocking(|| record(cx, &session))?;
    crash::point("after-start-record");
    let time_limit = settings.session_timeout_seconds.duration();
    let launch = Launch {
        id: session.id.clone(),
        program,
        sandbox,
        env,
        time_limit,
        outlives_driver: protection.is_some(),
    };
    let task = launch
        .start(cx, &workspace)
        .await
        .or_else(|error| forget(cx, &session).and(Err(error)))?;
    slot.holds_work = protection.is_some();
    crash::point("after-spawn");
    watcher(&session, None);
    let finished = wait_and_collect(
        cx,
        Rules { unit, protection },
        session,
        task,
        &workspace,
        watcher,
        cancel,
    )
    .await?;
    if let Some(work) = &finished.session.work {
        slot.release(prove::commits_of(work).head);
    }
    Ok(finished)
}

/// What a session's work is collected by.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub unit: &'a Unit,
    /// See [`SessionSpec::protection`].
    pub protection: Option<&'a Protection>,
}

/// Picks up a session of an earlier run, in the slot that it still has.
pub async fn attach(
    cx: &WorkContext,
    rules: Rules<'_>,
    session: Session,
    mut slot: Slot,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    slot.holds_work = true;
    let task = Task::adopt(cx.paths.task(&session.id));
    watcher(&session, None);
    // The slot lies elsewhere now if the repository was moved, or `DRIVER_HOME` has changed.
    let is_ours = |it: &Workspace| {
        it.pool_folder()
            .is_some_and(|it| cx.paths.may_collect_from(it))
    };
    let workspace = (task
        .working_folder()
        .filter(|_| session.checkout == Checkout::Pooled))
    .and_then(|folder| Workspace::around(&cx.project.repo, &cx.workspace_config, &folder))
    .filter(is_ours)
    .unwrap_or_else(|| cx.workspace(&slot));
    let finished = wait_and_collect(cx, rules, session, task, &workspace, watcher, cancel).await?;
    slot.holds_work = false;
    Ok(finished)
}

/// Fills the workspace with the tip and the unit's work so far, and gives its HEAD.
pub async fn fill_workspace(
    cx: &WorkContext,
    unit: &Unit,
    start: &Start,
    workspace: &Workspace<'_>,
    in_skills_image: bool,
    cancel: &Cancel,
) -> Result<(Oid, Resumed)> {
    let tip = start.tip;
    let sandbox = cx.project.settings.sandbox_for(unit);
    let (head, tree, resumed) = blocking(|| resume(cx, start))?;
    if workspace.is_in_place() {
        workspace.clear_scratch()?;
        blocking(|| workspace.tree.track(tip))?;
        return Ok((head, resumed));
    }
    let now = blocking(|| cx.carried_now())?;
    let notes = blocking(|| prove::notes_of(&cx.project.repo, start.kept.as_ref()))?;
    let given = carried::overlay(now.clone(), &notes, |change| change.new);
    let contents = Contents {
        head,
        files: tree,
        carried: &given,
        sealed_at: (sandbox.is_some() || in_skills_image).then_some(tip),
    };
    if in_skills_image {
        // `setup` is not made for that image, and on the host it could run what a sandbox left.
        blocking(|| workspace.reset(&contents))?;
    } else if let Err(failed) = check::prepare(cx, workspace, &contents, sandbox, cancel).await? {
        // If the earlier attempt broke the dependencies, this one is here to mend them.
        if !cx
            .workspace_config
            .setup_differs(&cx.project.repo, tip, tree)?
        {
            bail!(failed);
        }
    }
    files::write(
        &workspace.private_file(CARRIED_FILE),
        carried::encode(&carried::overlay(now, &notes, |change| change.old)),
    )?;
    Ok((head, resumed))
}

/// The HEAD and the tree that a session starts with, and what to tell its agent of them.
pub fn resume(cx: &WorkContext, start: &Start) -> Result<(Oid, Oid, Resumed)> {
    let kept = start.kept.as_ref();
    if cx.checkout == Checkout::InPlace {
        let resumed = Resumed {
            has_work: start.occupies,
            left_out: kept.map(|kept| kept.left_out.clone()).unwrap_or_default(),
            ..Resumed::default()
        };
        return Ok((start.tip, start.tip, resumed));
    }
    let (head, tree, mut resumed) = merge_kept(cx, kept, start.tip)?;
    resumed.has_work |= !prove::notes_of(&cx.project.repo, kept)?.is_empty();
    Ok((head, tree, resumed))
}

/// Earlier work on top of the tip. A file that conflicts is left as the tip has it, so that no
/// conflict marker can ever land.
fn merge_kept(cx: &WorkContext, kept: Option<&KeptWork>, tip: Oid) -> Result<(Oid, Oid, Resumed)> {
    let repo = &cx.project.repo;
    let work = kept
        .map(prove::commits_of)
        .transpose()?
        .filter(|work| repo.objects.has_commit(work.head));
    let (Some(work), Some(kept)) = (work, kept) else {
        return Ok((tip, tip, Resumed::default()));
    };
    let merged = repo.merge(work, tip)?;
    let tree = repo.restore(merged.tree, &merged.conflicts, tip)?;
    let has_work = tree != repo.objects.tree(tip)?;
    if !merged.conflicts.is_empty() {
        let lost_patch = cx
            .secrets
            .mask(&repo.patch(work.base, work.head, &merged.conflicts)?);
        return Ok((
            tip,
            tree,
            Resumed {
                has_work,
                conflicts: merged.conflicts,
                lost_patch,
                left_out: kept.left_out.clone(),
            },
        ));
    }
    let committed = git::Work {
        head: kept.committed,
        ..work
    };
    Ok((
        repo.replay(committed, tip, false)?,
        tree,
        Resumed {
            has_work,
            left_out: kept.left_out.clone(),
            ..Resumed::default()
        },
    ))
}

/// What every session is told of itself.
fn variables(cx: &WorkContext, session: &Session) -> BTreeMap<String, String> {
    let variables = [
        ("DRIVER_JOB", cx.project.job.id.clone()),
        ("DRIVER_UNIT", session.unit.clone()),
        ("DRIVER_ROLE", session.role.to_string()),
        ("DRIVER_MODEL", session.model.clone().unwrap_or_default()),
        ("DRIVER_ATTEMPT", session.attempt.to_string()),
    ];

    BTreeMap::from(variables.map(|(name, value)| (name.to_owned(), value.replace('\0', ""))))
}

/// Writes the agent's files, adds their variables to `env`, and gives its command.
fn agent_program(
    cx: &WorkContext,
    workspace: &Workspace,
    (unit, session): (&Unit, &Session),
    agent: &Agent,
    prompt: &str,
    max_usd: Option<f64>,
    env: &mut BTreeMap<String, String>,
) -> Result<Program<'static>> {
    let settings = &cx.project.settings;
    let role = settings.role(session.role);
    let scratch = workspace.scratch();
    let prompt_file = cx.paths.prompt(&session.id);
    let result_file = scratch.join("result.json");
    let mcp_file = scratch.join("mcp.json");
    files::write(&prompt_file, prompt)?;
    let (server, companion) = scope::offer(cx, workspace, unit, session)?.unzip();
    let config = server.as_ref().map(|server| server.config().to_string());
    files::write(
        &mcp_file,
        config.as_deref().unwrap_or(r#"{"mcpServers": {}}"#),
    )?;
    env.insert("DRIVER_RESULT".into(), result_file.to_string_lossy().into());
    env.insert(
        "DRIVER_MCP_CONFIG".into(),
        mcp_file.to_string_lossy().into(),
    );
    let request = Request {
        role: session.role,
        model: session.model.as_deref(),
        allowed_tools: role.allowed_tools.as_deref(),
        max_turns: role.max_turns,
        max_usd,
        skip_permissions: settings.dangerously_skip_permissions,
        sandboxed: session.sandboxed,
        workspace: workspace.folder(),
        scratch: &scratch,
        mcp: server.as_ref(),
        user: settings.agents.get(agent.name()),
    };
    let mut call = agent::invocation(agent, &request)?;
    if !session.sandboxed {
        call.program = cx.project.program_of(agent);
    }
    Ok(Program::Agent {
        call,
        prompt: prompt_file,
        result_file,
        companion: companion.map(Box::new),
    })
}

async fn wait_and_collect(
    cx: &WorkContext,
    Rules { unit, protection }: Rules<'_>,
    mut session: Session,
    mut task: Task,
    workspace: &Workspace<'_>,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let settings = &cx.project.settings;
    let asked_model = session.model.clone();
    let with_cost = |usage: Usage, model: Option<&str>| {
        priced(usage, [model, asked_model.as_deref()], settings)
    };
    let report = |progress: Progress| {
        watcher(
            &session,
            Some(Progress {
                usage: with_cost(progress.usage, progress.model.as_deref()),
                ..progress
            }),
        )
    };
    let ended = launch::follow(&mut task, cancel, report).await;
    crash::point("after-session");
    if !task.has_begun() {
        forget(cx, &session)?;
        return Err(ended
            .err()
            .filter(|words| !words.is_empty())
            .map_or(Cancelled.into(), anyhow::Error::msg));
    }
    if session.sandboxed
        && !ended
            .as_ref()
            .is_ok_and(|ended| matches!(ended.exit, Ok(Exit::Code(_))))
    {
        cx.remove_containers(|task| task != session.id).await?;
    }
    let progress = task.progress();
    let mut news = ProviderNews::default();
    let mut trouble = None;
    match ended {
        Ok(mut ended) => {
            if let Err(error) = &ended.exit {
                forget(cx, &session)?;
                let fix =
                    "check that the program is installed, and that the command is not too long";
                bail!(Refusal::needs_person(
                    format!("the session of {} cannot start: {error}", unit.id),
                    fix
                ));
            }
            ended.excerpt = launch::tidy(&ended.excerpt, workspace);
            let fault =
                launch::fault_of(workspace, &ended, matches!(unit.work(), Work::Browser(_)))
                    .unwrap_or_else(|error| {
                        trouble = Some(error);
                        None
                    });
            news = verdict::read(&mut session, ended, fault, &progress.activity, settings);
        }
        // The supervisor died. What it last reported was spent all the same.
        Err(_) => {
            session.usage = Usage {
                cost_usd: progress.usage.cost_usd.or(session.usage.cost_usd),
                ..progress.usage
            };
            session.model = progress.model.or(session.model);
            (session.outcome, session.duration_ms) = (Outcome::Interrupted, progress.elapsed_ms);
        }
    }
    scope::Told::read(&cx.paths.task(&session.id)).merge_into(&mut session);
    if trouble.is_some() {
        (session.outcome, session.failure) = (Outcome::Interrupted, None);
    }
    session.usage = with_cost(session.usage, session.model.as_deref());
    if session.outcome.is_providers_fault() && session.usage.all_tokens() == 0 {
        session.usage.cost_usd.get_or_insert(0.0);
    }
    if let Some(failure) = &mut session.failure {
        failure.output = launch::tidy(&failure.output, workspace);
    }

    tracing::debug!(id = %session.id, unit = %session.unit, outcome = ?session.outcome, "a session has ended");
    let Some(protection) = protection else {
        return Ok(Finished {
            session,
            news,
            trouble,
            warnings: Vec::new(),
        });
    };
    blocking(|| skill_unit::conclude(&cx.project, workspace, unit, &mut session));
    equipment::session::clear_away(workspace)?;
    let collector = Collector {
        cx,
        workspace,
        unit,
        session: &session,
        protection,
    };
    let collected = collector.collect(cancel).await?;
    crash::point("after-collect");
    let warnings = collected.enter(&mut session);
    blocking(|| record(cx, &session))?;
    crash::point("after-collect-record");
    Ok(Finished {
        session,
        news,
        trouble,
        warnings,
    })
}

/// The CLI's own figure, else the user's price for the model.
pub fn priced(usage: Usage, models: [Option<&str>; 2], settings: &Settings) -> Usage {
    let price = models
        .into_iter()
        .flatten()
        .find_map(|model| settings.prices.get(model))
        .filter(|_| usage.all_tokens() > 0);
    Usage {
        cost_usd: usage.cost_usd.or(price.map(|price| price.cost_usd(&usage))),
        ..usage
    }
}

pub fn record(cx: &WorkContext, session: &Session) -> Result<()> {
    if let Some(journal) = cx.history.journal() {
        journal.save([session], Durability::Synced)?;
    }
    files::make_folder(&cx.paths.task(&session.id))?;
    files::replace(
        &cx.paths.task(&session.id).join(RECORD_FILE),
        serde_json::to_vec(session)?,
    )
}

/// For a session that never began.
pub fn forget(cx: &WorkContext, session: &Session) -> Result<()> {
    files::remove(&cx.paths.task(&session.id))?;
    if let Some(journal) = cx.history.journal() {
        journal.forget([session.id.as_str()])?;
    }
    Ok(())
}
