//! Tools that know a project by its path, which in the view every workspace has in common with the
//! checkout. Left alone, a daemon would build one tree for the check of another.

use std::env::{join_paths, split_paths};
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;
use base::text::shell_word;
use executors::process::{self, find_program};
use repo::workspace::Workspace;

use super::mounts::{Access, Mounts, text};
use crate::environment::{Variables, disk};

/// The engines of these resolve a path outside the view.
const CONTAINER_CLIENTS: [&str; 4] = ["docker", "docker-compose", "podman", "nerdctl"];
const CONTAINER_SCRIPT: &str = include_str!("../../assets/container-client.sh");

#[derive(PartialEq)]
enum Holds {
    /// A workspace gets them copy-on-write.
    Dependencies,
    /// A workspace gets an empty folder of its own.
    Builds,
}

/// A program, and the folder below the home folder in which it keeps something for each project.
const FOLDERS: [(&str, &str, Holds); 6] = [
    ("poetry", ".cache/pypoetry/virtualenvs", Holds::Dependencies),
    ("pipenv", ".local/share/virtualenvs", Holds::Dependencies),
    ("hatch", ".local/share/hatch/env", Holds::Dependencies),
    ("bazel", ".cache/bazel", Holds::Builds),
    ("bazelisk", ".cache/bazel", Holds::Builds),
    ("mvnd", ".m2/mvnd", Holds::Builds),
];

fn on_path(variables: &Variables, name: &str) -> Option<PathBuf> {
    let folders = variables.get("PATH").into_iter().flat_map(split_paths);
    let mut folders = folders.filter(|folder| folder.is_absolute());
    folders.find_map(|folder| find_program(folder.join(name)))
}

pub fn separate_folders(
    workspace: &Workspace,
    variables: &Variables,
    has_overlays: bool,
    mounts: &mut Mounts,
) -> Result<()> {
    let Some(home) = variables.get("HOME") else {
        return Ok(());
    };
    for (program, folder, holds) in FOLDERS {
        let folder = Path::new(home).join(folder);
        if on_path(variables, program).is_none() || files::make_folder(&folder).is_err() {
            continue;
        }
        let folder = folder.canonicalize()?;
        if holds == Holds::Dependencies && has_overlays {
            mounts.overlay(&folder, &folder, workspace)?;
        } else {
            let own = workspace.builds().join(program);
            files::make_folder(&own)?;
            mounts.bind(&own, &folder, Access::Write);
        }
    }
    Ok(())
}

/// The variables that keep a process from the build daemons that a user's processes share. Such a
/// daemon ends with the command that started it, under whichever unit is using it then.
pub fn own_servers(workspace: &Workspace, variables: &Variables) -> Result<Variables> {
    let mut own = Variables::new();
    let root = &workspace.tree.repo.root;
    let has_gradle = ["gradlew", "settings.gradle", "settings.gradle.kts"]
        .iter()
        .any(|it| root.join(it).exists());
    // A `gradlew` in any folder needs Java.
    let has_java = variables.contains_key("JAVA_HOME") || on_path(variables, "java").is_some();
    if has_gradle || has_java || on_path(variables, "gradle").is_some() {
        let mut options = variables.get("GRADLE_OPTS").cloned().unwrap_or_default();
        options.push(" -Dorg.gradle.daemon=false");
        // For a script that says `--daemon`.
        let registry = text(&workspace.scratch().join("gradle"));
        options.push(format!(" \"-Dorg.gradle.daemon.registry.base={registry}\""));
        options.push(" -Dorg.gradle.project.kotlin.compiler.execution.strategy=in-process");
        own.insert("GRADLE_OPTS".into(), options);
    }
    if on_path(variables, "dotnet").is_some() {
        own.insert("MSBUILDDISABLENODEREUSE".into(), "1".into());
        own.insert("UseSharedCompilation".into(), "false".into());
    }
    if on_path(variables, "sccache").is_some() {
        own.insert(
            "SCCACHE_SERVER_PORT".into(),
            process::free_port()?.to_string().into(),
        );
    }
    Ok(own)
}

/// A `PATH` on which container clients give their engine the workspace's real path.
pub fn redirect_containers(workspace: &Workspace, variables: &Variables) -> Result<Variables> {
    let mut own = Variables::new();
    let root = &workspace.tree.repo.root;
    let scripts = workspace.private_file("programs");
    let mut has_scripts = false;
    for name in CONTAINER_CLIENTS {
        let Some(program) = on_path(variables, name) else {
            continue;
        };
        let [program, from, to] =
            [&program, root, workspace.folder()].map(|it| shell_word(&text(it)).to_string());
        let script = format!("#!/bin/sh\nset -- {program} {from} {to} \"$@\"\n{CONTAINER_SCRIPT}");
        disk::write_program(
            &files::make_room(
                &workspace.private_file(""),
                &Path::new("programs").join(name),
            )?,
            script,
        )?;
        has_scripts = true;
    }
    if has_scripts {
        let rest = variables.get("PATH").into_iter().flat_map(split_paths);
        own.insert(
            "PATH".into(),
            join_paths([scripts].into_iter().chain(rest))?,
        );
    }
    Ok(own)
}
