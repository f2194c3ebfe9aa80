//! What workers need of the user's checkout and settings. It is sent once for each run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use checkpoints::job::{Image, SandboxChoice};
use checkpoints::settings::Settings;
use job::Project;
use repo::git::Oid;
use repo::workspace::UsersRefs;
use serde::{Deserialize, Serialize};
use work::WorkContext;

use super::bundle::Bundle;

pub const FILE: &str = "outfit.json";
/// By path from the repository's root.
pub const CHECKOUT: &str = "checkout";
/// By path from its git folder.
pub const GIT: &str = "git";

const SKILLS: &str = ".driver/skills";
/// Stands for the folder of a job that lies outside its repository.
const ELSEWHERE: &str = ".driver-job";
/// The user's git settings that shape a commit, and that hold on any machine.
pub const GIT_SETTINGS: [&str; 4] = ["user.name", "user.email", "core.autocrlf", HOOKS_PATH];
const HOOKS_PATH: &str = "core.hookspath";
/// Every push lists them, and `git describe` needs only the nearest.
const MOST_TAGS: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct WorkerConfig {
    /// The tip at the run's start, which stands for the user's checkout.
    pub head: Oid,
    pub branch: String,
    #[serde(default)]
    pub refs: UsersRefs,
    #[serde(default)]
    pub allows_red_hook: bool,
    /// The name of the repository's folder.
    pub name: PathBuf,
    pub job: PathBuf,
    pub settings: Settings,
    pub git_settings: Vec<(String, String)>,
    #[serde(rename = "carried")]
    pub job_files: Option<PathBuf>,
    pub held_back: Vec<PathBuf>,
    /// Only their names: they are often secrets.
    pub copies: Vec<PathBuf>,
}

pub fn pack(cx: &WorkContext, tip: Oid) -> Result<Oid> {
    let project = &cx.project;
    let repo = &cx.project.repo;
    let mut bundle = Bundle::default();
    let place = |file: &Path| {
        let elsewhere = || Path::new(ELSEWHERE).join(file.file_name().unwrap_or_default());
        project.relative(file).unwrap_or_else(elsewhere)
    };
    let source = project.file.source_path();
    let checkout = Path::new(CHECKOUT);
    for file in [source, project.file.sidecar_path()] {
        bundle.file(&checkout.join(place(file)), file)?;
    }
    for file in named_files(project) {
        bundle.file(&checkout.join(place(&file)), &file)?;
    }
    bundle.folder(CHECKOUT, &repo.root, Path::new(SKILLS))?;
    let own_hooks = (project.relative(&repo.hooks_dir())).filter(|it| !it.starts_with(".git"));
    if let Some(hooks) = repo.hook_sources() {
        bundle.folder(CHECKOUT, &repo.root, &hooks)?;
    }
    for name in ["info/exclude", "info/attributes"] {
        bundle.file(&Path::new(GIT).join(name), &repo.common_dir.join(name))?;
    }
    let hooks = std::fs::read_dir(repo.common_dir.join("hooks"));
    for hook in hooks.into_iter().flatten().flatten() {
        if hook.path().extension().is_none_or(|end| end != "sample") {
            let path = Path::new(GIT).join("hooks").join(hook.file_name());
            bundle.file(&path, &hook.path())?;
        }
    }
    let setting = |key: &str| {
        // A worker has the hooks at the same place in its checkout, not at the same full path.
        let value = match key {
            HOOKS_PATH if repo.hooks_dir() == repo.common_dir.join("hooks") => None,
            HOOKS_PATH if own_hooks.is_some() => own_hooks.as_deref()?.to_str(),
            _ => repo.setting(key),
        };
        Some((key.to_owned(), value?.to_owned()))
    };
    let job_files = cx.workspace_config.job_files.as_ref();
    let branch = &cx.workspace_config.branch;
    let worker_config = WorkerConfig {
        head: tip,
        branch: branch.clone(),
        refs: cx.workspace_config.refs.within(repo, branch, tip)?,
        allows_red_hook: cx.allows_red_hook,
        name: repo.root.file_name().unwrap_or("repo".as_ref()).into(),
        job: place(source),
        settings: for_workers(&project.settings),
        git_settings: (GIT_SETTINGS.into_iter().filter_map(setting))
            .chain(repo.hook_settings().cloned())
            .collect(),
        job_files: job_files.map(|job_files| job_files.folder.clone()),
        held_back: work::job_folder::held_back(project),
        copies: cx.workspace_config.copies.clone(),
    };
    bundle.json(FILE, &super::screen::for_workers(cx, &worker_config)?)?;
    bundle.commits([tip]);
    bundle.write(repo, "What the workers of a run need")
}

/// Refspecs that put the latest tags of `tip`'s history below `prefix`.
pub fn tags(project: &Project, tip: Oid, prefix: &str) -> Result<Vec<String>> {
    let listing = (project.repo.git())
        .args([
            "for-each-ref",
            "--sort=-creatordate",
            "--format=%(refname:strip=2)",
        ])
        .args([format!("--count={MOST_TAGS}"), format!("--merged={tip}")])
        .arg("refs/tags")
        .text()?;
    let refspec = |tag| format!("+refs/tags/{tag}:{prefix}/{tag}");
    Ok(listing.lines().map(refspec).collect())
}

/// Dockerfiles and agents' programs that the job looks up in the checkout.
fn named_files(project: &Project) -> Vec<PathBuf> {
    let settings = &project.settings;
    let choices = (project.job.units.iter().map(|unit| &unit.sandbox))
        .chain(settings.roles.values().map(|role| &role.sandbox))
        .chain([&settings.sandbox]);
    let sandboxes = choices.flatten().filter_map(SandboxChoice::sandbox);
    let dockerfiles = sandboxes.filter_map(|sandbox| match &sandbox.image {
        Image::Build(build) => project.file.find(&project.repo.root, &build.dockerfile),
        Image::Name(_) => None,
    });
    let programs = executors::agent::built_in().map(|agent| project.program_of(&agent));
    let programs = programs.filter(|program| program.starts_with(&project.repo.root));
    let mut files: Vec<_> = dockerfiles.chain(programs).collect();
    files.sort();
    files.dedup();
    files
}

/// The settings without the keys that only the driver uses.
fn for_workers(settings: &Settings) -> Settings {
    Settings {
        temporal: None,
        remote: None,
        notify_cmd: Vec::new(),
        cdp_url: None,
        chromium: None,
        ..settings.clone()
    }
}
