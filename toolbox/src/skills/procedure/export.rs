//! Exporting a browser unit that has passed as a skill.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use base::digest;
use base::text::{clip, one_line};
use serde_json::{Value, json};
use url::Url;

use super::generalise::{Example, generalise};
use super::inputs::ProcedureInput;
use super::{
    BINDING_FILE, BINDING_FORMAT, CAPABILITY_FILE, CAPABILITY_FORMAT, Capability, Effect, Site,
    Step, canonical, check_actions,
};
use crate::arguments::json_argument;
use crate::error::{At, Result, ensure};
use crate::files;
use crate::skills::bundle::{MANIFEST, SkillBundle};
use crate::skills::{Skills, install};
use crate::text::check_slug;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Export {
    /// The skill's name [default: the unit's id]
    #[arg(long)]
    pub name: Option<String>,
    /// When to use the skill [default: the unit's title]
    #[arg(long, value_name = "TEXT")]
    pub description: Option<String>,
    /// Make VALUE an input that each run must give. TYPE is text, number, boolean, date, secret or
    /// choices such as small|large. Other typed values become optional inputs
    #[arg(long = "input", value_name = "NAME[:TYPE]=VALUE")]
    pub inputs: Vec<Example>,
    /// A step, counted from 1, that is safe to repeat, such as a click that opens a menu
    #[arg(long, value_name = "STEP")]
    pub harmless: Vec<usize>,
    /// A step that is not safe to repeat, though it is no click, key press, upload or script
    #[arg(long, value_name = "STEP")]
    pub consequential: Vec<usize>,
    /// An origin that pages may reach, beside those that the steps go to
    #[arg(long, value_name = "ORIGIN")]
    pub allow_origin: Vec<Url>,
    /// An assertion to add after the last step, as JSON
    #[arg(long = "check", value_name = "ACTION", value_parser = json_argument::<Value>)]
    pub checks: Vec<Value>,
    /// The folder in which the skill's own is made [default: the project's skills]
    #[arg(short, long, value_name = "FOLDER")]
    pub output: Option<PathBuf>,
}

/// A browser unit, as it was when it passed.
#[derive(Debug, Default)]
pub struct Passed {
    pub job: String,
    pub unit: String,
    pub title: String,
    pub commit: String,
    pub serve: Option<String>,
    pub actions: Vec<Value>,
}

fn verb(action: &Value) -> &str {
    let first_key = action.as_object().and_then(|it| it.keys().next());
    first_key.map_or("", String::as_str)
}

fn is_check(action: &Value) -> bool {
    verb(action).starts_with("expect") || action.get("wait").is_some_and(|it| !it.is_number())
}

impl Export {
    /// The driver cannot see what a click does, so it counts as consequential until the user says
    /// otherwise.
    fn effect(&self, number: usize, action: &Value) -> Effect {
        let typed = action["type"][1].as_str().unwrap_or_default();
        match verb(action) {
            _ if self.consequential.contains(&number) => Effect::Consequential,
            _ if self.harmless.contains(&number) => Effect::Reversible,
            "click" | "double_click" | "press" | "upload" | "download" | "eval" => {
                Effect::Consequential
            }
            "type" if typed.contains('\n') => Effect::Consequential,
            "fill" | "type" | "select" | "check" | "uncheck" => Effect::Reversible,
            _ => Effect::ReadOnly,
        }
    }

    fn capability(&self, name: &str, unit: &Passed) -> Result<Capability> {
        let actions = [&unit.actions[..], &self.checks].concat();
        ensure!(
            self.checks.iter().all(is_check),
            "--check takes an assertion, such as {{\"expect\": [\"h1\", \"Thanks\"]}}"
        );
        check_actions(&actions, unit.serve.is_some())?;
        for step in self.harmless.iter().chain(&self.consequential) {
            ensure!(
                (1..=actions.len()).contains(step),
                "there is no step {step}; they run from 1 to {}",
                actions.len()
            );
        }
        let effects = Vec::from_iter((1..).zip(&actions).map(|(step, it)| self.effect(step, it)));
        let last_effect = effects.iter().rposition(|it| *it == Effect::Consequential);
        let afterwards = &actions[last_effect.map_or(0, |at| at + 1)..];
        ensure!(
            afterwards.iter().any(is_check),
            "no assertion follows the last consequential step, so a replay could not tell that it worked; add one with --check"
        );

        // Paths, and addresses with `$PORT`, belong to the served app and are no URLs.
        let visit = |it: &Value| Url::parse(it["goto"].as_str().or(it["goto"][0].as_str())?).ok();
        let mut origins = BTreeSet::new();
        for url in actions
            .iter()
            .filter_map(visit)
            .chain(self.allow_origin.clone())
        {
            ensure!(
                matches!(url.scheme(), "http" | "https"),
                "{url} has no HTTP origin to hold a replay to"
            );
            origins.insert(url.origin().ascii_serialization());
        }
        let (templates, inputs) = generalise(&actions, self.inputs.clone())?;
        let steps = templates.into_iter().zip(effects);
        Ok(Capability {
            schema_version: CAPABILITY_FORMAT.to_owned(),
            capability_id: name.to_owned(),
            site: Site {
                serve: unit.serve.clone(),
                allowed_origins: origins.into_iter().collect(),
            },
            inputs,
            steps: steps
                .map(|(action, effect)| Step { action, effect })
                .collect(),
            provenance: json!({"job": unit.job, "unit": unit.unit, "commit": unit.commit}),
        })
    }
}

impl Skills {
    pub fn export(&self, export: &Export, unit: &Passed) -> Result<Value> {
        let name = export.name.as_ref().unwrap_or(&unit.unit);
        check_slug(name)?;
        let description = export.description.as_ref().unwrap_or(&unit.title);
        let description = one_line(description, usize::MAX);
        ensure!(!description.is_empty(), "the description is blank");
        let capability = export.capability(name, unit)?;
        let folder = match &export.output {
            Some(output) => self.places.reach.folder().join(output).join(name),
            None => self.places.project_skills.join(name),
        };
        // Links above the project are the user's own, so only those below it are refused.
        let is_in_project =
            folder.starts_with(&self.places.project) && !folder.iter().any(|part| part == "..");
        let top = if is_in_project {
            self.places.project.as_path()
        } else {
            Path::new("/")
        };
        let folder = files::below(top, &folder)?;

        let process_id = format!("process-{}", uuid::Uuid::new_v4().simple());
        let sha256 = digest::sha256(canonical(json!(capability)));
        let mut bundle = SkillBundle::default();
        for (path, content) in skill_files(&capability, &description, &process_id, &sha256) {
            bundle.add(path.to_owned(), content.into_bytes(), false)?;
        }
        install::staged(&bundle, &folder, |new| {
            ensure!(
                !folder.exists(),
                Conflict,
                "{} exists, and an export never overwrites; choose another --name",
                folder.display()
            );
            self.register(&process_id, &sha256)?;
            fs::rename(new, &folder).at(&folder)
        })?;
        let consequential = (1..)
            .zip(&capability.steps)
            .filter(|(_, step)| step.effect == Effect::Consequential);
        Ok(json!({
            "ok": true,
            "skill_directory": folder.to_string_lossy(),
            "process_id": process_id,
            "capability_sha256": sha256,
            "inputs": capability.inputs,
            "allowed_origins": capability.site.allowed_origins,
            "consequential_steps": consequential.map(|(number, _)| number).collect::<Vec<u32>>(),
        }))
    }
}

fn skill_files(
    capability: &Capability,
    description: &str,
    process_id: &str,
    sha256: &str,
) -> [(&'static str, String); 5] {
    let name = &capability.capability_id;
    let Site {
        serve,
        allowed_origins,
    } = &capability.site;
    let served = serve.iter().map(|it| format!("the app that `{it}` serves"));
    let site = Vec::from_iter(served.chain(allowed_origins.clone())).join(", ");
    let checks = capability.steps.iter().filter(|it| is_check(&it.action));
    let checks: String = checks.map(|it| format!("- `{}`\n", it.action)).collect();
    let mut inputs = String::new();
    for input @ ProcedureInput { name, purpose, .. } in &capability.inputs {
        let default = match &input.default {
            Some(value) => format!("{} by default", json!(value)),
            None => "required".to_owned(),
        };
        let kind = input.expectation();
        inputs += &format!("- `{name}`: {kind}, {default}; {purpose}\n");
    }
    if inputs.is_empty() {
        inputs += "None.\n";
    }
    let instructions = format!(
        "Run `driver skill run {name} --args JSON`, or call `skill_run` with the slug `{name}`. Do not carry the steps \
         out yourself or use another procedure in their place. If a run says that its outcome is unknown, do not try \
         again: report it."
    );
    let manifest = format!(
        "---\nname: \"{name}\"\ndescription: {}\n---\n\n# {name}\n\n{description}\n\nIt replays fixed browser steps on {site}, and reaches \
         nothing else.\n\n## Inputs\n\n{inputs}\n## How to run it\n\n{instructions}\n\n## Result checks\n\n{checks}",
        json!(description)
    );
    let binding = json!({
        "schema_version": BINDING_FORMAT,
        "process_id": process_id,
        "capability_sha256": sha256,
        "description": {
            "site": site,
            "process": {"name": name, "objective": description, "out_of_scope": ["Any other step or origin"]},
            "start_state": "A fresh browser profile",
            "end_condition": "Every result check has passed",
        },
        "release": {"plugin_version": env!("CARGO_PKG_VERSION"), "status": "built", "evidence": capability.provenance["commit"], "cr_ids": []},
        "source_attempt_ids": [],
    });
    let mut card = json!({
        "default_prompt": format!("Use ${name} with these inputs."),
        "display_name": name,
        "short_description": clip(description, 63),
    });
    let fields = card.as_object().into_iter().flatten();
    let interface = String::from_iter(fields.map(|(key, value)| format!("  {key}: {value}\n")));
    card["instructions"] = json!(instructions);
    [
        (MANIFEST, manifest),
        (CAPABILITY_FILE, canonical(json!(capability))),
        (BINDING_FILE, canonical(binding)),
        ("marketplace-card.json", canonical(card)),
        ("agents/openai.yaml", format!("interface:\n{interface}")),
    ]
}
