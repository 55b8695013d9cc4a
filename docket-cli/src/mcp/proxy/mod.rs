//! `docket mcp proxy`: requests for a tool, a resource or a prompt go through the checkpoint, and all else passes.

mod dispatch;

use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use docket_runtime::{ApprovalMode, Caller, Home, Runtime};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};

use super::upstream::{Address, Upstream, locked, read_line};
use crate::failure::{Exit, Failure};

const PROGRESS: Duration = Duration::from_secs(2);
/// For calls under way when the client leaves, and then for the server to end.
const GRACE: Duration = Duration::from_secs(2);
const CALL_TOOL: &str = "tools/call";
/// The methods whose results a model reads.
const GATED: [&str; 3] = [CALL_TOOL, "resources/read", "prompts/get"];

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
    method: String,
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
    docket_runtime::api::Backend::refuse_server()?;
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
            Some(method) if GATED.contains(&method) && id.is_null() => {}
            Some(method) if GATED.contains(&method) => {
                match params["requestState"].as_str().map(|state| locked(&self.paused).remove(state)) {
                    Some(Some(paused)) => _ = paused.send(message),
                    Some(None) => answer(
                        id,
                        Err(error(-32602, "that requestState is unknown or used; make the call afresh")),
                    ),
                    None => {
                        let call = Arc::new(Call {
                            method: method.into(),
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
