//! Stands between a client and another MCP server. Requests for a tool, a resource or a prompt go through
//! the checkpoint, and all other messages pass as they are.

mod dispatch;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};

use super::upstream::{ServerAddress, Upstream, read_line};
use crate::api::Failed;
use crate::checkpoint::{Caller, Checkpoint};

const PROGRESS: Duration = Duration::from_secs(2);
/// For calls under way when the client leaves, and then for the server to end.
const GRACE: Duration = Duration::from_secs(2);
const CALL_TOOL: &str = "tools/call";
/// The methods whose results a model reads.
const GATED: [&str; 3] = [CALL_TOOL, "resources/read", "prompts/get"];

struct Proxy {
    checkpoint: Checkpoint,
    caller: Caller,
    server: String,
    upstream: Arc<Upstream>,
    /// Messages on their way to the client. `None` follows the last.
    to_client: mpsc::Sender<Option<Value>>,
    calls: Mutex<Vec<(Arc<GatedRequest>, AbortHandle)>>,
    /// Calls that wait for the client's input, by the `requestState` that it was given.
    paused: Mutex<HashMap<String, oneshot::Sender<Value>>>,
    pauses: AtomicU64,
}

/// One of the client's requests, on its way through the checkpoint.
struct GatedRequest {
    method: String,
    /// The client's request that awaits an answer; null while the call is paused.
    request: Mutex<Value>,
    is_forwarded: AtomicBool,
    /// The highest progress that the client has been told.
    progress: Mutex<Option<f64>>,
}

fn answer(id: &Value, outcome: Result<Value, Value>) -> Value {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

fn error(code: i32, message: impl std::fmt::Display) -> Value {
    json!({"code": code, "message": message.to_string()})
}

/// Connects to `server`, and gates the client's calls to it, as `caller`, until the client closes `input`.
/// It fails if the server ends first.
///
/// Many clients give up on a call after a minute, so give the caller
/// [`ApprovalMode::WaitThenPark`](crate::ApprovalMode::WaitThenPark).
pub async fn proxy(
    checkpoint: &Checkpoint,
    server: &ServerAddress,
    caller: Caller,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> Result<(), Failed> {
    let (upstream, from_server) = server.connect()?;
    let (to_client, mut unwritten) = mpsc::channel(64);
    let proxy = Arc::new(Proxy {
        // The client is offered only the server's tools, so it must not reach the app's own.
        checkpoint: checkpoint.with_tools([])?,
        caller,
        server: server.to_string(),
        upstream,
        to_client,
        calls: Mutex::default(),
        paused: Mutex::default(),
        pauses: AtomicU64::new(0),
    });
    // Only this future writes, so a call that is cancelled cannot leave half a line behind.
    let writing = async {
        while let Some(Some(message)) = unwritten.recv().await {
            let _ = output.write_all(format!("{message}\n").as_bytes()).await;
            let _ = output.flush().await;
        }
    };
    tokio::join!(proxy.relay(input, from_server), writing).0
}

impl Proxy {
    async fn relay(
        self: &Arc<Self>,
        input: impl AsyncRead + Unpin,
        mut from_server: mpsc::Receiver<Value>,
    ) -> Result<(), Failed> {
        let mut client_has_left = false;
        let client = async {
            let (mut input, mut tasks) = (BufReader::new(input), JoinSet::new());
            while let Some(line) = read_line(&mut input).await {
                while tasks.try_join_next().is_some() {}
                if let Err(rejection) = self.on_client(&line, &mut tasks) {
                    self.tell(rejection).await;
                }
            }
            client_has_left = true;
            let _ = tokio::time::timeout(GRACE, tasks.join_all()).await;
            self.upstream.close();
            tokio::time::sleep(GRACE).await;
        };
        let server = async {
            while let Some(message) = from_server.recv().await {
                if self.may_pass_on(&message) {
                    self.tell(message).await;
                }
            }
        };
        tokio::select! { () = client => {}, () = server => {} }
        let _ = self.to_client.send(None).await;
        if client_has_left { Ok(()) } else { Err(super::trouble("the MCP server has ended")) }
    }

    async fn tell(&self, message: Value) {
        let _ = self.to_client.send(Some(message)).await;
    }

    /// The server gets each message as docket has parsed it, so the two cannot differ on what it says.
    /// The error is the answer to a message that cannot be used.
    fn on_client(self: &Arc<Self>, line: &[u8], tasks: &mut JoinSet<()>) -> Result<(), Value> {
        let room = crate::base::json_size::JsonSize::of_text(line).check_room(3);
        room.map_err(|fault| answer(&Value::Null, Err(error(-32600, format!("the message holds {fault}")))))?;
        let message: Value =
            serde_json::from_slice(line).map_err(|fault| answer(&Value::Null, Err(error(-32700, fault))))?;
        if !message.is_object() {
            return Err(answer(
                &Value::Null,
                Err(error(-32600, "send one JSON-RPC object a line, and no batch")),
            ));
        }
        let (id, params) = (&message["id"], &message["params"]);
        let mut calls = self.calls.lock();
        calls.retain(|(_, task)| !task.is_finished());
        match message["method"].as_str() {
            // Without an id it is a notification, which could not be told of a refusal. It is dropped.
            Some(method) if GATED.contains(&method) && id.is_null() => {}
            Some(method) if GATED.contains(&method) => {
                if let Some(state) = params["requestState"].as_str() {
                    let Some(paused) = self.paused.lock().remove(state) else {
                        let why = "that requestState is unknown or used; make the call afresh";
                        return Err(answer(id, Err(error(-32602, why))));
                    };
                    _ = paused.send(message);
                } else {
                    let call = Arc::new(GatedRequest {
                        method: method.into(),
                        request: Mutex::new(message),
                        is_forwarded: false.into(),
                        progress: Mutex::default(),
                    });
                    calls.push((call.clone(), tasks.spawn(self.clone().serve(call))));
                }
            }
            // Dropping the call withdraws its request for approval, or tells the server if it has the call.
            Some("notifications/cancelled") => {
                match calls.iter().find(|(call, _)| call.has_id(&params["requestId"])) {
                    Some((_, task)) => task.abort(),
                    None => self.upstream.send(message),
                }
            }
            _ => self.upstream.send(message),
        }
        Ok(())
    }

    /// Whether the client may have this message from the server.
    fn may_pass_on(&self, message: &Value) -> bool {
        for (call, _) in self.calls.lock().iter() {
            if message["method"] == "notifications/progress"
                && call.progress_token().as_ref() == Some(&message["params"]["progressToken"])
            {
                return call.raise_progress(message);
            }
            // docket forwards a call under an id of its own. An answer under the client's id is forged,
            // and would get past the screening of results.
            if message.get("method").is_none() && call.has_id(&message["id"]) {
                return false;
            }
        }
        true
    }

    async fn serve(self: Arc<Self>, call: Arc<GatedRequest>) {
        let progress = async {
            // Progress must rise, so docket's steps are tiny, to stay below those that the server sends later.
            for step in (1..).map(|step| f64::from(step) / 1e6) {
                tokio::time::sleep(PROGRESS).await;
                if let Some(token) =
                    call.progress_token().filter(|_| !call.is_forwarded.load(Ordering::Relaxed))
                {
                    let params = json!({"progressToken": token, "progress": step, "message": "waiting for a person's approval"});
                    let message =
                        json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
                    if call.raise_progress(&message) {
                        self.tell(message).await;
                    }
                }
            }
        };
        let outcome = tokio::select! { outcome = self.dispatch(&call) => outcome, () = progress => return };
        let request = call.request.lock().take();
        if let Some(id) = request.get("id") {
            self.tell(answer(id, outcome)).await;
        }
    }
}

impl GatedRequest {
    fn has_id(&self, id: &Value) -> bool {
        self.request.lock().get("id") == Some(id)
    }

    fn progress_token(&self) -> Option<Value> {
        self.request.lock().pointer("/params/_meta/progressToken").cloned()
    }

    /// Notes the progress in a notification. Returns false if it has not risen, which the protocol forbids.
    fn raise_progress(&self, message: &Value) -> bool {
        let (mut told, progress) = (self.progress.lock(), message["params"]["progress"].as_f64());
        let has_risen = progress > *told;
        if has_risen {
            *told = progress;
        }
        has_risen
    }
}
