//! Streamable HTTP: one POST for each message, answered with JSON or a stream of events.

mod session;

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use eventsource_stream::Eventsource;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, future, stream};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::Outgoing;
use crate::api::Failed;
use crate::base::web;
use crate::mcp::trouble;
use session::{Session, SessionSetup};

struct Connection {
    http: reqwest::Client,
    url: Url,
    received: mpsc::Sender<Value>,
    session: Mutex<Session>,
    setup: Mutex<SessionSetup>,
    renewing: tokio::sync::Mutex<()>,
    /// Reads what the server sends of its own accord.
    listener: Mutex<Option<AbortHandle>>,
}

pub(super) fn connect(
    url: &str,
    mut to_send: mpsc::UnboundedReceiver<Outgoing>,
    received: mpsc::Sender<Value>,
) -> Result<(), Failed> {
    let url = web::address(url)
        .ok_or_else(|| trouble("the server's URL cannot be read; write it as https://HOST/PATH"))?;
    let http = web::confine(reqwest::Client::builder(), &url).build().map_err(trouble)?;
    let connection = Arc::new(Connection {
        http,
        url,
        received,
        session: Mutex::default(),
        setup: Mutex::default(),
        renewing: Default::default(),
        listener: Mutex::default(),
    });
    tokio::spawn(async move {
        let (mut tasks, mut open) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
        while let Some(Outgoing::Message(message, schema)) = to_send.recv().await {
            while tasks.try_join_next().is_some() {}
            open.retain(|_, task| !task.is_finished());
            let connection = connection.clone();
            match message["method"].as_str() {
                // It is awaited, so that later messages carry the session that it starts.
                Some("initialize") => connection.post(message, schema).await,
                Some(_) if message.get("id").is_some() => {
                    open.insert(
                        message["id"].to_string(),
                        tasks.spawn(async move { connection.post(message, schema).await }),
                    );
                }
                Some("notifications/initialized") => {
                    connection.post(message, schema).await;
                    connection.listen();
                }
                // Since revision 2026-07-28, hanging up is the cancellation.
                Some("notifications/cancelled") if connection.session().revision.is_none() => {
                    if let Some(task) = open.remove(&message["params"]["requestId"].to_string()) {
                        task.abort();
                    }
                }
                _ => connection.post(message, schema).await,
            }
        }
        if let Some(listener) = connection.listener.lock().take() {
            listener.abort();
        }
        let session = connection.session();
        if session.id.is_some() {
            let _ = connection.request(Method::DELETE, &session, None).send().await;
        }
    });
    Ok(())
}

impl Connection {
    fn session(&self) -> Session {
        self.session.lock().clone()
    }

    fn request(&self, method: Method, session: &Session, revision: Option<&str>) -> RequestBuilder {
        let bearer = std::env::var("DOCKET_MCP_TOKEN").ok().map(|token| format!("Bearer {}", token.trim()));
        let headers = [
            ("accept", Some("application/json, text/event-stream")),
            ("authorization", bearer.as_deref()),
            ("mcp-session-id", session.id.as_deref()),
            ("mcp-protocol-version", revision.or(session.revision.as_deref())),
        ];
        let given = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.fold(self.http.request(method, self.url.clone()), |request, (name, value)| {
            request.header(name, value)
        })
    }

    fn listen(self: &Arc<Self>) {
        let connection = self.clone();
        let listener = tokio::spawn(async move {
            let sent = connection.request(Method::GET, &connection.session(), None).send().await;
            if let Ok(response) = sent.and_then(Response::error_for_status) {
                connection.relay(messages_in(response), &Value::Null).await;
            }
        });
        if let Some(earlier) = self.listener.lock().replace(listener.abort_handle()) {
            earlier.abort();
        }
    }

    async fn post(self: &Arc<Self>, message: Value, schema: Value) {
        if let Err(why) = self.exchange(&message, &schema).await
            && is_request(&message)
        {
            let failure =
                json!({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32603, "message": why}});
            let _ = self.received.send(failure).await;
        }
    }

    /// A server that has forgotten the session has not acted on the request, so it is sent once more.
    async fn exchange(self: &Arc<Self>, message: &Value, schema: &Value) -> Result<(), String> {
        let is_initialize = message["method"] == "initialize";
        let session = if is_initialize { Session::default() } else { self.session() };
        let mut response = self.send(&session, message, schema).await?;
        let mut status = response.status();
        if is_initialize {
            *self.session.lock() = Session { id: session::id_in(&response), revision: None };
        }
        let messages = if status.is_client_error() && session.id.is_some() && is_request(message) {
            let body = response.text().await.unwrap_or_default();
            if session::is_forgotten(status, &body) {
                response = self.send(&self.renew(&session).await?, message, schema).await?;
                status = response.status();
                messages_in(response)
            } else {
                stream::iter(read_message(&body)).boxed()
            }
        } else {
            messages_in(response)
        };
        if self.relay(messages, message).await {
            Ok(())
        } else {
            Err(format!("the MCP server sent no answer ({status})"))
        }
    }

    async fn send(&self, session: &Session, message: &Value, schema: &Value) -> Result<Response, String> {
        let params = &message["params"];
        let revision = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
        let mut headers = vec![
            ("mcp-method".into(), &message["method"]),
            ("mcp-name".into(), params.get("name").unwrap_or(&params["uri"])),
        ];
        add_parameters(schema, &params["arguments"], &mut headers);
        let mirrored = headers.into_iter().filter(|(_, value)| revision.is_some() && !value.is_null());
        let request = mirrored
            .fold(self.request(Method::POST, session, revision), |request, (name, value)| {
                request.header(name, header_text(value))
            });
        let sent = request.json(message).send().await;
        sent.map_err(|error| format!("the MCP server cannot be reached: {}", error.without_url()))
    }

    /// Passes the messages on, up to the answer to `request`. Returns false if they end without one.
    async fn relay(&self, mut messages: BoxStream<'static, Value>, request: &Value) -> bool {
        while let Some(message) = messages.next().await {
            let is_answer = is_answer_to(request, &message);
            if let Some(result) = message.get("result").filter(|_| is_answer) {
                self.setup.lock().note(request);
                if request["method"] == "initialize" {
                    self.session.lock().revision = result["protocolVersion"].as_str().map(str::to_owned);
                }
            }
            if self.received.send(message).await.is_err() || is_answer {
                return true;
            }
        }
        false
    }
}

fn is_request(message: &Value) -> bool {
    message.get("id").and(message.get("method")).is_some()
}

fn is_answer_to(request: &Value, message: &Value) -> bool {
    message.get("method").is_none() && request.get("id").is_some_and(|id| *id == message["id"])
}

fn read_message(text: &str) -> Option<Value> {
    serde_json::from_str::<Value>(text).ok().filter(|message| message.get("jsonrpc").is_some())
}

fn messages_in(response: Response) -> BoxStream<'static, Value> {
    let kind = response.headers().get("content-type");
    let texts = if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
        response.bytes_stream().eventsource().map(|event| event.ok().map(|event| event.data)).boxed()
    } else {
        stream::once(async { response.text().await.ok() }).boxed()
    };
    texts
        .take_while(|text| future::ready(text.is_some()))
        .filter_map(|text| future::ready(text.as_deref().and_then(read_message)))
        .boxed()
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
