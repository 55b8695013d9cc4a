//! Shows one request, at once or when it has its answer. An agent's token sees only its own, and can withdraw those.

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::access::{Bearer, unauthorised};
use super::problem::{Problem, bad_request};
use crate::approval::{Changes, Rejected, Request, State};
use crate::base::clock::{after, parse_duration, serialize_time};
use crate::base::ids::{CallId, RequestToken};
use crate::channel::Scope;
use crate::rules::redact::Redacted;

const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Patience {
    /// How long to wait while the request is pending, such as `30s`. At most an hour.
    wait: Option<String>,
}

/// All of a request for a person's token, and only its status for an agent's.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum ShownRequest {
    Whole(Box<Request>),
    Own(RequestStatus),
}

/// What an agent may know of its own request.
#[derive(Serialize, JsonSchema)]
pub(super) struct RequestStatus {
    token: RequestToken,
    /// `granted` is no leave to run the tool. Send the same call again, which uses the grant.
    state: State,
    /// The id of the call that raised it.
    call: CallId,
    /// When silence denies it. After a grant, when the grant lapses.
    #[serde(serialize_with = "serialize_time")]
    #[schemars(with = "String")]
    expires_at: Timestamp,
    /// Whose answer ended it.
    answered_by: Option<Redacted>,
    /// The reason that they gave, or why docket ended it.
    answer_reason: Option<Redacted>,
    /// The arguments that they changed.
    changes: Changes,
}

impl From<Request> for RequestStatus {
    fn from(request: Request) -> Self {
        let Request { token, state, call, expires_at, answered_by, answer_reason, changes, .. } = request;
        Self { token, state, call, expires_at, answered_by, answer_reason, changes }
    }
}

/// Someone else's request gets the same answer as one that does not exist. So a start of a token, which could
/// be ambiguous, finds nothing either.
async fn own_request(state: &Shared, bearer: &Bearer, token: &str) -> Result<Request, Problem> {
    let is_token = token.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let stored = if is_token { state.checkpoint.approvals().load(token.into()).await? } else { None };
    let own = stored.filter(|stored| stored.was_made_with_token(&bearer.token.name));
    let why = "no call of yours made a request with that token; give the whole token from its refusal";
    own.map(|stored| stored.request).ok_or_else(|| Problem(StatusCode::NOT_FOUND, why.into()))
}

pub(super) async fn show(
    state: Shared,
    bearer: Bearer,
    Path(token): Path<String>,
    patience: Result<Query<Patience>, QueryRejection>,
) -> Result<Json<ShownRequest>, Problem> {
    let wait = patience.map_err(bad_request)?.0.wait;
    let wait = wait.as_deref().map(parse_duration).transpose().map_err(bad_request)?;
    if wait.is_some_and(|wait| wait > LONGEST_WAIT) {
        return Err(bad_request("`wait` may be an hour at most; ask again if the request is still pending"));
    }
    if bearer.token.scope == Scope::Agent {
        let request = own_request(&state, &bearer, &token).await?;
        let request = wait_for_answer(&state, &bearer, request, wait.unwrap_or_default()).await?;
        return Ok(Json(ShownRequest::Own(request.into())));
    }
    bearer.may_look()?;
    let mut request = state.checkpoint.approvals().get_async(&token).await??;
    if let Some(wait) = wait {
        request = wait_for_answer(&state, &bearer, request, wait).await?;
    }
    Ok(Json(ShownRequest::Whole(request.into())))
}

async fn wait_for_answer(
    state: &Shared,
    bearer: &Bearer,
    request: Request,
    wait: Duration,
) -> Result<Request, Problem> {
    let (approvals, core) = (state.checkpoint.approvals(), &state.checkpoint.core);
    let token = request.token.clone();
    // A request can be large, and many may be followed at once.
    drop(request);
    let stored = tokio::select! {
        stored = approvals.answered_or_at(&core.watch, &token, after(core.clock.now(), wait)) => stored?,
        () = state.stopped() => approvals.load(token.clone()).await?,
    };
    // The bearer's token may have been revoked meanwhile.
    state.holder_of(&bearer.hash).await?.ok_or_else(unauthorised)?;
    Ok(stored.ok_or(Rejected::NotFound)?.request)
}

pub(super) async fn withdraw(
    state: Shared,
    bearer: Bearer,
    Path(token): Path<String>,
) -> Result<Json<RequestStatus>, Problem> {
    bearer.require(&[Scope::Agent])?;
    let request = own_request(&state, &bearer, &token).await?;
    if request.task.is_some() {
        let why =
            "this request belongs to an attempt at a task, and ends with that; release the task instead";
        return Err(Problem(StatusCode::CONFLICT, why.into()));
    }
    let stored = state.checkpoint.approvals().withdraw(request.token).await?;
    Ok(Json(stored.ok_or(Rejected::NotFound)?.request.into()))
}
