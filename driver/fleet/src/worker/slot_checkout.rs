//! Slots: a worker's stand-ins for the user's checkout. Each serves one task at a time, and has
//! its own pools of workspaces. A job's slots are linked worktrees of one repository.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use base::checkout::Checkout;
use base::exit::Refusal;
use base::files;
use checkpoints::JobFile;
use checkpoints::settings::{Settings, SettingsFile};
use executors::supervisor::Task;
use job::Project;
use parking_lot::Mutex;
use repo::git::{self, Git, Oid, Repo};
use repo::workspace::job_files::UntrackedFolder;
use repo::workspace::{Pool, Slot};
use serde_json::{Value, json};
use work::WorkContext;

use super::Worker;
use crate::protocol::{FleetTicket, SentKind, own_reference};
use crate::worker_config::{self, WorkerConfig};
use crate::{bundle, git_remote};

const SESSIONS: &str = "session-";
const CHECKS: &str = "check-";
/// In a checkout's folder: the ticket of its session, until that is answered.
const OPEN_FILE: &str = "open-v1.json";
/// In a checkout's folder: where the supervisor of that session keeps its files.
const TASK_FILE: &str = "task-v1";
/// In a checkout's folder: the commit of the worker config that it was filled from.
const FILLED_FILE: &str = "filled";

/// One job's repository and slots.
pub struct Store {
    pub repo: Repo,
    /// By [`SentKind`].
    pools: [Pool; 2],
    /// By checkout, with the worker config that each was made for.
    contexts: Mutex<HashMap<PathBuf, (Oid, Arc<WorkContext>)>>,
    /// Several first fetches at once would each bring the whole history.
    turn: Mutex<()>,
}

/// A checkout, while a task has it.
pub struct WorkerSlot {
    pub store: Arc<Store>,
    slot: Slot,
}

/// Made if it is missing.
pub fn repository(folder: &Path) -> Result<Repo> {
    files::make_folder(folder)?;
    files::remove(&folder.join(".git/config.lock"))?;
    let init = Git::new(folder).set("init.defaultRefFormat", "files");
    init.args(["init", "--quiet", "--template=", "--object-format=sha1"])
        .bytes()?;
    Repo::discover(folder)
}

/// The tickets in a job's folder, each with the number of its checkout.
pub fn left_open(job: &Path) -> Vec<(FleetTicket, usize)> {
    let read = |slot: fs::DirEntry| {
        let number = slot.file_name().to_str()?.strip_prefix(SESSIONS)?.parse();
        let ticket = serde_json::from_slice(&fs::read(slot.path().join(OPEN_FILE)).ok()?);
        Some((ticket.ok()?, number.ok()?))
    };
    let slots = fs::read_dir(job).into_iter().flatten().flatten();
    slots.filter_map(read).collect()
}

impl Store {
    pub fn open(folder: PathBuf) -> Result<Self> {
        Ok(Self {
            repo: repository(&folder.join("store"))?,
            pools: [SESSIONS, CHECKS].map(|prefix| Pool::new(folder.clone(), prefix)),
            contexts: Mutex::default(),
            turn: Mutex::default(),
        })
    }

    pub async fn take(self: Arc<Self>, kind: SentKind) -> WorkerSlot {
        let slot = self.pools[kind as usize].take().await;
        WorkerSlot { store: self, slot }
    }

    pub fn reopen(self: Arc<Self>, number: usize) -> WorkerSlot {
        let slot = self.pools[SentKind::Session as usize].take_numbered(number);
        WorkerSlot { store: self, slot }
    }
}

impl WorkerSlot {
    fn name(&self) -> String {
        let folder = self.slot.folder();
        folder.file_name().unwrap_or_default().display().to_string()
    }

    /// `task` is the folder of the session's supervisor.
    pub fn note_open(&self, ticket: &FleetTicket, task: &Path) -> Result<()> {
        let folder = self.slot.folder();
        files::replace(&folder.join(TASK_FILE), task.as_os_str().as_bytes())?;
        files::replace(&folder.join(OPEN_FILE), serde_json::to_vec(ticket)?)
    }

    pub fn note_closed(&self) -> Result<()> {
        files::remove(&self.slot.folder().join(OPEN_FILE))
    }

    /// Ends the open session's processes. Its work stays, for whoever picks it up.
    pub async fn end_session(&self) {
        if let Ok(folder) = fs::read(self.slot.folder().join(TASK_FILE)) {
            let mut task = Task::adopt(git::path(&folder));
            task.stop();
            let _ = task.finish().await;
        }
    }

    /// Gives what the task's ref holds. A ref of the checkout keeps it, so that the next fetch is small.
    pub fn fetch(&self, remote: &str, ticket: &FleetTicket) -> Result<Oid> {
        let repo = &self.store.repo;
        let own = format!("refs/desks/{}", self.name());
        let _turn = self.store.turn.lock();
        files::remove(&repo.common_dir.join(format!("{own}.lock")))?;
        let flags = ["--update-shallow".to_owned()];
        let refspec = [format!("+{}:{own}", ticket.reference())];
        git_remote::fetch(repo, remote, &flags, &refspec)?;
        repo.resolve(&own)?.context("the order did not arrive")
    }

    /// What a local run would have, for the run that `worker_config` describes.
    pub fn context(
        &self,
        worker: &Worker,
        ticket: &FleetTicket,
        worker_config: Oid,
    ) -> Result<Arc<WorkContext>> {
        let folder = self.slot.folder();
        let known = self.store.contexts.lock().get(&folder).cloned();
        if let Some((_, cx)) = known.filter(|(made_for, _)| *made_for == worker_config) {
            return Ok(cx);
        }
        let described: WorkerConfig =
            bundle::json(&self.store.repo, worker_config, worker_config::FILE)?
                .context("a task has no configuration for its worker")?;
        let named = [&described.name, &described.job].into_iter();
        (named.chain(&described.copies).chain(&described.job_files))
            .try_for_each(|path| bundle::require_inside(path))?;
        let root = folder.join("root").join(&described.name);
        let mark = folder.join(FILLED_FILE);
        if fs::read_to_string(&mark).unwrap_or_default() != worker_config.to_string() {
            files::remove(&mark)?;
            self.configure_store(&worker.remote, ticket, worker_config, &described)?;
            self.fill(&root, worker_config, &described)?;
            files::write(&mark, worker_config.to_string())?;
        }
        copy_in(worker, &described.copies, &root)?;
        let cx = Arc::new(open(worker, &folder, &root, described)?);
        self.store
            .contexts
            .lock()
            .insert(folder, (worker_config, Arc::clone(&cx)));
        Ok(cx)
    }

    /// Gives the repository the user's hooks, ignore rules, identity and tags, once for each run.
    fn configure_store(
        &self,
        remote: &str,
        ticket: &FleetTicket,
        id: Oid,
        config: &WorkerConfig,
    ) -> Result<()> {
        let repo = &self.store.repo;
        let _turn = self.store.turn.lock();
        let mark = repo.root.join(FILLED_FILE);
        if fs::read_to_string(&mark).unwrap_or_default() == id.to_string() {
            return Ok(());
        }
        for folder in ["hooks", "info"] {
            files::remove(&repo.common_dir.join(folder))?;
        }
        let mut given = bundle::listing(repo, id, worker_config::GIT)?;
        given.retain(|path, _| path.starts_with("hooks") || path.starts_with("info"));
        bundle::lay_out(repo, &given, &repo.common_dir)?;
        for key in worker_config::GIT_SETTINGS {
            let set = repo.git().args(["config", "--local"]);
            match config.git_settings.iter().find(|(name, _)| name == key) {
                Some((_, value)) => drop(set.args(["--", key, value]).bytes()?),
                None => drop(set.args(["--unset", key]).output()?),
            }
        }
        let local = || repo.git().args(["config", "--local"]);
        let earlier = local()
            .args(["--name-only", "--get-regexp", r"^hook\."])
            .output()?;
        for key in String::from_utf8_lossy(&earlier.stdout).lines() {
            local().args(["--unset-all", key]).output()?;
        }
        for (key, value) in config
            .git_settings
            .iter()
            .filter(|it| it.0.starts_with("hook."))
        {
            local().args(["--add", "--", key, value]).bytes()?;
        }
        let tags = format!("+{}/*:refs/tags/*", own_reference(&ticket.job, "tags"));
        git_remote::fetch(repo, remote, &["--prune".into()], &[tags])?;
        files::write(&mark, id.to_string())
    }

    /// By hand, since `git worktree add` picks its own name, and the workspaces' place follows that.
    fn fill(&self, root: &Path, id: Oid, config: &WorkerConfig) -> Result<()> {
        let repo = &self.store.repo;
        let head = config.head;
        let admin = repo.common_dir.join("worktrees").join(self.name());
        [root, &admin]
            .into_iter()
            .try_for_each(files::make_folder)?;
        let line = |start: &str, path: &Path| {
            [start.as_bytes(), path.as_os_str().as_bytes(), b"\n"].concat()
        };
        files::write(&root.join(".git"), line("gitdir: ", &admin))?;
        files::write(&admin.join("gitdir"), line("", &root.join(".git")))?;
        files::write(&admin.join("commondir"), "../..\n")?;
        files::write(&admin.join("HEAD"), format!("{head}\n"))?;
        files::remove(&admin.join("index.lock"))?;
        let git = || Git::new(root);
        git()
            .args(["read-tree", "-u", "--reset"])
            .ids([head])
            .bytes()?;
        git().args(["clean", "-ffdxq"]).bytes()?;
        let files = bundle::listing(repo, id, worker_config::CHECKOUT)?;
        bundle::lay_out(repo, &files, root)
    }
}

fn copy_in(worker: &Worker, copies: &[PathBuf], root: &Path) -> Result<()> {
    for path in copies {
        let source = worker.copy_from.as_ref().map(|folder| folder.join(path));
        let Some(source) = source.filter(|source| source.is_file()) else {
            bail!(Refusal::needs_person(
                format!(
                    "the setting `copy` names {}, which never travels",
                    path.display()
                ),
                "put it in a folder on each worker, and start the worker with --copy-from FOLDER",
            ));
        };
        files::copy(&source, &files::make_room(root, path)?)?;
    }
    Ok(())
}

fn open(worker: &Worker, folder: &Path, root: &Path, config: WorkerConfig) -> Result<WorkContext> {
    let own = &worker.settings;
    let mut settings = Settings {
        chromium: own.chromium.clone(),
        cdp_url: own.cdp_url.clone(),
        ..config.settings
    };
    settings.agents.extend(own.agents.clone());
    // A session's MCP server reads this file to try the unit's check.
    let settings_path = folder.join("driver.json");
    let for_tries = Settings {
        agents: Default::default(),
        ..settings.clone()
    };
    files::write(&settings_path, stated(json!(for_tries)).to_string())?;
    let file = JobFile::new(root.join(&config.job));
    let job = file.read().map_err(job::refusal)?.shared_job();
    let mut project = Project::new(file, job, settings.clone(), Repo::discover(root)?);
    project.settings_file = SettingsFile {
        path: Some(settings_path),
        settings,
    };
    let paths = project.paths()?;
    let mut cx = WorkContext::new(Arc::new(project), paths, &config.branch, Checkout::Pooled)?;
    cx.paths.label(&config.job)?;
    cx.workspace_config.refs.add(config.refs);
    cx.allows_red_hook = config.allows_red_hook;
    cx.workspace_config.job_files = config.job_files.map(|folder| UntrackedFolder {
        folder,
        held_back: config.held_back,
        jobs_own: None,
    });
    base::secrets::learn(&cx.secrets);
    Ok(cx)
}

/// As a person would write it: the schema takes no `null` and no empty list.
fn stated(value: Value) -> Value {
    let Value::Object(fields) = value else {
        return value;
    };
    let said = (fields.into_iter()).filter(|(_, value)| !value.is_null() && *value != json!([]));
    said.map(|(key, value)| (key, stated(value))).collect()
}
