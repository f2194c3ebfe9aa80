//! What a role's `tools` and `skills` add to a session.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{files, text};
use checkpoints::job::Unit;
use checkpoints::journal::Session;
use checkpoints::name::safe_name;
use checkpoints::settings::Agent;
use repo::workspace::Workspace;
use serde_json::{Value, json};
use toolbox::memory::Memory;
use toolbox::skills::Skills;
use toolbox::state::RunStates;
use toolbox::{Places, places};

use super::{for_job, needs_person};
use crate::{WorkContext, hidden, template};

const FACTS_BYTES: usize = 4 << 10;
const RUNS_BYTES: usize = 8 << 10;
const DESCRIPTION_BYTES: usize = 300;

/// Adds the variables that lead the session's tools to the job's places, and copies its skills in.
/// Gives the end of its prompt.
pub fn equip(
    cx: &WorkContext,
    workspace: &Workspace,
    unit: &Unit,
    session: &Session,
    env: &mut BTreeMap<String, String>,
) -> Result<String> {
    let project = &cx.project;
    let role = project.settings.role(session.role);
    let toolsets = hidden::toolsets_of(&project.settings, session);
    workspace.record_skill_folders(&[])?;
    if toolsets.is_empty() && role.skills.is_empty() {
        return Ok(String::new());
    }
    let mut places = for_job(project)?;
    let has = |toolset: &str| toolsets.iter().any(|name| name == toolset);
    let mut set = |name: &str, value: &OsStr| {
        env.insert(name.to_owned(), value.to_string_lossy().into_owned())
    };
    let mut facts = None;
    let mut runs = None;
    if has("memory") {
        let memory = Memory::of_project(&places).map_err(needs_person)?;
        set(places::MEMORY_VARIABLE, memory.folder().as_os_str());
        let brief = cx.brief_of(unit).unwrap_or_default();
        let found = memory
            .facts_for(&format!("{} {brief}", unit.title), FACTS_BYTES)
            .map_err(needs_person)?;
        facts = Some(if found.is_empty() {
            found
        } else {
            template::fenced(&cx.secrets.mask(&found))
        });
    }
    if has("state") {
        let folder = cx.paths.state.join("run-state").join(safe_name(&unit.id));
        set(places::STATE_VARIABLE, folder.as_os_str());
        set(places::OWNER_VARIABLE, session.id.as_ref());
        places.unit_state = Some(folder);
        let summary = RunStates::new(&places)
            .take_over(&session.id, RUNS_BYTES)
            .map_err(needs_person)?;
        runs = Some(cx.secrets.mask(&summary).to_string());
    }
    if has("documents") {
        let paths = project.job.state.artifacts.iter().map(|file| &file.path);
        let paths = paths.filter(|path| !path.contains(':'));
        set(places::DOCUMENTS_VARIABLE, &env::join_paths(paths)?);
    }
    if has("skills") {
        set(places::SKILLS_VARIABLE, places.project_skills.as_os_str());
    }
    let Some(agent) = project.agent_for(unit) else {
        return Ok(String::new());
    };
    let skills = copy_skills(&places, workspace, &agent, &role.skills)?;
    template::fill(
        include_str!("../../assets/prompts/toolbox.md"),
        &json!({"skills": skills, "facts": facts, "runs": runs}),
    )
}

/// Copies skills to where the agent looks for them, and gives the path and description of each. One
/// that the repository has at that place stays as it is.
fn copy_skills(
    places: &Places,
    workspace: &Workspace,
    agent: &Agent,
    names: &[String],
) -> Result<Vec<Value>> {
    let top = workspace.folder();
    let usual = Path::new(executors::agent::adapter(agent).skills_folder);
    let parent = real_place(top, usual).unwrap_or_else(|| workspace.scratch().join("skills"));
    let mut listed = Vec::new();
    let mut skill_folders = Vec::new();
    for name in names {
        let skill = Skills::new(places).open(name).map_err(needs_person)?;
        let folder = parent.join(skill.name());
        if top.join(&folder).symlink_metadata().is_err() {
            if folder.is_relative() {
                skill_folders.push(folder.clone());
                workspace.record_skill_folders(&skill_folders)?;
            }
            skill.copy_to(&top.join(&folder)).map_err(needs_person)?;
        }
        let description = text::one_line(skill.description(), DESCRIPTION_BYTES);
        listed.push(
            json!({"path": folder.join("SKILL.md").to_string_lossy(), "description": description}),
        );
    }
    Ok(listed)
}

/// Where `relative` really is below `top`, since repositories often link one agent's folder to
/// another's. `None` if that is elsewhere, or no folder.
fn real_place(top: &Path, relative: &Path) -> Option<PathBuf> {
    let exists = |part: &&Path| top.join(part).symlink_metadata().is_ok();
    let existing = relative.ancestors().find(exists)?;
    let real = top.join(existing).canonicalize().ok()?;
    let inside = real.strip_prefix(top.canonicalize().ok()?).ok()?;
    let rest = relative.strip_prefix(existing).ok()?;
    real.is_dir().then(|| inside.iter().chain(rest).collect())
}

/// Removes the copied skills, with the folders that held nothing else.
pub fn remove_skills(workspace: &Workspace) -> Result<()> {
    let top = workspace.folder();
    for folder in workspace.skill_folders() {
        if files::is_real_folder_in(top, &folder) {
            files::remove(&top.join(&folder))?;
            let parents = folder.ancestors().skip(1);
            for parent in parents.filter(|it| it.file_name().is_some()) {
                let _ = std::fs::remove_dir(top.join(parent));
            }
        }
    }
    Ok(())
}
