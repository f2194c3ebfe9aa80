//! Where a new job goes, and writing it there without ever replacing a file.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base::exit::Refusal;
use checkpoints::settings::{FILE_NAME, Settings};
use checkpoints::{JobFile, Problems, Snapshot};
use executors::process::find_program;
use guard::scripts::commands_of;
use job::names::unused_branch;
use job::{account, refusal};
use repo::git::Repo;
use serde_json::{Map, Value};
use tempfile::NamedTempFile;

use super::conventions::Conventions;
use super::draft::JobDraft;

pub struct Target {
    pub path: PathBuf,
    /// The top of the checkout, or the current folder outside one.
    pub root: PathBuf,
    pub conventions: Conventions,
    /// The user's settings, or else those that the project suggests.
    pub settings: Settings,
    /// The `workdir` of each unit, where the user's settings are those of another folder.
    pub units_workdir: Option<String>,
    settings_file: Option<PathBuf>,
    repo: Result<Repo, Refusal>,
}

impl Target {
    pub fn new(path: PathBuf, config: Option<&Path>) -> Result<Self> {
        let job = JobFile::new(&path);
        // Refuse leftovers too: a new job would adopt an old ledger or checkpoint. The cost of a
        // plan that was thrown away does belong to it.
        let may_stay = |file| file == job.ledger().path() && account::has_only_planning(&job);
        for file in [&path, job.ledger().path(), job.sidecar_path()] {
            if file.symlink_metadata().is_ok() && !may_stay(file) {
                bail!(exists(file));
            }
        }
        let here = std::env::current_dir().context("cannot find the current folder")?;
        let folder = std::path::absolute(job.folder())?;
        let folder = folder.ancestors().find(|folder| folder.is_dir());
        let repo = match Repo::discover(folder.unwrap_or(&here)).or_else(|_| Repo::discover(&here))
        {
            Ok(repo) => Ok(repo),
            Err(error) => Err(error.downcast::<Refusal>()?),
        };
        let root = repo.as_ref().map_or(&here, |repo| &repo.root).clone();
        let found = job::find_settings(config, &path, Some(&root)).map_err(refusal)?;
        job::workdir::require_inside(&found)?;
        let settings_file = found.path;
        let mut settings = found.settings;
        let mut conventions = Conventions::around(&root, &within(&root, &here).unwrap_or_default());
        let mut units_workdir = None;
        if settings_file.is_none() {
            settings = serde_json::from_value(runnable(&conventions).0.into())?;
        } else if conventions.workdir == Path::new("") {
            conventions = Conventions::detect(&root, &settings.workdir_for(None));
        } else if conventions.workdir != settings.workdir_for(None) {
            units_workdir = Some(conventions.workdir.to_string_lossy().into());
            // The default check was written for that other folder.
            settings.verify = None;
        }
        Ok(Self {
            path,
            root,
            conventions,
            settings,
            units_workdir,
            settings_file,
            repo,
        })
    }

    pub fn repo(&self) -> Result<&Repo> {
        Ok(self.repo.as_ref().map_err(Refusal::clone)?)
    }

    /// A new branch for the job's work, unless the settings name one.
    pub fn own_branch(&self, job: &str) -> Option<String> {
        (self.settings.branch.is_none()).then(|| unused_branch(self.repo.as_ref().ok(), job))
    }

    /// `path` as a job names it: from the root, if it is below that.
    pub fn within_root(&self, path: &Path) -> Option<PathBuf> {
        within(&self.root, path)
    }

    pub fn current_folder(&self) -> PathBuf {
        self.within_root(Path::new(".")).unwrap_or_default()
    }

    pub fn is_yaml(&self) -> bool {
        let extension = self.path.extension().unwrap_or_default();
        extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
    }

    pub fn document(&self, draft: &JobDraft) -> Value {
        let mut document = draft.document();
        if let Some(folder) = &self.units_workdir {
            let units = document["plan"]["units"]
                .as_array_mut()
                .into_iter()
                .flatten();
            for unit in units.filter_map(Value::as_object_mut) {
                unit.insert("workdir".into(), folder.as_str().into());
            }
        }
        document
    }

    /// `document` in the syntax that the file's name asks for.
    pub fn render(&self, document: &Value) -> Result<String> {
        // JSON is YAML too, so it stands in for text that YAML's own styles would alter.
        let same =
            |yaml: &String| serde_saphyr::from_str(yaml).is_ok_and(|v: Value| v == *document);
        let yaml = self
            .is_yaml()
            .then(|| serde_saphyr::to_string(document).ok());
        match yaml.flatten().filter(same) {
            Some(yaml) => Ok(yaml),
            None => Ok(serde_json::to_string_pretty(document)? + "\n"),
        }
    }

    /// The job that `text` would be, or all that would stop a run of it.
    pub fn validate(&self, text: &str) -> Result<Result<Snapshot, Problems>> {
        let scratch = tempfile::tempdir()?;
        let ending = if self.is_yaml() { "yaml" } else { "json" };
        let path = scratch.path().join(format!("job.{ending}"));
        fs::write(&path, text)?;
        Ok(JobFile::new(path).load_for_run(&self.settings, &self.root))
    }

    pub fn write(&self, text: &str, draft: &JobDraft) -> Result<()> {
        create(&self.path, text)?;
        account::record_planning(&JobFile::new(&self.path), &draft.sessions)
    }

    /// Saves a rejected plan under a free name that no command takes for a job.
    pub fn keep_rejected(&self, document: &Value) -> Result<PathBuf> {
        let mut path = self.path.with_added_extension("rejected");
        while path.symlink_metadata().is_ok() {
            path.add_extension("new");
        }
        create(&path, &self.render(document)?).map(|()| path)
    }

    /// Writes the project's settings if the user has none, and says what they hold or lack.
    pub fn propose_settings(&self) -> Result<Vec<String>> {
        let mut proposal = self.conventions.settings();
        let kinds = self.conventions.kinds.join(", ");
        let mut notes = Vec::new();
        let heading = if let Some(file) = &self.settings_file {
            proposal.retain(|key, _| match key.as_str() {
                _ if self.units_workdir.is_some() => false,
                "workdir" => false,
                "setup" => self.settings.setup.is_none(),
                "gate" => self.settings.gate.is_none(),
                "regenerate" => self.settings.regenerate.is_empty(),
                _ => self.settings.protect.is_empty(),
            });
            format!("Found {kinds}. You may want to add to {}:", file.display())
        } else {
            let file = self.path.with_file_name(FILE_NAME);
            (proposal, notes) = runnable(&self.conventions);
            if proposal.is_empty() || file == self.path {
                return Ok(notes);
            }
            create(&file, &(serde_json::to_string_pretty(&proposal)? + "\n"))?;
            format!(
                "Found {kinds}, and wrote {} for you to review:",
                file.display()
            )
        };
        let keys = proposal
            .iter()
            .map(|(key, value)| format!("  \"{key}\": {value}"));
        let heading = (!proposal.is_empty()).then_some(heading);
        Ok(heading.into_iter().chain(keys).chain(notes).collect())
    }
}

/// The proposed settings without the commands whose programs this machine lacks, since no run could
/// start with those. Also gives a note on each.
fn runnable(conventions: &Conventions) -> (Map<String, Value>, Vec<String>) {
    let mut proposal = conventions.settings();
    let mut notes = Vec::new();
    for key in ["setup", "gate"] {
        let Some(command) = proposal.get(key).cloned() else {
            continue;
        };
        let commands = commands_of(command.as_str().unwrap_or_default());
        let mut programs = commands.iter().filter_map(|words| words.first());
        if let Some(program) = programs.find(|it| find_program(it).is_none()) {
            proposal.shift_remove(key);
            notes.push(format!(
                "note: {program} was not found. Once it is installed, add to {FILE_NAME}: \"{key}\": {command}"
            ));
        }
    }
    (proposal, notes)
}

fn within(root: &Path, path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    path.strip_prefix(root.canonicalize().ok()?)
        .ok()
        .map(PathBuf::from)
}

fn exists(file: &Path) -> Refusal {
    let file = file.display();
    let reason = format!("{file} exists already, and is never overwritten");
    Refusal::bad_input(reason, "choose another name with -o FILE, or remove it")
}

/// The file appears whole or not at all.
fn create(path: &Path, text: &str) -> Result<()> {
    let folder = JobFile::new(path).folder().to_owned();
    let stage = || -> std::io::Result<NamedTempFile> {
        fs::create_dir_all(&folder)?;
        let mode = Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new()
            .permissions(mode)
            .tempfile_in(&folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file)
    };
    match stage().and_then(|file| Ok(file.persist_noclobber(path)?)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.exists() => {
            bail!(exists(path))
        }
        written => written.with_context(|| format!("cannot write {}", path.display()))?,
    };
    Ok(())
}
