//! Exporting a browser unit that has passed as a skill.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use url::Url;

use super::generalise::{Example, generalise};
use super::{
    BINDING_FILE, BINDING_FORMAT, CAPABILITY_FILE, CAPABILITY_FORMAT, Capability, Effect, Site,
    Step, canonical, check_actions,
};
use crate::arguments::json_argument;
use crate::error::{At, Result, require};
use crate::files;
use crate::skills::bundle::{Bundle, MANIFEST};
use crate::skills::{Skills, install};
use crate::text::{check_slug, shorten};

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
    action
        .as_object()
        .and_then(|it| it.keys().next())
        .map_or("", String::as_str)
}

fn is_check(action: &Value) -> bool {
    verb(action).starts_with("expect") || action.get("wait").is_some_and(|it| !it.is_number())
}

impl Export {
    /// Nothing shows what a click does, so it counts as consequential until the user says otherwise.
    fn effect(&self, number: usize, action: &Value) -> Effect {
        let enters = action["type"][1]
            .as_str()
            .is_some_and(|text| text.contains('\n'));
        match verb(action) {
            _ if self.consequential.contains(&number) => Effect::Consequential,
            _ if self.harmless.contains(&number) => Effect::Reversible,
            "click" | "double_click" | "press" | "upload" | "download" | "eval" => {
                Effect::Consequential
            }
            "type" if enters => Effect::Consequential,
            "fill" | "type" | "select" | "check" | "uncheck" => Effect::Reversible,
            _ => Effect::ReadOnly,
        }
    }

    fn capability(&self, name: &str, unit: &Passed) -> Result<Capability> {
        let actions = [&unit.actions[..], &self.checks].concat();
        require!(
            self.checks.iter().all(is_check),
            ValidationError,
            "--check takes an assertion, such as {{\"expect\": [\"h1\", \"Thanks\"]}}"
        );
        check_actions(&actions, unit.serve.is_some())?;
        for step in self.harmless.iter().chain(&self.consequential) {
            require!(
                (1..=actions.len()).contains(step),
                ValidationError,
                "there is no step {step}; they run from 1 to {}",
                actions.len()
            );
        }
        let effects: Vec<Effect> = (1..)
            .zip(&actions)
            .map(|(number, it)| self.effect(number, it))
            .collect();
        let last_effect = effects.iter().rposition(|it| *it == Effect::Consequential);
        require!(
            actions[last_effect.map_or(0, |at| at + 1)..]
                .iter()
                .any(is_check),
            ValidationError,
            "no assertion follows the last consequential step, so a replay could not tell that it worked; add one with --check"
        );

        let visited = actions
            .iter()
            .filter_map(|it| it["goto"].as_str().or(it["goto"][0].as_str()));
        let mut origins = BTreeSet::new();
        // Paths, and addresses with `$PORT`, belong to the served app and are no URLs.
        for url in visited
            .filter_map(|it| Url::parse(it).ok())
            .chain(self.allow_origin.clone())
        {
            require!(
                matches!(url.scheme(), "http" | "https"),
                ValidationError,
                "{url} has no HTTP origin to hold a replay to"
            );
            origins.insert(url.origin().ascii_serialization());
        }
        let (templates, inputs) = generalise(&actions, self.inputs.clone())?;
        Ok(Capability {
            schema_version: CAPABILITY_FORMAT.to_owned(),
            capability_id: name.to_owned(),
            site: Site {
                serve: unit.serve.clone(),
                allowed_origins: origins.into_iter().collect(),
            },
            inputs,
            steps: templates
                .into_iter()
                .zip(effects)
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
        let description = export
            .description
            .as_ref()
            .unwrap_or(&unit.title)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        require!(
            !description.is_empty(),
            ValidationError,
            "the description is blank"
        );
        let capability = export.capability(name, unit)?;
        let folder = match &export.output {
            Some(output) => self.places.reach.folder().join(output).join(name),
            None => self.places.project_skills.join(name),
        };
        // What leads to the project itself is not this export's choice.
        let base = Some(&*self.places.project)
            .filter(|it| folder.starts_with(it) && !folder.iter().any(|part| part == ".."));
        let folder = files::below(base.unwrap_or(Path::new("/")), &folder)?;

        let process_id = format!("process-{}", uuid::Uuid::new_v4().simple());
        let sha256 = files::sha256(canonical(json!(capability)));
        let mut bundle = Bundle::default();
        for (path, content) in skill_files(&capability, &description, &process_id, &sha256) {
            bundle.add(path.to_owned(), content.into_bytes(), false)?;
        }
        install::staged(&bundle, &folder, |new| {
            require!(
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
    let served = capability
        .site
        .serve
        .iter()
        .map(|command| format!("the app that `{command}` serves"));
    let site = served
        .chain(capability.site.allowed_origins.clone())
        .collect::<Vec<_>>()
        .join(", ");
    let checks = capability
        .steps
        .iter()
        .map(|step| &step.action)
        .filter(|it| is_check(it));
    let checks: String = checks.map(|action| format!("- `{action}`\n")).collect();
    let inputs = capability.inputs.iter().map(|input| {
        let default = input.default.as_ref().map_or("required".to_owned(), |it| {
            format!("{} by default", json!(it))
        });
        format!(
            "- `{}`: {}, {default}; {}\n",
            input.name,
            input.expectation(),
            input.purpose
        )
    });
    let inputs = Some(inputs.collect::<String>())
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| "None.\n".to_owned());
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
        "short_description": shorten(description, 64),
    });
    let interface: String = card
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| format!("  {key}: {value}\n"))
        .collect();
    card["instructions"] = json!(instructions);
    [
        (MANIFEST, manifest),
        (CAPABILITY_FILE, canonical(json!(capability))),
        (BINDING_FILE, canonical(binding)),
        ("marketplace-card.json", canonical(card)),
        ("agents/openai.yaml", format!("interface:\n{interface}")),
    ]
}
