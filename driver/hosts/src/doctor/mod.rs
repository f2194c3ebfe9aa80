//! Checks of the machine and of each installed entry.

mod agents;
mod entries;
mod machine;

use std::path::Path;

use base::exit::Refusal;
use checkpoints::settings::{FILE_NAME, SettingsFile};
use serde::Serialize;

use super::{Host, HostProject};

#[derive(Serialize)]
pub struct Diagnosis {
    pub name: String,
    pub status: Severity,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// Something is missing that this project is not known to need.
    Warn,
    Fail,
}

impl Diagnosis {
    fn new(name: impl ToString, needed: bool, result: Result<String, Refusal>) -> Self {
        let (status, detail, fix) = match result {
            Ok(detail) => (Severity::Ok, detail, None),
            Err(problem) if needed => (Severity::Fail, problem.reason, problem.fix),
            Err(problem) => (Severity::Warn, problem.reason, problem.fix),
        };
        Self {
            name: name.to_string(),
            status,
            detail,
            fix,
        }
    }
}

/// With no `hosts`, checks those that have an entry or ought to.
pub async fn examine(
    project: &HostProject,
    config: Option<&Path>,
    hosts: &[Host],
) -> Vec<Diagnosis> {
    let usual = Some(project.root.join(FILE_NAME)).filter(|path| path.symlink_metadata().is_ok());
    let path = config.or(usual.as_deref());
    let mut checks = Vec::new();
    let mut settings = Default::default();
    if let Some(path) = path {
        let loaded = SettingsFile::load(path, &executors::agent::SETTINGS_SCHEMA);
        let result = loaded
            .map(|file| settings = file.settings)
            .map(|()| path.display().to_string())
            .map_err(|it| Refusal::needs_person(it.to_string(), "correct the settings file"));
        checks.push(Diagnosis::new("settings", true, result));
    }
    let (git, agents, docker, chromium, entries) = tokio::join!(
        machine::git(),
        agents::examine(&settings, &project.root),
        machine::docker(&settings),
        machine::chromium(&settings),
        entries::examine(project, hosts),
    );
    checks.push(git);
    checks.extend(agents);
    checks.extend([docker, chromium]);
    checks.extend(entries);
    checks
}
