//! Running one session or one check in a workspace. Nothing here decides what comes next.

pub mod assignment;
pub mod base_commit;
pub mod check;
pub mod collect;
pub mod commit;
pub mod confinement;
pub mod environment;
pub mod equipment;
pub mod exam;
pub mod hidden;
pub mod history;
pub mod image_progress;
pub mod job_folder;
pub mod kept;
pub mod landlock;
pub mod launch;
pub mod limiter;
pub mod prewarm;
pub mod prompt;
pub mod roles;
pub mod runner;
pub mod scope;
pub mod session;
pub mod setup;
mod spec;
pub mod template;
pub mod test_results;
pub mod verdict;
mod view;

use std::collections::HashMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::image_progress::ImageProgress;
use anyhow::{Context as _, Result};
use base::checkout::Checkout;
use base::exit::Refusal;
use base::files;
use base::id::new_id;
use base::secrets::Secrets;
use checkpoints::job::{Image, Job, Sandbox, Unit};
use checkpoints::journal::{Journal, Session, Step};
use executors::outcome::Fault;
use job::protect::Protection;
use job::{Paths, Project};
use repo::git::Oid;
use repo::workspace::job_files::Files;
use repo::workspace::{Pool, ReachableObjects, Slot, UsersRefs, Workspace, WorkspaceConfig};
use sandbox::{Engine, ImageEvent};
/// Runs git or file work on a task's own thread, without holding other tasks up.
pub use tokio::task::block_in_place as blocking;

use self::environment::Environment;
use self::history::History;

/// One session of a unit, as a run hands it out.
pub struct Assignment {
    /// With the role of `step`.
    pub unit: Arc<Unit>,
    pub step: Step,
    pub attempt: u32,
    pub exam: Option<exam::Exam>,
    /// Unless the session is an examiner's, it has the exam's visible tests.
    pub tip: Oid,
    /// The workspace that the scheduler chose. With `None`, any free one is taken.
    pub workspace: Option<usize>,
    /// The job file as it is now, for the handoff and people's answers. The rules come from the
    /// project.
    pub latest: Arc<Job>,
    pub protection: Arc<Protection>,
    /// Its share of the budget, for a CLI that tells its cost only at the end.
    pub max_usd: Option<f64>,
    /// In place: the checkout holds this unit's earlier work.
    pub occupies: bool,
}

/// The context of a run, which has the job's journal.
pub struct RunContext {
    work: WorkContext,
    pub journal: Arc<Journal>,
}

impl RunContext {
    pub fn new(mut work: WorkContext, journal: Arc<Journal>) -> Self {
        work.history = History::Journal(Arc::clone(&journal));
        Self { work, journal }
    }
}

impl Deref for RunContext {
    type Target = WorkContext;

    fn deref(&self) -> &WorkContext {
        &self.work
    }
}

/// What sessions and checks share, in a run or outside one.
pub struct WorkContext {
    pub project: Arc<Project>,
    pub history: History,
    pub paths: Paths,
    pub workspace_config: WorkspaceConfig,
    pub environment: Environment,
    pub secrets: Secrets,
    pub checkout: Checkout,
    /// The pre-commit hook may fail on the tip, since the work is to mend that.
    pub allows_red_hook: bool,
    /// Where sessions and checks go, if not to this machine.
    pub fleet: Option<Arc<dyn runner::Runner>>,
    /// By [`Use`], then by whether it is sandboxed: what a sandbox left must never run on the host.
    pools: [[Pool; 2]; 6],
    pub hidden_folders: hidden::Folders,
    images: tokio::sync::Mutex<HashMap<String, String>>,
    pub limiter: limiter::Limiter,
}

/// Each has workspaces of its own, since build caches carry what one use has seen to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Session,
    Check,
    /// Apart from checks, whose build caches must stay warm and free of wrong edits.
    WrongEdit,
    /// A session that sees hidden tests.
    Examiner,
    /// A check on a tree that holds hidden tests.
    HiddenCheck,
    HiddenWrongEdit,
}

impl Use {
    pub fn of(session: &Session) -> Self {
        if session.step.is_examiners() {
            Self::Examiner
        } else {
            Self::Session
        }
    }
}

impl WorkContext {
    /// `branch` is only the name that workspaces show.
    pub fn new(
        project: Arc<Project>,
        paths: Paths,
        branch: &str,
        checkout: Checkout,
    ) -> Result<Self> {
        for folder in [&paths.workspaces, &paths.logs(), &paths.tasks()] {
            files::make_folder(folder)?;
        }
        // A sandbox mounts a workspace by its real path.
        let paths = Paths {
            workspaces: paths.workspaces.canonicalize()?,
            ..paths
        };
        let Project { repo, settings, .. } = &*project;
        let refs = UsersRefs::read(repo, branch)?;
        // Leases and `unit_check` have `paths` of their own, and share the job's copy.
        let reachable = || {
            anyhow::Ok(ReachableObjects::new(
                &project.paths()?.workspaces,
                refs.job_start,
            ))
        };
        let workspace_config = WorkspaceConfig {
            branch: branch.to_owned(),
            copies: job::secrets::copies(&project)?,
            caches: settings.cache.iter().map(|it| cache_path(it)).collect(),
            is_manifest: guard::language::is_dependency_file,
            setup_scripts: guard::scripts::scripts_of(
                settings.setup.as_deref().unwrap_or_default(),
                &settings.workdir_for(None),
            ),
            job_files: job_folder::job_files(&project)?,
            reachable: job::hidden::has_any(&project).then(reachable).transpose()?,
            refs,
        };
        let pool = |prefix| Pool::new(paths.workspaces.clone(), prefix);
        let secret_files: Vec<_> = workspace_config
            .copies
            .iter()
            .map(|path| repo.root.join(path))
            .collect();
        let environment =
            Environment::new(Arc::clone(&project), checkout, paths.workspaces.clone());
        let variables = std::env::vars_os().chain(environment.hidden());
        Ok(Self {
            secrets: Secrets::gather(variables, &secret_files),
            environment,
            pools: [
                ["w", "ws"],
                ["c", "cs"],
                ["u", "us"],
                ["e", "es"],
                ["h", "hs"],
                ["v", "vs"],
            ]
            .map(|it| it.map(pool)),
            hidden_folders: hidden::Folders::new(&project),
            images: Default::default(),
            allows_red_hook: false,
            fleet: None,
            limiter: limiter::Limiter::new(&project.settings),
            project,
            history: History::default(),
            paths,
            workspace_config,
            checkout,
        })
    }

    /// A context that stores nothing and can work beside a run. Its files go when the folder is
    /// dropped.
    pub fn temporary(project: Arc<Project>, branch: &str) -> Result<(Self, TemporaryFolder)> {
        let folder = TemporaryFolder(Paths::all_workspaces()?.join(new_id()));
        let mut cx = Self::new(project, Paths::within(&folder.0), branch, Checkout::Pooled)?;
        // No implementer works here, or reads what is printed here.
        cx.workspace_config.reachable = None;
        Ok((cx, folder))
    }

    /// Refuses a machine that cannot confine as `confine` asks. Otherwise gives what the user should
    /// know of what it lacks.
    pub fn check_confinement(&self) -> Result<Option<String>> {
        let Project {
            job,
            settings,
            repo,
            ..
        } = &*self.project;
        let is_sandboxed = |unit| settings.sandbox_for(unit).is_some();
        if settings.has_fleet() || job.units.iter().all(is_sandboxed) {
            return Ok(None);
        }
        for entry in &settings.hide {
            let path = repo.root.join(entry);
            let inside = path
                .strip_prefix(&repo.root)
                .map(|it| it.iter().filter(|part| *part != ".").collect::<PathBuf>());
            if let Ok(inside) = inside
                && self.environment.users_files()?.tracks(&inside)
            {
                anyhow::bail!(Refusal::bad_input(
                    format!(
                        "`hide` names {entry}, which git tracks, so a session could read it in the history"
                    ),
                    "take it out of `hide`; `protect` keeps it from being changed"
                ));
            }
        }
        let confinement = self.environment.confinement();
        confinement.require(settings.confine)?;
        Ok(confinement.notice())
    }

    pub fn runner(&self) -> &dyn runner::Runner {
        self.fleet.as_deref().unwrap_or(&runner::Local)
    }

    pub fn pool(&self, usage: Use, sandboxed: bool) -> &Pool {
        &self.pools[usage as usize][usize::from(sandboxed)]
    }

    pub fn workspace(&self, slot: &Slot) -> Workspace<'_> {
        let repo = &self.project.repo;
        let config = &self.workspace_config;
        match self.checkout {
            Checkout::Pooled => Workspace::at(repo, config, slot.folder()),
            Checkout::InPlace => {
                Workspace::in_place(repo, config, slot.folder().with_extension("in-place"))
            }
        }
    }

    /// The job's untracked files as the user's checkout has them now. In place, none need copying.
    pub fn job_files_now(&self) -> Result<Files> {
        let repo = &self.project.repo;
        match &self.workspace_config.job_files {
            Some(folder) if self.checkout == Checkout::Pooled => folder.scan(repo, &repo.root),
            _ => Ok(Files::new()),
        }
    }

    /// Whether `setup` may do something else on one of two commits or trees than on the other.
    pub fn setup_differs(&self, a: Oid, b: Oid) -> Result<bool> {
        let repo = &self.project.repo;
        self.workspace_config.setup_differs(repo, a, b)
    }

    /// The unit's brief, or `None` if it cannot be read. For what can do without it.
    pub fn brief_of(&self, unit: &Unit) -> Option<String> {
        let project = &self.project;
        project.file.brief(&project.repo.root, unit).ok()?
    }

    /// The id of the sandbox's image, which is pulled or built on first use.
    pub async fn image(&self, sandbox: &Sandbox) -> Result<String> {
        let mut images = self.images.lock().await;
        let key = serde_json::json!(sandbox.image).to_string();
        if let Some(id) = images.get(&key) {
            return Ok(id.clone());
        }
        let engine = Engine::connect().await.map_err(needs_person)?;
        let root = &*self.project.repo.root;
        // A Dockerfile is looked for at the root, and then beside the job file.
        let (name, base) = match &sandbox.image {
            Image::Name(name) => (name, root),
            Image::Build(it) if root.join(&it.dockerfile).exists() => (&it.dockerfile, root),
            Image::Build(it) => (&it.dockerfile, self.project.file.folder()),
        };
        let mut bar = ImageProgress::new(name);
        let mut show = |progress: ImageEvent| bar.show(progress);
        let id = engine.ensure_image(&sandbox.image, base, &mut show).await;
        let id = id.map_err(needs_person)?;
        images.insert(key, id.clone());
        Ok(id)
    }

    /// Removes the containers that a killed `driver contain` left.
    pub async fn remove_containers(&self, is_live: impl Fn(&str) -> bool) -> Result<()> {
        let engine = Engine::connect().await.map_err(needs_person)?;
        let removed = engine.remove_containers(&self.paths.key(), is_live).await;
        removed.map(drop).map_err(needs_person)
    }
}

pub struct TemporaryFolder(PathBuf);

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        let _ = files::remove(&self.0);
    }
}

/// A fault of the machine, which no attempt can mend.
pub fn needs_person(fault: Fault) -> anyhow::Error {
    let mut reason = fault.reason;
    if let Some(error) = fault.error {
        reason += &format!("\n{}", base::text::indent(&error));
    }
    Refusal::needs_person(reason, fault.fix).into()
}

/// This binary, even if it was replaced on disk during the run.
pub fn own_program() -> Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find the driver's own program")?;
    Ok(if path.exists() {
        path
    } else {
        "/proc/self/exe".into()
    })
}

/// An entry of the setting `cache`, as git would list it.
pub fn cache_path(entry: &str) -> PathBuf {
    Path::new(entry.trim_start_matches("./"))
        .components()
        .collect()
}
