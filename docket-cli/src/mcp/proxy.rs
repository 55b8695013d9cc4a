//! `docket mcp proxy`: `tools/call` goes through the checkpoint, and all else passes.

use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use docket_runtime::{ApprovalMode, CallError, Caller, Effect, Home, Runtime, Tool, ToolCall, ToolError};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};

use super::upstream::{Address, Upstream, locked, read_line};
use crate::failure::{Exit, Failure};

const PROGRESS: Duration = Duration::from_secs(2);
/// For calls under way when the client leaves, and then for the server to end.
const GRACE: Duration = Duration::from_secs(2);
/// How long a call that has asked the client for input stays open.
const INPUT_TIME: Duration = Duration::from_secs(15 * 60);

struct Proxy {
    runtime: Runtime,
    caller: Caller,
    server: String,
    upstream: Arc<Upstream>,
    calls: Mutex<Vec<(Arc<Call>, AbortHandle)>>,
    /// Calls that wait for the client's input, by the `requestState` that it was given.
    paused: Mutex<HashMap<String, oneshot::Sender<Value>>>,
    pauses: AtomicU64,
}

struct Call {
    /// The client's request that awaits an answer; null while the call is paused.
    request: Mutex<Value>,
    is_forwarded: AtomicBool,
    /// The highest progress that the client has been told.
    progress: Mutex<Option<f64>>,
}

fn tell(message: &Value) {
    let _ = writeln!(std::io::stdout(), "{message}");
}

fn answer(id: &Value, outcome: Result<Value, Value>) {
    let (field, content) = outcome.map_or_else(|error| ("error", error), |result| ("result", result));
    tell(&json!({"jsonrpc": "2.0", "id": id, field: content}));
}

fn error(code: i32, message: impl std::fmt::Display) -> Value {
    json!({"code": code, "message": message.to_string()})
}

pub async fn run(
    home: &Home,
    address: &Address,
    caller: Caller,
    patience: Duration,
) -> Result<Exit, Failure> {
    crate::toolbox::refuse_server()?;
    let runtime = crate::input::runtime(home)?;
    let (upstream, mut from_server) = address.connect()?;
    let proxy = Arc::new(Proxy {
        runtime,
        caller: caller.approval(ApprovalMode::WaitThenPark(patience)),
        server: address.to_string(),
        upstream,
        calls: Mutex::default(),
        paused: Mutex::default(),
        pauses: AtomicU64::new(0),
    });
    let has_left = AtomicBool::new(false);
    let client = async {
        let (mut input, mut tasks) = (tokio::io::BufReader::new(tokio::io::stdin()), JoinSet::new());
        while let Some(line) = read_line(&mut input).await {
            while tasks.try_join_next().is_some() {}
            proxy.on_client(&line, &mut tasks);
        }
        has_left.store(true, Ordering::Relaxed);
        let _ = tokio::time::timeout(GRACE, tasks.join_all()).await;
        proxy.upstream.close();
        tokio::time::sleep(GRACE).await;
    };
    let server = async {
        while let Some(message) = from_server.recv().await {
            proxy.on_server(&message);
        }
    };
    tokio::select! { () = client => {}, () = server => {} }
    has_left.into_inner().then_some(Exit::Done).ok_or_else(|| Failure::trouble("the MCP server has ended"))
}

impl Proxy {
    /// The server gets each message as docket has read it, so the two cannot differ on what it says.
    fn on_client(self: &Arc<Self>, line: &[u8], tasks: &mut JoinSet<()>) {
        let message = match serde_json::from_slice::<Value>(line) {
            Ok(message) if message.is_object() => message,
            Ok(_) => {
                return answer(
                    &Value::Null,
                    Err(error(-32600, "send one JSON-RPC object a line, and no batch")),
                );
            }
            Err(fault) => return answer(&Value::Null, Err(error(-32700, fault))),
        };
        let (id, params) = (&message["id"], &message["params"]);
        let mut calls = locked(&self.calls);
        calls.retain(|(_, task)| !task.is_finished());
        match message["method"].as_str() {
            Some("tools/call") if id.is_null() => {}
            Some("tools/call") => {
                match params["requestState"].as_str().map(|state| locked(&self.paused).remove(state)) {
                    Some(Some(paused)) => _ = paused.send(message),
                    Some(None) => answer(
                        id,
                        Err(error(-32602, "that requestState is unknown or used; make the call afresh")),
                    ),
                    None => {
                        let call = Arc::new(Call {
                            request: Mutex::new(message),
                            is_forwarded: false.into(),
                            progress: Mutex::default(),
                        });
                        calls.push((call.clone(), tasks.spawn(self.clone().serve(call))));
                    }
                }
            }
            // Dropping the call withdraws its request, or tells the server.
            Some("notifications/cancelled") => match calls
                .iter()
                .find(|(call, _)| locked(&call.request).get("id") == Some(&params["requestId"]))
            {
                Some((_, task)) => task.abort(),
                None => self.upstream.send(message),
            },
            _ => self.upstream.send(message),
        }
    }

    fn on_server(&self, message: &Value) {
        let calls = locked(&self.calls);
        let is_progress_of = |call: &Call| {
            message["method"] == "notifications/progress"
                && call.progress_token().as_ref() == Some(&message["params"]["progressToken"])
        };
        // The server never learns a call's id from docket, so it cannot be its answer.
        let is_forged = |call: &Call| {
            message.get("method").is_none() && locked(&call.request).get("id") == Some(&message["id"])
        };
        match calls.iter().map(|(call, _)| call).find(|call| is_progress_of(call) || is_forged(call)) {
            Some(call) if is_progress_of(call) => call.tell_progress(message),
            Some(_) => {}
            None => tell(message),
        }
    }

    async fn serve(self: Arc<Self>, call: Arc<Call>) {
        let progress = async {
            // Tiny steps leave room for the server's own.
            for step in (1..).map(|step| f64::from(step) / 1e6) {
                tokio::time::sleep(PROGRESS).await;
                if let Some(token) =
                    call.progress_token().filter(|_| !call.is_forwarded.load(Ordering::Relaxed))
                {
                    let params = json!({"progressToken": token, "progress": step, "message": "waiting for a person's approval"});
                    call.tell_progress(
                        &json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}),
                    );
                }
            }
        };
        let outcome = tokio::select! { outcome = self.dispatch(&call) => outcome, () = progress => return };
        locked(&call.request).take().get("id").inspect(|id| answer(id, outcome));
    }

    async fn dispatch(self: &Arc<Self>, call: &Arc<Call>) -> Result<Value, Value> {
        let params = locked(&call.request)["params"].clone();
        let name = params["name"].as_str().ok_or_else(|| error(-32602, "the call names no tool"))?;
        // Asked for at each call, since a server need not say when a definition changes.
        let tools = self.upstream.tools(params.get("_meta")).await?;
        let [definition] = tools.iter().filter(|tool| tool["name"] == name).collect::<Vec<_>>()[..] else {
            self.runtime.dispatch_tool(&self.caller, ToolCall::new(name, params["arguments"].clone())).await;
            return Err(error(-32602, "the server has no tool of that name, or several"));
        };
        let runtime = match self.runtime_with(name, definition, call) {
            Ok(runtime) => runtime,
            Err(fault) => return Ok(refusal(&format!("REFUSED [gate_failed]: {fault}"))),
        };
        let result =
            runtime.dispatch_tool(&self.caller, ToolCall::new(name, params["arguments"].clone())).await;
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

    fn runtime_with(
        self: &Arc<Self>,
        name: &str,
        definition: &Value,
        call: &Arc<Call>,
    ) -> docket_runtime::Result<Runtime> {
        let only_reads = definition["annotations"]["readOnlyHint"] == true
            && self.runtime.is_accepted(&self.server, definition)? == Some(true);
        let schema = definition.get("inputSchema").cloned().unwrap_or(json!({}));
        let (proxy, call, of_tool) = (self.clone(), call.clone(), schema.clone());
        let forward = move |arguments| proxy.clone().forward(call.clone(), arguments, of_tool.clone());
        let tool = Tool::with_schema(
            name,
            "",
            if only_reads { Effect::Reads } else { Effect::Writes },
            schema,
            forward,
        );
        // The client decides how long it waits.
        self.runtime.with_tools([tool.time_limit(Duration::MAX)])
    }

    /// A failure keeps its JSON, as the error's text. Rounds of input all belong to the one call that was cleared.
    async fn forward(
        self: Arc<Self>,
        call: Arc<Call>,
        arguments: Value,
        schema: Value,
    ) -> Result<Value, ToolError> {
        call.is_forwarded.store(true, Ordering::Relaxed);
        let (name, mut state) = (locked(&call.request)["params"]["name"].clone(), None);
        loop {
            let mut params = locked(&call.request)["params"].as_object().cloned().unwrap_or_default();
            // A task's result would be fetched later, unscreened.
            params.retain(|field, _| !matches!(field.as_str(), "task" | "requestState"));
            params.extend([("name".into(), name.clone()), ("arguments".into(), arguments.clone())]);
            params.extend(state.map(|state| ("requestState".into(), state)));
            let has_revision = params
                .get("_meta")
                .is_some_and(|meta| meta.get("io.modelcontextprotocol/protocolVersion").is_some());
            let result = match self.upstream.request("tools/call", &params.into(), &schema).await {
                Ok(result) if has_revision && result["resultType"] == "input_required" => result,
                Ok(result) if result["isError"] != true => return Ok(result),
                failure => return Err(json!(failure).to_string().into()),
            };
            let (ours, (waker, retry)) =
                (format!("docket-{}", self.pauses.fetch_add(1, Ordering::Relaxed)), oneshot::channel());
            state = result.get("requestState").cloned();
            let asked = self.runtime.redactor().value(result.get("inputRequests").unwrap_or(&json!({})));
            let result =
                json!({"resultType": "input_required", "inputRequests": asked, "requestState": ours});
            locked(&self.paused).insert(ours.clone(), waker);
            answer(&locked(&call.request).take()["id"], Ok(result));
            let retry = tokio::time::timeout(INPUT_TIME, retry).await;
            locked(&self.paused).remove(&ours);
            *locked(&call.request) =
                retry.map_err(|_| "the client never sent the input that the server asked for")??;
        }
    }
}

impl Call {
    fn progress_token(&self) -> Option<Value> {
        locked(&self.request).pointer("/params/_meta/progressToken").cloned()
    }

    /// Progress must rise.
    fn tell_progress(&self, message: &Value) {
        let (mut told, progress) = (locked(&self.progress), message["params"]["progress"].as_f64());
        if progress > *told {
            *told = progress;
            tell(message);
        }
    }
}

/// A result, since it is meant for the model.
fn refusal(text: &str) -> Value {
    json!({"resultType": "complete", "content": [{"type": "text", "text": text}], "isError": true})
}
