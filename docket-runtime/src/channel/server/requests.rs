//! Listing, following and answering requests.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::response::sse::{Event, Sse};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Shared;
use super::access::Bearer;
use super::problem::{Body, Problem, bad_request, parse};
use crate::channel::Scope;
use crate::{Answer, Changes, Request};

/// How often a quiet stream shows that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// Fields in which a client may say who answers.
const IGNORED: &[&str] = &["by", "actor", "approver", "answered_by", "name", "user", "token"];

#[derive(Serialize)]
pub(super) struct Pending {
    pending: Vec<Request>,
}

pub(super) async fn list(state: Shared, bearer: Bearer) -> Result<Json<Pending>, Problem> {
    bearer.may_look()?;
    Ok(Json(Pending { pending: state.runtime.approvals().pending().await? }))
}

pub(super) async fn show(
    state: Shared,
    bearer: Bearer,
    Path(token): Path<String>,
) -> Result<Json<Request>, Problem> {
    bearer.may_look()?;
    Ok(Json(state.runtime.approvals().get(&token)??))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Grant,
    Deny,
}

#[derive(Deserialize)]
struct Given {
    action: Action,
    reason: Option<String>,
    changes: Option<Changes>,
    #[serde(flatten)]
    others: serde_json::Map<String, Value>,
}

pub(super) async fn answer(
    state: Shared,
    bearer: Bearer,
    Path(token): Path<String>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let approvals = state.runtime.approvals();
    if let Err(forbidden) = bearer.require(&[Scope::Approver]) {
        approvals.note_stranger(&token, &bearer.token.name).await?;
        return Err(forbidden);
    }
    let Given { action, reason, changes, others } = parse(&body)?;
    // A mistyped change must not become a grant of the call as it is. Who answers comes from the token.
    if let Some((name, _)) = others.iter().find(|(name, _)| !IGNORED.contains(&name.as_str())) {
        return Err(bad_request(format_args!(
            "unknown field {name:?}; to change arguments, send \"changes\": {{…}}"
        )));
    }
    let person = state.runtime.config().approvers.name_of(&bearer.token.name);
    let answer = match action {
        Action::Grant => Answer::grant(person).changing(changes.unwrap_or_default()),
        Action::Deny => Answer::deny(person),
    };
    let answered = approvals.answer(&token, answer.because(reason.unwrap_or_default())).await??;
    let request = answered.request;
    Ok(Json(
        json!({"ok": true, "token": request.token, "state": request.state, "repeated": answered.repeated, "request": request}),
    ))
}

/// Each pending request, a `ready` event, and then each request as it changes.
pub(super) async fn events(
    state: Shared,
    bearer: Bearer,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, Problem> {
    bearer.may_look()?;
    let approvals = state.runtime.approvals();
    let follower = approvals.follow()?;
    let event = |request: Request| {
        Event::default().event("request").data(serde_json::to_string(&request).unwrap_or_default())
    };
    let ready =
        Event::default().event("ready").data(json!({"now": state.runtime.core.clock.now()}).to_string());
    let start = stream::iter(approvals.pending().await?).map(event).chain(stream::iter([ready]));
    let changes =
        stream::unfold((follower, state, bearer), move |(mut follower, state, bearer)| async move {
            let events = tokio::select! {
                changed = follower.next() => changed.ok()?.into_iter().map(event).collect(),
                () = tokio::time::sleep(HEARTBEAT) => vec![Event::default().comment("")],
                () = state.stopped() => return None,
            };
            // A token that has been revoked hears no more.
            state.holder_of(&bearer.hash).ok()??;
            Some((stream::iter(events), (follower, state, bearer)))
        });
    Ok(Sse::new(start.chain(changes.flatten()).map(Ok)))
}
