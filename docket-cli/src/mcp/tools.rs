//! The built-in tools, and a worker's verbs, over MCP. This server cannot answer a request.

use std::time::Duration;

use docket_runtime::board::{Actor, Reply, TaskId};
use docket_runtime::{ApprovalMode, Caller, Home, Runtime, builtin};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};

use super::board;
use crate::failure::Failure;
use crate::options::CallerOptions;
use docket_runtime::api::Backend;

const PROGRESS: Duration = Duration::from_secs(5);
const WORKERS_VERBS: &[&str] =
    &["claim", "add", "heartbeat", "progress", "advance", "reject", "release", "block"];
/// The server fills these in, or leaves them out.
const NOT_THE_MODELS: &[&str] =
    &["task", "lease", "role", "family", "slot", "gated_by", "execution", "no_fault", "branch"];

pub struct Tools {
    backend: Backend,
    caller: Caller,
    worker: Actor,
    verbs: &'static [&'static str],
    /// The fields of a claim.
    claim: Value,
    /// The fields that name its latest task and lease.
    held: tokio::sync::watch::Sender<Value>,
}

impl Tools {
    pub async fn open(
        home: &Home,
        options: CallerOptions,
        family: Option<String>,
        patience: Duration,
    ) -> Result<Self, Failure> {
        let backend = Backend::for_running_tools(|| {
            Runtime::builder().home(home.clone()).tools(builtin::tools()).build().map(Into::into)
        })?;
        let verbs = match (&backend, &family) {
            // The first request also shows `docket work` that its tools are in place.
            (Backend::Worker(_), _) => backend.person().await.map(|_| &WORKERS_VERBS[3..])?,
            (_, Some(_)) => WORKERS_VERBS,
            (_, None) => &[],
        };
        Ok(Self {
            backend,
            verbs,
            worker: Actor::Worker(options.agent.clone()),
            claim: json!({"role": options.role, "family": family}),
            held: tokio::sync::watch::Sender::new(
                json!({"task": std::env::var("DOCKET_TASK").unwrap_or_default(), "lease": options.lease}),
            ),
            caller: options.caller().approval(ApprovalMode::WaitThenPark(patience)),
        })
    }

    async fn act(&self, verb: &str, mut fields: Map<String, Value>) -> Result<Reply, String> {
        let id = |task: &Value| task.as_str().unwrap_or(&task.to_string()).parse::<TaskId>();
        if fields.get("task").is_some_and(|named| id(named) != id(&self.held.borrow()["task"])) {
            return Err("these tools act only on the task that you hold, so name none".into());
        }
        fields.retain(|name, _| !NOT_THE_MODELS.contains(&name.as_str()));
        let fixed = match verb {
            "add" => json!({}),
            "claim" => self.claim.clone(),
            _ => Some(self.held.borrow().clone())
                .filter(|held| held["lease"].is_string())
                .ok_or("claim a task first")?,
        };
        fields.extend(fixed.as_object().cloned().unwrap_or_default());
        let mut reply = board::act(&self.backend, &self.worker, verb, fields).await?;
        if let Some((lease, task)) = reply.lease.take().zip(reply.task.as_ref()) {
            self.held.send_replace(json!({"task": task.id, "lease": lease}));
        }
        Ok(reply)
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
        let described = Runtime::in_memory().tools(builtin::tools()).build();
        let builtin =
            described.map_err(|error| ErrorData::internal_error(error.to_string(), None))?.anthropic_tools();
        Ok(ListToolsResult::with_all_items(
            builtin.iter().map(define).chain(board::define(self.verbs, NOT_THE_MODELS)).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if let Some(verb) = request.name.strip_prefix("task_").filter(|verb| self.verbs.contains(verb)) {
            return Ok(board::respond(self.act(verb, request.arguments.unwrap_or_default()).await));
        }
        let call = docket_runtime::ToolCall::new(
            &*request.name,
            request.arguments.map_or(Value::Null, Value::Object),
        );
        let caller = self.held.borrow()["lease"]
            .as_str()
            .into_iter()
            .filter(|lease| !lease.is_empty())
            .fold(self.caller.clone(), Caller::lease);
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
            ended = self.backend.dispatch_tool(&caller, call) => Ok(match ended {
                Ok(ended) => super::respond(ended.text(), ended.output.is_err()),
                Err(failed) => super::respond(failed.to_string(), true),
            }),
            // Dropping the call withdraws its request, or ends its command.
            () = context.ct.cancelled() => Ok(super::respond("REFUSED [run_cancelled]: the client gave up".into(), true)),
            () = progress => Err(ErrorData::internal_error("the call never ended", None)),
        }
    }
}
