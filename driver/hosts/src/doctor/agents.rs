//! The agents that sessions on this machine would use.

use std::collections::BTreeSet;
use std::path::Path;

use base::exit::Refusal;
use checkpoints::job::{Role, SandboxChoice};
use checkpoints::settings::{Agent, Settings};
use executors::agent::{Trial, adapter};
use executors::process::find_program;
use futures::future::join_all;

use super::Diagnosis;

/// An agent that no role has, or that runs only in a sandbox or on a fleet, is left out. So is a
/// plain command, of which nothing can be asked.
pub async fn examine(settings: &Settings, root: &Path) -> Vec<Diagnosis> {
    let mut in_use = BTreeSet::new();
    for role in settings.roles.keys().copied().chain([Role::Implementer]) {
        let sandbox = (settings.role(role).sandbox.as_ref()).or(settings.sandbox.as_ref());
        if !settings.has_fleet() && sandbox.and_then(SandboxChoice::sandbox).is_none() {
            match settings.agents_for(role) {
                [] if role == Role::Implementer => in_use.extend([Agent::default()]),
                chosen => in_use.extend(chosen.iter().cloned()),
            }
        }
    }
    in_use.retain(|agent| !matches!(agent, Agent::Command(_)));
    join_all(
        in_use
            .iter()
            .map(|agent| examine_one(agent, settings, root)),
    )
    .await
}

async fn examine_one(agent: &Agent, settings: &Settings, root: &Path) -> Diagnosis {
    let adapter = adapter(agent);
    let chosen = settings.agents.get(agent.name());
    let program = match chosen.and_then(|it| it.program.clone()) {
        Some(path) if path.components().count() > 1 => root.join(path),
        name => name.unwrap_or_else(|| adapter.program.into()),
    };
    let missing = |problem: &str| {
        let reason = format!("{} {problem}", program.display());
        let fix = format!(
            "run `{}`, set agents.{agent}.program, or choose another with the setting `agent`",
            adapter.install
        );
        Diagnosis::new(agent, true, Err(Refusal::needs_person(reason, fix)))
    };
    if find_program(&program).is_none() {
        return missing("is not installed");
    }
    let trial = Trial::new(agent, program.clone(), settings, root);
    let detail = match (trial.fitness().await, agent.script()) {
        (Err(refusal), _) => return Diagnosis::new(agent, true, Err(refusal)),
        (Ok(Some(version)), _) => version,
        (Ok(None), Some(script)) => format!("`{script}` opened a session"),
        (Ok(None), None) => return missing("does not start, or does not tell its version"),
    };
    match trial.login().await {
        Some(problem) => Diagnosis::new(agent, problem.is_certain, Err(problem.refusal)),
        None => Diagnosis::new(agent, true, Ok(detail)),
    }
}
