//! A commented starter job.

use anyhow::Result;
use job::names::slug;
use minijinja::{AutoEscape, Environment, context};
use serde_json::Value;

use super::target::Target;

const YAML: &str = include_str!("../assets/templates/job.yaml");
const JSON: &str = include_str!("../assets/templates/job.jsonc");

/// The starter's check when the project has none. It fails, since a placeholder must never prove a
/// unit.
const NO_CHECK: &str = "echo 'Replace this verify with a real check' >&2; exit 1";

pub fn render(target: &Target, goal: Option<&str>, verify: Option<&str>) -> Result<String> {
    let project = target.root.join(&target.conventions.workdir);
    let folder = project.file_name().unwrap_or_default();
    let verify = verify
        .or(target.conventions.test.as_deref())
        .unwrap_or(NO_CHECK);
    // A JSON string is a YAML string too.
    let string = |text: &str| Value::from(text).to_string();
    let values = context! {
        id => string(&slug(goal.unwrap_or(&folder.to_string_lossy()))),
        goal => string(goal.unwrap_or("Say what the whole job is for.")),
        verify => string(verify),
        workdir => target.units_workdir.as_deref().map(string),
    };
    let mut templates = Environment::new();
    templates.set_auto_escape_callback(|_| AutoEscape::None);
    Ok(templates.render_str(if target.is_yaml() { YAML } else { JSON }, values)? + "\n")
}
