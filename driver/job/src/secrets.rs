//! Where a job's secrets are: in its tables of variables, and in the files that `copy` names.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use base::exit::Refusal;
use base::secrets::{self, Secrets};
use checkpoints::job::Job;
use checkpoints::settings::{ForgeKind, Settings};
use repo::git;
use serde_json::{Map, Value, json};

use super::{Project, hidden};

/// Has this process mask the secrets of the job's settings and copied files in all that it prints.
pub fn learn(project: &Project) {
    // A run reports a `copy` that cannot be used.
    let copies = copies(project).unwrap_or_default();
    let files: Vec<_> = copies.iter().map(|it| project.repo.root.join(it)).collect();
    secrets::learn(&Secrets::gather(variables(project), &files));
}

/// The variables that `env`, `agents.NAME.env` and every sandbox's `env` set, each once.
pub fn variables(project: &Project) -> BTreeSet<(OsString, OsString)> {
    let sandboxes: Vec<_> = project.job.units.iter().map(|unit| &unit.sandbox).collect();
    let mut document = json!([project.settings, sandboxes]);
    let all = env_tables(&mut document).into_iter().flatten();
    all.filter_map(|(name, value)| Some((name.into(), value.as_str()?.into())))
        .collect()
}

/// Each table of variables in a document of settings, at any depth.
pub fn env_tables(document: &mut Value) -> Vec<&mut Map<String, Value>> {
    match document {
        Value::Array(items) => items.iter_mut().flat_map(env_tables).collect(),
        Value::Object(fields) => {
            let mut tables = Vec::new();
            for (key, value) in fields {
                if key == "env" {
                    tables.extend(value.as_object_mut());
                } else {
                    tables.extend(env_tables(value));
                }
            }
            tables
        }
        _ => Vec::new(),
    }
}

/// The untracked files that `copy` names, as files, folders or globs. Git is asked once.
pub fn copies(project: &Project) -> Result<Vec<PathBuf>> {
    let named = &project.settings.copy;
    if named.is_empty() {
        return Ok(Vec::new());
    }
    if let Some(known) = project.copies.get() {
        return Ok(known.clone());
    }
    let ask = ["--glob-pathspecs", "ls-files", "-z", "--others", "--"];
    let found = project.repo.git().args(ask).args(named).output()?;
    if !found.success {
        let reason = format!("the setting `copy` cannot be used: {}", found.stderr);
        let fix = "give paths inside the repository, from its root";
        return Err(Refusal::bad_input(reason, fix).into());
    }
    let hidden = hidden::in_checkout(project);
    let paths = git::records(&found.stdout).map(git::path);
    let paths = paths.filter(|path| !hidden.iter().any(|it| path.starts_with(it)));
    Ok(project.copies.get_or_init(|| paths.collect()).clone())
}

/// In a job that uses a forge, only the driver has its token, whatever `env`, `expose` and `confine` say.
pub(crate) fn withhold_forge_tokens(job: &Job, settings: &mut Settings) {
    if job.units.iter().any(|unit| unit.issue.is_some()) {
        settings.forge.get_or_insert_default();
    }
    let kinds = settings.forge.iter().flat_map(|_| ForgeKind::ALL);
    let names = kinds.flat_map(ForgeKind::token_variables);
    settings
        .env
        .extend(names.map(|name| ((*name).to_owned(), None)));
}
