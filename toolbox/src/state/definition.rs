//! Definitions: a state schema with its instructions, bound to the hash of its sources.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use base::digest;
use base::json::items;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::sources::{self, Fingerprint, GENERATED_MARK, Inventory};
use super::{RunStates, json, proposal};
use crate::arguments::{json_argument, yes};
use crate::error::{Result, ensure, err};
use crate::files;
use crate::text::check_slug;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Prepare {
    /// A file or folder in the project
    #[arg(default_value = ".")]
    #[serde(default = "whole_project")]
    pub source: String,
    /// A name to suggest for the definition
    #[arg(long)]
    pub name: Option<String>,
}

fn whole_project() -> String {
    ".".to_owned()
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Apply {
    /// The source that was prepared
    pub source: String,
    /// An object that fits `proposal_schema`. Left out, the source's numbered steps are tracked
    #[arg(long, value_name = "JSON", value_parser = json_argument::<super::Object>, requires = "source_hash")]
    pub proposal: Option<super::Object>,
    /// The hash that preparing gave
    #[arg(long)]
    pub source_hash: Option<String>,
    /// Whether to add a skill that points agents to the definition
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[serde(default = "yes")]
    pub install_skills: bool,
}

/// What a run freezes when it is opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub instructions: String,
    pub state_schema: Value,
    pub initial_state: Value,
    #[serde(default = "first_version")]
    version: String,
    #[serde(default)]
    pub limits: StateLimits,
}

fn first_version() -> String {
    "1".to_owned()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateLimits {
    pub state_bytes: usize,
    pub observation_bytes: usize,
    pub context_bytes: usize,
    output_bytes: usize,
}

impl Default for StateLimits {
    fn default() -> Self {
        Self {
            state_bytes: 64_000,
            observation_bytes: 32_000,
            context_bytes: 160_000,
            output_bytes: 64_000,
        }
    }
}

impl Definition {
    pub fn from_proposal(proposal: &Value) -> Result<Self> {
        let definition = Self::deserialize(proposal)
            .map_err(|error| err!("the proposal cannot be used: {error}"))?;
        check_slug(&definition.name)?;
        ensure!(
            !definition.instructions.trim().is_empty(),
            "the instructions are blank"
        );
        json::canonical("instructions", &definition.instructions, 48_000)?;
        definition.checked_state(&definition.initial_state)?;
        Ok(definition)
    }

    /// The state's stored form, if it fits the schema and the budget.
    pub fn checked_state(&self, state: &Value) -> Result<String> {
        json::validate("state", &self.state_schema, state)?;
        json::canonical("state", state, self.limits.state_bytes)
    }

    pub fn checked_observation(&self, observation: &impl Serialize) -> Result<String> {
        json::canonical("observation", observation, self.limits.observation_bytes)
    }
}

#[derive(Deserialize)]
struct DefinitionFile {
    format_version: u32,
    skill: Definition,
    manifest: Vec<Fingerprint>,
}

impl RunStates {
    pub fn prepare(&self, prepare: Prepare) -> Result<Value> {
        Ok(json!({
            "protocol_version": 1,
            "inventory": sources::scan(&self.project, &prepare.source)?,
            "proposal_schema": proposal::schema(),
            "suggested_name": prepare.name,
            "instructions": "Write a proposal that fits proposal_schema and keeps to the procedure in \
                these files, then pass it to generation_apply with source_hash. Each step names the \
                files that it comes from. Write state_schema out in place, and bound its strings and arrays.",
        }))
    }

    pub fn apply(&self, apply: Apply) -> Result<Value> {
        let inventory = sources::scan(&self.project, &apply.source)?;
        match apply.source_hash {
            Some(hash) => ensure!(
                hash == inventory.source_hash,
                SourceChanged,
                "the sources are not those that were prepared; prepare them again"
            ),
            None => ensure!(
                apply.proposal.is_none(),
                "a proposal needs the source_hash that generation_prepare gave"
            ),
        }
        let (mode, proposal) = match apply.proposal {
            Some(proposal) => ("semantic", Value::Object(proposal)),
            None => ("tracking", proposal::tracking(&inventory)?),
        };
        json::validate("proposal", &proposal::schema(), &proposal)?;
        check_steps(&proposal["steps"], &inventory)?;
        let definition = Definition::from_proposal(&proposal)?;
        let mut reply = json!({"mode": mode, "validation": "statically_checked", "behaviorally_checked": false});
        let stored = json!({
            "format_version": FORMAT_VERSION,
            "skill": definition,
            "steps": proposal["steps"],
            "source": inventory.source,
            "manifest": inventory.manifest,
            "source_hash": inventory.source_hash,
            "generation": reply,
        });
        let text = json::canonical("definition", &stored, json::LIMIT_BYTES)?;
        let name = &definition.name;
        let hash = digest::sha256(&text);
        let file = self.definition_file(name, &hash)?;
        if apply.install_skills {
            reply["installation"] = self.install_pointer_skill(name)?;
        }
        files::replace(&file, text + "\n")?;
        let pointer = self.definition_file(name, "latest")?;
        files::replace(&pointer, format!("{}\n", json!({"hash": hash})))?;
        reply["name"] = json!(name);
        reply["bundle_hash"] = json!(hash);
        reply["path"] = json!(sources::relative(&self.project, &file));
        Ok(reply)
    }

    fn definition_file(&self, name: &str, stem: &str) -> Result<PathBuf> {
        check_slug(name)?;
        self.file(&format!("definitions/{name}/{stem}.json"))
    }

    /// The newest definition of that name, provided that its sources have not changed.
    pub(super) fn current_definition(&self, name: &str) -> Result<Definition> {
        let mut pointer = self.definition_file(name, "latest")?;
        let mut root = self.unit_folder.as_ref().unwrap_or(&self.project);
        if !pointer.exists() {
            // A unit also sees the definitions that the project has committed.
            root = &self.project;
            pointer = root.join(format!(".skillstate/definitions/{name}/latest.json"));
        }
        ensure!(
            pointer.exists(),
            NotFound,
            "there is no definition named {name}; make one with generation_apply"
        );
        let stored = read_definition(root, &pointer)?;
        for source in &stored.manifest {
            ensure!(
                source.still_holds(&self.project),
                SourceChanged,
                "{} has changed since {name} was generated; generate it again",
                source.path
            );
        }
        Ok(stored.skill)
    }

    fn install_pointer_skill(&self, name: &str) -> Result<Value> {
        let content = format!(
            "---\nname: {name}\ndescription: Follow the {name} procedure, with its progress kept between sessions.\n---\n\
             <!-- {GENERATED_MARK} -->\n\n\
             Look for an open run with `run_status`, or start one with `run_open` and the name `{name}`.\n\
             `run_context` gives the instructions and the state. Call `run_reserve` before anything that\n\
             must not happen twice, and `run_record_result` after it.\n"
        );
        // In a unit's workspace these files would be committed with its work.
        let (hosts, folders): (&[&str], &[&str]) = match self.unit_folder {
            Some(_) => (&[], &[]),
            None => (
                &["codex", "claude-code", "antigravity"],
                &[".agents", ".claude"],
            ),
        };
        let mut changed = Vec::new();
        for folder in folders {
            let path = format!("{folder}/skills/{name}/SKILL.md");
            let file = files::below(&self.project, &path)?;
            if !file.exists() {
                changed.push(path);
                continue;
            }
            ensure!(
                files::read_text(&file, 1 << 20)?.contains(GENERATED_MARK),
                Conflict,
                "{path} is a skill of your own; choose another name, or set install_skills to false"
            );
        }
        for path in &changed {
            files::replace(&self.project.join(path), &content)?;
        }
        Ok(json!({
            "installed": name, "hosts": hosts, "changed_files": changed, "mcp": false,
            "configuration_scope": "project-local", "next": "Start a run with run_open.",
        }))
    }
}

fn check_steps(steps: &Value, inventory: &Inventory) -> Result<()> {
    let mut ids = HashSet::new();
    for step in items(steps) {
        let id = step["id"].as_str().unwrap_or_default();
        check_slug(id)?;
        ensure!(ids.insert(id), "two steps have the id {id}");
        for path in items(&step["sources"]) {
            ensure!(
                inventory.manifest.iter().any(|file| *path == file.path),
                "the step {id} names {path}, which is not in the inventory"
            );
        }
    }
    Ok(())
}

/// The definition whose hash the file at `pointer` holds.
fn read_definition(root: &Path, pointer: &Path) -> Result<DefinitionFile> {
    let damaged = |file: &Path| {
        err!(
            "{} is damaged; generate the definition again",
            file.display()
        )
    };
    let read = |file: &Path| -> Result<Value> {
        let text = files::read_text_below(root, file, json::LIMIT_BYTES as u64 + 8)?;
        serde_json::from_str(&text).map_err(|_| damaged(file))
    };
    let latest = read(pointer)?;
    let hash = latest["hash"].as_str().unwrap_or_default();
    if !files::is_sha256(hash) {
        return Err(damaged(pointer));
    }
    let file = pointer.with_file_name(format!("{hash}.json"));
    let content = read(&file)?;
    if digest::sha256(json::canonical("definition", &content, json::LIMIT_BYTES)?) != hash {
        return Err(damaged(&file));
    }
    let stored = DefinitionFile::deserialize(content).map_err(|_| damaged(&file))?;
    ensure!(
        stored.format_version == FORMAT_VERSION,
        "{} has format {}; upgrade the driver",
        file.display(),
        stored.format_version
    );
    Ok(stored)
}

pub fn unit_definition() -> Result<Definition> {
    Definition::from_proposal(&proposal::for_unit())
}
