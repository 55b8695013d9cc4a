//! Takes one of the client's requests through the checkpoint, with the server as its tool.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{CALL_TOOL, GatedRequest, Proxy, answer, error};
use crate::checkpoint::{CallError, Checkpoint};
use crate::exec::tool::{Effect, OutcomeUnknown, Tool, ToolCall, ToolError};
use crate::mcp::accept::claims_read_only;

/// How long a call that has asked the client for input stays open.
const INPUT_TIME: Duration = Duration::from_secs(15 * 60);
/// Fields of a request that say how it travels. All the others say what it asks for.
const TRANSPORT_FIELDS: [&str; 2] = ["_meta", "inputResponses"];

impl Proxy {
    pub(super) async fn dispatch(self: &Arc<Self>, call: &Arc<GatedRequest>) -> Result<Value, Value> {
        if call.method == CALL_TOOL { self.call_tool(call).await } else { self.read_content(call).await }
    }

    /// A resource or a prompt is the result of a tool that only reads, and that is named as the method is.
    async fn read_content(self: &Arc<Self>, call: &Arc<GatedRequest>) -> Result<Value, Value> {
        let mut asked = call.request.lock()["params"].as_object().cloned().unwrap_or_default();
        asked.retain(|field, _| !TRANSPORT_FIELDS.contains(&field.as_str()));
        let (proxy, forwarded) = (self.clone(), call.clone());
        let forward = move |asked| proxy.clone().forward(forwarded.clone(), asked, Value::Null);
        let tool = Tool::with_schema(&call.method, "", Effect::Reads, json!({}), forward);
        let checkpoint = self.checkpoint.with_tools([tool.time_limit(Duration::MAX)]);
        let checkpoint =
            checkpoint.map_err(|fault| error(-32603, format!("REFUSED [gate_failed]: {fault}")))?;
        let result =
            checkpoint.dispatch_tool(&self.caller, ToolCall::new(&call.method, Value::from(asked))).await;
        // These results have no way to say that they failed, so a refusal is an error.
        match &result.output {
            Ok(passed) => Ok(passed.clone()),
            Err(CallError::Failed(text)) => {
                serde_json::from_str(text).unwrap_or_else(|_| Err(error(-32603, text)))
            }
            Err(_) => Err(error(-32603, result.text())),
        }
    }

    async fn call_tool(self: &Arc<Self>, call: &Arc<GatedRequest>) -> Result<Value, Value> {
        let params = call.request.lock()["params"].clone();
        let name = params["name"].as_str().ok_or_else(|| error(-32602, "the call names no tool"))?;
        // Asked for at each call, since a server need not say when a definition changes.
        let tools = self.upstream.tools(params.get("_meta")).await?;
        let [definition] = tools.iter().filter(|tool| tool["name"] == name).collect::<Vec<_>>()[..] else {
            // This only logs the call as invalid, since the proxy's own checkpoint has no tools.
            self.checkpoint
                .dispatch_tool(&self.caller, ToolCall::new(name, params["arguments"].clone()))
                .await;
            return Err(error(-32602, "the server has no tool of that name, or several"));
        };
        let checkpoint = match self.checkpoint_with_tool(name, definition, call).await {
            Ok(checkpoint) => checkpoint,
            Err(fault) => return Ok(refusal(&format!("REFUSED [gate_failed]: {fault}"))),
        };
        let result =
            checkpoint.dispatch_tool(&self.caller, ToolCall::new(name, params["arguments"].clone())).await;
        let mut passed = match &result.output {
            Ok(passed) => passed.clone(),
            Err(CallError::Failed(text)) => {
                serde_json::from_str(text).unwrap_or_else(|_| Ok::<_, Value>(refusal(text)))?
            }
            Err(_) => return Ok(refusal(&result.text())),
        };
        if let Some(content) =
            passed.get_mut("content").and_then(Value::as_array_mut).filter(|_| !result.changes.is_empty())
        {
            content.push(json!({"type": "text", "text": result.text().lines().next()}));
        }
        Ok(passed)
    }

    async fn checkpoint_with_tool(
        self: &Arc<Self>,
        name: &str,
        definition: &Value,
        call: &Arc<GatedRequest>,
    ) -> crate::base::error::Result<Checkpoint> {
        let only_reads = claims_read_only(definition)
            && self.checkpoint.is_accepted_async(&self.server, definition).await? == Some(true);
        let schema = definition.get("inputSchema").cloned().unwrap_or(json!({}));
        let (proxy, call, called, of_tool) = (self.clone(), call.clone(), json!(name), schema.clone());
        let forward = move |arguments: Value| {
            proxy.clone().forward(
                call.clone(),
                json!({"name": called, "arguments": arguments}),
                of_tool.clone(),
            )
        };
        let tool = Tool::with_schema(
            name,
            "",
            if only_reads { Effect::Reads } else { Effect::Writes },
            schema,
            forward,
        );
        // The client decides how long it waits.
        self.checkpoint.with_tools([tool.time_limit(Duration::MAX)])
    }

    /// Sends the server a call that the checkpoint has allowed. A failure is returned as JSON text, so that it is
    /// screened and the client still gets it in its own shape. If the server asks the client for input, that
    /// exchange is part of this call, and is not judged again.
    async fn forward(
        self: Arc<Self>,
        call: Arc<GatedRequest>,
        cleared: Value,
        schema: Value,
    ) -> Result<Value, ToolError> {
        call.is_forwarded.store(true, Ordering::Relaxed);
        let mut state = None;
        loop {
            let mut params = call.request.lock()["params"].as_object().cloned().unwrap_or_default();
            params.retain(|field, _| TRANSPORT_FIELDS.contains(&field.as_str()));
            params.extend(cleared.as_object().cloned().unwrap_or_default());
            // A task's result would be fetched later, unscreened.
            params.remove("task");
            params.extend(state.map(|state| ("requestState".into(), state)));
            let has_revision = params
                .get("_meta")
                .is_some_and(|meta| meta.get("io.modelcontextprotocol/protocolVersion").is_some());
            let result = match self.upstream.request(&call.method, &params.into(), &schema).await {
                Ok(result) if has_revision && result["resultType"] == "input_required" => result,
                Ok(result) if result["isError"] != true => return Ok(result),
                // A lost connection also comes as an error, and only these codes say that the tool never started.
                Err(fault) if !matches!(fault["code"].as_i64(), Some(-32602..=-32600)) => {
                    return Err(OutcomeUnknown(json!({"Err": fault}).to_string()).into());
                }
                failure => return Err(json!(failure).to_string().into()),
            };
            let (ours, (waker, retry)) =
                (format!("docket-{}", self.pauses.fetch_add(1, Ordering::Relaxed)), oneshot::channel());
            state = result.get("requestState").cloned();
            let asked = self.checkpoint.redactor().value(result.get("inputRequests").unwrap_or(&json!({})));
            let result =
                json!({"resultType": "input_required", "inputRequests": asked, "requestState": ours});
            self.paused.lock().insert(ours.clone(), waker);
            let request = call.request.lock().take();
            self.tell(answer(&request["id"], Ok(result))).await;
            let retry = tokio::time::timeout(INPUT_TIME, retry).await;
            self.paused.lock().remove(&ours);
            *call.request.lock() =
                retry.map_err(|_| "the client never sent the input that the server asked for")??;
        }
    }
}

/// A refusal is sent as a result, not as a JSON-RPC error, since clients show only results to the model.
fn refusal(text: &str) -> Value {
    json!({"resultType": "complete", "content": [{"type": "text", "text": text}], "isError": true})
}
