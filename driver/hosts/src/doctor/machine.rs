//! The programs that runs depend on.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base::exit::Refusal;
use base::text;
use checkpoints::settings::Settings;
use executors::outcome::Fault;
use executors::process::find_program;
use repo::git;
use sandbox::Engine;
use serde_json::json;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::Diagnosis;

pub(super) const LIMIT: Duration = Duration::from_secs(60);

pub async fn git() -> Diagnosis {
    let result = match ask(Path::new("git"), &["--version"]).await {
        Ok(version) if git::is_too_old(&version) => Err(format!("{version} is too old")),
        answer => answer,
    };
    let result = result.map_err(|detail| Refusal::needs_person(detail, git::how_to_upgrade()));
    Diagnosis::new("git", true, result)
}

pub async fn docker(settings: &Settings) -> Diagnosis {
    let roles = settings.roles.values().map(|role| &role.sandbox);
    let mut choices = roles.chain([&settings.sandbox]).flatten();
    let needed = choices.any(|choice| choice.sandbox().is_some());
    let result = Engine::connect().await.map_err(refusal);
    let result = result.map(|engine| format!("Docker Engine {}", engine.version()));
    Diagnosis::new("docker", needed, result)
}

pub async fn chromium(settings: &Settings) -> Diagnosis {
    let spec = browser::BrowserSpec {
        actions: vec![json!({"eval": "true"})],
        chromium: settings.chromium.clone(),
        cdp_url: settings.cdp_url.clone(),
        ..browser::BrowserSpec::default()
    };
    let limit = async {
        sleep(2 * LIMIT).await;
        Fault::timed_out(2 * LIMIT)
    };
    let result = match browser::run(&spec, |_| {}, limit).await.fault {
        Some(fault) => Err(refusal(fault)),
        None => Ok("it started and opened a page".into()),
    };
    let needed = spec.chromium.is_some() || spec.cdp_url.is_some();
    Diagnosis::new("chromium", needed, result)
}

fn refusal(fault: Fault) -> Refusal {
    Refusal::needs_person(fault.reason, fault.fix)
}

/// The first line of the answer, or why there is none.
async fn ask(program: &Path, args: &[&str]) -> Result<String, String> {
    let name = program.display();
    let path = find_program(program).ok_or(format!("{name} is not installed"))?;
    let mut command = Command::new(path);
    command.args(args).stdin(Stdio::null()).kill_on_drop(true);
    let output = (timeout(LIMIT, command.output()).await)
        .map_err(|_| format!("{name} did not answer within {} s", LIMIT.as_secs()))?
        .map_err(|error| format!("{name} did not start: {error}"))?;
    if output.status.success() {
        return Ok(first_line(&output.stdout));
    }
    let said = first_line(&output.stderr);
    Err(format!("{name} failed ({}): {said}", output.status))
}

pub(super) fn first_line(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output.trim_ascii());
    text::one_line(output.lines().next().unwrap_or_default(), 200)
}
