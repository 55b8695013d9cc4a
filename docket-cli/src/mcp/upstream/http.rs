//! Streamable HTTP: one POST for each message, answered with JSON or a stream of events.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Outgoing;
use crate::failure::Failure;

struct Connection {
    http: reqwest::Client,
    url: Url,
    heard: mpsc::Sender<Value>,
    /// Both come from `initialize`, in the revisions that have it.
    session: OnceLock<String>,
    revision: OnceLock<String>,
}

pub(super) fn connect(
    url: &str,
    mut to_send: mpsc::UnboundedReceiver<Outgoing>,
    heard: mpsc::Sender<Value>,
) -> Result<(), Failure> {
    let url = Url::parse(url)
        .map_err(|error| Failure::trouble(format!("the server's URL cannot be read: {error}")))?;
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let http = if url.scheme() == "http" { builder.no_proxy() } else { builder }
        .build()
        .map_err(Failure::trouble)?;
    let connection =
        Arc::new(Connection { http, url, heard, session: OnceLock::new(), revision: OnceLock::new() });
    tokio::spawn(async move {
        let (mut tasks, mut open) = (JoinSet::new(), HashMap::<String, tokio::task::AbortHandle>::new());
        while let Some(Outgoing::Message(message, schema)) = to_send.recv().await {
            while tasks.try_join_next().is_some() {}
            open.retain(|_, task| !task.is_finished());
            let connection = connection.clone();
            match message["method"].as_str() {
                // The others must not overtake it.
                Some("initialize") => connection.post(message, schema).await,
                Some(_) if message.get("id").is_some() => {
                    open.insert(
                        message["id"].to_string(),
                        tasks.spawn(async move { connection.post(message, schema).await }),
                    );
                }
                Some("notifications/initialized") => {
                    connection.post(message, schema).await;
                    tasks.spawn(async move { connection.listen().await });
                }
                // Since revision 2026-07-28, hanging up is the cancellation.
                Some("notifications/cancelled") if connection.revision.get().is_none() => {
                    open.remove(&message["params"]["requestId"].to_string()).inspect(|task| task.abort());
                }
                _ => connection.post(message, schema).await,
            }
        }
        if connection.session.get().is_some() {
            let _ = connection.request(Method::DELETE, None).send().await;
        }
    });
    Ok(())
}

impl Connection {
    fn request(&self, method: Method, revision: Option<&str>) -> RequestBuilder {
        let bearer = std::env::var("DOCKET_MCP_TOKEN").ok().map(|token| format!("Bearer {}", token.trim()));
        let headers = [
            ("accept", Some("application/json, text/event-stream")),
            ("authorization", bearer.as_deref()),
            ("mcp-session-id", self.session.get().map(String::as_str)),
            ("mcp-protocol-version", revision.or(self.revision.get().map(String::as_str))),
        ];
        let given = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.fold(self.http.request(method, self.url.clone()), |request, (name, value)| {
            request.header(name, value)
        })
    }

    async fn listen(&self) {
        if let Ok(response) =
            self.request(Method::GET, None).send().await.and_then(Response::error_for_status)
        {
            self.relay(response, &Value::Null).await;
        }
    }

    async fn post(&self, message: Value, schema: Value) {
        let params = &message["params"];
        let revision = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
        let mut headers = vec![
            ("mcp-method".into(), &message["method"]),
            ("mcp-name".into(), params.get("name").unwrap_or(&params["uri"])),
        ];
        add_parameters(&schema, &params["arguments"], &mut headers);
        let mirrored = headers.into_iter().filter(|(_, value)| revision.is_some() && !value.is_null());
        let request = mirrored.fold(self.request(Method::POST, revision), |request, (name, value)| {
            request.header(name, header_text(value))
        });
        let failure = match request.json(&message).send().await {
            Ok(response) => {
                let (status, session) = (response.status(), response.headers().get("mcp-session-id"));
                session.and_then(|id| id.to_str().ok()).map(|id| self.session.set(id.into()));
                (!self.relay(response, &message).await)
                    .then(|| format!("the MCP server sent no answer ({status})"))
            }
            Err(error) => Some(format!("the MCP server cannot be reached: {}", error.without_url())),
        };
        if let Some(why) = failure.filter(|_| message.get("id").and(message.get("method")).is_some()) {
            let _ = self
                .heard
                .send(
                    json!({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32603, "message": why}}),
                )
                .await;
        }
    }

    /// True once `request` has its answer.
    async fn relay(&self, response: Response, request: &Value) -> bool {
        let is_stream = response
            .headers()
            .get("content-type")
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let mut texts = match is_stream {
            true => {
                response.bytes_stream().eventsource().map(|event| event.ok().map(|event| event.data)).boxed()
            }
            false => futures_util::stream::iter([response.text().await.ok()]).boxed(),
        };
        while let Some(Some(text)) = texts.next().await {
            let Some(message) =
                serde_json::from_str::<Value>(&text).ok().filter(|message| message.get("jsonrpc").is_some())
            else {
                continue;
            };
            let is_answer =
                message.get("method").is_none() && request.get("id").is_some_and(|id| *id == message["id"]);
            if is_answer && request["method"] == "initialize" {
                message["result"]["protocolVersion"]
                    .as_str()
                    .map(|revision| self.revision.set(revision.into()));
            }
            if self.heard.send(message).await.is_err() || is_answer {
                return true;
            }
        }
        false
    }
}

/// The arguments that the tool's schema wants repeated in headers.
fn add_parameters<'a>(schema: &Value, arguments: &'a Value, headers: &mut Vec<(String, &'a Value)>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        headers.extend(
            property["x-mcp-header"].as_str().map(|header| (format!("mcp-param-{header}"), &arguments[name])),
        );
        add_parameters(property, &arguments[name], headers);
    }
}

fn header_text(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let is_plain = text.bytes().all(|b| (b' '..=b'~').contains(&b))
        && text.trim() == text
        && !text.starts_with("=?base64?");
    if is_plain {
        text
    } else {
        format!("=?base64?{}?=", base64::engine::general_purpose::STANDARD.encode(text))
    }
}
