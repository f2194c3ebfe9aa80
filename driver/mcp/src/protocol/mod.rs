//! The Model Context Protocol itself, through rmcp.

mod http;
mod stdio;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use base::cancel::Cancel;
use checkpoints::problem::quoted;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, GetPromptRequestParams,
    GetPromptResponse, GetPromptResult, Implementation, ListPromptsResult, ListResourcesResult,
    ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse,
    ReadResourceResult, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::sync::mpsc::unbounded_channel;

use super::health::{SERVER_NAME, VERSION};
use super::tool::{Effect, ProgressLines, SkillText, Tool};
use crate::server::Server;
pub use http::{loopback_address, serve_http};
pub use stdio::{serve_lines, serve_stdio};

const MAX_REQUEST_BYTES: usize = 16 << 20;
/// Clients give up on a call that stays silent.
const REPEAT_PROGRESS_EVERY: Duration = Duration::from_secs(10);
const MARKDOWN: &str = "text/markdown";

type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;

#[derive(Clone)]
struct Service(Arc<Server>);

impl ServerHandler for Service {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_prompts()
            .enable_resources()
            .enable_tools();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new(SERVER_NAME, VERSION))
    }

    async fn list_tools(&self, _: Page, _: Context) -> Result<ListToolsResult, ErrorData> {
        let tools = self.0.tools.iter().map(listing).collect();
        Ok(ListToolsResult::with_all_items(typed(tools)?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let outcome = match self.0.tools.iter().find(|tool| tool.name == request.name) {
            Some(tool) => attend(tool, request.arguments.unwrap_or_default(), &context).await,
            None => {
                let offered: Vec<_> = self.0.tools.iter().map(|tool| tool.name).collect();
                let name = quoted(&request.name);
                let offered = offered.join(", ");
                Err(anyhow!("unknown tool {name}; this server has {offered}"))
            }
        };
        let result = match outcome {
            Ok(reply) => success(reply),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
        };
        Ok(result.into())
    }

    async fn list_resources(&self, _: Page, _: Context) -> Result<ListResourcesResult, ErrorData> {
        let resource = |&skill: &SkillText| json!({"uri": uri(skill), "name": skill.name(), "description": skill.description(), "mimeType": MARKDOWN});
        let resources = self.0.skills.iter().map(resource).collect();
        Ok(ListResourcesResult::with_all_items(typed(resources)?))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let Some(skill) = self.0.skills.iter().find(|it| uri(**it) == request.uri) else {
            let data = Some(json!({"uri": request.uri}));
            return Err(ErrorData::resource_not_found("no such resource", data));
        };
        let contents = json!([{"uri": request.uri, "mimeType": MARKDOWN, "text": skill.0}]);
        Ok(ReadResourceResult::new(typed(contents)?).into())
    }

    async fn list_prompts(&self, _: Page, _: Context) -> Result<ListPromptsResult, ErrorData> {
        let prompt =
            |skill: &SkillText| json!({"name": skill.name(), "description": skill.description()});
        let prompts = self.0.skills.iter().map(prompt).collect();
        Ok(ListPromptsResult::with_all_items(typed(prompts)?))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        let Some(skill) = self.0.skills.iter().find(|it| it.name() == request.name) else {
            let reason = format!("no prompt is called {}", quoted(&request.name));
            return Err(ErrorData::invalid_params(reason, None));
        };
        let messages = json!([{"role": "user", "content": {"type": "text", "text": skill.body()}}]);
        Ok(GetPromptResult::new(typed(messages)?)
            .with_description(skill.description())
            .into())
    }
}

/// Makes the call, passes its progress on, and tells it if the client takes it back.
async fn attend(
    tool: &Tool,
    arguments: Map<String, Value>,
    context: &Context,
) -> anyhow::Result<Value> {
    let (sender, mut lines) = unbounded_channel();
    let cancel = Cancel::default();
    // A call whose client has gone must not keep the server from ending.
    let _if_dropped = cancel.drop_guard_ref();
    let mut reply = pin!(tool.call(arguments, ProgressLines(sender), cancel.clone()));
    let token = context.meta.get_progress_token();
    let mut count = 0;
    let mut latest = None;
    loop {
        tokio::select! {
            biased;
            Some(line) = lines.recv() => latest = Some(line),
            reply = &mut reply => return reply,
            () = context.ct.cancelled(), if cancel.check().is_ok() => cancel.cancel(),
            () = tokio::time::sleep(REPEAT_PROGRESS_EVERY), if latest.is_some() => {}
        }
        if let (Some(token), Some(line), Ok(())) = (&token, &latest, cancel.check()) {
            count += 1;
            let notice =
                typed(json!({"progressToken": token, "progress": count, "message": line}))?;
            let _ = context.peer.notify_progress(notice).await;
        }
    }
}

/// Structured content must be an object, so text and lists are wrapped as Python's SDK wraps them.
fn success(reply: Value) -> CallToolResult {
    let block = |value: &Value| ContentBlock::text(format!("{value:#}"));
    let mut result = CallToolResult::success(match &reply {
        Value::String(text) => vec![ContentBlock::text(text)],
        Value::Array(items) => items.iter().map(block).collect(),
        object => vec![block(object)],
    });
    result.structured_content = Some(if reply.is_object() {
        reply
    } else {
        json!({"result": reply})
    });
    result
}

fn listing(tool: &Tool) -> Value {
    json!({
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.input.schema,
        "outputSchema": tool.output,
        "annotations": {
            "readOnlyHint": tool.effect == Effect::Reads,
            "idempotentHint": tool.effect == Effect::Reads,
            "destructiveHint": matches!(tool.effect, Effect::Overwrites | Effect::Runs),
            "openWorldHint": tool.effect == Effect::Runs,
        },
    })
}

fn uri(skill: SkillText) -> String {
    format!("driver://skills/{}", skill.name())
}

/// Builds an rmcp type from its JSON, which changes less between releases than its constructors do.
fn typed<T: DeserializeOwned>(wire: Value) -> Result<T, ErrorData> {
    serde_json::from_value(wire).map_err(|error| ErrorData::internal_error(error.to_string(), None))
}
