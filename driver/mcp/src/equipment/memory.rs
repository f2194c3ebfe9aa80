//! The `memory` toolset.

use std::sync::Arc;

use toolbox::memory::Memory;

use super::{ReplyStyle, ToolBuilder};
use crate::project::ProjectRoot;
use crate::tool::Effect::{Appends, Overwrites, Reads};
use crate::tool::Toolset;

pub fn toolset(project: &Arc<ProjectRoot>) -> Toolset {
    let make = ToolBuilder::new(project, ReplyStyle::Text);
    let tools = vec![
        make.tool(
            "memory_save",
            Overwrites,
            "Keep one fact for later sessions: something that took effort to learn and that the code does not show.",
            |places, call| Memory::open(places)?.save(call),
        ),
        make.tool(
            "memory_recall",
            Reads,
            "Search what earlier sessions saved, in any language. Do this before investigating something afresh.",
            |places, call| Memory::open(places)?.recall(call),
        ),
        make.tool(
            "memory_compact",
            Appends,
            "Archive the stalest facts when a save finds the index full. Nothing is deleted.",
            |places, call| Memory::open(places)?.compact(call),
        ),
    ];
    Toolset {
        tools,
        skills: Vec::new(),
    }
}
