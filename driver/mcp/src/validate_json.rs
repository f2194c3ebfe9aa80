//! `validate_json`. A client's schema can be made to run for ever or to overflow the stack, so
//! each call is answered by a child process with a limit on its time.

use std::io;

use anyhow::{Context, Result, anyhow};
use base::text;
use futures::FutureExt;
use jsonschema::Draft;
use jsonschema::error::ValidationErrorKind;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

use crate::json_schema::SchemaError;
use crate::project::own_command;
use crate::tool::{Call, Effect, Input, Tool};

const CPU_SECONDS: u64 = 5;
const LIMITS: [(Resource, u64); 3] = [
    (Resource::Cpu, CPU_SECONDS),
    (Resource::Core, 0),
    (Resource::Data, 2 << 30),
];

static CHILDREN: Semaphore = Semaphore::const_new(4);

/// The fault of the text, if it has one, or else what is wrong with the schema.
type ChildReply = Result<Option<String>, String>;

pub fn tool() -> Tool {
    Tool {
        name: "validate_json",
        description: "Check text against a JSON Schema. The JSON may stand in a code fence or among prose. \
                      If it is not valid, feedback names one fault, ready to hand back to its author.",
        effect: Effect::Reads,
        input: Input::new(
            &["output", "schema"],
            json!({"output": {"type": "string"}, "schema": {"type": "object"}}),
        ),
        output: json!({
            "type": "object",
            "properties": {"valid": {"type": "boolean"}, "feedback": {"type": ["string", "null"]}},
            "required": ["valid", "feedback"],
        }),
        handler: Box::new(|call| ask_child(call).boxed()),
    }
}

async fn ask_child(call: Call) -> Result<Value> {
    let _place = CHILDREN.acquire().await?;
    let mut child = own_command("mcp")?
        .arg("--validate-one")
        .kill_on_drop(true)
        .spawn()
        .context("cannot start the validator")?;
    if let Some(mut stdin) = child.stdin.take() {
        let arguments = call.arguments.to_string();
        stdin.write_all(arguments.as_bytes()).await?;
    }
    let answer = child.wait_with_output().await?.stdout;
    let verdict: ChildReply = serde_json::from_slice(&answer).unwrap_or_else(|_| {
        let why = format!("the check did not finish within {CPU_SECONDS} s and its memory");
        Ok(Some(why + "; simplify the schema"))
    });
    let fault = verdict.map_err(|why| anyhow!("the schema is malformed {why}"))?;
    let feedback =
        fault.map(|fault| format!("{fault}\nSend the corrected JSON, and nothing else."));
    Ok(json!({"valid": feedback.is_none(), "feedback": feedback}))
}

/// The child's side: arguments on stdin, a verdict on stdout.
pub fn validate_one() -> Result<()> {
    for (resource, limit) in LIMITS {
        let [current, maximum] = [Some(limit); 2];
        // This fails only where the limit is lower already, or the system has none.
        let _ = setrlimit(resource, Rlimit { current, maximum });
    }
    let mut arguments: Value = serde_json::from_reader(io::stdin().lock())?;
    let schema = arguments["schema"].take();
    let verdict = judge(arguments["output"].as_str().unwrap_or_default(), schema);
    Ok(serde_json::to_writer(io::stdout(), &verdict)?)
}

fn judge(text: &str, mut schema: Value) -> ChildReply {
    let value = match extract(text) {
        Ok(value) => value,
        Err(why) => return Ok(Some(format!("the text is not parseable as JSON: {why}"))),
    };
    let draft = match Draft::default().detect(&schema) {
        known @ (Draft::Draft4 | Draft::Draft6 | Draft::Draft7 | Draft::Draft201909) => known,
        _ => Draft::Draft202012,
    };
    // A schema of this old draft is refused: read as a later one, it would accept JSON that it
    // forbids.
    let dialect = schema["$schema"].as_str().unwrap_or_default();
    if dialect.contains("json-schema.org/draft-03/schema") {
        return Ok(Some(
            "the schema is of draft 3, which is not supported; use draft 4 or later".into(),
        ));
    }
    // An unknown dialect is read as the newest, and is never fetched.
    if let Some(keys) = schema
        .as_object_mut()
        .filter(|keys| keys.get("$schema").is_some_and(Value::is_string))
    {
        keys.remove("$schema");
    }
    let options = jsonschema::options()
        .offline()
        .with_draft(draft)
        .should_validate_formats(false)
        .without_content_media_type_support("application/json")
        .without_content_encoding_support("base64");
    match options.build(&schema) {
        Ok(validator) => Ok(validator.validate(&value).err().map(|error| {
            let error = SchemaError::of(&error);
            format!("the JSON does not match the schema {error}")
        })),
        Err(error) if matches!(error.kind(), ValidationErrorKind::Referencing(_)) => {
            let why = text::one_line(&error.to_string(), 400);
            Ok(Some(format!("a reference cannot be resolved: {why}")))
        }
        Err(error) => Err(SchemaError::of(&error).to_string()),
    }
}

/// The first fenced block or else the whole text; failing that, the value at its first bracket.
fn extract(text: &str) -> Result<Value, String> {
    let fenced = text
        .split_once("```")
        .and_then(|(_, rest)| rest.split_once("```"));
    let text = fenced
        .map_or(text, |(block, _)| {
            block.strip_prefix("json").unwrap_or(block)
        })
        .trim();
    serde_json::from_str(text).or_else(|_| {
        let start = text.find(['{', '[']).ok_or("it holds no object or array")?;
        let mut deserializer = serde_json::Deserializer::from_str(&text[start..]);
        serde::Deserialize::deserialize(&mut deserializer).map_err(|error| error.to_string())
    })
}
