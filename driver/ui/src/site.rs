//! The job that is served. It is read anew for each request, since others change it.

use std::path::PathBuf;

use anyhow::Result;
use base::text;
use job::{LoadFor, Paths, Project};
use parking_lot::Mutex;
use report::live::{self, Place, Summaries};
use report::review::{Review, Reviews};
use run::Options;

pub struct Site {
    pub(crate) job: PathBuf,
    config: Option<PathBuf>,
    pub(crate) paths: Paths,
    summaries: Mutex<Summaries>,
    /// Held from reading the reviews to writing them.
    reviewing: Mutex<()>,
}

impl Site {
    /// Fails for a job that cannot be read now.
    pub fn open(job: PathBuf, config: Option<PathBuf>) -> Result<Self> {
        let project = Project::open(&job, config.as_deref(), LoadFor::Read, |_| {})?;
        Ok(Self {
            paths: project.paths()?,
            job,
            config,
            summaries: Mutex::default(),
            reviewing: Mutex::default(),
        })
    }

    fn project(&self) -> Result<Project> {
        Project::open(&self.job, self.config.as_deref(), LoadFor::Read, |_| {})
    }

    pub(crate) fn view(&self, place: Place) -> Result<String> {
        let project = self.project()?;
        let start = self.start_command(&project);
        live::view(&project, &mut self.summaries.lock(), place, &start)
    }

    /// With the flags of the last run, and this server's settings if those name none.
    fn start_command(&self, project: &Project) -> String {
        let command = Options::next_run(project);
        match &self.config {
            Some(path) if !command.contains(" --config ") => {
                let path = text::shell_word(&path.to_string_lossy());
                format!("{command} --config {path}")
            }
            _ => command,
        }
    }

    /// For `driver revert`, `redo` and `sync`: who decides, and under which settings.
    pub(crate) fn decision_flags(&self) -> Result<Vec<String>> {
        let name = self.project()?.repo.committer_name()?;
        let mut flags = vec![format!("--by={name} (driver ui)")];
        flags.extend(
            self.config
                .iter()
                .map(|it| format!("--config={}", it.display())),
        );
        Ok(flags)
    }

    /// Whether the page offers to run `command` as the job stands now.
    pub(crate) fn offers(&self, command: &str) -> Result<bool> {
        let project = self.project()?;
        if command == self.start_command(&project) {
            return Ok(true);
        }
        let advised = live::advised_commands(&project, &mut self.summaries.lock())?;
        Ok(advised.iter().any(|it| it == command))
    }

    /// Reads or changes the user's notes on `unit`, as they saw it at `commit`.
    pub(crate) fn review<T>(
        &self,
        unit: &str,
        commit: &str,
        change: impl FnOnce(&mut Review) -> T,
    ) -> Result<T> {
        let _turn = self.reviewing.lock();
        Reviews::update(&self.paths, unit, commit, change)
    }
}
