//! One session, from its workspace to its collected work.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use base::cancel::{Cancel, Cancelled};
use base::checkout::Checkout;
use base::exit::Refusal;
use base::{clock, crash, files};
use checkpoints::job::{Unit, Work};
use checkpoints::journal::{Durability, Outcome, Session};
use checkpoints::settings::{Agent, Settings};
use checkpoints::usage::Usage;
use executors::agent::{self, Exit, Request};
use executors::supervisor::{Ended, Progress, Task};
use job::protect::Protection;
use repo::git::Oid;
use repo::workspace::job_files::{self, Files};
use repo::workspace::{Contents, Slot, Workspace};

use super::collect::{Collector, JOB_FILES_RECORD, in_place};
use super::kept::notes_of;
use super::launch::{self, Launch, Program};
use super::setup::{self, SetupFailed};
pub use super::spec::{Executor, SessionSpec, Wanted, WorkspaceStart};
use super::verdict::{self, ProviderNews};
use super::{Use, WorkContext, blocking, hidden, scope};
use crate::equipment::{self, skill_unit};

/// In the task's folder: a copy of the journal's record, from which a lost journal is rebuilt.
pub const RECORD_FILE: &str = "session-v1.json";

type Variables = BTreeMap<String, String>;

pub struct Finished {
    pub session: Session,
    pub news: ProviderNews,
    /// An error of the machine that ended it. It costs no attempt, and needs a person.
    pub trouble: Option<anyhow::Error>,
    pub warnings: Vec<String>,
}

/// What happens in a session before its end.
pub enum News {
    Began,
    Progress(Progress),
    /// Its processes have ended, and this tree is the best guess so far of what it will be checked on.
    Collecting(Oid),
}

pub trait Watcher: Fn(&Session, News) + Send + Sync {}
impl<T: Fn(&Session, News) + Send + Sync> Watcher for T {}

impl Finished {
    /// With nothing to report beside the session's record.
    pub fn of(session: Session) -> Self {
        Self {
            session,
            news: ProviderNews::default(),
            trouble: None,
            warnings: Vec::new(),
        }
    }
}

/// A session that has its workspace.
struct PlacedSession<'a> {
    cx: &'a WorkContext,
    unit: &'a Unit,
    /// `None` if its work is not collected.
    protection: Option<&'a Protection>,
    workspace: Workspace<'a>,
    session: Session,
}

pub async fn run_here(
    cx: &WorkContext,
    spec: &SessionSpec,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    let unit = &*spec.unit;
    let settings = &cx.project.settings;
    let own_sandbox = spec.executor.own_sandbox();
    let sandbox = settings.sandbox_for(unit).or(own_sandbox);
    let usage = Use::of(&spec.session);
    let pool = cx.pool(usage, sandbox.is_some());
    let mut slot = match spec.workspace {
        Some(number) => pool.take_numbered(number),
        None => pool.take().await,
    };
    let workspace = cx.workspace(&slot).prewarmed(tokio::select! {
        scrubbed = slot.scrubbed() => scrubbed,
        () = cancel.cancelled() => bail!(Cancelled),
    });
    if workspace.is_in_place() {
        blocking(|| in_place::begin_session(cx, &workspace, spec))?;
    } else if own_sandbox.is_some() {
        // Skip `setup`: it is not made for a skill's image, and on the host it could run what a
        // sandbox left.
        blocking(|| reset(cx, &spec.start, &workspace, true))?;
    } else {
        fill_workspace(cx, unit, &spec.start, &workspace, cancel).await?;
    }
    let session = Session {
        workspace: Some(slot.number),
        sandboxed: sandbox.is_some(),
        first_head: spec.start.head,
        ..spec.session.clone()
    };
    let protection = spec.wanted.protection();
    let mut attempt = PlacedSession {
        cx,
        unit,
        protection,
        workspace,
        session,
    };
    let mut env = variables(cx, unit, &attempt.session);
    let program = blocking(|| attempt.program(spec, &mut env))?;
    if let Some(sandbox) = sandbox {
        cx.image(sandbox).await?;
    }
    cancel.check()?;
    attempt.session.started_ms = clock::now_ms();
    let session = &attempt.session;
    crash::point("before-start");
    blocking(|| record(cx, session))?;
    crash::point("after-start-record");
    // If earlier work has put a file or a link in the folder's place, this session must mend that.
    let workdir = Some(settings.workdir_for(Some(unit)))
        .filter(|folder| job::workdir::can_be_made(attempt.workspace.folder(), folder));
    let launch = Launch {
        id: session.id.clone(),
        program,
        sandbox,
        env,
        workdir: workdir.unwrap_or_default(),
        time_limit: settings.session_timeout_seconds.duration(),
        outlives_driver: protection.is_some(),
        is_background: false,
        hides_tmp: usage == Use::Examiner,
    };
    let started = launch.start(cx, &attempt.workspace).await;
    let task = started.or_else(|error| forget(cx, session).and(Err(error)))?;
    slot.holds_work = protection.is_some();
    crash::point("after-spawn");
    let finished = attempt.wait_and_collect(task, watcher, cancel).await?;
    if let Some(work) = &finished.session.work {
        slot.release(work.head);
    }
    Ok(finished)
}

/// A session of an earlier run, with the slot that it still has.
pub struct Adopted<'a> {
    pub unit: &'a Unit,
    pub protection: &'a Protection,
    pub session: Session,
    pub slot: Slot,
}

/// Waits for it, and collects its work.
pub async fn attach(
    cx: &WorkContext,
    mut adopted: Adopted<'_>,
    watcher: impl Watcher,
    cancel: &Cancel,
) -> Result<Finished> {
    adopted.slot.holds_work = true;
    let task = Task::adopt(cx.paths.task(&adopted.session.id));
    let mut workspace = cx.workspace(&adopted.slot);
    // The session is in another folder if the repository was moved, or `DRIVER_HOME` has changed.
    if adopted.session.checkout == Checkout::Pooled
        && let Some(folder) = task.working_folder()
        && let Some(actual) = Workspace::around(&cx.project.repo, &cx.workspace_config, &folder)
        && (actual.pool_folder()).is_some_and(|pool| cx.paths.may_collect_from(pool))
    {
        workspace = actual;
    }
    let attempt = PlacedSession {
        cx,
        unit: adopted.unit,
        protection: Some(adopted.protection),
        workspace,
        session: adopted.session,
    };
    let finished = attempt.wait_and_collect(task, watcher, cancel).await?;
    adopted.slot.holds_work = false;
    Ok(finished)
}

/// Fills a private workspace for a session, and runs `setup` there.
pub async fn fill_workspace(
    cx: &WorkContext,
    unit: &Unit,
    start: &WorkspaceStart,
    workspace: &Workspace<'_>,
    cancel: &Cancel,
) -> Result<()> {
    let sandbox = cx.project.settings.sandbox_for(unit);
    cancel.check()?;
    let job_files = blocking(|| reset(cx, start, workspace, sandbox.is_some()))?;
    let contents = contents(start, &job_files, sandbox.is_some());
    match setup::run(cx, workspace, &contents, sandbox, cancel).await {
        // If the earlier attempt broke the dependencies, this one is here to mend them.
        Err(error) if error.is::<SetupFailed>() && cx.setup_differs(start.tip, start.files)? => {
            Ok(())
        }
        result => result,
    }
}

/// Gives the job's untracked files that the workspace now holds, the unit's earlier notes included.
fn reset(
    cx: &WorkContext,
    start: &WorkspaceStart,
    workspace: &Workspace,
    is_sealed: bool,
) -> Result<Files> {
    let now = cx.job_files_now()?;
    let notes = notes_of(&cx.project.repo, start.kept.as_ref())?;
    let given = job_files::overlay(now.clone(), &notes, |change| change.new);
    workspace.reset(&contents(start, &given, is_sealed))?;
    let before_unit = job_files::encode(&job_files::overlay(now, &notes, |change| change.old));
    files::write(&workspace.private_file(JOB_FILES_RECORD), before_unit)?;
    Ok(given)
}

fn contents<'a>(start: &WorkspaceStart, job_files: &'a Files, is_sealed: bool) -> Contents<'a> {
    Contents {
        head: start.head,
        files: start.files,
        job_files,
        sealed_at: is_sealed.then_some(start.tip),
        trunk_at: None,
    }
}

/// Copies the screenshots that a prompt names to the scratch folder, since a session cannot reach
/// the logs.
fn with_own_artifacts(prompt: &str, logs: &Path, scratch: &Path) -> Result<String> {
    let mut result = prompt.to_owned();
    for path in crate::environment::redirect::existing_paths(prompt) {
        if let Ok(relative) = path.strip_prefix(logs)
            && files::stays_inside(relative)
            && relative.parent().is_some_and(|it| it.file_name().is_some())
            && path.is_file()
        {
            let copy = files::make_room(scratch, relative)?;
            files::copy(&path, &copy)?;
            result = result.replace(&*path.to_string_lossy(), &copy.to_string_lossy());
        }
    }
    Ok(result)
}

/// What every session is told of itself.
fn variables(cx: &WorkContext, unit: &Unit, session: &Session) -> Variables {
    let variables = [
        ("DRIVER_JOB", cx.project.job.id.clone()),
        ("DRIVER_UNIT", unit.redoes().unwrap_or(&unit.id).to_owned()),
        ("DRIVER_ROLE", session.role.to_string()),
        ("DRIVER_MODEL", session.model.clone().unwrap_or_default()),
        ("DRIVER_ATTEMPT", session.attempt.to_string()),
        (crate::base_commit::VARIABLE, session.tip.to_string()),
    ];

    BTreeMap::from(variables.map(|(name, value)| (name.to_owned(), value.replace('\0', ""))))
}

impl PlacedSession<'_> {
    /// Writes the files that the session's program needs, and adds their variables to `env`.
    fn program<'s>(&self, spec: &'s SessionSpec, env: &mut Variables) -> Result<Program<'s>> {
        let Self { cx, workspace, .. } = self;
        let mut prompt = spec.prompt.clone();
        if self.protection.is_some() {
            prompt += &equipment::session::equip(cx, workspace, self.unit, &self.session, env)?;
        }
        Ok(match &spec.executor {
            Executor::Agent(agent) => self.agent_program(agent, &prompt, spec.max_usd, env)?,
            Executor::Skill(skill) => skill.program(&cx.project, workspace, &spec.first_id)?,
            Executor::Shell(command) => Program::Shell(command),
            Executor::Code(code) => Program::Code(code),
            Executor::Browser(steps) => Program::Browser(steps),
        })
    }

    fn agent_program(
        &self,
        agent: &Agent,
        prompt: &str,
        max_usd: Option<f64>,
        env: &mut Variables,
    ) -> Result<Program<'static>> {
        let Self { cx, session, .. } = self;
        let settings = &cx.project.settings;
        let role = settings.role(session.role);
        let scratch = self.workspace.scratch();
        let mut prompt_file = cx.paths.prompt(&session.id);
        let result_file = scratch.join("result.json");
        let mcp_file = scratch.join("mcp.json");
        let (server, companion) = scope::offer(cx, &self.workspace, self.unit, session)?.unzip();
        let config = server.as_ref().map(|server| server.config().to_string());
        let config = config.as_deref().unwrap_or(r#"{"mcpServers": {}}"#);
        files::write(&mcp_file, config)?;
        env.insert("DRIVER_RESULT".into(), result_file.display().to_string());
        env.insert("DRIVER_MCP_CONFIG".into(), mcp_file.display().to_string());
        let request = Request {
            role: session.role,
            model: session.model.as_deref(),
            allowed_tools: role.allowed_tools.as_deref(),
            max_turns: role.max_turns,
            max_usd,
            skip_permissions: settings.dangerously_skip_permissions,
            sandboxed: session.sandboxed,
            workspace: if session.sandboxed {
                self.workspace.folder()
            } else {
                cx.environment.seen_at(&self.workspace)
            },
            scratch: &scratch,
            mcp: server.as_ref(),
            user: settings.agents.get(agent.name()),
        };
        let mut call = agent::invocation(agent, &request)?;
        let prompt = with_own_artifacts(prompt, &cx.paths.logs(), &scratch)?;
        files::write(&prompt_file, &prompt)?;
        if let Some(wrap) = agent::adapter(agent).wrap_prompt {
            let task = cx.paths.task(&session.id);
            files::make_folder(&task)?;
            prompt_file = task.join("stdin");
            files::write(&prompt_file, wrap(&prompt))?;
        }
        if !session.sandboxed {
            call.program = cx.project.program_of(agent);
        }
        Ok(Program::Agent {
            call: Box::new(call),
            prompt: prompt_file,
            result_file,
            companion: companion.map(Box::new),
        })
    }

    async fn wait_and_collect(
        self,
        mut task: Task,
        watcher: impl Watcher,
        cancel: &Cancel,
    ) -> Result<Finished> {
        let cx = self.cx;
        let session = &self.session;
        let asked_model = session.model.clone();
        let with_cost = |usage: Usage, model: Option<&str>| {
            priced(usage, [model, asked_model.as_deref()], &cx.project.settings)
        };
        let report = |mut progress: Progress| {
            progress.usage = with_cost(progress.usage, progress.model.as_deref());
            watcher(session, News::Progress(progress));
        };
        watcher(session, News::Began);
        let ended = launch::follow(&mut task, cancel, report).await;
        crash::point("after-session");
        if !task.has_begun() {
            forget(cx, session)?;
            let last_words = ended.err().filter(|words| !words.is_empty());
            return Err(last_words.map_or(Cancelled.into(), anyhow::Error::msg));
        }
        let has_exited = matches!(&ended, Ok(ended) if matches!(ended.exit, Ok(Exit::Code(_))));
        if session.sandboxed && !has_exited {
            cx.remove_containers(|task| task != session.id).await?;
        }
        let mut finished = self.read_ending(ended.ok(), task.progress())?;
        let session = &mut finished.session;
        session.usage = with_cost(session.usage, session.model.as_deref());
        if session.outcome.is_providers_fault() && session.usage.all_tokens() == 0 {
            session.usage.cost_usd.get_or_insert(0.0);
        }
        tracing::debug!(id = %session.id, unit = %session.unit, outcome = ?session.outcome, "a session has ended");
        let Some(protection) = self.protection else {
            return Ok(finished);
        };
        blocking(|| skill_unit::conclude(&cx.project, &self.workspace, self.unit, session));
        equipment::session::remove_skills(&self.workspace)?;
        let collector = Collector {
            cx,
            workspace: &self.workspace,
            unit: self.unit,
            session,
            protection,
        };
        let stored = |tree| watcher(session, News::Collecting(tree));
        stored(session.tip);
        let collected = collector.collect(stored, cancel).await?;
        crash::point("after-collect");
        finished.warnings = collected.enter(session);
        blocking(|| record(cx, session))?;
        crash::point("after-collect-record");
        if Use::of(session) == Use::Examiner {
            hidden::remove_from(&self.workspace, session.tip);
        }
        Ok(finished)
    }

    /// Fills in the session's outcome. `ended` is `None` if its supervisor died.
    fn read_ending(&self, ended: Option<Ended>, progress: Progress) -> Result<Finished> {
        let Self { cx, workspace, .. } = self;
        let mut finished = Finished::of(self.session.clone());
        let session = &mut finished.session;
        if let Some(mut ended) = ended {
            if let Err(error) = &ended.exit {
                forget(cx, session)?;
                let reason = format!("the session of {} cannot start: {error}", session.unit);
                let fix =
                    "check that the program is installed, and that the command is not too long";
                bail!(Refusal::needs_person(reason, fix));
            }
            ended.excerpt = launch::tidy(cx, &ended.excerpt, workspace);
            let is_browser = matches!(self.unit.work(), Work::Browser(_));
            let fault = launch::fault_of(workspace, &ended, is_browser).unwrap_or_else(|error| {
                finished.trouble = Some(error);
                None
            });
            let settings = &cx.project.settings;
            finished.news = verdict::read(session, ended, fault, &progress.activity, settings);
        } else {
            // The usage that the supervisor last reported still counts, even though it died.
            session.usage = Usage {
                cost_usd: progress.usage.cost_usd.or(session.usage.cost_usd),
                ..progress.usage
            };
            session.model = progress.model.or(session.model.take());
            session.outcome = Outcome::Interrupted;
            session.duration_ms = progress.elapsed_ms;
        }
        scope::Told::read(&cx.paths.task(&session.id)).merge_into(session);
        if finished.trouble.is_some() {
            session.outcome = Outcome::Interrupted;
            session.failure = None;
        }
        if let Some(failure) = &mut session.failure {
            failure.output = launch::tidy(cx, &failure.output, workspace);
        }
        Ok(finished)
    }
}

/// The CLI's own figure, else the user's price for the model.
pub fn priced(usage: Usage, models: [Option<&str>; 2], settings: &Settings) -> Usage {
    if usage.cost_usd.is_some() || usage.all_tokens() == 0 {
        return usage;
    }
    let mut models = models.into_iter().flatten();
    let price = models.find_map(|model| settings.prices.get(model));
    Usage {
        cost_usd: price.map(|price| price.cost_usd(&usage)),
        ..usage
    }
}

/// Stores the session in the journal, and in its task's folder.
pub fn record(cx: &WorkContext, session: &Session) -> Result<()> {
    if let Some(journal) = cx.history.journal() {
        journal.save([session], Durability::Synced)?;
    }
    let folder = cx.paths.task(&session.id);
    files::make_folder(&folder)?;
    files::replace(&folder.join(RECORD_FILE), serde_json::to_vec(session)?)
}

/// Removes the records of a session that never began.
pub fn forget(cx: &WorkContext, session: &Session) -> Result<()> {
    files::remove(&cx.paths.task(&session.id))?;
    if let Some(journal) = cx.history.journal() {
        journal.forget([session.id.as_str()])?;
    }
    Ok(())
}
