//! The `state` toolset.

use std::sync::Arc;

use toolbox::state::State;

use super::{NoArguments, ReplyStyle, ToolBuilder};
use crate::project::ProjectRoot;
use crate::tool::Effect::{Appends, Overwrites, Reads};
use crate::tool::Toolset;

pub fn toolset(project: &Arc<ProjectRoot>) -> Toolset {
    let make = ToolBuilder::new(project, ReplyStyle::Raising);
    let tools = vec![
        make.tool(
            "generation_prepare",
            Reads,
            "Read a procedure's files, such as a SKILL.md, to propose a state schema for it.",
            |places, call| State::new(places).prepare(call),
        ),
        make.tool(
            "generation_apply",
            Overwrites,
            "Check a proposal and store it as a definition, bound to the hash of its sources.",
            |places, call| State::new(places).apply(call),
        ),
        make.tool(
            "run_open",
            Appends,
            "Start a run of a definition. Its state outlives this session.",
            |places, call| State::new(places).open(call),
        ),
        make.tool(
            "run_context",
            Reads,
            "A run's instructions, state, owner, revision, pending effect and source drift.",
            |places, call| State::new(places).context(call),
        ),
        make.tool(
            "run_update",
            Overwrites,
            "Change a run's state. Each write raises the revision by one.",
            |places, call| State::new(places).update(call),
        ),
        make.tool(
            "run_reserve",
            Appends,
            "Call before doing anything that must not happen twice, such as sending mail. Then do it, and call run_record_result.",
            |places, call| State::new(places).reserve(call),
        ),
        make.tool(
            "run_record_result",
            Appends,
            "Record whether a reserved effect happened.",
            |places, call| State::new(places).record_result(call),
        ),
        make.tool(
            "run_unknown",
            Appends,
            "Record that you cannot tell whether a reserved effect happened. The run then waits for it to be reconciled.",
            |places, call| State::new(places).unknown(call),
        ),
        make.tool(
            "run_handoff",
            Overwrites,
            "Give an idle run to another owner.",
            |places, call| State::new(places).handoff(call),
        ),
        make.tool("run_status", Reads, "List the latest runs.", |places, NoArguments {}| State::new(places).status()),
        make.tool(
            "artifact_put",
            Appends,
            "Keep a long text outside the state, and get its id.",
            |places, call| State::new(places).put_artifact(call),
        ),
        make.tool(
            "artifact_read",
            Reads,
            "Read a page of an artifact.",
            |places, call| State::new(places).read_artifact(call),
        ),
    ];
    Toolset {
        tools,
        skills: Vec::new(),
    }
}
