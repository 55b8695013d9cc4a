//! Failures as JSON, and bodies that fail as JSON too.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;

use crate::approval::Rejected;
use crate::base::error::Error;
use crate::checkpoint::Unreported;
use crate::rules::redact::{Redacted, Redactor};

pub(crate) struct Problem(pub(crate) StatusCode, pub(crate) String);

/// Why the server did not do what was asked.
#[derive(serde::Serialize, schemars::JsonSchema)]
#[schemars(rename = "Problem")]
pub(crate) struct ProblemBody {
    /// Always false.
    ok: bool,
    /// The cause, and what can be done about it.
    error: Redacted,
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = ProblemBody { ok: false, error: Redactor::default().text(&self.1).excerpt(4000) };
        let mut response = (self.0, Json(body)).into_response();
        let extra = match self.0 {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, "1"))
            }
            _ => None,
        };
        response
            .headers_mut()
            .extend(extra.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
        response
    }
}

pub(crate) fn bad_request(why: impl std::fmt::Display) -> Problem {
    Problem(StatusCode::BAD_REQUEST, why.to_string())
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<Rejected> for Problem {
    fn from(rejected: Rejected) -> Self {
        let status = match rejected {
            Rejected::NotFound | Rejected::NoSuchAnswer => StatusCode::NOT_FOUND,
            Rejected::NotAnApprover { .. } => StatusCode::FORBIDDEN,
            Rejected::BadChange(_) | Rejected::NoRule(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::CONFLICT,
        };
        Self(status, rejected.to_string())
    }
}

impl From<Unreported> for Problem {
    fn from(unreported: Unreported) -> Self {
        match unreported {
            Unreported::Failed(error) => error.into(),
            Unreported::NotFound => Self(StatusCode::NOT_FOUND, unreported.to_string()),
            Unreported::Rejected(why) => bad_request(why),
            Unreported::Conflict => Self(StatusCode::CONFLICT, unreported.to_string()),
        }
    }
}

pub(crate) type Body = Result<Bytes, BytesRejection>;

/// The body as text, whatever its content type.
pub(crate) fn text(body: &Body) -> Result<&str, Problem> {
    let bytes = body.as_ref().map_err(|rejection| {
        Problem(rejection.status(), format!("the body is too big, or was cut off: {rejection}"))
    })?;
    str::from_utf8(bytes)
        .map(|text| text.trim_start_matches('\u{feff}'))
        .map_err(|_| bad_request("the body must be UTF-8"))
}

pub(crate) fn parse<T: DeserializeOwned>(body: &Body) -> Result<T, Problem> {
    let text = text(body)?.trim();
    let room = crate::base::json_size::JsonSize::of_text(text.as_bytes()).check_room(2);
    room.map_err(|fault| Problem(StatusCode::PAYLOAD_TOO_LARGE, format!("the body holds {fault}")))?;
    match text {
        "" => serde_json::from_str("{}"),
        text if text.starts_with('{') => serde_json::from_str(text),
        _ => return Err(bad_request("the body must be one JSON object; /openapi.json describes it")),
    }
    .map_err(|error| bad_request(format_args!("the body does not fit ({error}); /openapi.json describes it")))
}

pub(crate) async fn no_such_route() -> Problem {
    Problem(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them".into())
}
