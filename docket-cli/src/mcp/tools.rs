//! The built-in tools over MCP. This server cannot answer a request.

use std::time::Duration;

use docket_runtime::{ApprovalMode, Caller, Home, Runtime, ToolCall, builtin};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;

const PROGRESS: Duration = Duration::from_secs(5);

pub struct Tools {
    runtime: Runtime,
    caller: Caller,
}

impl Tools {
    pub fn open(home: &Home, caller: Caller, patience: Duration) -> docket_runtime::Result<Self> {
        crate::desk::refuse_server()?;
        let runtime = Runtime::builder().home(home.clone()).tools(builtin::tools()).build()?;
        Ok(Self { runtime, caller: caller.approval(ApprovalMode::WaitThenPark(patience)) })
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        super::introduction(
            "Each call passes docket's checkpoint, and some wait for a person. If one is parked, make exactly the same call later.",
        )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let define = |tool: &Value| {
            super::define(tool, matches!(tool["name"].as_str(), Some("read" | "glob" | "grep")))
        };
        Ok(ListToolsResult::with_all_items(self.runtime.anthropic_tools().iter().map(define).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = ToolCall::new(request.name, request.arguments.map_or(Value::Null, Value::Object));
        let progress = async {
            for step in 1u32.. {
                tokio::time::sleep(PROGRESS).await;
                if let Some(token) = context.meta.get_progress_token() {
                    let _ = context
                        .peer
                        .notify_progress(ProgressNotificationParam::new(token, step.into()))
                        .await;
                }
            }
        };
        tokio::select! {
            result = self.runtime.dispatch_tool(&self.caller, call) => Ok(super::respond(result.text(), result.output.is_err())),
            // Dropping the call withdraws its request, or ends its command.
            () = context.ct.cancelled() => Ok(super::respond("REFUSED [run_cancelled]: the client gave up".into(), true)),
            () = progress => Err(ErrorData::internal_error("the call never ended", None)),
        }
    }
}
