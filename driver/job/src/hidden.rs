//! Whether a job has tests that its implementers must not see, and the folders of `hidden_tests`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use base::exit::Refusal;
use base::{digest, files};
use checkpoints::job::{Status, Unit};
use checkpoints::problem::quoted;

use super::{Project, locate};

/// A run keeps them in memory.
const MOST_BYTES: u64 = 256 << 20;

/// Whether an examiner or the user gives any unit hidden tests.
pub fn has_any(project: &Project) -> bool {
    let settings = &project.settings;
    let has_some = |unit: &Unit| unit.hidden_tests.is_some() || settings.is_examined(unit);
    settings.examine || project.job.units.iter().any(has_some)
}

fn named_folders(project: &Project) -> BTreeSet<&str> {
    let all = project.job.units.iter().flat_map(|it| &it.hidden_tests);
    all.map(|tests| &*tests.files).collect()
}

fn real_path(project: &Project, named: &str) -> Option<PathBuf> {
    let found = project.file.find(&project.repo.root, named)?;
    found.canonicalize().ok().filter(|path| path.is_dir())
}

fn holds_the_job(project: &Project, folder: &Path) -> bool {
    project.repo.root.starts_with(folder)
        || locate::real(project.file.source_path()).starts_with(folder)
}

/// The real paths of the folders that exist. None lies below another.
pub fn folders(project: &Project) -> Vec<PathBuf> {
    let named = named_folders(project).into_iter();
    let mut found = Vec::from_iter(named.filter_map(|it| real_path(project, it)));
    found.retain(|folder| !holds_the_job(project, folder));
    found.sort();
    found.dedup_by(|later, earlier| later.starts_with(earlier));
    found
}

/// Those of [`folders`] that lie in the checkout, from its root.
pub fn in_checkout(project: &Project) -> Vec<PathBuf> {
    let inside = |it: PathBuf| Some(it.strip_prefix(&project.repo.root).ok()?.to_owned());
    folders(project).into_iter().filter_map(inside).collect()
}

/// What keeps the tests of these units from being run, or from being hidden.
pub fn problems(project: &Project, units: &[&Unit]) -> Vec<Refusal> {
    let is_hiding = has_any(project);
    let known = named_folders(project);
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    for unit in units.iter().filter(|unit| unit.status != Status::Dropped) {
        let named = unit.hidden_tests.as_ref().map(|tests| &*tests.files);
        let job = project.file.source_path().display();
        let place = || format!("{job}: unit {}", unit.id);
        // The run's workspaces were made without regard to these.
        if named.is_some_and(|it| !known.contains(it))
            || (!is_hiding && project.settings.is_examined(unit))
        {
            found.push(Refusal::bad_input(
                format!(
                    "{}: its tests cannot be hidden from a run that began without them",
                    place()
                ),
                "stop the run, and start it again",
            ));
        } else if let Some(named) = named.filter(|it| seen.insert(*it))
            && let Err(mut refusal) = list(project, named)
        {
            refusal.reason = format!("{}: {}", place(), refusal.reason);
            found.push(refusal);
        }
    }
    found
}

/// The folder's real path, and its files from there.
fn list(project: &Project, named: &str) -> Result<(PathBuf, Vec<PathBuf>), Refusal> {
    let refuse = |problem: &str, fix: &str| {
        let reason = format!("the folder of hidden_tests, {}, {problem}", quoted(named));
        Err(Refusal::bad_input(reason, fix))
    };
    let Some(top) = real_path(project, named) else {
        let fix = "give a folder from the repository's root or the job's folder, or a full path";
        return refuse("is missing", fix);
    };
    if holds_the_job(project, &top) {
        let fix = "give the tests a folder of their own";
        return refuse("holds the checkout or the job", fix);
    } else if is_tracked(project, &top) {
        let fix =
            "keep them in a folder that was never committed, such as one outside the repository";
        return refuse("is tracked by git, so every session could read it", fix);
    }
    let mut found = Vec::new();
    let mut bytes = 0;
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        let entries = match fs::read_dir(top.join(&folder)) {
            Ok(entries) => entries.flatten().map(|it| folder.join(it.file_name())),
            Err(error) => return refuse(&format!("cannot be read: {error}"), "mend that"),
        };
        for path in entries.filter(|path| files::stays_inside(path)) {
            match top.join(&path).symlink_metadata() {
                Ok(meta) if meta.is_dir() => pending.push(path),
                Ok(meta) if meta.is_file() => {
                    bytes += meta.len();
                    found.push(path);
                }
                // With a test left out, the rest could pass.
                _ => {
                    let problem = format!("holds {}, which is no plain file", path.display());
                    return refuse(&problem, "put a copy in the place of a link");
                }
            }
        }
    }
    if found.is_empty() {
        let fix = "put the tests there, at the paths that they are to have in the repository";
        return refuse("is empty", fix);
    } else if bytes > MOST_BYTES {
        return refuse("holds over 256 MiB", "keep large data elsewhere");
    }
    Ok((top, found))
}

fn is_tracked(project: &Project, folder: &Path) -> bool {
    let repo = &project.repo;
    let Ok(inside) = folder.strip_prefix(&repo.root) else {
        return false;
    };
    let tracked = |path: &Path| repo.tracked_under(path).unwrap_or_default();
    let is_submodule = |path: &Path| {
        path.file_name().is_some()
            && repo.root.join(path).join(".git").exists()
            && tracked(path) == [path]
    };
    !tracked(inside).is_empty() || inside.ancestors().any(is_submodule)
}

pub struct HiddenFile {
    pub content: Vec<u8>,
    pub is_program: bool,
}

/// The content of one folder.
#[derive(Default)]
pub struct HiddenFiles {
    /// By the path that each gets in the tree.
    pub files: BTreeMap<PathBuf, HiddenFile>,
    pub digest: String,
}

impl HiddenFiles {
    pub fn new(files: BTreeMap<PathBuf, HiddenFile>) -> Self {
        let described = files.iter().map(|(path, file)| {
            let content = digest::sha256(&file.content);
            format!("{path:?} {} {content}", file.is_program)
        });
        let digest = digest::of(described);
        Self { files, digest }
    }

    pub fn read(project: &Project, named: &str) -> Result<Self> {
        let (top, paths) = list(project, named)?;
        let mut found = BTreeMap::new();
        for path in paths {
            let source = top.join(&path);
            let read = || {
                let file = files::open_regular(&source)?;
                std::io::Result::Ok(HiddenFile {
                    is_program: file.metadata()?.permissions().mode() & 0o100 != 0,
                    content: files::read_at_most(file, MOST_BYTES)?,
                })
            };
            match read() {
                Ok(file) => found.insert(path, file),
                Err(error) => bail!(Refusal::bad_input(
                    format!(
                        "the hidden test {} cannot be read: {error}",
                        source.display()
                    ),
                    "mend that"
                )),
            };
        }
        Ok(Self::new(found))
    }

    /// Writes them below `top`, whatever is in their way.
    pub fn lay_over(&self, top: &Path) -> Result<()> {
        for (path, file) in &self.files {
            let place = files::make_room(top, path)?;
            files::write(&place, &file.content)?;
            if file.is_program {
                fs::set_permissions(&place, fs::Permissions::from_mode(0o755))
                    .with_context(|| format!("cannot write {}", place.display()))?;
            }
        }
        Ok(())
    }

    /// The contents of those that are text.
    pub fn texts(&self) -> BTreeMap<PathBuf, String> {
        let text_of = |(path, file): (&PathBuf, &HiddenFile)| {
            Some((path.clone(), str::from_utf8(&file.content).ok()?.to_owned()))
        };
        self.files.iter().filter_map(text_of).collect()
    }
}
