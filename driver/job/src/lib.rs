//! A job in its repository: what is known of it without running it.

pub mod account;
pub mod base_branch;
pub mod checks;
pub mod decisions;
pub mod disk_space;
pub mod estimate;
pub mod hidden;
pub mod kept_work;
pub mod lease;
pub mod locate;
pub mod names;
pub mod overview;
mod paths;
pub mod permission;
pub mod protect;
pub mod refs;
pub mod remarks;
pub mod rewritten;
pub mod rounds;
pub mod secrets;
pub mod staleness;
pub mod steps;
pub mod workdir;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use base::exit::Refusal;
use base::text;
use checkpoints::job::{Job, Role, Unit, Work};
use checkpoints::journal::{KeptWork, Session};
use checkpoints::name::safe_name;
use checkpoints::problem::{closest, quoted};
use checkpoints::settings::{self, Agent, Settings, SettingsFile};
use checkpoints::{JobFile, Problems};
pub use paths::{Paths, entries};
use repo::git::{Oid, Repo};

pub struct Project {
    pub file: JobFile,
    /// As it was when it was loaded.
    pub job: Arc<Job>,
    /// With the command line's flags applied.
    pub settings: Settings,
    /// As the file has them.
    pub settings_file: SettingsFile,
    pub repo: Repo,
    copies: OnceLock<Vec<PathBuf>>,
}

/// How much of a job must be in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoadFor {
    Read,
    /// Briefs, checks and models too.
    Run,
}

impl Project {
    pub fn open(
        path: &Path,
        config: Option<&Path>,
        purpose: LoadFor,
        flags: impl FnOnce(&mut Settings),
    ) -> Result<Self> {
        let file = JobFile::new(path);
        let repo = locate::repository(&file)
            .or_else(|error| file.load().map_err(refusal).and(Err(error)))?;
        let found = find_settings(config, path, Some(&repo.root));
        let mut problems = found.as_ref().err().cloned().unwrap_or_default();
        let settings_file = found.unwrap_or_default();
        let mut settings = settings_file.settings.clone();
        flags(&mut settings);
        // Without its settings, a job would seem to lack the default check.
        let loaded = if purpose == LoadFor::Run && problems.is_empty() {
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
        workdir::require_inside(&settings_file)?;
        secrets::withhold_forge_tokens(&job, &mut settings);
        if settings.forge.is_some() {
            repo.withhold_forge_tokens();
        }
        let paths = Paths::of(&file, &repo).ok();
        if let Some(prefix) = paths.and_then(|paths| refs::recorded(&paths, &job.id)) {
            let _ = repo.job_refs.set(prefix);
        }
        let mut project = Self::new(file, job, settings, repo);
        project.settings_file = settings_file;
        secrets::learn(&project);
        Ok(project)
    }

    /// Reads nothing from disk.
    pub fn new(file: JobFile, job: Arc<Job>, settings: Settings, repo: Repo) -> Self {
        Self {
            file,
            job,
            settings,
            settings_file: SettingsFile::default(),
            repo,
            copies: OnceLock::new(),
        }
    }

    pub fn paths(&self) -> Result<Paths> {
        Paths::of(&self.file, &self.repo)
    }

    /// The job file's path as a word of a command.
    pub fn shown(&self) -> String {
        text::shell_word(&self.file.source_path().to_string_lossy())
    }

    /// `path` from the repository's root, if it lies below it. The file itself need not exist.
    pub fn relative(&self, path: &Path) -> Option<PathBuf> {
        let path = locate::absolute(path);
        Some(path.strip_prefix(&self.repo.root).ok()?.to_owned())
    }

    /// The files that the driver itself writes.
    pub fn bookkeeping_files(&self) -> Vec<PathBuf> {
        let file = &self.file;
        let target = file.source_path().canonicalize().unwrap_or_default();
        let all = [
            file.source_path(),
            file.sidecar_path(),
            file.ledger().path(),
            &target,
        ];
        all.into_iter()
            .filter_map(|path| self.relative(path))
            .collect()
    }

    /// Checkpoint, ledger, settings and briefs, with the places where new settings would be found.
    pub fn own_files<'a>(&self, units: impl IntoIterator<Item = &'a Unit>) -> BTreeSet<PathBuf> {
        let root = &self.repo.root;
        let settings = [self.file.folder(), root].map(|folder| folder.join(settings::FILE_NAME));
        let briefs = units.into_iter().filter_map(|it| it.brief_path.as_ref());
        let briefs = BTreeSet::from_iter(briefs).into_iter().map(|path| {
            self.file
                .find(root, path)
                .unwrap_or_else(|| root.join(path))
        });
        (settings
            .into_iter()
            .chain(briefs)
            .chain(self.settings_file.path.clone()))
        .filter_map(|path| self.relative(&path))
        .chain(self.bookkeeping_files())
        .collect()
    }

    /// Tracked files with uncommitted changes, but for the job's own.
    pub fn dirty_paths(&self, job: &Job) -> Result<Vec<PathBuf>> {
        let mut dirty = self.repo.dirty_paths()?;
        if !dirty.is_empty() {
            // Finding a brief costs system calls, and every clock-in asks.
            let names: BTreeSet<_> = dirty.iter().filter_map(|it| it.file_name()).collect();
            let may_be_dirty = |unit: &&Unit| {
                let brief = unit.brief_path.as_deref().map(Path::new);
                brief
                    .and_then(Path::file_name)
                    .is_some_and(|name| names.contains(name))
            };
            let own = self.own_files(job.units.iter().filter(may_be_dirty));
            dirty.retain(|path| !own.contains(path));
        }
        Ok(dirty)
    }

    /// The commit that a job file names. Only an id counts: `HEAD` points elsewhere tomorrow.
    pub fn recorded_commit(&self, id: &str) -> Result<Option<Oid>> {
        match repo::git::oid(id.as_bytes()) {
            Ok(id) => Ok(self.repo.objects.has_commit(id).then_some(id)),
            Err(_) if id.len() >= 4 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                self.repo.resolve(id)
            }
            Err(_) => Ok(None),
        }
    }

    /// The unit that a person has named.
    pub fn unit(&self, id: &str) -> Result<&Unit, Refusal> {
        self.job.unit(id).ok_or_else(|| {
            let ids = self.job.units.iter().map(|unit| &*unit.id);
            let fix = match closest(id, ids.clone()) {
                Some(meant) => format!("did you mean {}?", quoted(meant)),
                None => format!("use one of {}", text::list(ids)),
            };
            Refusal::bad_input(format!("{} has no unit {id}", self.shown()), fix)
        })
    }

    /// The unit's agent, and those that stand in for it. Empty for a unit that needs no model.
    pub fn agents_for(&self, unit: &Unit) -> Vec<Agent> {
        if unit.work() != Work::Agent {
            return Vec::new();
        }
        let mut chosen = self.settings.agents_for(unit.role);
        // An examiner or a second reader with no agent of its own has that of the unit.
        if chosen.is_empty() {
            let own_role = self.job.unit(&unit.id).map(|it| it.role);
            if unit.role == Role::Examiner || own_role == Some(Role::Implementer) {
                chosen = self.settings.agents_for(Role::Implementer);
            }
        }
        match chosen {
            [] => vec![Agent::default()],
            chosen => chosen.to_vec(),
        }
    }

    /// The agent of this session of the unit. `None` for a unit that needs no model.
    pub fn agent_for(&self, unit: &Unit) -> Option<Agent> {
        self.agents_for(unit).into_iter().nth(unit.fallback)
    }

    /// A name to look up on the PATH, or a path that holds in any folder.
    pub fn program_of(&self, agent: &Agent) -> PathBuf {
        let configured = self.settings.agents.get(agent.name());
        let chosen = configured.and_then(|it| it.program.clone());
        let program = chosen.unwrap_or_else(|| executors::agent::adapter(agent).program.into());
        if program.components().count() > 1
            && let Some(name) = program.to_str()
            && let Some(path) = self.file.find(&self.repo.root, name)
        {
            return locate::absolute(&path);
        }
        program
    }

    /// The rung of the role's ladder for this attempt. `None` leaves the choice to the CLI.
    pub fn model_for(&self, unit: &Unit, attempt: u32) -> Option<&str> {
        if unit.fallback > 0 {
            return self.settings.fallback_model(&self.agent_for(unit)?);
        }
        let ladder = &self.settings.role(unit.role).model;
        let rung = ladder.iter().take(attempt.max(1) as usize).next_back();
        let model = rung.or_else(|| self.job.roles.get(&unit.role)?.first());
        (unit.work() == Work::Agent).then_some(model?)
    }

    /// The job's ref of this name, such as `landed` or `work/UNIT`.
    pub fn reference(&self, name: &str) -> String {
        let prefix = self.repo.job_refs.get().cloned();
        prefix.unwrap_or_else(|| refs::by_id(&self.job.id)) + name
    }

    fn unit_ref(&self, kind: &str, unit: &str) -> String {
        self.reference(&format!("{kind}/{}", safe_name(unit)))
    }

    /// All the refs that keep something of a unit until it lands.
    pub fn work_refs(&self, unit: &str) -> [String; 4] {
        refs::UNIT_KINDS.map(|kind| self.unit_ref(kind, unit))
    }

    /// Whether `regenerate` names the file.
    pub fn is_generated(&self, path: &Path) -> bool {
        self.regenerating_command(path).is_some()
    }

    pub fn regenerating_command(&self, path: &Path) -> Option<&str> {
        let names =
            |glob: &String| protect::matches(&protect::glob_set(std::slice::from_ref(glob)), path);
        let mut all = self.settings.regenerate.iter();
        all.find_map(|(glob, command)| names(glob).then_some(command.as_str()))
    }

    pub fn exam_ref(&self, unit: &str) -> String {
        self.unit_ref("exam", unit)
    }

    /// Points the unit's refs at a session's `work`.
    pub fn keep_work(&self, session: &Session, work: &KeptWork) -> Result<()> {
        let head = (work.head != work.base).then_some(work.head);
        let targets = if session.step.is_attempt() {
            vec![("work", head), ("notes", work.notes)]
        } else {
            vec![("draft", head)]
        };
        let targets = targets.into_iter().filter(|(_, target)| target.is_some());
        let refs = targets.map(|(kind, target)| (self.unit_ref(kind, &session.unit), target));
        self.repo.set_refs(refs)
    }
}

/// `config`, else the settings beside the job file or at `root`, else the defaults.
pub fn find_settings(
    config: Option<&Path>,
    job: &Path,
    root: Option<&Path>,
) -> Result<SettingsFile, Problems> {
    SettingsFile::discover(config, job, root, &executors::agent::SETTINGS_SCHEMA)
}

pub fn refusal(problems: Problems) -> anyhow::Error {
    Refusal::bad_input(problems.to_string(), "").into()
}
