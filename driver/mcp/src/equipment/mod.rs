//! The toolbox's toolsets. A tool's input schema comes from the type that its operation takes.

mod documents;
mod memory;
mod skills;
mod state;

use std::sync::Arc;

use anyhow::{Context, Result};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolbox::Places;
use work::equipment;

pub use self::documents::toolset as documents;
pub use self::memory::toolset as memory;
pub use self::skills::toolset as skills;
pub use self::state::toolset as state;
use super::project::ProjectRoot;
use super::tool::{Effect, Input, Tool, blocking};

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
struct ToolBuilder {
    project: Arc<ProjectRoot>,
    style: ReplyStyle,
}

impl ToolBuilder {
    fn new(project: &Arc<ProjectRoot>, style: ReplyStyle) -> Self {
        Self {
            project: Arc::clone(project),
            style,
        }
    }

    fn tool<A: DeserializeOwned + JsonSchema, R: Into<Value>>(
        &self,
        name: &'static str,
        effect: Effect,
        description: &'static str,
        operation: impl Fn(&Places, A) -> toolbox::Result<R> + Send + Sync + 'static,
    ) -> Tool {
        let project = Arc::clone(&self.project);
        let style = self.style;
        let handler = blocking(move |call| {
            let arguments = A::deserialize(&call.arguments).context("bad arguments")?;
            let places = equipment::for_agent(project.checkout(), project.root())?;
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
                anyhow::anyhow!(
                    "{}: {error}",
                    json!(error.kind).as_str().unwrap_or_default()
                )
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
    let schema = settings
        .into_generator()
        .into_root_schema_for::<A>()
        .to_value();
    let required: Vec<&str> = schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    Input::new(
        &required,
        schema
            .get("properties")
            .cloned()
            .unwrap_or_else(|| json!({})),
    )
}
