//! Confining a command on the host. In the view, its workspace stands at the checkout's path, with
//! the user's dependencies in it, and the checkout and the driver's own files are out of sight.

mod credentials;
mod daemons;
mod mounts;
mod named;
mod variables;

pub use daemons::own_servers;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{digest, files};
use executors::agent::{self, Invocation};
use job::Paths;
use repo::workspace::Workspace;
use toolbox::places::{MEMORY_VARIABLE, SKILLS_VARIABLE, STATE_VARIABLE};

use self::credentials::{Finder, Hidden};
use self::mounts::{Access, Mounts, text};
use self::named::Named;
use crate::confinement::{Confinement, KEEP_THE_REST};
use crate::environment::shared::remove_hidden_tests;
use crate::environment::{Variables, disk};
use crate::{WorkContext, own_program};

/// `ssh` refuses these files unless root owns them, and in a user's namespace nobody does.
const SSH_SETTINGS: &str = "/etc/ssh/ssh_config.d";
/// Under Landlock, nothing could be written to these if they were made later.
const HOME_FOLDERS: [&str; 3] = [".cache", ".config", ".local"];

/// Whose command it is.
#[derive(Clone, Copy)]
pub enum Actor<'a> {
    Agent(&'a Invocation),
    /// A session that a command, a snippet or a skill carries out.
    Command,
    /// A check, a hook or `setup`.
    Check,
}

pub struct View<'a> {
    pub cx: &'a WorkContext,
    pub workspace: &'a Workspace<'a>,
    pub variables: &'a Variables,
    pub actor: Actor<'a>,
    /// Shared folders that this command wants to delete, as it cannot delete a mount.
    pub unshared: &'a [PathBuf],
    /// Its `TMPDIR`, if what it writes there is to stay in its workspace.
    pub hidden_tmp: Option<&'a Path>,
    /// What [`View::move_variables`] has given.
    pub moved: Vec<PathBuf>,
}

impl View<'_> {
    fn root(&self) -> &Path {
        &self.cx.project.repo.root
    }

    fn finder(&self) -> Finder<'_> {
        Finder {
            settings: &self.cx.project.settings,
            checkout: self.root(),
            variables: self.variables,
        }
    }

    fn hidden(&self) -> Hidden {
        match self.actor {
            Actor::Agent(call) => self.finder().hidden_from(Some(call)),
            Actor::Command => self.finder().hidden_from(None),
            Actor::Check => self.finder().hidden_from_checks(),
        }
    }

    /// The variables that the command does not get, with or without namespaces.
    pub fn withheld(&self) -> Vec<String> {
        self.hidden().variables
    }

    fn named(&self) -> Result<Named<'_>> {
        let project = &self.cx.project;
        let home = self.variables.get("HOME").map(|it| text(it.as_ref()));
        Ok(Named {
            checkout: self.cx.environment.users_files()?,
            workspace: self.workspace,
            job_file: project.relative(project.file.source_path()),
            home: home.unwrap_or_default(),
        })
    }

    /// Holds the untracked files that variables name.
    fn place_for_variables(&self) -> PathBuf {
        self.workspace.environment().join("untracked")
    }

    /// For a view: the untracked files that variables name, and those variables' new values.
    pub fn move_variables(&self) -> Result<variables::Moved> {
        let mut staying = self.cx.environment.shared_with(self.workspace)?;
        staying.extend(self.cx.workspace_config.copies.iter().cloned());
        staying.extend(self.exposed_in_checkout());
        staying.extend(self.hidden_in_checkout().map(Path::to_owned));
        let mut variables = self.variables.clone();
        for (name, _) in self.own_state()? {
            variables.remove(&name);
        }
        let hidden = self.hidden();
        let stays = |path: &Path| {
            staying.iter().any(|it| path.starts_with(it))
                || hidden
                    .paths
                    .iter()
                    .any(|it| self.root().join(path).starts_with(it))
        };
        variables::lead_to(
            &self.place_for_variables(),
            &self.named()?,
            &variables,
            stays,
        )
    }

    /// The folders of hidden tests, from the checkout's root.
    fn hidden_in_checkout(&self) -> impl Iterator<Item = &Path> {
        let folders = self.cx.hidden_folders.real_paths.iter();
        folders.flat_map(|it| it.strip_prefix(self.root()))
    }

    fn exposed_in_checkout(&self) -> Vec<PathBuf> {
        let inside = |path: PathBuf| Some(path.strip_prefix(self.root()).ok()?.to_owned());
        let exposed = self.finder().exposed().into_iter().filter_map(inside);
        exposed.filter(|path| files::stays_inside(path)).collect()
    }

    /// The words that go before `argv`, so that it starts confined in `workdir`.
    pub fn prefix(&self, argv: &[String], workdir: &Path) -> Result<Vec<String>> {
        let confinement = self.cx.environment.confinement();
        confinement.require(self.cx.project.settings.confine)?;
        match confinement {
            _ if self.workspace.is_in_place() => Ok(Vec::new()),
            Confinement::View { bubblewrap, .. } => self.bubblewrap(bubblewrap, argv, workdir),
            Confinement::Landlock(_) => self.landlock(),
            Confinement::Unavailable(_) | Confinement::Off => Ok(Vec::new()),
        }
    }

    fn bubblewrap(&self, program: &Path, argv: &[String], workdir: &Path) -> Result<Vec<String>> {
        let workspace = self.workspace;
        let has_overlays = self.cx.environment.confinement().has_overlays();
        let mut mounts = Mounts::default();
        self.mount_workspace(&mut mounts)?;
        self.mount_untracked(argv, workdir, &mut mounts)?;
        self.mount_for_variables(&mut mounts)?;
        self.mount_credentials(&mut mounts)?;
        self.cover_hidden_tests(&mut mounts)?;
        daemons::separate_folders(workspace, self.variables, has_overlays, &mut mounts)?;
        let mut variables = daemons::redirect_containers(workspace, self.variables)?;
        for (name, path) in self.own_state()? {
            let link = workspace.tree.lent_folder().join(&name);
            mounts.bind(&path, &link, Access::Write);
            variables.insert(name, link.into());
        }
        let mut words = vec![text(program)];
        words.extend(KEEP_THE_REST.map(String::from));
        words.extend(mounts.into_arguments());
        for (name, value) in variables {
            words.extend(["--setenv".into(), name, text(value.as_ref())]);
        }
        let start: PathBuf = self.root().iter().chain(workdir).collect();
        words.extend(["--chdir".into(), text(&start), "--".into()]);
        Ok(words)
    }

    /// The workspace in the checkout's place, and of the driver's files only the workspace's own.
    fn mount_workspace(&self, mounts: &mut Mounts) -> Result<()> {
        let workspace = self.workspace;
        let repo = &self.cx.project.repo;
        let is_outside = |path: &PathBuf| !path.starts_with(self.root());
        for worktree in repo.other_worktrees().into_iter().filter(is_outside) {
            mounts.bind(&worktree, &worktree, Access::Read);
        }
        let all_workspaces = Paths::all_workspaces()?.canonicalize();
        let own = all_workspaces
            .into_iter()
            .chain([self.cx.paths.workspaces.clone()]);
        for folder in own.chain([repo.common_dir.clone()].into_iter().filter(is_outside)) {
            // The folder that stands for it in the workspace is no part of the work.
            if let Ok(inside) = folder.strip_prefix(self.root()) {
                workspace.note_borrowed([inside.to_owned()])?;
            }
            mounts.cover(&folder);
        }
        mounts.bind(workspace.folder(), self.root(), Access::Write);
        let home: PathBuf = workspace.private_file("").iter().collect();
        mounts.bind(&home, &home, Access::Write);
        files::make_folder(&workspace.tree.lent_folder())?;
        mounts.cover(&workspace.tree.lent_folder());
        for (link, store) in workspace.tree.lent() {
            mounts.bind(&store, &link, Access::Read);
        }
        Ok(())
    }

    /// Dependencies, `share`, `expose`, and what the command names.
    fn mount_untracked(&self, argv: &[String], workdir: &Path, mounts: &mut Mounts) -> Result<()> {
        let Self { cx, workspace, .. } = self;
        let environment = &cx.environment;
        let has_overlays = environment.confinement().has_overlays();
        let named = self.named()?;
        let mut shared = environment.shared_with(workspace)?;
        let mut paths = named.find(argv, workdir, matches!(self.actor, Actor::Agent(_)));
        paths.retain(|path| named.is_socket(path) || !shared.iter().any(|it| path.starts_with(it)));
        paths.retain(|path| named.checkout.has_place(workspace.folder(), path));
        let is_hidden = |path: &Path| self.hidden_in_checkout().any(|it| path.starts_with(it));
        paths.retain(|path| !is_hidden(path));
        shared.retain(|it| !self.unshared.contains(it) && !self.deletes(argv, workdir, it));
        let mut real = self.exposed_in_checkout();
        real.retain(|path| !named.checkout.tracks(path) && !is_hidden(path));
        let borrowed = workspace.borrowed();
        for path in paths.iter().chain(&shared) {
            let source = self.root().join(path);
            let place = workspace.folder().join(path);
            if real.iter().any(|it| path.starts_with(it)) {
                continue;
            } else if named.is_socket(path) {
                real.push(path.clone());
            } else if source.is_dir() && has_overlays && disk::is_vacant(&place) {
                workspace.note_borrowed([path.clone()])?;
                mounts.overlay(&source.canonicalize()?, &source, workspace)?;
                if !shared.contains(path) {
                    real.extend(named.sockets_in(path));
                }
            } else if place.symlink_metadata().is_err() {
                workspace.note_borrowed([path.clone()])?;
                named.copy(path, workspace.folder())?;
                remove_hidden_tests(workspace.folder(), path, self.hidden_in_checkout())?;
            } else if let Actor::Check = self.actor
                && source.is_file()
                && !borrowed.contains(path)
                && !cx.workspace_config.copies.contains(path)
            {
                // The check means the user's file, and not one of that name which the work has added.
                mounts.bind(&source, &source, Access::Read);
            }
        }
        for path in real {
            workspace.note_borrowed([path.clone()])?;
            let path = self.root().join(path);
            mounts.bind(&path, &path, Access::Write);
        }
        if has_overlays {
            for folder in environment.virtualenvs_elsewhere()? {
                mounts.overlay(&folder, &folder, workspace)?;
            }
        }
        Ok(())
    }

    /// Whether a unit's own command removes this shared folder, or one above it.
    fn deletes(&self, argv: &[String], workdir: &Path, folder: &Path) -> bool {
        let commands = argv
            .iter()
            .flat_map(|word| guard::scripts::commands_of(word));
        let mut removed = commands
            .filter(|words| words.first().is_some_and(|it| it == "rm"))
            .flatten();
        let is_meant = |word: String| folder.starts_with(workdir.join(crate::cache_path(&word)));
        matches!(self.actor, Actor::Command) && removed.any(is_meant)
    }

    fn mount_for_variables(&self, mounts: &mut Mounts) -> Result<()> {
        let named = self.named()?;
        let top = self.place_for_variables();
        let has_overlays = self.cx.environment.confinement().has_overlays();
        let mut sockets = Vec::new();
        for path in &self.moved {
            let source = self.root().join(path).canonicalize()?;
            files::make_folder(files::folder_of(&top.join(path)))?;
            if named.is_socket(path) {
                sockets.push(path.clone());
            } else if source.is_file() {
                files::copy(&source, &files::make_room(&top, path)?)?;
            } else if has_overlays {
                mounts.overlay(&source, &top.join(path), self.workspace)?;
                sockets.extend(named.sockets_in(path));
            } else {
                mounts.bind(&source, &top.join(path), Access::Read);
            }
        }
        for path in sockets {
            mounts.bind(&self.root().join(&path), &top.join(path), Access::Write);
        }
        Ok(())
    }

    /// Last of all, since a mount of any folder above would show them.
    fn cover_hidden_tests(&self, mounts: &mut Mounts) -> Result<()> {
        if let Some(tmp) = self.hidden_tmp {
            mounts.bind(&self.workspace.tmp(), tmp, Access::Write);
        }
        // Another worker of this machine has fetched them to its own repository.
        if self.cx.workspace_config.reachable.is_some()
            && let Ok(workers) = Paths::all_workers()?.canonicalize()
        {
            mounts.cover(&workers);
        }
        for folder in &self.cx.hidden_folders.real_paths {
            let Ok(inside) = folder.strip_prefix(self.root()) else {
                mounts.cover(folder);
                continue;
            };
            for top in [self.root(), &self.place_for_variables()] {
                if mounts.supplies(top, &top.join(inside)) {
                    mounts.cover(&top.join(inside));
                }
            }
        }
        Ok(())
    }

    fn mount_credentials(&self, mounts: &mut Mounts) -> Result<()> {
        let workspace = self.workspace;
        let Hidden {
            paths,
            mut rewritten,
            ..
        } = self.hidden();
        let folder = workspace.private_file("shown");
        files::empty_folder(&folder)?;
        for path in &paths {
            // In the checkout, it is the workspace's copy that could be read.
            let inside = path.strip_prefix(self.root());
            let copy = inside.map(|inside| workspace.folder().join(inside)).ok();
            let is_outside = copy.is_none();
            let copy = copy.filter(|it| it.exists() && !it.is_symlink());
            let is_seen = is_outside || copy.is_some() || mounts.supplies(self.root(), path);
            let moved = path
                .strip_prefix(self.root())
                .map(|it| self.place_for_variables().join(it));
            let moved = moved
                .ok()
                .filter(|it| mounts.supplies(&self.place_for_variables(), it));
            for place in copy
                .into_iter()
                .chain(moved)
                .chain(is_seen.then(|| path.clone()))
            {
                if path.is_dir() {
                    mounts.cover(&place);
                } else {
                    rewritten.push((place, String::new()));
                }
            }
        }
        for (path, content) in rewritten {
            let file = folder.join(digest::short([path.as_os_str().as_bytes()]));
            // A `.netrc` that others can read is refused.
            base::atomic::Draft::new(&file, content.as_bytes(), base::atomic::Mode::Bits(0o600))?
                .replace()?;
            mounts.bind(&file, &path, Access::Read);
        }
        for path in self.finder().exposed() {
            if paths.iter().any(|hidden| path.starts_with(hidden)) {
                mounts.bind(&path, &path, Access::Write);
            }
        }
        let settings = disk::names_in(Path::new(SSH_SETTINGS));
        if !settings.is_empty() && !rustix::process::geteuid().is_root() {
            for name in settings {
                if let Ok(content) = std::fs::read(Path::new(SSH_SETTINGS).join(&name)) {
                    let file = files::make_room(&folder, &Path::new("ssh").join(name))?;
                    base::atomic::Draft::new(&file, &content, base::atomic::Mode::Bits(0o600))?
                        .replace()?;
                }
            }
            files::make_folder(&folder.join("ssh"))?;
            mounts.bind(&folder.join("ssh"), Path::new(SSH_SETTINGS), Access::Read);
        }
        Ok(())
    }

    /// The variables that lead the toolbox or the agent to their own state, where that lies in the
    /// checkout or its git folder. What they write there must last.
    fn own_state(&self) -> Result<Vec<(String, PathBuf)>> {
        let repo = &self.cx.project.repo;
        let of_agent = match self.actor {
            Actor::Agent(call) => agent::adapter(&call.watch.agent).state_vars,
            Actor::Command => &[],
            Actor::Check => return Ok(Vec::new()),
        };
        let mut found = Vec::new();
        for (name, value) in self.variables {
            let path = Path::new(value);
            let is_store = [MEMORY_VARIABLE, STATE_VARIABLE].contains(&name.as_str());
            let is_state = is_store
                || name == SKILLS_VARIABLE
                || of_agent.iter().any(|start| name.starts_with(start));
            if is_state && (path.starts_with(&repo.root) || path.starts_with(&repo.common_dir)) {
                if is_store {
                    files::make_folder(path)?;
                }
                found.extend(path.canonicalize().map(|real| (name.clone(), real)));
            }
        }
        Ok(found)
    }

    fn landlock(&self) -> Result<Vec<String>> {
        let repo = &self.cx.project.repo;
        let mut locks_login = false;
        let mut needed = Vec::from(HOME_FOLDERS.map(String::from));
        if let Actor::Agent(call) = self.actor {
            // Landlock would keep its sandbox from starting, and that does the same job.
            if call.has_own_sandbox {
                return Ok(Vec::new());
            }
            let adapter = agent::adapter(&call.watch.agent);
            let has_key =
                (adapter.credential_vars.iter()).any(|it| self.variables.contains_key(*it));
            locks_login = adapter.locks_login_in_home && !has_key;
            let name = adapter.name;
            needed.extend((!name.is_empty()).then(|| format!(".{name}")));
        }
        let mut denied = self.cx.hidden_folders.real_paths.clone();
        denied.push(repo.root.clone());
        let home = self.finder().expand("~").pop();
        let home = home.filter(|home| denied.iter().any(|it| it.starts_with(home)));
        if let Some(home) = &home {
            for name in needed {
                // A home folder that is read-only is no worse for it.
                let _ = files::make_folder(&home.join(name));
            }
        }
        denied.extend(repo.other_worktrees());
        denied.push(repo.common_dir.clone());
        let mut allowed = self.finder().exposed();
        allowed.push(self.workspace.private_file(""));
        allowed.extend(self.own_state()?.into_iter().map(|(_, path)| path));
        let mut words = vec![text(&own_program()?), "confine".into()];
        words.extend(denied.iter().map(|path| format!("--deny={}", text(path))));
        words.extend(allowed.iter().map(|path| format!("--allow={}", text(path))));
        words.extend(
            home.filter(|_| locks_login)
                .map(|it| format!("--allow-folders={}", text(&it))),
        );
        words.push("--".into());
        Ok(words)
    }
}
