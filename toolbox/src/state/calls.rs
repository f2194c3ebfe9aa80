//! The arguments of the run tools.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Object;
use super::json::PatchOperation;
use crate::arguments::json_argument;

/// Under its own name, clap takes a `Vec` for a repeated flag.
type Patch = Vec<PatchOperation>;

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Open {
    /// The definition's name
    pub name: String,
    /// Who may write to the run
    #[arg(long, env = crate::places::OWNER_VARIABLE)]
    pub owner: String,
    /// What is known at the start
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = json_argument::<Object>)]
    pub observation: Object,
    /// The new run's id; random by default
    #[arg(long)]
    pub run_id: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct ContextCall {
    pub run_id: String,
}

/// What every write to an idle run must show.
#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct WriteAccess {
    pub run_id: String,
    /// The run's owner
    #[arg(long, env = crate::places::OWNER_VARIABLE)]
    pub owner: String,
    /// The revision that you last read
    #[arg(long)]
    pub revision: i64,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct UpdateCall {
    #[command(flatten)]
    #[serde(flatten)]
    pub access: WriteAccess,
    /// Changes to the state, such as [{"op": "set", "path": "/sent", "value": true}]
    #[arg(long, value_name = "JSON", default_value = "[]", value_parser = json_argument::<Patch>)]
    pub patch: Patch,
    /// What you saw last; cleared if left out
    #[arg(long, value_name = "JSON", value_parser = json_argument::<Object>)]
    pub observation: Option<Object>,
    /// Finish the run
    #[arg(long)]
    #[serde(default)]
    pub done: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub name: String,
    pub arguments: Object,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct ReserveCall {
    #[command(flatten)]
    #[serde(flatten)]
    pub access: WriteAccess,
    /// The effect, such as {"name": "send-mail", "arguments": {"to": "ops"}}
    #[arg(long, value_name = "JSON", value_parser = json_argument::<Action>)]
    pub action: Action,
    /// Changes to the state, made only if the effect succeeds
    #[arg(long, value_name = "JSON", default_value = "[]", value_parser = json_argument::<Patch>)]
    pub patch: Patch,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct RecordResult {
    pub operation_id: String,
    /// The run's owner
    #[arg(long, env = crate::places::OWNER_VARIABLE)]
    pub owner: String,
    /// Whether the effect happened
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, required = true)]
    pub success: bool,
    /// What you saw
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = json_argument::<Object>)]
    pub observation: Object,
    /// You have checked what became of an effect whose outcome was unknown
    #[arg(long)]
    #[serde(default)]
    pub reconcile: bool,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Unknown {
    pub operation_id: String,
    /// The run's owner
    #[arg(long, env = crate::places::OWNER_VARIABLE)]
    pub owner: String,
    /// Why the outcome is in doubt
    #[arg(long)]
    pub reason: String,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct HandoffCall {
    #[command(flatten)]
    #[serde(flatten)]
    pub access: WriteAccess,
    /// The new owner
    #[arg(long)]
    pub target: String,
}
