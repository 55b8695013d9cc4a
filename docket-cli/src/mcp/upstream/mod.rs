//! The MCP server behind the proxy, as JSON-RPC messages over a child's pipes or HTTP.

mod http;

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use docket_runtime::shell_word;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};

use crate::failure::Failure;

/// Starts the id of each request that docket makes. An answer to one never reaches the client as it is.
const OWN_ID: &str = "docket-proxy-";
const LARGEST_MESSAGE: u64 = 64 << 20;
const MOST_PAGES: usize = 100;

#[derive(clap::Args)]
pub struct Address {
    /// The server's command line, after --; or its Streamable HTTP URL, with any bearer token in DOCKET_MCP_TOKEN
    #[arg(value_name = "SERVER", required = true, trailing_var_arg = true)]
    server: Vec<String>,
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.server.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" "))
    }
}

enum Outgoing {
    /// With the schema of the tool that it calls, if it is a call.
    Message(Value, Value),
    Close,
}

pub struct Upstream {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    awaited: Mutex<HashMap<String, oneshot::Sender<Value>>>,
    requests: AtomicU64,
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The next line that is not blank. `None` at the end, and for a line that is too long.
pub async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        let length = input.take(LARGEST_MESSAGE).read_until(b'\n', &mut line).await.ok()? as u64;
        if length == LARGEST_MESSAGE {
            crate::output::note(format_args!("docket: an MCP message is over {} MiB", LARGEST_MESSAGE >> 20));
        }
        (1..LARGEST_MESSAGE).contains(&length).then_some(())?;
    }
    Some(line)
}

impl Address {
    /// Also gives the server's messages that are not answers to docket. They end when the server does.
    pub fn connect(&self) -> Result<(Arc<Upstream>, mpsc::Receiver<Value>), Failure> {
        let ((outgoing, to_send), (heard, mut incoming), (others, for_client)) =
            (mpsc::unbounded_channel(), mpsc::channel::<Value>(16), mpsc::channel(16));
        match &self.server[..] {
            [url] if url.starts_with("http://") || url.starts_with("https://") => {
                http::connect(url, to_send, heard)?
            }
            words => spawn(words, to_send, heard)?,
        }
        let upstream =
            Arc::new(Upstream { outgoing, awaited: Mutex::default(), requests: AtomicU64::new(0) });
        let router = upstream.clone();
        tokio::spawn(async move {
            while let Some(message) = incoming.recv().await {
                match message["id"]
                    .as_str()
                    .filter(|id| id.starts_with(OWN_ID) && message.get("method").is_none())
                {
                    Some(id) => {
                        _ = locked(&router.awaited).remove(id).map(|waiter| waiter.send(message.clone()))
                    }
                    None if message.is_object() => _ = others.send(message).await,
                    None => {}
                }
            }
            locked(&router.awaited).clear();
        });
        Ok((upstream, for_client))
    }
}

fn spawn(
    words: &[String],
    mut to_send: mpsc::UnboundedReceiver<Outgoing>,
    heard: mpsc::Sender<Value>,
) -> Result<(), Failure> {
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DOCKET_")) {
        command.env_remove(name);
    }
    let mut child =
        command.spawn().map_err(|error| Failure::trouble(format!("cannot start {}: {error}", words[0])))?;
    let (mut input, output) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .ok_or_else(|| Failure::trouble("the server has no pipes"))?;
    tokio::spawn(async move {
        while let Some(Outgoing::Message(message, _)) = to_send.recv().await
            && input.write_all(format!("{message}\n").as_bytes()).await.is_ok()
        {}
    });
    tokio::spawn(async move {
        let mut output = BufReader::new(output);
        while let Some(line) = read_line(&mut output).await {
            _ = heard.send(serde_json::from_slice(&line).unwrap_or_default()).await;
        }
        let _ = child.start_kill();
    });
    Ok(())
}

/// Tells the server if a request is dropped before its answer.
struct Awaited<'a>(&'a Upstream, String);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if locked(&self.0.awaited).remove(&self.1).is_some() {
            self.0.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": self.1}}));
        }
    }
}

impl Upstream {
    pub fn send(&self, message: Value) {
        let _ = self.outgoing.send(Outgoing::Message(message, Value::Null));
    }

    pub fn close(&self) {
        let _ = self.outgoing.send(Outgoing::Close);
    }

    /// The result, or the JSON-RPC error.
    pub async fn request(&self, method: &str, params: &Value, schema: &Value) -> Result<Value, Value> {
        let awaited = Awaited(self, format!("{OWN_ID}{}", self.requests.fetch_add(1, Ordering::Relaxed)));
        let (waiter, answer) = oneshot::channel();
        locked(&self.awaited).insert(awaited.1.clone(), waiter);
        let message = json!({"jsonrpc": "2.0", "id": awaited.1, "method": method, "params": params});
        let gone = || json!({"code": -32603, "message": "the MCP server has ended"});
        self.outgoing.send(Outgoing::Message(message, schema.clone())).map_err(|_| gone())?;
        let mut answer = answer.await.map_err(|_| gone())?;
        answer.get_mut("result").map(Value::take).ok_or_else(|| answer["error"].take())
    }

    /// The definitions as they are now. Since revision 2026-07-28, `meta` says who asks.
    pub async fn tools(&self, meta: Option<&Value>) -> Result<Vec<Value>, Value> {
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
