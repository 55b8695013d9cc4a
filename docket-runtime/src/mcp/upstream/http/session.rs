//! The session that `initialize` starts, and starting another when the server has forgotten it.

use std::sync::Arc;

use futures_util::StreamExt;
use reqwest::{Method, Response, StatusCode};
use serde_json::{Value, json};

use super::{Connection, is_answer_to, messages_in};
use crate::mcp::upstream::OWN_ID;

/// Both come from `initialize`, in the revisions that have it.
#[derive(Clone, Default)]
pub(super) struct Session {
    pub(super) id: Option<String>,
    pub(super) revision: Option<String>,
}

/// What the client has told the server for the whole session, and a new session must be told again.
#[derive(Clone, Default)]
pub(super) struct SessionSetup {
    initialize: Value,
    /// The level of logging, and the subscriptions.
    requests: Vec<Value>,
}

impl SessionSetup {
    pub(super) fn note(&mut self, request: &Value) {
        let uri = &request["params"]["uri"];
        match request["method"].as_str() {
            Some("initialize") => *self = Self { initialize: request.clone(), requests: Vec::new() },
            Some(method @ ("logging/setLevel" | "resources/subscribe" | "resources/unsubscribe")) => {
                self.requests.retain(|earlier| earlier["params"]["uri"] != *uri);
                if method != "resources/unsubscribe" {
                    self.requests.push(request.clone());
                }
            }
            _ => {}
        }
    }
}

pub(super) fn id_in(response: &Response) -> Option<String> {
    Some(response.headers().get("mcp-session-id")?.to_str().ok()?.into())
}

/// The protocol says 404. Servers that follow the official SDKs' examples say 400, in words.
pub(super) fn is_forgotten(status: StatusCode, body: &str) -> bool {
    let body = body.to_lowercase();
    status == StatusCode::NOT_FOUND
        || (status == StatusCode::BAD_REQUEST
            && (body.contains("session") || body.contains("not initialized")))
}

impl Connection {
    /// Starts a session in place of `lost`, unless another request has done so. If that fails, the lost
    /// one stays, and so the next request tries again.
    pub(super) async fn renew(self: &Arc<Self>, lost: &Session) -> Result<Session, String> {
        let _one_at_a_time = self.renewing.lock().await;
        if self.session().id != lost.id {
            return Ok(self.session());
        }
        let SessionSetup { mut initialize, requests } = self.setup.lock().clone();
        if let Some(asked) = initialize.pointer_mut("/params/protocolVersion") {
            *asked = json!(lost.revision);
        }
        let failed =
            |why| format!("the MCP server has forgotten the session, and a new one cannot be started: {why}");
        let (id, result) = self.repeat(&Session::default(), initialize).await.map_err(failed)?;
        if result["protocolVersion"].as_str() != lost.revision.as_deref() {
            return Err(failed(
                "it speaks another revision of the protocol now, so restart the client".into(),
            ));
        }
        let session = Session { id, revision: lost.revision.clone() };
        let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        let told = self.request(Method::POST, &session, None).json(&initialized).send().await;
        told.map_err(|error| failed(error.without_url().to_string()))?;
        for request in requests {
            // A resource may be gone since the restart, which must not cost the session.
            let _ = self.repeat(&session, request).await;
        }
        *self.session.lock() = session.clone();
        self.listen();
        for list in ["tools", "resources", "prompts"] {
            if result["capabilities"][list]["listChanged"] == true {
                let changed =
                    json!({"jsonrpc": "2.0", "method": format!("notifications/{list}/list_changed")});
                let _ = self.received.send(changed).await;
            }
        }
        Ok(session)
    }

    /// Repeats a request that the client has had its answer to. Gives the session's id and the result.
    async fn repeat(&self, session: &Session, mut request: Value) -> Result<(Option<String>, Value), String> {
        request["id"] = format!("{OWN_ID}again-{}", request["id"]).into();
        let sent = self.request(Method::POST, session, None).json(&request).send().await;
        let response = sent.map_err(|error| error.without_url().to_string())?;
        let (status, id, mut messages) = (response.status(), id_in(&response), messages_in(response));
        while let Some(message) = messages.next().await {
            if is_answer_to(&request, &message) {
                let refused = || format!("it answered {}", message["error"]["message"]);
                return Ok((id, message.get("result").cloned().ok_or_else(refused)?));
            }
            let _ = self.received.send(message).await;
        }
        Err(format!("it sent no answer ({status})"))
    }
}
