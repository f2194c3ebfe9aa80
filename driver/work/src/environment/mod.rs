//! The environment of sessions, checks, hooks and `setup`: the user's own, but with the workspace
//! wherever that leads to their checkout. Otherwise a check would judge the checkout's code.

mod cargo;
pub(crate) mod checkout;
pub(crate) mod disk;
pub mod keys;
pub mod node;
mod python;
pub(crate) mod redirect;
mod search_paths;
pub(crate) mod shared;

use base::checkout::Checkout;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use base::{digest, files};
use job::Project;
use repo::git::{self, Oid};
use repo::workspace::Workspace;

use self::checkout::UsersFiles;
use self::python::Python;
use self::redirect::Redirect;
pub(crate) use self::search_paths::SEARCH_PATHS;
use self::search_paths::Shadow;
use self::shared::Shared;
use crate::confinement::Confinement;

pub type Variables = BTreeMap<String, OsString>;

/// The starts of the names of variables that say where the driver keeps its state.
const OWN_PLACES: [&str; 3] = ["DRIVER_", "XDG_", toolbox::places::MEMORY_VARIABLE];

/// These differ from one terminal or start to the next, and no check's result hangs on them.
const INCIDENTAL: &str = "_ PWD OLDPWD SHLVL PORT TMPDIR COLUMNS LINES WINDOWID STY TMUX TMUX_PANE \
                          TERM_SESSION_ID SSH_CLIENT SSH_CONNECTION SSH_TTY GPG_TTY XDG_SESSION_ID \
                          INVOCATION_ID JOURNAL_STREAM";

pub struct Environment {
    project: Arc<Project>,
    /// The driver's own, with the setting `env` on top.
    variables: Variables,
    /// The names of the agents' keys, but for those that `expose` names.
    keys: Vec<String>,
    other_checkouts: Vec<PathBuf>,
    checkout: Checkout,
    workspaces: PathBuf,
    confinement: OnceLock<Confinement>,
    survey: OnceLock<Result<Survey, String>>,
}

/// What leads to the checkout on this machine. It is looked for once, when first needed.
struct Survey {
    checkout: UsersFiles,
    /// The Pythons over which each workspace gets a virtualenv of its own.
    pythons: Vec<Python>,
    /// The checkout's own virtualenvs, which work in the view as they are.
    shared_pythons: Vec<Python>,
    shared: Shared,
    node_modules: Option<node::Modules>,
    shadows: Vec<Shadow>,
    digest: String,
}

impl Survey {
    fn all_pythons(&self) -> impl Iterator<Item = &Python> {
        self.pythons.iter().chain(&self.shared_pythons)
    }
}

impl Environment {
    pub fn new(project: Arc<Project>, checkout: Checkout, workspaces: PathBuf) -> Self {
        let mut variables = inherited();
        for (name, value) in &project.settings.env {
            match value {
                Some(value) => variables.insert(name.clone(), value.into()),
                None => variables.remove(name),
            };
        }
        variables.retain(|name, _| !git::REPOSITORY_VARIABLES.contains(&name.as_str()));
        Self {
            keys: keys::withheld(&project.settings),
            variables,
            project,
            other_checkouts: Vec::new(),
            checkout,
            workspaces,
            confinement: OnceLock::new(),
            survey: OnceLock::new(),
        }
    }

    pub fn confinement(&self) -> &Confinement {
        let choose = || Confinement::choose(&self.project, self.checkout, &self.workspaces);
        self.confinement.get_or_init(choose)
    }

    /// For a workspace that is handed to a process which the driver does not start.
    pub fn do_without_view(&mut self) {
        self.confinement = Confinement::Off.into();
    }

    /// Where a process on the host sees the workspace.
    pub fn seen_at<'a>(&'a self, workspace: &'a Workspace) -> &'a Path {
        if self.confinement().has_view() {
            &self.project.repo.root
        } else {
            workspace.folder()
        }
    }

    pub(crate) fn users_files(&self) -> Result<&UsersFiles> {
        Ok(&self.survey()?.checkout)
    }

    /// The checkout's dependencies and `share`, from its root.
    pub fn shared_paths(&self) -> Result<&[PathBuf]> {
        Ok(&self.survey()?.shared.paths)
    }

    /// Those of [`Self::shared_paths`] that have a place in this workspace.
    pub fn shared_with(&self, workspace: &Workspace) -> Result<Vec<PathBuf>> {
        let Survey {
            shared, checkout, ..
        } = self.survey()?;
        Ok(shared.placed_in(checkout, workspace).cloned().collect())
    }

    /// The user's virtualenvs outside the checkout, which a command may name by their paths.
    pub(crate) fn virtualenvs_elsewhere(&self) -> Result<Vec<PathBuf>> {
        let all = self.survey()?.pythons.iter().filter_map(Python::virtualenv);
        Ok(all
            .filter(|it| {
                !it.starts_with(&self.project.repo.root) && !self.workspaces.starts_with(it)
            })
            .collect())
    }

    /// For a process that a session started, whose environment leads to that session's workspace.
    pub fn add_checkout(&mut self, folder: PathBuf) {
        self.other_checkouts.push(folder);
    }

    /// Whether only sessions get this variable.
    pub fn is_key(&self, name: &str) -> bool {
        self.keys.iter().any(|key| key == name)
    }

    /// The variables whose secrets must be masked, though a process may not have them.
    pub fn hidden(&self) -> Vec<(OsString, OsString)> {
        let settings = &self.project.settings;
        let mut hidden = keys::in_settings(&self.project);
        let replaced = inherited()
            .into_iter()
            .filter(|(name, _)| self.is_key(name) || settings.env.contains_key(name));
        hidden.extend(replaced.map(|(name, value)| (name.into(), value)));
        hidden
    }

    /// A digest that changes whenever the environment alone might change a check's result.
    pub fn digest(&self, is_sandboxed: bool) -> Result<String> {
        if !is_sandboxed {
            return Ok(self.survey()?.digest.clone());
        }
        let settings = &self.project.settings;
        let passed = keys::passed_to_sandboxes(&self.project);
        let is_passed = |name: &String| settings.env.contains_key(name) || passed.contains(name);
        let mut variables = self.without_keys();
        variables.retain(|name, _| is_passed(name));
        Ok(digest::of([format!("{variables:?}")]))
    }

    fn without_keys(&self) -> Variables {
        let mut variables = self.variables.clone();
        variables.retain(|name, _| !self.is_key(name));
        variables
    }

    fn survey(&self) -> Result<&Survey> {
        let look = || self.look_around().map_err(|error| format!("{error:#}"));
        let survey = self.survey.get_or_init(look);
        survey.as_ref().map_err(|error| anyhow!("{error}"))
    }

    fn look_around(&self) -> Result<Survey> {
        let repo = &self.project.repo;
        let checkout = UsersFiles::read(repo, &self.other_checkouts)?;
        let mut variables = self.without_keys();
        let confinement = self.confinement();
        let is_shared = |it: &Python| confinement.has_view() && it.folder_in(&checkout).is_some();
        let found = python::find(repo, &checkout, &variables)?;
        let (shared_pythons, pythons): (Vec<_>, Vec<_>) = found.into_iter().partition(is_shared);
        let virtualenvs = shared_pythons
            .iter()
            .filter_map(|it| it.folder_in(&checkout));
        let aliases: Vec<_> = pythons.iter().filter_map(Python::alias).collect();
        let shared = Shared::find(
            &self.project,
            &checkout,
            confinement,
            virtualenvs.collect(),
            &aliases,
        )?;
        let node_modules = node::Modules::find(
            &checkout,
            self.project.settings.workdir_for(None),
            &shared.paths,
            &shared.digest,
        )?;
        let mut shadows = search_paths::shadows(&checkout, &variables);
        // The view hides the checkout, so only links into another worktree could reach the user's
        // code.
        if confinement.has_view() && repo.git_dir == repo.common_dir {
            shadows.clear();
        }
        variables.retain(|name, _| !is_incidental(name));
        let installed = pythons.iter().chain(&shared_pythons).map(Python::packages);
        let digest = digest::of(installed.chain([
            format!(
                "{variables:?} {:?} {}",
                self.project.settings.expose,
                confinement.has_view()
            ),
            shared.digest.clone(),
        ]));
        Ok(Survey {
            checkout,
            pythons,
            shared_pythons,
            shared,
            node_modules,
            shadows,
            digest,
        })
    }

    fn redirect<'a>(&'a self, workspace: &'a Workspace) -> Result<Redirect<'a>> {
        let survey = self.survey()?;
        let mut redirect = Redirect::new(&survey.checkout, self.seen_at(workspace));
        for python in &survey.pythons {
            python.add_moves(workspace, &mut redirect);
        }
        Ok(redirect)
    }

    /// All the variables of a process on the host.
    pub fn on_host(&self, workspace: &Workspace) -> Result<Variables> {
        let mut variables = self.variables.clone();
        if workspace.is_in_place() {
            return Ok(variables);
        }
        let survey = self.survey()?;
        let mut redirect = self.redirect(workspace)?;
        let mut own = cargo::build_folders(&variables, workspace, &mut redirect);
        own.extend(python::uv_environment(&variables, workspace));
        for (name, value) in &mut variables {
            if name != "HOME" && !locates_own_state(name) {
                let ahead = |entry: &Path, real: Option<&Path>| {
                    let layers = survey.pythons.iter().filter(|_| name == "PATH");
                    let layers = layers.filter_map(|it| it.ahead_of(real?, workspace));
                    let shadows = survey.shadows.iter();
                    let shadows = shadows.filter_map(|it| it.ahead_of(name, entry, workspace));
                    layers.chain(shadows).collect()
                };
                *value = search_paths::redirected(name, value, &redirect, ahead);
            }
        }
        variables.extend(own);
        if survey.all_pythons().next().is_some() {
            python::unshare(&mut variables);
        }
        if survey.shared_pythons.is_empty() {
            python::activate(&survey.pythons, workspace, &mut variables);
        }
        for folder in survey
            .shared_pythons
            .iter()
            .flat_map(Python::copied_sources)
        {
            python::add_to_path(folder, &mut variables);
        }
        let needs_startup = !survey.pythons.is_empty() && !self.confinement().has_view();
        if needs_startup && !self.project.settings.env.contains_key("PYTHONPATH") {
            python::add_startup(workspace, &mut variables);
        }
        for name in &self.project.settings.expose {
            variables.extend((self.variables.get(name)).map(|it| (name.clone(), it.clone())));
        }
        Ok(variables)
    }

    /// What the setting `env` adds to a sandbox, which has the workspace at the same path.
    pub fn in_sandbox(&self, workspace: &Workspace) -> Result<Variables> {
        let mut variables = Variables::new();
        for (name, value) in &self.project.settings.env {
            let Some(value) = value else { continue };
            if workspace.is_in_place() || self.project.settings.expose.contains(name) {
                variables.insert(name.clone(), value.into());
            } else {
                let redirect = Redirect::new(&self.survey()?.checkout, workspace.folder());
                variables.insert(name.clone(), redirect.text(value).into());
            }
        }
        Ok(variables)
    }

    /// Gives a workspace on the host its own form of what the user has installed. `tree` is what
    /// it holds.
    pub fn install(&self, workspace: &Workspace, tree: Oid) -> Result<()> {
        let survey = self.survey()?;
        let redirect = self.redirect(workspace)?;
        let stamp = workspace.environment().join("digest-v1");
        let is_needed = survey.all_pythons().next().is_some() || !survey.shadows.is_empty();
        if is_needed && std::fs::read(&stamp).unwrap_or_default() != survey.digest.as_bytes() {
            // What `setup` installed goes with the old layers.
            workspace.begin_setup()?;
            files::empty_folder(&workspace.environment())?;
            python::write_startup(&survey.checkout, workspace)?;
            for python in &survey.pythons {
                python.make_layer(workspace, &redirect)?;
            }
            for shadow in &survey.shadows {
                shadow.make(workspace, &redirect)?;
            }
            files::write(&stamp, &survey.digest)?;
        }
        let wanted = || {
            let mut wanted = node::wanted(&survey.checkout, workspace.folder());
            wanted.extend(survey.shared_pythons.iter().map(Python::packages));
            wanted
        };
        survey
            .shared
            .install(workspace, &redirect, self.confinement(), wanted, tree)?;
        python::copy_generated(survey.all_pythons(), &survey.checkout, workspace, tree)
    }

    /// Follows `setup`, which may have made some of these itself.
    pub fn complete(&self, workspace: &Workspace, tree: Oid) -> Result<()> {
        let survey = self.survey()?;
        python::copy_generated(survey.all_pythons(), &survey.checkout, workspace, tree)?;
        survey
            .pythons
            .iter()
            .try_for_each(|it| it.make_alias(workspace))
    }

    /// Stands in for `setup` where the work asks for other packages than the user has installed.
    pub fn install_command(&self, workspace: &Workspace) -> Result<Option<(String, PathBuf)>> {
        let survey = self.survey()?;
        let modules = survey.node_modules.as_ref();
        Ok(modules.and_then(|it| it.install_command(&survey.checkout, workspace.folder())))
    }

    /// Points committed links that name the checkout at the workspace. Only for a check's
    /// workspace, from which no change is collected.
    pub fn redirect_links(&self, workspace: &Workspace) -> Result<()> {
        let redirect = self.redirect(workspace)?;
        for link in &self.survey()?.checkout.links {
            let target = std::fs::read_link(workspace.folder().join(link));
            if let Some(moved) = target.ok().and_then(|target| redirect.path(&target)) {
                disk::link(&moved, &files::make_room(workspace.folder(), link)?)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn is_incidental(variable: &str) -> bool {
    variable.starts_with("DRIVER_") || INCIDENTAL.split_whitespace().any(|it| it == variable)
}

/// The driver's own variables.
pub fn inherited() -> Variables {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
        .collect()
}

/// Whether the driver or an agent CLI keeps its state there, so that it must not be redirected.
fn locates_own_state(variable: &str) -> bool {
    let of_agents = executors::agent::ADAPTERS
        .iter()
        .flat_map(|adapter| adapter.state_vars);
    let mut starts = OWN_PLACES.iter().chain(of_agents);
    starts.any(|start| variable.starts_with(start))
}
