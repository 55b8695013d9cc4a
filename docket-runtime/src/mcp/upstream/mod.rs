//! The MCP server behind the proxy, as JSON-RPC messages over a child's pipes or HTTP.

mod http;

use std::collections::HashMap;
use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};

use super::trouble;
use crate::api::Failed;
use crate::rules::render::shell_word;

/// The start of the id of each request that docket itself makes. The answer to one goes to docket, never straight to the client.
const OWN_ID: &str = "docket-proxy-";
const LARGEST_MESSAGE: u64 = 64 << 20;
const MOST_PAGES: usize = 100;

/// Where another MCP server is. Its text names the server in the log, and in the record of accepted tools.
#[derive(Debug, Clone)]
pub struct ServerAddress(Vec<String>);

impl ServerAddress {
    /// From the words of the command that starts the server, or from its Streamable HTTP URL alone.
    /// A URL is sent the bearer token in `DOCKET_MCP_TOKEN`, if that is set.
    pub fn new(words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(words.into_iter().map(Into::into).collect())
    }
}

impl std::fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" "))
    }
}

enum Outgoing {
    /// With the schema of the tool that it calls, if it is a call.
    Message(Value, Value),
    Close,
}

pub(super) struct Upstream {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    awaited: Mutex<HashMap<String, oneshot::Sender<Value>>>,
    requests: AtomicU64,
}

/// The next line that is not blank. `None` at the end, and for a line that is too long.
pub(super) async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        let length = input.take(LARGEST_MESSAGE).read_until(b'\n', &mut line).await.ok()? as u64;
        if length == LARGEST_MESSAGE {
            let _ =
                writeln!(std::io::stderr(), "docket: an MCP message is over {} MiB", LARGEST_MESSAGE >> 20);
        }
        if length == 0 || length == LARGEST_MESSAGE {
            return None;
        }
    }
    Some(line)
}

impl ServerAddress {
    /// Also gives the server's messages that are not answers to docket. They end when the server does,
    /// and dropping their receiver ends the server's process or session.
    pub(super) fn connect(&self) -> Result<(Arc<Upstream>, mpsc::Receiver<Value>), Failed> {
        let (outgoing, to_send) = mpsc::unbounded_channel();
        let (received, mut incoming) = mpsc::channel::<Value>(16);
        let (others, for_client) = mpsc::channel(16);
        match &self.0[..] {
            [] => return Err(trouble("name the MCP server by its command or its URL")),
            [url] if url.starts_with("http://") || url.starts_with("https://") => {
                http::connect(url, to_send, received)?
            }
            [program, arguments @ ..] => spawn(program, arguments, to_send, received)?,
        }
        let upstream =
            Arc::new(Upstream { outgoing, awaited: Mutex::default(), requests: AtomicU64::new(0) });
        let router = upstream.clone();
        tokio::spawn(async move {
            let routing = async {
                while let Some(message) = incoming.recv().await {
                    router.route(message, &others).await;
                }
            };
            tokio::select! { () = routing => {}, () = others.closed() => router.close() }
            router.awaited.lock().clear();
        });
        Ok((upstream, for_client))
    }
}

fn spawn(
    program: &str,
    arguments: &[String],
    mut to_send: mpsc::UnboundedReceiver<Outgoing>,
    received: mpsc::Sender<Value>,
) -> Result<(), Failed> {
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DOCKET_")) {
        command.env_remove(name);
    }
    let mut child = command.spawn().map_err(|error| trouble(format!("cannot start {program}: {error}")))?;
    let (mut input, output) =
        child.stdin.take().zip(child.stdout.take()).ok_or_else(|| trouble("the server has no pipes"))?;
    tokio::spawn(async move {
        while let Some(Outgoing::Message(message, _)) = to_send.recv().await
            && input.write_all(format!("{message}\n").as_bytes()).await.is_ok()
        {}
    });
    tokio::spawn(async move {
        let mut output = BufReader::new(output);
        let reading = async {
            while let Some(line) = read_line(&mut output).await {
                _ = received.send(serde_json::from_slice(&line).unwrap_or_default()).await;
            }
        };
        tokio::select! { () = reading => {}, () = received.closed() => {} }
        let _ = child.start_kill();
    });
    Ok(())
}

/// Tells the server if a request is dropped before its answer.
struct Awaited<'a>(&'a Upstream, String);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if self.0.awaited.lock().remove(&self.1).is_some() {
            self.0.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": self.1}}));
        }
    }
}

impl Upstream {
    /// An answer to one of docket's own requests goes to whoever awaits it, and any other message to `others`.
    async fn route(&self, message: Value, others: &mpsc::Sender<Value>) {
        let id = message["id"].as_str().unwrap_or_default();
        if id.starts_with(OWN_ID) && message.get("method").is_none() {
            if let Some(waiter) = self.awaited.lock().remove(id) {
                _ = waiter.send(message);
            }
        } else if message.is_object() {
            _ = others.send(message).await;
        }
    }

    pub(super) fn send(&self, message: Value) {
        let _ = self.outgoing.send(Outgoing::Message(message, Value::Null));
    }

    pub(super) fn close(&self) {
        let _ = self.outgoing.send(Outgoing::Close);
    }

    /// Gives the result, or the JSON-RPC error. `schema` is that of the tool that is called, if one is.
    pub(super) async fn request(&self, method: &str, params: &Value, schema: &Value) -> Result<Value, Value> {
        let awaited = Awaited(self, format!("{OWN_ID}{}", self.requests.fetch_add(1, Ordering::Relaxed)));
        let (waiter, answer) = oneshot::channel();
        self.awaited.lock().insert(awaited.1.clone(), waiter);
        let message = json!({"jsonrpc": "2.0", "id": awaited.1, "method": method, "params": params});
        let gone = || json!({"code": -32603, "message": "the MCP server has ended"});
        self.outgoing.send(Outgoing::Message(message, schema.clone())).map_err(|_| gone())?;
        let mut answer = answer.await.map_err(|_| gone())?;
        answer.get_mut("result").map(Value::take).ok_or_else(|| answer["error"].take())
    }

    /// The definitions as they are now. Since revision 2026-07-28, `meta` says who asks.
    pub(super) async fn tools(&self, meta: Option<&Value>) -> Result<Vec<Value>, Value> {
        let (mut params, mut tools) = (json!({}), Vec::new());
        for (name, value) in
            meta.and_then(Value::as_object).into_iter().flatten().filter(|(name, _)| *name != "progressToken")
        {
            params["_meta"][name] = value.clone();
        }
        for _ in 0..MOST_PAGES {
            let page = self.request("tools/list", &params, &Value::Null).await?;
            tools.extend(page["tools"].as_array().into_iter().flatten().cloned());
            match page.get("nextCursor").filter(|cursor| cursor.is_string()) {
                Some(cursor) => params["cursor"] = cursor.clone(),
                None => return Ok(tools),
            }
        }
        Err(json!({"code": -32603, "message": format!("the server lists over {MOST_PAGES} pages of tools")}))
    }
}
