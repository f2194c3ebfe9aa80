//! The `skills` toolset.

use std::sync::Arc;

use toolbox::skills::{Run, Skills};
use toolbox::{Error, ErrorKind, Places};
use work::equipment;

use super::{NoArguments, ReplyStyle, ToolBuilder};
use crate::project::ProjectRoot;
use crate::tool::Effect::{Overwrites, Reads};
use crate::tool::Toolset;

pub fn toolset(project: &Arc<ProjectRoot>) -> Toolset {
    let make = ToolBuilder::new(project, ReplyStyle::Flagged);
    let tools = vec![
        make.tool(
            "skill_search",
            Reads,
            "Search the skill market. If it is down, you get its last answer, with that answer's age.",
            |places, call| Skills::new(places).search(call),
        ),
        make.tool(
            "skill_install",
            Overwrites,
            "Install a skill, pinned by the hash of its content. A failure leaves the old version.",
            |places, call| Skills::new(places).install(call),
        ),
        make.tool("skill_list", Reads, "List the installed skills.", |places, NoArguments {}| Skills::new(places).list()),
        make.tool(
            "skill_run",
            Overwrites,
            "Run an installed skill's script, or replay its browser procedure. If the reply has unknown_outcome, report it and do not try again.",
            run,
        ),
        make.tool(
            "skill_runs",
            Reads,
            "Show skills' latest runs, and how many passed.",
            |places, call| Skills::new(places).runs(call),
        ),
        make.tool(
            "skill_update",
            Overwrites,
            "Install newer versions from where skills came from.",
            |places, call| Skills::new(places).update(call),
        ),
    ];
    Toolset {
        tools,
        skills: Vec::new(),
    }
}

fn run(places: &Places, run: Run) -> toolbox::Result<serde_json::Value> {
    let failed = |error| {
        Err(Error {
            kind: ErrorKind::IoError,
            message: format!("{error:#}"),
        })
    };
    equipment::run_skill(&Skills::new(places), run).unwrap_or_else(failed)
}
