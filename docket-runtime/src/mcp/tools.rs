//! A checkpoint's tools, and a worker's verbs, over MCP. This server cannot answer a request.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use super::board;
use crate::api::{Backend, Failed};
use crate::base::ids::{LeaseToken, TaskId};
use crate::board::{Actor, Checkout, Reply, Verb};
use crate::checkpoint::{Caller, Timing};
use crate::exec::builtin;
use crate::exec::tool::{Effect, Registry, ToolCall};

const PROGRESS: Duration = Duration::from_secs(5);
/// For an agent that claims its own tasks.
const WORKERS_VERBS: &[&str] =
    &["claim", "add", "heartbeat", "progress", "advance", "reject", "release", "block"];
/// For an agent under `docket work`, which claims the task and keeps its lease alive.
const ATTEMPT_VERBS: &[&str] = &["add", "progress", "advance", "reject", "release", "block"];
/// The fields of verbs that a model may not set. The server fills them in, or leaves them out.
const HIDDEN_FIELDS: &[&str] = &[
    "task",
    "lease",
    "role",
    "family",
    "slot",
    "gated_by",
    "execution",
    "no_fault",
    "branch",
    "checkout",
    "budget",
];

/// An MCP server for one agent. It offers the checkpoint's tools, and takes each call through the checkpoint.
#[must_use]
pub struct ToolServer {
    backend: Backend,
    tools: Arc<Registry>,
    caller: Caller,
    family: Option<String>,
    held: Mutex<HeldTask>,
}

/// The agent's latest task, and its lease. The model never sees the lease.
#[derive(Clone)]
struct HeldTask {
    task: Option<TaskId>,
    lease: Option<LeaseToken>,
}

impl ToolServer {
    /// Every call is made as `caller`. Many clients give up on a call after a minute, so give it
    /// [`ApprovalMode::WaitThenPark`](crate::ApprovalMode::WaitThenPark).
    pub fn new(backend: Backend, caller: Caller) -> Result<Self, Failed> {
        let tools = match &backend {
            Backend::Local(checkpoint) => checkpoint.tools.clone(),
            // A worker's endpoint runs the built-in tools.
            _ => Arc::new(Registry::new(builtin::tools())?),
        };
        let held = Mutex::new(HeldTask { task: None, lease: caller.lease.clone() });
        Ok(Self { backend, tools, caller, family: None, held })
    }

    /// Also offers the board, with the caller as a worker of this family. Its calls then belong to its latest lease.
    pub fn family(self, family: impl Into<String>) -> Self {
        Self { family: Some(family.into()), ..self }
    }

    /// Names the task that the caller's lease is for.
    pub fn task(mut self, task: TaskId) -> Self {
        self.held.get_mut().task = Some(task);
        self
    }

    /// Answers the client until it closes `input`.
    pub async fn serve(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), Failed> {
        if let Backend::Worker(client) = &self.backend {
            // Any request shows `docket work` that its agent has been given these tools.
            client.name().await?;
        }
        super::serve(Handler(self), input, output).await
    }

    fn verbs(&self) -> &'static [&'static str] {
        match (&self.backend, &self.family) {
            (Backend::Worker(_), _) => ATTEMPT_VERBS,
            (_, Some(_)) => WORKERS_VERBS,
            (_, None) => &[],
        }
    }

    async fn checkout(&self) -> Result<Checkout, String> {
        let workspace = self.caller.workspace.clone();
        tokio::task::spawn_blocking(|| Checkout::of(workspace)).await.map_err(|error| error.to_string())
    }

    async fn act(&self, verb: &str, mut fields: Map<String, Value>) -> Result<Reply, String> {
        let held = self.held.lock().clone();
        // No task has the id 0, so the board answers that there is no such task.
        let task = held.task.unwrap_or(TaskId(0));
        let id_in = |named: &Value| named.as_str().unwrap_or(&named.to_string()).parse::<TaskId>();
        if fields.get("task").is_some_and(|named| id_in(named) != Ok(task)) {
            return Err("these tools act only on the task that you hold, so name none".into());
        }
        fields.retain(|name, _| !HIDDEN_FIELDS.contains(&name.as_str()));
        let filled_in = match verb {
            "add" if held.lease.is_some() => json!({"lease": held.lease}),
            "add" => json!({"checkout": self.checkout().await?}),
            "claim" => {
                json!({"role": self.caller.role, "family": self.family, "checkout": self.checkout().await?})
            }
            _ => json!({"task": task, "lease": held.lease.ok_or("claim a task first")?}),
        };
        fields.extend(filled_in.as_object().cloned().unwrap_or_default());
        let worker = Actor::Worker(self.caller.agent.clone());
        let reply = match Verb::parse(verb, fields.into())? {
            verb @ (Verb::Claim(_) | Verb::Heartbeat { .. }) => self.backend.act(&worker, verb).await,
            verb => {
                let caller = Caller { lease: None, ..self.caller.clone() };
                self.backend.act_for_agent(&caller, verb, Timing::Now).await.map(|acted| acted.reply)
            }
        };
        let mut reply = reply.map_err(|failed| failed.to_string())?;
        if let (Some(lease), Some(task)) = (reply.lease.take(), &reply.task) {
            *self.held.lock() = HeldTask { task: Some(task.id), lease: Some(lease) };
        }
        Ok(reply)
    }
}

fn gave_up() -> CallToolResponse {
    super::respond("REFUSED [run_cancelled]: the client gave up".into(), true)
}

/// A type of its own, so that `rmcp` stays out of the public API.
struct Handler(ToolServer);

impl ServerHandler for Handler {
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
        let tools = &self.0.tools;
        let define = |(name, description, schema)| {
            let read_only = tools.find(name).is_ok_and(|tool| tool.as_ref().effect == Effect::Reads);
            super::define(name, description, &schema, read_only)
        };
        let verbs = board::define(self.0.verbs(), HIDDEN_FIELDS);
        Ok(ListToolsResult::with_all_items(tools.definitions().map(define).chain(verbs).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let server = &self.0;
        if let Some(verb) = request.name.strip_prefix("task_").filter(|verb| server.verbs().contains(verb)) {
            return Ok(tokio::select! {
                reply = server.act(verb, request.arguments.unwrap_or_default()) => board::respond(reply),
                () = context.ct.cancelled() => gave_up(),
            });
        }
        let call = ToolCall::new(&*request.name, request.arguments.map_or(Value::Null, Value::Object));
        let mut caller = server.caller.clone();
        caller.lease = server.held.lock().lease.clone();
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
            ended = server.backend.dispatch_tool(&caller, call) => Ok(match ended {
                Ok(ended) => super::respond(ended.text(), ended.output.is_err()),
                Err(failed) => super::respond(failed.to_string(), true),
            }),
            // Dropping the call withdraws its request, or ends its command.
            () = context.ct.cancelled() => Ok(gave_up()),
            () = progress => Err(ErrorData::internal_error("the call never ended", None)),
        }
    }
}
