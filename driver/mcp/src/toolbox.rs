//! The toolbox's toolsets. A tool's input schema comes from the type that its operation takes.

use std::sync::Arc;

use anyhow::{Context, Result};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolbox::documents::Documents;
use toolbox::memory::Memory;
use toolbox::skills::{SkillRun, Skills};
use toolbox::state::RunStates;
use toolbox::{Error, ErrorKind, Places};
use work::equipment;

use crate::project::ProjectRoot;
use crate::tool::Effect::{self, Appends, Overwrites, Reads};
use crate::tool::{Input, Tool, blocking};

pub fn state(project: &Arc<ProjectRoot>) -> Vec<Tool> {
    let make = ToolBuilder(project, ReplyStyle::Raising);
    vec![
        make.tool(
            "generation_prepare",
            Reads,
            "Read a procedure's files, such as a SKILL.md, to propose a state schema for it.",
            |places, call| RunStates::new(places).prepare(call),
        ),
        make.tool(
            "generation_apply",
            Overwrites,
            "Check a proposal and store it as a definition, bound to the hash of its sources.",
            |places, call| RunStates::new(places).apply(call),
        ),
        make.tool(
            "run_open",
            Appends,
            "Start a run of a definition. Its state outlives this session.",
            |places, call| RunStates::new(places).open(call),
        ),
        make.tool(
            "run_context",
            Reads,
            "A run's instructions, state, owner, revision, pending effect and source drift.",
            |places, call| RunStates::new(places).context(call),
        ),
        make.tool(
            "run_update",
            Overwrites,
            "Change a run's state. Each write raises the revision by one.",
            |places, call| RunStates::new(places).update(call),
        ),
        make.tool(
            "run_reserve",
            Appends,
            "Call before doing anything that must not happen twice, such as sending mail. Then do it, and call run_record_result.",
            |places, call| RunStates::new(places).reserve(call),
        ),
        make.tool(
            "run_record_result",
            Appends,
            "Record whether a reserved effect happened.",
            |places, call| RunStates::new(places).record_result(call),
        ),
        make.tool(
            "run_unknown",
            Appends,
            "Record that you cannot tell whether a reserved effect happened. The run then waits for it to be reconciled.",
            |places, call| RunStates::new(places).unknown(call),
        ),
        make.tool(
            "run_handoff",
            Overwrites,
            "Give an idle run to another owner.",
            |places, call| RunStates::new(places).handoff(call),
        ),
        make.tool("run_status", Reads, "List the latest runs.", |places, NoArguments {}| RunStates::new(places).status()),
        make.tool(
            "artifact_put",
            Appends,
            "Keep a long text outside the state, and get its id.",
            |places, call| RunStates::new(places).put_artifact(call),
        ),
        make.tool(
            "artifact_read",
            Reads,
            "Read a page of an artifact.",
            |places, call| RunStates::new(places).read_artifact(call),
        ),
    ]
}

pub fn skills(project: &Arc<ProjectRoot>) -> Vec<Tool> {
    let make = ToolBuilder(project, ReplyStyle::Flagged);
    vec![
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
            "Run an installed skill's script, or replay its browser procedure. If the reply has unknown_outcome, report it and do not try again.", run_skill,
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
    ]
}

fn run_skill(places: &Places, run: SkillRun) -> toolbox::Result<serde_json::Value> {
    equipment::run_skill(&Skills::new(places), run).map_err(|error| Error {
        kind: ErrorKind::IoError,
        message: format!("{error:#}"),
    })?
}

pub fn memory(project: &Arc<ProjectRoot>) -> Vec<Tool> {
    let make = ToolBuilder(project, ReplyStyle::Text);
    vec![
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
    ]
}

pub fn documents(project: &Arc<ProjectRoot>) -> Vec<Tool> {
    let make = ToolBuilder(project, ReplyStyle::Text);
    let session = Arc::new(toolbox::documents::DocumentCache::default());
    let [listing, reading, reading_path] = [(); 3].map(|()| Arc::clone(&session));
    vec![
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
    ]
}

#[derive(Deserialize, JsonSchema)]
struct NoArguments {}

/// How a toolset's public contract has its tools answer.
#[derive(Clone, Copy)]
enum ReplyStyle {
    /// Text. A refusal is a reply that starts with `error: `.
    Text,
    /// JSON. A refusal is the protocol's error, and starts with its kind.
    Raising,
    /// JSON with `ok`, which is false for a refusal.
    Flagged,
}

/// Makes the tools of one toolset.
struct ToolBuilder<'a>(&'a Arc<ProjectRoot>, ReplyStyle);

impl ToolBuilder<'_> {
    fn tool<A: DeserializeOwned + JsonSchema, R: Into<Value>>(
        &self,
        name: &'static str,
        effect: Effect,
        description: &'static str,
        operation: impl Fn(&Places, A) -> toolbox::Result<R> + Send + Sync + 'static,
    ) -> Tool {
        let project = Arc::clone(self.0);
        let style = self.1;
        let handler = blocking(move |call| {
            let arguments = A::deserialize(&call.arguments).context("bad arguments")?;
            let places = equipment::for_agent(&project.checkout, &project.root)?;
            style.answer(operation(&places, arguments).map(Into::into))
        });
        Tool {
            name,
            description,
            effect,
            input: input::<A>(),
            output: style.schema(),
            handler,
        }
    }
}

impl ReplyStyle {
    fn answer(self, result: toolbox::Result<Value>) -> Result<Value> {
        match self {
            Self::Text => Ok(result.unwrap_or_else(|error| format!("error: {error}").into())),
            Self::Raising => result.map_err(|error| {
                let kind = json!(error.kind);
                anyhow::anyhow!("{}: {error}", kind.as_str().unwrap_or_default())
            }),
            Self::Flagged => Ok(toolbox::skills::reply(result)),
        }
    }

    fn schema(self) -> Value {
        let holding = |key: &str, kind: &str| json!({"type": "object", "properties": {key: {"type": kind}}, "required": [key]});
        match self {
            Self::Text => holding("result", "string"),
            Self::Raising => json!({"type": "object"}),
            Self::Flagged => holding("ok", "boolean"),
        }
    }
}

fn input<A: JsonSchema>() -> Input {
    // Rust's integer widths cost tokens, and some hosts refuse formats that they do not know.
    let trim = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("format")));
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.inline_subschemas = true)
        .with_transform(trim);
    let schema = settings.into_generator().into_root_schema_for::<A>();
    let required = schema.get("required").map(Vec::<&str>::deserialize);
    let required = required.and_then(Result::ok).unwrap_or_default();
    let properties = schema.get("properties").cloned();
    Input::new(&required, properties.unwrap_or(json!({})))
}
