//! Showing and answering one request.

use axum::Json;
use axum::extract::Path;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::access::Bearer;
use super::problem::{Body, Problem, bad_request, parse};
use crate::approval::{Answer, Changes, Request};
use crate::channel::Scope;

/// Fields in which a client may say who answers.
const IGNORED: &[&str] = &["by", "actor", "approver", "answered_by", "name", "user", "token"];

pub(super) async fn show(
    state: Shared,
    bearer: Bearer,
    Path(token): Path<String>,
) -> Result<Json<Request>, Problem> {
    bearer.may_look()?;
    Ok(Json(state.checkpoint.approvals().get_async(&token).await??))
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
    let approvals = state.checkpoint.approvals();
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
    let person = state.checkpoint.config().approvers.name_of(&bearer.token.name);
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
