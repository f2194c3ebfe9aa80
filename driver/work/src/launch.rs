//! The one place where a session's or a check's process is described and started. Whatever it is,
//! it becomes a plain command under a supervisor.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use base::cancel::{Cancel, Cancelled};
use base::exit::Refusal;
use base::{clock, files, text};
use checkpoints::job::{Browser, Code, Env, Sandbox};
use executors::agent::{self, Exit, Invocation};
use executors::code::SnippetLanguage;
use executors::outcome::{Fault, FaultKind};
use executors::process;
use executors::supervisor::{
    AgentSpec, Companion, Cut, Ended, HIDDEN_PREFIX, Progress, REPLACING_PREFIX, Task, TaskSpec,
};
use job::disk_space;
use repo::git;
use repo::workspace::Workspace;
use sandbox::Mount;
use tokio::time::{Instant, sleep};

use super::environment::{self, Variables};
use super::view::{self, Actor, View};
use super::{WorkContext, blocking, needs_person, own_program};

/// A socket's path has at most 107 bytes, and pytest adds some 60 to `TMPDIR`.
const LONGEST_TMPDIR: usize = 40;
/// Where a sandbox sees its scratch folder a second time, for a short `TMPDIR`.
const SANDBOX_SCRATCH: &str = "/tmp/driver";
const FAULT_FILE: &str = "fault.json";
/// A supervisor stores every change, which is more often than budgets or the display need it.
const READ_PROGRESS_EVERY: Duration = Duration::from_millis(500);

pub enum Program<'a> {
    Shell(&'a str),
    Code(&'a Code),
    Browser(&'a Browser),
    /// Shell text that runs a skill's script.
    Script(String),
    Replay {
        serve: Option<&'a str>,
        order: Box<ReplayOrder>,
    },
    Agent {
        call: Box<Invocation>,
        /// The file for its stdin.
        prompt: PathBuf,
        result_file: PathBuf,
        /// Its MCP server.
        companion: Option<Box<Companion>>,
    },
}

pub struct Launch<'a> {
    /// Names its task, its log and its container.
    pub id: String,
    pub program: Program<'a>,
    pub sandbox: Option<&'a Sandbox>,
    pub env: BTreeMap<String, String>,
    /// Where it starts, from the workspace's root.
    pub workdir: PathBuf,
    pub time_limit: Duration,
    /// True for a session.
    pub outlives_driver: bool,
    pub is_background: bool,
    /// In the view, no other command sees into its `TMPDIR`. Nor does a Docker engine, then.
    pub hides_tmp: bool,
}

impl<'a> Launch<'a> {
    /// A launch that ends with the driver, and has the time limit of a check.
    pub fn brief(cx: &WorkContext, program: Program<'a>, sandbox: Option<&'a Sandbox>) -> Self {
        let time_limit = cx.project.settings.verify_timeout_seconds.duration();
        Self {
            id: super::new_id(),
            program,
            sandbox,
            env: BTreeMap::new(),
            workdir: PathBuf::new(),
            time_limit,
            outlives_driver: false,
            is_background: false,
            hides_tmp: false,
        }
    }

    pub async fn start(mut self, cx: &WorkContext, workspace: &Workspace<'_>) -> Result<Task> {
        self.start_without(cx, workspace, &[]).await
    }

    /// `unshared` are folders of the checkout that it is not to see.
    async fn start_without(
        &mut self,
        cx: &WorkContext,
        workspace: &Workspace<'_>,
        unshared: &[PathBuf],
    ) -> Result<Task> {
        disk_space::require(&cx.project)?;
        let settings = &cx.project.settings;
        let port = process::free_port().context("cannot find a free port")?;
        self.env.insert("PORT".into(), port.to_string());
        self.env
            .insert("TMPDIR".into(), workspace.tmp().to_string_lossy().into());
        files::remove(&workspace.private_file(FAULT_FILE))?;
        // The unit may be the one that makes its folder.
        let start = self.start_in(workspace.folder());
        if start.symlink_metadata().is_err() {
            files::make_folder(&start)?;
        }
        let tmp = short_tmp(&cx.project.repo.root);
        let mut spec = TaskSpec {
            folder: workspace.folder().to_owned(),
            workdir: self.workdir.clone(),
            tmp: Some(tmp.clone()),
            log: cx.paths.log(&self.id),
            max_log_bytes: settings.max_log_bytes,
            time_limit: self.time_limit,
            secret_files: cx
                .workspace_config
                .copies
                .iter()
                .map(|path| cx.project.repo.root.join(path))
                .collect(),
            outlives_driver: self.outlives_driver,
            is_background: self.is_background,
            ..TaskSpec::default()
        };
        if let Program::Agent {
            call,
            prompt,
            result_file,
            companion,
        } = &self.program
        {
            self.env.extend(call.env.clone());
            spec.stdin = Some(prompt.clone());
            spec.companion = companion.as_deref().cloned();
            spec.silence_limit =
                Some(settings.silence_timeout_seconds.duration()).filter(|limit| !limit.is_zero());
            spec.agent = Some(AgentSpec {
                watch: call.watch.clone(),
                result_file: result_file.clone(),
            });
        }
        let mut env = blocking(|| self.variables(cx, workspace))?;
        let is_on_host = self.sandbox.is_none();
        if is_on_host {
            env.extend(view::own_servers(workspace, &env)?);
        }
        spec.is_wrapped =
            is_on_host && !workspace.is_in_place() && cx.environment.confinement().has_view();
        let view_with = |variables, moved| View {
            cx,
            workspace,
            variables,
            actor: self.actor(),
            unshared,
            hidden_tmp: self.hides_tmp.then_some(&tmp),
            moved,
        };
        let users = env.clone();
        let mut seen = env.clone();
        let mut moved = Vec::new();
        if spec.is_wrapped {
            let found = blocking(|| view_with(&users, Vec::new()).move_variables())?;
            for (name, value) in found.variables {
                env.insert(format!("{REPLACING_PREFIX}{name}"), value.clone());
                seen.insert(name, value);
            }
            moved = found.paths;
        }
        let view = view_with(&seen, moved);
        spec.argv = self.argv(&view, port).await?;
        if is_on_host {
            spec.withheld = view.withheld();
        }
        let folder = cx.paths.task(&self.id);
        tracing::debug!(id = %self.id, workspace = ?spec.folder, program = ?spec.argv.first(), "starting a task");
        Task::start(&own_program()?, folder.clone(), &spec, &env)
            .with_context(|| format!("cannot start a task in {}", folder.display()))
    }

    fn actor(&self) -> Actor<'_> {
        match &self.program {
            Program::Agent { call, .. } => Actor::Agent(call),
            _ if self.outlives_driver => Actor::Command,
            _ => Actor::Check,
        }
    }

    fn start_in(&self, root: &Path) -> PathBuf {
        root.iter().chain(&self.workdir).collect()
    }

    /// Only sessions get the agents' keys.
    fn may_have(&self, cx: &WorkContext, name: &str) -> bool {
        self.outlives_driver
            || matches!(self.program, Program::Agent { .. })
            || !cx.environment.is_key(name)
    }

    /// The supervisor's environment, which the command inherits.
    fn variables(&self, cx: &WorkContext, workspace: &Workspace) -> Result<Variables> {
        let mut variables = match self.sandbox {
            None => cx.environment.on_host(workspace)?,
            Some(sandbox) => {
                let mut variables = environment::inherited();
                variables.retain(|name, _| cx.project.settings.env.get(name) != Some(&None));
                for (name, value) in self.in_sandbox(cx, workspace, sandbox)? {
                    variables.insert(format!("{}{name}", sandbox::PASS_PREFIX), value);
                }
                let tmp = format!("{SANDBOX_SCRATCH}/tmp");
                variables.insert(format!("{}TMPDIR", sandbox::PASS_PREFIX), tmp.into());
                variables.retain(|name, _| !git::REPOSITORY_VARIABLES.contains(&name.as_str()));
                variables
            }
        };
        variables.retain(|name, _| self.may_have(cx, name));
        variables.extend((self.env.iter()).map(|(name, value)| (name.clone(), value.into())));
        for (number, (name, value)) in cx.environment.hidden().into_iter().enumerate() {
            variables.insert(format!("{HIDDEN_PREFIX}{number}_{}", name.display()), value);
        }
        Ok(variables)
    }

    /// What the settings give a sandbox. It goes by way of the environment, and so through no file.
    fn in_sandbox(
        &self,
        cx: &WorkContext,
        workspace: &Workspace,
        sandbox: &Sandbox,
    ) -> Result<Variables> {
        let mut variables = cx.environment.in_sandbox(workspace)?;
        variables.retain(|name, _| !self.env.contains_key(name));
        if let Env::Set(values) = &sandbox.env {
            variables.extend(
                values
                    .iter()
                    .map(|(name, value)| (name.clone(), value.into())),
            );
        }
        variables.retain(|name, _| self.may_have(cx, name));
        Ok(variables)
    }

    /// Runs it to its end. An error is the machine's or a cancellation, never the command's.
    pub async fn run(
        mut self,
        cx: &WorkContext,
        workspace: &Workspace<'_>,
        cancel: &Cancel,
    ) -> Result<Ran> {
        let ran = self.run_without(cx, workspace, &[], cancel).await?;
        if ran.passed || self.sandbox.is_some() || !cx.environment.confinement().has_overlays() {
            return Ok(ran);
        }
        // A command such as `rm -rf node_modules && npm ci` cannot delete a mounted folder, and
        // does not need the mount.
        let mut busy = cx.environment.shared_with(workspace)?;
        busy.retain(|folder| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let mut lines = ran.output.lines();
            lines.any(|line| line.contains(&*name) && line.contains("resource busy"))
        });
        if busy.is_empty() {
            return Ok(ran);
        }
        self.id = super::new_id();
        self.run_without(cx, workspace, &busy, cancel).await
    }

    async fn run_without(
        &mut self,
        cx: &WorkContext,
        workspace: &Workspace<'_>,
        unshared: &[PathBuf],
        cancel: &Cancel,
    ) -> Result<Ran> {
        cancel.check()?;
        let id = self.id.clone();
        let limit = self.time_limit;
        let sandboxed = self.sandbox.is_some();
        let is_browser = matches!(self.program, Program::Browser(_));
        let mut task = self.start_without(cx, workspace, unshared).await?;
        let ended = follow(&mut task, cancel, |_| {}).await;
        files::remove(&cx.paths.task(&id))?;
        if sandboxed
            && !ended
                .as_ref()
                .is_ok_and(|ended| matches!(ended.exit, Ok(Exit::Code(_))))
        {
            cx.remove_containers(|task| task != id).await?;
        }
        cancel.check()?;
        let ended = ended
            .map_err(|last_words| anyhow::anyhow!("a check's supervisor died. {last_words}"))?;
        if ended.cut == Some(Cut::FullDisk) {
            bail!(disk_space::refusal(workspace.folder()));
        } else if ended.cut == Some(Cut::Asked) {
            bail!(Refusal::needs_person(
                "a check was ended by a signal from outside",
                "run the job again"
            ));
        }
        let fault = fault_of(workspace, &ended, is_browser)?;
        let how = match (&fault, ended.cut, &ended.exit) {
            (Some(fault), ..) => fault.to_string(),
            (None, Some(_), _) => format!(
                "no end within {} (verify_timeout_seconds)",
                clock::span(clock::millis(limit))
            ),
            (None, None, Ok(exit)) => exit.to_string(),
            (None, None, Err(error)) => error.clone(),
        };
        let output = tidy(cx, &ended.excerpt, workspace);
        Ok(Ran {
            id,
            passed: ended.succeeded() && fault.is_none(),
            how,
            output,
            ended,
        })
    }

    async fn argv(&self, view: &View<'_>, port: u16) -> Result<Vec<String>> {
        let workspace = view.workspace;
        let argv = match &self.program {
            Program::Shell(command) => shell(command),
            Program::Script(text) => shell(text),
            Program::Code(code) => code
                .lang
                .parse::<SnippetLanguage>()
                .map_err(needs_person)?
                .command(&code.source, &workspace.scratch())?,
            Program::Agent { call, .. } => {
                // The session's PATH is for the work, and must not choose the agent's program.
                let on_host = match self.sandbox {
                    None => process::find_program(&call.program),
                    Some(_) => None,
                };
                call.argv(on_host.as_ref().unwrap_or(&call.program))
            }
            Program::Browser(steps) => {
                let mut spec = self.browser(view, steps.serve.as_deref(), port).await?;
                spec.actions.clone_from(&steps.actions);
                spec.allowed_origins = (self.sandbox.filter(|_| steps.serve.is_some()))
                    .and_then(|it| browser::sandbox_origins(it, &steps.actions, port));
                return own_command("browse", workspace, &spec);
            }
            Program::Replay { serve, order } => {
                let mut order = order.clone();
                order.replay.browser = self.browser(view, *serve, port).await?;
                order.fault_file = workspace.private_file(FAULT_FILE);
                return own_command("replay", workspace, &order);
            }
        };
        self.contained(view, argv, None).await
    }

    /// A run with no steps yet. The browser is the host's. Only the app goes into the sandbox or the view.
    async fn browser(
        &self,
        view: &View<'_>,
        serve: Option<&str>,
        port: u16,
    ) -> Result<browser::BrowserSpec> {
        let View { cx, workspace, .. } = *view;
        let serve = match serve {
            Some(command) => Some(self.contained(view, shell(command), Some(port)).await?),
            None => None,
        };
        Ok(browser::BrowserSpec {
            serve,
            port: Some(port),
            workdir: self.start_in(workspace.folder()),
            artifacts: cx.paths.artifacts(&self.id),
            chromium: cx.project.settings.chromium.clone(),
            cdp_url: cx.project.settings.cdp_url.clone(),
            ..browser::BrowserSpec::default()
        })
    }

    /// A command that runs `argv` in the sandbox, or confined on the host.
    async fn contained(
        &self,
        view: &View<'_>,
        argv: Vec<String>,
        publish: Option<u16>,
    ) -> Result<Vec<String>> {
        let View { cx, workspace, .. } = *view;
        let Some(sandbox) = self.sandbox else {
            let prefix = blocking(|| view.prefix(&argv, &self.workdir))?;
            return Ok([prefix, argv].concat());
        };
        let (mut hosts, mut passed): (Vec<String>, Vec<String>) =
            (Vec::new(), self.env.keys().cloned().collect());
        if let Program::Agent { call, .. } = &self.program {
            let adapter = agent::adapter(&call.watch.agent);
            let value_of = |name: &&str| {
                self.env
                    .get(*name)
                    .cloned()
                    .or_else(|| match cx.project.settings.env.get(*name) {
                        Some(value) => value.clone(),
                        None => std::env::var(name).ok(),
                    })
                    .filter(|url| !url.is_empty())
            };
            hosts.extend(adapter.base_url_vars.iter().filter_map(value_of));
            if hosts.is_empty() {
                hosts.extend(adapter.api_hosts.iter().map(|host| (*host).to_owned()));
            }
            passed.extend(
                adapter
                    .credential_vars
                    .iter()
                    .chain(adapter.base_url_vars)
                    .map(|name| (*name).to_owned()),
            );
        }
        let mut spec = sandbox::SandboxSpec::new(sandbox, cx.image(sandbox).await?, &hosts)
            .map_err(needs_person)?;
        spec.argv = argv;
        spec.workdir = self.start_in(workspace.folder());
        spec.mounts = vec![
            Mount::writable(workspace.folder()),
            Mount::writable(workspace.scratch()),
            Mount::writable(workspace.scratch()).at(SANDBOX_SCRATCH),
        ];
        spec.env.clear();
        spec.pass_env.extend(passed);
        let is_removed = |name: &String| cx.project.settings.env.get(name) == Some(&None);
        (spec.pass_env).retain(|name| self.env.contains_key(name) || !is_removed(name));
        (spec.pass_env).extend(self.in_sandbox(cx, workspace, sandbox)?.into_keys());
        (spec.owner, spec.task, spec.publish) = (cx.paths.key(), self.id.clone(), publish);
        spec.fault_file = Some(workspace.private_file(FAULT_FILE));
        own_command("contain", workspace, &spec)
    }
}

/// A new name in the user's temporary folder, or in `/tmp` if that would be too long or is replaced
/// by the workspace.
fn short_tmp(checkout: &Path) -> PathBuf {
    let name = format!("driver-{}", base::digest::short([super::new_id()]));
    let usual = std::env::temp_dir().canonicalize().map(|it| it.join(&name));
    let fits = |it: &PathBuf| it.as_os_str().len() < LONGEST_TMPDIR && !it.starts_with(checkout);
    (usual.ok().filter(fits)).unwrap_or_else(|| Path::new("/tmp").join(name))
}

fn shell(command: &str) -> Vec<String> {
    ["sh", "-c", command].map(String::from).into()
}

/// The result of something that ends with the driver.
pub struct Ran {
    pub id: String,
    pub passed: bool,
    /// How it ended, such as `exit code 1`.
    pub how: String,
    pub output: String,
    pub ended: Ended,
}

/// A hidden command of this binary, which reads its `spec` from a file.
fn own_command(
    name: &str,
    workspace: &Workspace,
    spec: &impl serde::Serialize,
) -> Result<Vec<String>> {
    let file = workspace.private_file(&format!("{name}.json"));
    files::write(&file, serde_json::to_vec(spec)?)?;
    Ok(vec![
        own_program()?.to_string_lossy().into(),
        name.to_owned(),
        file.to_string_lossy().into(),
    ])
}

/// Waits for a task's end, and passes a cancellation on.
pub async fn follow(
    task: &mut Task,
    cancel: &Cancel,
    mut watch: impl FnMut(Progress),
) -> Result<Ended, String> {
    let mut told = false;
    let mut seen = Progress::default();
    let mut is_unread = false;
    let mut next_read = pin!(sleep(Duration::ZERO));
    // The first report starts a session's clock. An adopted session gets none, since it would
    // understate what was spent.
    if !task.is_adopted() {
        watch(Progress {
            activity: "working".into(),
            ..Progress::default()
        });
    }
    loop {
        tokio::select! {
            is_running = task.changed() => {
                if !is_running {
                    return task.finish().await;
                }
                is_unread = true;
            }
            () = &mut next_read, if is_unread => {
                is_unread = false;
                next_read.as_mut().reset(Instant::now() + READ_PROGRESS_EVERY);
                let progress = task.progress();
                if progress != seen {
                    seen = progress.clone();
                    watch(progress);
                }
            }
            () = cancel.cancelled(), if !told => {
                told = true;
                task.stop();
            }
        }
    }
}

/// A failure that the sandbox explains. One that is the machine's, not the work's, is an error.
pub fn fault_of(workspace: &Workspace, ended: &Ended, is_browser: bool) -> Result<Option<Fault>> {
    let fault = std::fs::read(workspace.private_file(FAULT_FILE))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Fault>(&bytes).ok());
    if is_browser && ended.exit == Ok(Exit::Code(browser::EXIT_UNAVAILABLE.into())) {
        let reason = format!(
            "the browser cannot be used:\n{}",
            text::indent(&ended.excerpt)
        );
        bail!(Refusal::needs_person(
            reason,
            "install Chromium, or set `chromium` or `cdp_url`"
        ));
    }
    let said = ended.excerpt.trim();
    if ended.exit == Ok(Exit::Code(1)) && said.starts_with("bwrap: ") && !said.contains('\n') {
        bail!(Refusal::needs_person(
            format!("a command cannot start in its view: {said}"),
            r#"mend that, or set "confine": false"#
        ));
    }
    match fault {
        Some(fault) if matches!(fault.kind, FaultKind::Unavailable | FaultKind::BadCall) => {
            Err(needs_person(fault))
        }
        Some(fault) if fault.kind == FaultKind::Interrupted => bail!(Cancelled),
        fault => Ok(fault),
    }
}

/// Output with no colours, and with paths that hold in any workspace.
pub fn tidy(cx: &WorkContext, output: &str, workspace: &Workspace) -> String {
    let mut output = console::strip_ansi_codes(output).into_owned();
    for folder in [workspace.folder(), cx.environment.seen_at(workspace)] {
        output = environment::redirect::relative_to(folder, &output);
    }
    output
}

/// What `driver replay` is given.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct ReplayOrder {
    /// The checkout whose skills are meant.
    pub checkout: PathBuf,
    pub replay: toolbox::skills::Replay,
    /// For a fault that no attempt can mend.
    pub fault_file: PathBuf,
    pub question_file: PathBuf,
}
