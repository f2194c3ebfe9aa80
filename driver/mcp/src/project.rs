//! The folder that tools may not leave, and the server's own program.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use anyhow::Result;
use base::exit::Refusal;
use checkpoints::checkout;
use checkpoints::problem::quoted;

pub struct ProjectRoot {
    /// With its symlinks resolved.
    pub root: PathBuf,
    /// Where relative paths start.
    base: PathBuf,
    /// The user's own checkout: the root, unless that is a session's workspace.
    pub checkout: PathBuf,
    /// Whether a clock-out as `done` is checked, which runs the job's commands.
    pub verifies: bool,
}

impl ProjectRoot {
    /// Without a `root`, the checkout around the current folder, or else that folder itself.
    pub fn find(root: Option<&Path>) -> Result<Self> {
        let folder = root.unwrap_or(Path::new("."));
        let Some(base) = fs::canonicalize(folder).ok().filter(|base| base.is_dir()) else {
            let reason = format!("{} is not a folder", folder.display());
            return Err(Refusal::bad_input(reason, "give --root the project's folder").into());
        };
        let root = match root {
            Some(_) => base.clone(),
            None => checkout::around(&base).unwrap_or(&base).to_owned(),
        };
        Ok(Self {
            checkout: root.clone(),
            root,
            base,
            verifies: false,
        })
    }

    pub fn of_session(workspace: &Path, checkout: &Path) -> Result<Self> {
        Ok(Self {
            checkout: checkout.to_owned(),
            ..Self::find(Some(workspace))?
        })
    }

    /// A client's path, made absolute. It is safe to use only after [`Self::confine`].
    pub fn absolute(&self, path: &str) -> PathBuf {
        self.base.join(tidy(path))
    }

    /// Refuses a path that leads out of the root, or would once it is created.
    pub fn confine(&self, path: &Path) -> Result<(), String> {
        let existing = path
            .ancestors()
            .find(|part| part.symlink_metadata().is_ok())
            .unwrap_or(path);
        let missing = path.strip_prefix(existing).unwrap_or(path);
        let climbs = missing
            .components()
            .any(|part| part == Component::ParentDir);
        let why = match fs::canonicalize(existing) {
            Ok(real) if real.starts_with(&self.root) && !climbs => return Ok(()),
            Ok(_) => "leads outside",
            Err(_) => "is a broken link, which may lead outside",
        };
        Err(format!(
            "{} {why} the project's root, {}; keep it inside, or start the server with another --root",
            quoted(&path.to_string_lossy()),
            quoted(&self.root.to_string_lossy())
        ))
    }
}

/// Drops `.` and extra slashes, as Python's `pathlib` does.
pub fn tidy(path: &str) -> PathBuf {
    Path::new(path)
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect()
}

/// The program that is running, even after an upgrade has replaced its file.
pub fn own_program() -> std::io::Result<PathBuf> {
    let running = Path::new("/proc/self/exe");
    if running.exists() {
        Ok(running.to_owned())
    } else {
        std::env::current_exe()
    }
}

/// A command of this program, with pipes for its input and output.
pub fn own_command(name: &str) -> std::io::Result<tokio::process::Command> {
    let mut command = tokio::process::Command::new(own_program()?);
    command.arg(name).stderr(Stdio::null());
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Ok(command)
}
