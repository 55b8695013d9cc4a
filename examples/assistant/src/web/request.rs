//! Reads a request's key and body, and words its refusal as OpenAI's clients expect.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::{AUTHORIZATION, RETRY_AFTER};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use docket_runtime::agent::{Guard, Stop, TurnedAway};
use docket_runtime::channel::Scope;
use docket_runtime::{ApprovalMode, Caller, ToolError};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Desk, note};

pub struct Problem {
    status: StatusCode,
    code: Value,
    pub message: String,
    retry_after: Option<u64>,
}

impl Problem {
    pub fn new(status: StatusCode, code: impl serde::Serialize, message: impl ToString) -> Self {
        Self { status, code: json!(code), message: message.to_string(), retry_after: None }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let error = json!({"error": {"message": self.message, "type": self.code, "code": self.code}});
        (self.status, AppendHeaders(self.retry_after.map(|seconds| (RETRY_AFTER, seconds))), Json(error))
            .into_response()
    }
}

/// The cause of a failure is for whoever runs the desk, and not for a visitor.
impl From<ToolError> for Problem {
    fn from(error: ToolError) -> Self {
        note(error);
        Stop::Failed.into()
    }
}

impl From<TurnedAway> for Problem {
    fn from(refusal: TurnedAway) -> Self {
        refusal.cause.iter().for_each(note);
        let status = StatusCode::from_u16(refusal.status()).unwrap_or(StatusCode::FORBIDDEN);
        Self {
            retry_after: refusal.retry_after.map(|wait| wait.as_secs()),
            ..Self::new(status, refusal.guard, &refusal)
        }
    }
}

impl From<Stop> for Problem {
    fn from(stop: Stop) -> Self {
        let (status, message) = match stop {
            Stop::InputSize => (StatusCode::PAYLOAD_TOO_LARGE, "That is too long. Please shorten it."),
            Stop::InputRefused => (StatusCode::FORBIDDEN, "Sorry, I cannot take that message."),
            Stop::RateLimit | Stop::DailyBudget => {
                (StatusCode::TOO_MANY_REQUESTS, "The desk is too busy. Please try again later.")
            }
            _ => {
                (StatusCode::SERVICE_UNAVAILABLE, "Something went wrong on our side. Please try again later.")
            }
        };
        Self::new(status, stop, message)
    }
}

impl From<BytesRejection> for Problem {
    fn from(rejection: BytesRejection) -> Self {
        match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Self::new(status, Guard::Size, "That is too long. Please shorten it.")
            }
            _ => Self::invalid(rejection.body_text()),
        }
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// A JSON body, within its route's limit.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        // Read in two steps, so that a field's complaint comes without a line and a column.
        let json = serde_json::from_slice(&Bytes::from_request(request, state).await?);
        json.and_then(serde_json::from_value).map(Self).map_err(Problem::invalid)
    }
}

/// The holder of a key that may ask questions. A handler that takes one cannot run without it.
pub struct Client(pub Caller);
/// The holder of a key that may also change the documents and the adapter.
pub struct Editor(pub Caller);

impl FromRequestParts<Arc<Desk>> for Client {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, desk: &Arc<Desk>) -> Result<Self, Problem> {
        holder(desk, &parts.headers, &["client", "editor"]).await.map(Self)
    }
}

impl FromRequestParts<Arc<Desk>> for Editor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, desk: &Arc<Desk>) -> Result<Self, Problem> {
        holder(desk, &parts.headers, &["editor"]).await.map(Self)
    }
}

async fn holder(desk: &Desk, headers: &HeaderMap, roles: &[&str]) -> Result<Caller, Problem> {
    let (_, key) =
        header(headers, AUTHORIZATION.as_str()).and_then(|value| value.split_once(' ')).unwrap_or_default();
    let fix = format!("Send the key in {}.key as `Authorization: Bearer KEY`.", roles[0]);
    match desk.keys.holder(key.trim()).await.map_err(ToolError::from)? {
        Some(token) if token.scope == Scope::Agent && roles.contains(&token.role.as_str()) => {
            Ok(Caller::new(token.name).role(token.role))
        }
        Some(_) => {
            Err(Problem::new(StatusCode::FORBIDDEN, "wrong_role", format!("This key may not do that. {fix}")))
        }
        None => Err(Problem::new(StatusCode::UNAUTHORIZED, "invalid_api_key", fix)),
    }
}

/// The text as the `pre_input` rules leave it, for one that reaches a model outside a turn's own message.
pub async fn screened(desk: &Desk, caller: &Caller, text: &str) -> Option<String> {
    let caller = caller.clone().approval(ApprovalMode::Refuse);
    desk.runtime.screen_input(&caller, text).await.ok().map(|screened| screened.text)
}
