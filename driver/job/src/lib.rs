//! A job in its repository: what is known of it without running it.

pub mod account;
pub mod checks;
pub mod disk_space;
pub mod estimate;
pub mod lease;
pub mod locate;
pub mod overview;
mod own_files;
mod paths;
pub mod permission;
pub mod protect;
pub mod refs;
pub mod remarks;
pub mod rewritten;
pub mod secrets;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Job, Unit, Work};
use checkpoints::name::safe_name;
use checkpoints::settings::{Agent, Settings, SettingsFile};
use checkpoints::{JobFile, Problems};
pub use own_files::Layout;
pub use paths::Paths;
use repo::git::Repo;

pub struct Project {
    pub file: JobFile,
    /// As it was when it was loaded.
    pub job: Arc<Job>,
    /// With the command line's flags applied.
    pub settings: Settings,
    /// As the file has them.
    pub settings_file: SettingsFile,
    pub repo: Repo,
}

/// How much of a job must be in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// Briefs, checks and models too.
    Run,
}

impl Project {
    pub fn open(
        path: &Path,
        config: Option<&Path>,
        purpose: Purpose,
        flags: impl FnOnce(&mut Settings),
    ) -> Result<Self> {
        let file = JobFile::new(path);
        let repo = locate::repository(&file)
            .or_else(|error| file.load().map_err(refusal).and(Err(error)))?;
        let (settings_file, mut problems) = match SettingsFile::discover(
            config,
            path,
            Some(&repo.root),
            &executors::agent::SETTINGS_SCHEMA,
        ) {
            Ok(found) => (found, Problems::default()),
            Err(problems) => (SettingsFile::default(), problems),
        };
        let mut settings = settings_file.settings.clone();
        flags(&mut settings);
        // Without its settings, a job would seem to lack the default check.
        let loaded = if purpose == Purpose::Run && problems.is_empty() {
            file.load_for_run(&settings, &repo.root)
        } else {
            file.load()
        };
        let job = loaded
            .map(|snapshot| snapshot.shared_job())
            .unwrap_or_else(|more| {
                problems.extend(more);
                Arc::default()
            });
        problems.into_result().map_err(refusal)?;
        let paths = Paths::of(&file, &repo).ok();
        if let Some(prefix) = paths.and_then(|paths| refs::recorded(&paths, &job.id)) {
            let _ = repo.job_refs.set(prefix);
        }
        let project = Self {
            file,
            job,
            settings,
            settings_file,
            repo,
        };
        secrets::learn(&project);
        Ok(project)
    }

    pub fn paths(&self) -> Result<Paths> {
        Paths::of(&self.file, &self.repo)
    }

    /// The job file's path as a word of a command.
    pub fn shown(&self) -> String {
        text::shell_word(&self.file.source_path().to_string_lossy())
    }

    fn layout(&self) -> Layout<'_> {
        Layout {
            file: &self.file,
            root: &self.repo.root,
        }
    }

    /// `path` from the repository's root, if it lies below it. The file itself need not exist.
    pub fn relative(&self, path: &Path) -> Option<PathBuf> {
        self.layout().relative(path)
    }

    /// The files that the driver itself writes.
    pub fn bookkeeping_files(&self) -> Vec<PathBuf> {
        self.layout().bookkeeping_files()
    }

    /// Checkpoint, ledger, settings and briefs, with the places where new settings would be found.
    pub fn own_files<'a>(&self, units: impl IntoIterator<Item = &'a Unit>) -> BTreeSet<PathBuf> {
        let mut own = self.layout().own_files(units);
        own.extend((self.settings_file.path.iter()).filter_map(|path| self.relative(path)));
        own
    }

    /// `None` for a unit that needs no model.
    pub fn agent_for(&self, unit: &Unit) -> Option<Agent> {
        (unit.work() == Work::Agent).then(|| {
            self.settings
                .agent_for(unit.role)
                .cloned()
                .unwrap_or_default()
        })
    }

    /// A name to look up on the PATH, or a path that holds in any folder.
    pub fn program_of(&self, agent: &Agent) -> PathBuf {
        let chosen = self
            .settings
            .agents
            .get(agent.name())
            .and_then(|chosen| chosen.program.clone());
        let program = chosen.unwrap_or_else(|| executors::agent::adapter(agent).program.into());
        let in_checkout = || {
            self.file
                .find(&self.repo.root, program.to_str()?)
                .map(|path| locate::absolute(&path))
        };
        (program.components().count() > 1)
            .then(in_checkout)
            .flatten()
            .unwrap_or(program)
    }

    /// The rung of the role's ladder for this attempt. `None` leaves the choice to the CLI.
    pub fn model_for(&self, unit: &Unit, attempt: u32) -> Option<&str> {
        let ladder = &self.settings.role(unit.role).model;
        let rung = ladder.iter().take(attempt.max(1) as usize).next_back();
        let model = rung.or_else(|| self.job.roles.get(&unit.role)?.first());
        model
            .map(String::as_str)
            .filter(|_| unit.work() == Work::Agent)
    }

    /// The job's ref of this name, such as `landed` or `work/UNIT`.
    pub fn reference(&self, name: &str) -> String {
        let prefix = self.repo.job_refs.get().cloned();
        prefix.unwrap_or_else(|| refs::by_id(&self.job.id)) + name
    }

    /// The refs that keep a unit's work, and its change to the carried folder.
    pub fn work_refs(&self, unit: &str) -> [String; 2] {
        ["work", "notes"].map(|kind| self.reference(&format!("{kind}/{}", safe_name(unit))))
    }
}

pub fn refusal(problems: Problems) -> anyhow::Error {
    Refusal::bad_input(problems.to_string(), "").into()
}
