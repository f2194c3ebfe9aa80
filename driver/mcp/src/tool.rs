//! What a toolset declares, and how a call's arguments are checked against it.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use base::cancel::Cancel;
use checkpoints::problem::{closest, quoted};
use futures::FutureExt;
use futures::future::BoxFuture;
use jsonschema::Validator;
use serde_json::{Map, Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::json_schema::SchemaError;

/// The skills that teach the `shiftwork` tools. They would mislead an agent that lacks those.
pub const SKILLS: [SkillText; 2] = [
    SkillText(include_str!("../assets/skills/shiftwork/SKILL.md")),
    SkillText(include_str!("../assets/skills/shiftwork-planning/SKILL.md")),
];

/// The text of a `SKILL.md`, whose front matter has one line for each key.
#[derive(Clone, Copy)]
pub struct SkillText(pub &'static str);

impl SkillText {
    pub fn name(self) -> &'static str {
        self.field("name: ")
    }

    pub fn description(self) -> &'static str {
        self.field("description: ")
    }

    /// The text below the front matter.
    pub fn body(self) -> &'static str {
        self.0
            .split_once("\n---\n")
            .map_or(self.0, |(_, body)| body.trim_start())
    }

    fn field(self, key: &str) -> &'static str {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap_or_default()
    }
}

/// What a call does to the user's files. Hosts decide by it whether to ask first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    Appends,
    Overwrites,
    /// Runs the caller's code, which may do anything.
    Runs,
}

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    pub input: Input,
    /// The schema of every reply.
    pub output: Value,
    pub handler: Handler,
}

/// Gives a reply, which is a JSON object, a list or text, or an error, which is sent as text with `isError`.
pub type Handler = Box<dyn Fn(Call) -> BoxFuture<'static, Result<Value>> + Send + Sync>;

/// A handler that may block. Once begun it runs to its end, even if the client has gone.
pub fn blocking(work: impl Fn(&Call) -> Result<Value> + Send + Sync + 'static) -> Handler {
    let work = Arc::new(work);
    Box::new(move |call| {
        let work = Arc::clone(&work);
        async move { tokio::task::spawn_blocking(move || work(&call)).await? }.boxed()
    })
}

pub struct Call {
    /// An object. Every key is known and has its type, and no required key is missing.
    pub arguments: Value,
    /// Empty, but for a tool whose input is [`Input::judged_by_the_tool`].
    pub violations: Vec<SchemaError>,
    pub progress: ProgressLines,
    /// Fires when the client takes the call back, or goes away.
    pub cancel: Cancel,
}

/// Lines for a client that has asked to hear how a call is getting on.
pub struct ProgressLines(pub UnboundedSender<String>);

impl ProgressLines {
    pub fn tell(&self, line: impl Into<String>) {
        let _ = self.0.send(line.into());
    }
}

impl Call {
    /// A required argument of type `string`.
    pub fn text(&self, name: &str) -> &str {
        self.arguments[name].as_str().unwrap_or_default()
    }

    pub fn optional_text(&self, name: &str) -> Option<&str> {
        self.arguments[name].as_str()
    }
}

/// The schema of a tool's arguments: what is served, and what is enforced.
pub struct Input {
    pub schema: Value,
    compiled: OnceLock<Validator>,
    passes_violations_on: bool,
}

impl Input {
    /// `properties` holds the schema of each argument. No others are accepted.
    pub fn new(required: &[&str], properties: Value) -> Self {
        let mut schema =
            json!({"type": "object", "properties": properties, "additionalProperties": false});
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        Self {
            schema,
            compiled: OnceLock::new(),
            passes_violations_on: false,
        }
    }

    /// For a tool whose contract says how to refuse a bad value inside an argument of the right
    /// type. Its handler must refuse every call that has `violations`.
    pub fn judged_by_the_tool(self) -> Self {
        Self {
            passes_violations_on: true,
            ..self
        }
    }

    fn check(&self, mut arguments: Map<String, Value>) -> Result<(Value, Vec<SchemaError>)> {
        let properties = self.schema["properties"].as_object().into_iter();
        let known: Vec<&str> = properties.flat_map(Map::keys).map(|it| &**it).collect();
        for (name, value) in &mut arguments {
            let Some(rule) = self.schema["properties"].get(name) else {
                let hint = match closest(name, known.iter().copied()) {
                    Some(meant) => format!("did you mean \"{meant}\"?"),
                    None => format!("the arguments are {}", json!(known)),
                };
                bail!("unknown argument {}: {hint}", quoted(name));
            };
            decode(value, &rule["type"]);
        }
        let arguments = Value::Object(arguments);
        let validator = self.compiled.get_or_init(|| {
            let built = jsonschema::options().offline().build(&self.schema);
            built.expect("a tool's own schema is valid")
        });
        let errors = validator.iter_errors(&arguments);
        let violations: Vec<_> = errors.map(|error| SchemaError::of(&error)).collect();
        let is_fatal = |violation: &&SchemaError| match violation.path.len() {
            0 => true,
            depth => !self.passes_violations_on || (depth == 1 && violation.is_mistyped),
        };
        let fatal: Vec<_> = violations
            .iter()
            .filter(is_fatal)
            .take(10)
            .map(SchemaError::to_string)
            .collect();
        if !fatal.is_empty() {
            bail!("bad arguments: {}", fatal.join("; "));
        }
        Ok((arguments, violations))
    }
}

/// Some hosts send an object, a list or null as JSON text.
fn decode(value: &mut Value, types: &Value) {
    let listed = types
        .as_array()
        .map_or(std::slice::from_ref(types), |all| all);
    let allows = |name: &str| listed.iter().any(|it| it == name);
    let Some(text) = value.as_str() else {
        return;
    };
    match serde_json::from_str(text) {
        Ok(decoded @ Value::Object(_)) if allows("object") => *value = decoded,
        Ok(decoded @ Value::Array(_)) if allows("array") => *value = decoded,
        Ok(Value::Null) if allows("null") => *value = Value::Null,
        _ => {}
    }
}

impl Tool {
    pub async fn call(
        &self,
        arguments: Map<String, Value>,
        progress: ProgressLines,
        cancel: Cancel,
    ) -> Result<Value> {
        let (arguments, violations) = self.input.check(arguments)?;
        (self.handler)(Call {
            arguments,
            violations,
            progress,
            cancel,
        })
        .await
    }
}
