//! The `documents` toolset.

use std::sync::Arc;

use toolbox::documents::Documents;

use super::{NoArguments, ReplyStyle, ToolBuilder};
use crate::project::ProjectRoot;
use crate::tool::Effect::Reads;
use crate::tool::Toolset;

pub fn toolset(project: &Arc<ProjectRoot>) -> Toolset {
    let make = ToolBuilder::new(project, ReplyStyle::Text);
    let session = Arc::new(toolbox::documents::Session::default());
    let [listing, reading, reading_path] = [(); 3].map(|()| Arc::clone(&session));
    let tools = vec![
        make.tool(
            "document_list",
            Reads,
            "Describe documents: their parts, row counts, sample rows, and what cannot be read. With no path, those of your task.",
            move |places, call| Documents::new(places, &listing).list(call),
        ),
        make.tool(
            "document_read",
            Reads,
            "Read a page of numbered rows from a text, HTML, DOCX, XLSX or PDF file. Its last line says how to go on.",
            move |places, call| Documents::new(places, &reading).read(call),
        ),
        make.tool(
            "bantamkit_read",
            Reads,
            "Describe the file at a path; or, given a part, read a page of it.",
            move |places, call| Documents::new(places, &reading_path).read_path(call),
        ),
        make.tool(
            "file_graph",
            Reads,
            "List the files that you have read with these tools, and whether each has changed since.",
            move |places, NoArguments {}| Ok(session.file_graph(places)),
        ),
    ];
    Toolset {
        tools,
        skills: Vec::new(),
    }
}
