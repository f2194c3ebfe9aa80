//! Each workspace has a virtualenv of its own, layered over each Python that the user's commands
//! would start. It sees their packages, but its editable installs lead to the workspace, and
//! whatever is installed goes into the layer. In the view, a virtualenv in the checkout needs none.

mod generated;
mod layer;
mod site_packages;

use std::env::split_paths;
use std::fs;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result};
use base::{digest, files};
use executors::process::find_program;
use repo::git::Repo;
use repo::workspace::Workspace;
use serde::Deserialize;

pub use self::generated::copy_generated;
use self::site_packages::SitePackages;
use super::Variables;
use super::checkout::UsersFiles;
use super::redirect::Redirect;
use crate::environment::disk;

const PROBE: &str = include_str!("../../../assets/python-probe.py");
const REDIRECT: &str = include_str!("../../../assets/python-redirect.py");
const PROBE_TIME_LIMIT: Duration = Duration::from_secs(60);
const CONFIG: &str = "pyvenv.cfg";
/// With these, installs or compiled files would go to a place that all workspaces share.
const SHARED_PLACES: [&str; 5] = [
    "PIP_USER",
    "PIP_PREFIX",
    "PIP_TARGET",
    "UV_SYSTEM_PYTHON",
    "PYTHONPYCACHEPREFIX",
];

/// What an interpreter says of itself.
#[derive(Deserialize)]
struct Interpreter {
    executable: PathBuf,
    prefix: PathBuf,
    version: String,
    /// The names that it has in a virtualenv's `bin`.
    names: Vec<String>,
    /// The way from a virtualenv to its packages.
    library: PathBuf,
    sites: Vec<PathBuf>,
    scripts: Vec<PathBuf>,
}

pub struct Python {
    interpreter: Interpreter,
    /// The entry of `PATH` in which it was found, which may hold a version manager's shims.
    found_in: PathBuf,
    /// Its place in the checkout, if it is a virtualenv there.
    in_checkout: Option<PathBuf>,
    sites: Vec<SitePackages>,
    /// The programs that its packages installed, which name it in their first line.
    scripts: Vec<PathBuf>,
    /// Ignored files of the checkout that its editable installs need.
    generated: Vec<PathBuf>,
}

/// The interpreters that the project's commands may start, the one that `python3` starts first.
pub fn find(repo: &Repo, checkout: &UsersFiles, variables: &Variables) -> Result<Vec<Python>> {
    let active = variables.get("VIRTUAL_ENV").map(PathBuf::from);
    if active.is_none() && !checkout.tracked.iter().any(|path| is_python_file(path)) {
        return Ok(Vec::new());
    }
    let on_path = |name| {
        let folders = variables.get("PATH").into_iter().flat_map(split_paths);
        let mut folders = folders.filter(|folder| folder.is_absolute());
        folders.find_map(|folder| find_program(folder.join(name)))
    };
    let usual = [".venv", "venv"].map(|name| checkout.root.join(name));
    let virtualenvs = active.into_iter().chain(usual);
    let programs = (["python3", "python"].into_iter().filter_map(on_path))
        .chain(virtualenvs.filter_map(|it| find_program(it.join("bin/python"))));
    let mut found: Vec<Python> = Vec::new();
    for program in programs {
        let found_in = program.parent().unwrap_or(&program).canonicalize()?;
        if found.iter().any(|python| python.found_in == found_in) {
            continue;
        }
        let Some(interpreter) = probe(&program, &checkout.root, variables)? else {
            continue;
        };
        let is_same = |python: &Python| python.interpreter.prefix == interpreter.prefix;
        if !found.iter().any(is_same) {
            found.push(Python::read(interpreter, found_in, repo, checkout)?);
        }
    }
    Ok(found)
}

fn is_python_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".py")
        || name == "pyproject.toml"
        || (name.starts_with("requirements") && name.ends_with(".txt"))
}

/// `None` if it is no working Python 3, which then cannot run a check either.
fn probe(program: &Path, checkout: &Path, variables: &Variables) -> Result<Option<Interpreter>> {
    let mut output = tempfile::tempfile()?;
    let mut command = Command::new(program);
    // A version manager chooses by the folder.
    command.args(["-B", "-c", PROBE]).current_dir(checkout);
    command.env_clear().envs(variables).env_remove("PYTHONPATH");
    command.stdin(Stdio::null()).stderr(Stdio::null());
    command.stdout(output.try_clone()?);
    let Ok(ended) = toolbox::run_within(&mut command, PROBE_TIME_LIMIT) else {
        return Ok(None);
    };
    ended.with_context(|| {
        let program = program.display();
        format!(
            "{program} did not start within {PROBE_TIME_LIMIT:?}; mend it, or take it off the PATH"
        )
    })?;
    let mut printed = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut printed)?;
    let mut lines = printed.rsplit(|byte| *byte == b'\n');
    Ok(lines.find_map(|line| serde_json::from_slice(line).ok()))
}

impl Python {
    fn read(
        interpreter: Interpreter,
        found_in: PathBuf,
        repo: &Repo,
        checkout: &UsersFiles,
    ) -> Result<Self> {
        let read = |folder: &PathBuf| SitePackages::read(folder, checkout);
        let sites: Vec<SitePackages> = interpreter.sites.iter().map(read).collect();
        let sources = sites.iter().flat_map(|packages| &packages.sources);
        let in_checkout = checkout.locate(&interpreter.prefix).map(|it| it.relative);
        let in_checkout =
            in_checkout.filter(|it| interpreter.is_virtualenv() && !checkout.tracks(it));
        Ok(Self {
            generated: generated::find(repo, checkout, sources.collect())?,
            scripts: layer::scripts_of(&interpreter),
            in_checkout,
            interpreter,
            found_in,
            sites,
        })
    }

    /// Its place in the checkout, if it is a virtualenv that really lies there.
    pub fn folder_in(&self, checkout: &UsersFiles) -> Option<PathBuf> {
        let relative = self.in_checkout.clone()?;
        let real = self.interpreter.prefix.canonicalize().ok()?;
        (real == checkout.root.join(&relative)).then_some(relative)
    }

    /// The place in a workspace at which [`Self::make_alias`] stands in for it.
    pub fn alias(&self) -> Option<&PathBuf> {
        self.in_checkout.as_ref()
    }

    pub fn virtualenv(&self) -> Option<PathBuf> {
        let real = self.interpreter.prefix.canonicalize().ok();
        real.filter(|_| self.interpreter.is_virtualenv())
    }

    /// The project's folders of which it has installed a copy. A check must import the work instead.
    pub fn copied_sources(&self) -> impl Iterator<Item = &PathBuf> {
        self.sites.iter().flat_map(|site| &site.copied_from)
    }

    /// Changes when the user installs, removes or updates a package.
    pub fn packages(&self) -> String {
        let Interpreter {
            prefix, version, ..
        } = &self.interpreter;
        let sites = self.sites.iter().map(SitePackages::digest);
        digest::of(sites.chain([format!("{prefix:?} {version}")]))
    }

    fn layer(&self, workspace: &Workspace) -> PathBuf {
        let name = digest::short([self.interpreter.prefix.as_os_str().as_encoded_bytes()]);
        workspace.environment().join(name)
    }

    /// The virtualenv that stands for it: the one at its place in the workspace, else its layer.
    fn counterpart(&self, workspace: &Workspace) -> PathBuf {
        (self.in_checkout.iter())
            .map(|relative| workspace.folder().join(relative))
            .find(|folder| folder.join(CONFIG).is_file())
            .unwrap_or_else(|| self.layer(workspace))
    }

    pub fn add_moves(&self, workspace: &Workspace, redirect: &mut Redirect) {
        if self.interpreter.is_virtualenv() {
            redirect.add_move(&self.interpreter.prefix, self.counterpart(workspace));
        }
    }

    /// The layer's programs, if they belong before the entry of `PATH` that has this real path.
    pub fn ahead_of(&self, real: &Path, workspace: &Workspace) -> Option<PathBuf> {
        let is_own = real == self.found_in || self.interpreter.scripts.iter().any(|it| it == real);
        is_own.then(|| self.layer(workspace).join("bin"))
    }

    /// Lets `.venv/bin/pytest` work in the workspace as it does in the checkout.
    pub fn make_alias(&self, workspace: &Workspace) -> Result<()> {
        let Some(relative) = &self.in_checkout else {
            return Ok(());
        };
        if workspace.folder().join(relative).symlink_metadata().is_ok() {
            return Ok(());
        }
        let layer = self.layer(workspace);
        workspace.note_borrowed([relative.clone()])?;
        let alias = files::make_room(workspace.folder(), relative)?;
        files::make_folder(&alias)?;
        files::write(&alias.join(".gitignore"), "*\n")?;
        for name in ["bin", "lib", "lib64"] {
            disk::link(&layer.join(name), &alias.join(name))?;
        }
        files::copy(&layer.join(CONFIG), &alias.join(CONFIG))
    }
}

impl Interpreter {
    fn is_virtualenv(&self) -> bool {
        self.prefix.join(CONFIG).is_file()
    }

    /// The folder of the real interpreter, by which a virtualenv finds the standard library.
    fn home(&self) -> Result<PathBuf> {
        let config = fs::read_to_string(self.prefix.join(CONFIG)).unwrap_or_default();
        let mut keys = config.lines().filter_map(|line| line.split_once('='));
        Ok(match keys.find(|(key, _)| key.trim() == "home") {
            Some((_, home)) => home.trim().into(),
            None => self.executable.canonicalize()?.with_file_name(""),
        })
    }
}

/// Holds the module that every Python imports as it starts.
fn startup_folder(workspace: &Workspace) -> PathBuf {
    workspace.environment().join("startup")
}

pub fn write_startup(checkout: &UsersFiles, workspace: &Workspace) -> Result<()> {
    let folder = startup_folder(workspace);
    let literal = |path: &Path| serde_json::json!(format!("{}/", path.display()));
    let from = literal(&checkout.root);
    let folders = format!("{from}, {}", literal(workspace.folder()));
    let text = "# coding: utf-8\n".to_owned() + &REDIRECT.replacen(r#""", """#, &folders, 1);
    files::make_folder(&folder)?;
    files::write(&folder.join("sitecustomize.py"), text)
}

/// Has every Python import the redirecting module, also those that [`find`] cannot know of.
pub fn add_startup(workspace: &Workspace, variables: &mut Variables) {
    add_to_path(&startup_folder(workspace), variables);
}

pub fn add_to_path(folder: &Path, variables: &mut Variables) {
    let path = variables.entry("PYTHONPATH".into()).or_default();
    if !path.is_empty() {
        path.push(":");
    }
    path.push(folder);
}

/// Keeps installs and compiled files from places that all workspaces share.
pub fn unshare(variables: &mut Variables) {
    variables.retain(|name, _| !SHARED_PLACES.contains(&name.as_str()));
}

/// Has installers use the workspace's virtualenv.
pub fn activate(pythons: &[Python], workspace: &Workspace, variables: &mut Variables) {
    let Some(first) = pythons.first() else { return };
    // uv and Poetry would install into an active conda environment, whatever the PATH says.
    if variables.contains_key("CONDA_PREFIX") {
        let active = variables.entry("VIRTUAL_ENV".into());
        active.or_insert_with(|| first.counterpart(workspace).into());
    }
}

/// uv would install each workspace into the one environment that an absolute path names.
pub fn uv_environment(variables: &Variables, workspace: &Workspace) -> Variables {
    let name = "UV_PROJECT_ENVIRONMENT";
    let shared = variables.get(name).filter(|it| Path::new(it).is_absolute());
    let own = shared.map(|_| (name.into(), workspace.builds().join("uv").into()));
    own.into_iter().collect()
}
