//! The agents' keys, and the secrets that only the settings hold.

use std::collections::BTreeMap;
use std::ffi::OsString;

use base::secrets::Secrets;
use checkpoints::job::{Env, Sandbox, SandboxChoice};
use checkpoints::settings::Settings;
use executors::agent;
use job::Project;

/// The CLIs read these too, for providers other than their usual ones.
const OTHER_KEYS: &str = "\
    ANTHROPIC_CUSTOM_HEADERS ANTHROPIC_FOUNDRY_API_KEY AWS_BEARER_TOKEN_BEDROCK AZURE_API_KEY \
    AZURE_OPENAI_API_KEY CEREBRAS_API_KEY CLAUDE_CODE_OAUTH_REFRESH_TOKEN CODEX_ACCESS_TOKEN \
    DEEPSEEK_API_KEY GOOGLE_CLOUD_ACCESS_TOKEN GROQ_API_KEY MISTRAL_API_KEY MOONSHOT_API_KEY \
    OPENCODE_AUTH_CONTENT OPENCODE_CONFIG_CONTENT TOGETHER_API_KEY XAI_API_KEY";

/// The names that checks, hooks and `setup` do not get.
pub fn withheld(settings: &Settings) -> Vec<String> {
    let usual = agent::ADAPTERS
        .iter()
        .flat_map(|adapter| adapter.credential_vars);
    let configured = (settings.agents.values().flat_map(|agent| &agent.env))
        .filter(|(name, value)| is_secret(name, value))
        .map(|(name, _)| name.as_str());
    (usual.copied())
        .chain(OTHER_KEYS.split_whitespace())
        .chain(configured)
        .map(String::from)
        .filter(|name| !settings.expose.contains(name))
        .collect()
}

pub fn is_secret(name: &str, value: &str) -> bool {
    Secrets::gather([(name.into(), value.into())], &[]).mask(value) != value
}

/// The secrets in `env`, `agents.NAME.env` and every sandbox's `env`.
pub fn in_settings(project: &Project) -> Vec<(OsString, OsString)> {
    let settings = &project.settings;
    let of_sandboxes = sandboxes(project).filter_map(|sandbox| match &sandbox.env {
        Env::Set(values) => Some(values),
        Env::Pass(_) => None,
    });
    let of_agents = settings.agents.values().map(|agent| &agent.env);
    let of_all = (settings.env.iter()).filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let mut found: Vec<_> = (of_sandboxes.chain(of_agents).flat_map(BTreeMap::iter))
        .chain(of_all)
        .collect();
    found.sort();
    found.dedup();
    (found.into_iter())
        .filter(|(name, value)| is_secret(name, value))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

pub fn passed_to_sandboxes(project: &Project) -> Vec<String> {
    let names = |sandbox: &Sandbox| match &sandbox.env {
        Env::Pass(names) => names.clone(),
        Env::Set(_) => Vec::new(),
    };
    sandboxes(project).flat_map(names).collect()
}

fn sandboxes(project: &Project) -> impl Iterator<Item = &Sandbox> {
    let settings = &project.settings;
    (project.job.units.iter().map(|unit| &unit.sandbox))
        .chain(settings.roles.values().map(|role| &role.sandbox))
        .chain([&settings.sandbox])
        .flatten()
        .filter_map(SandboxChoice::sandbox)
}
