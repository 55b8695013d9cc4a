//! Answering one request, and the answers that last.

use axum::Json;
use axum::extract::Path;

use super::Shared;
use super::access::Bearer;
use super::problem::{Body, Problem, bad_request, parse};
use crate::api::bodies::{AnswerAction, AnswerBody, AnswerSpan, LastingAnswers};
use crate::approval::{Answer, LastingAnswer, Lasts, Request, State};
use crate::base::ids::RequestToken;
use crate::channel::Scope;

/// Fields in which a client may say who answers.
const IGNORED: &[&str] = &["by", "actor", "approver", "answered_by", "name", "user", "token"];

/// An answer that stands.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub(super) struct AnswerReceipt {
    ok: bool,
    token: RequestToken,
    /// Still `pending` if more people must approve.
    state: State,
    /// Whether the same answer had been given already.
    repeated: bool,
    request: Request,
    /// What an answer for a run or a project has saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    saved: Option<LastingAnswer>,
    /// The other requests that it covers, which no longer wait.
    released: Vec<RequestToken>,
}

pub(super) async fn answer(
    state: Shared,
    bearer: Bearer,
    Path(token): Path<String>,
    body: Body,
) -> Result<Json<AnswerReceipt>, Problem> {
    let approvals = state.checkpoint.approvals();
    if let Err(forbidden) = bearer.require(&[Scope::Approver]) {
        approvals.note_stranger(&token, &bearer.token.name).await?;
        return Err(forbidden);
    }
    let AnswerBody { action, reason, changes, lasts, offer, unknown_fields } = parse(&body)?;
    // A mistyped change must not become a grant of the call as it is. Who answers comes from the token.
    if let Some((name, _)) = unknown_fields.iter().find(|(name, _)| !IGNORED.contains(&name.as_str())) {
        return Err(bad_request(format_args!(
            "unknown field {name:?}; to change arguments, send \"changes\": {{…}}"
        )));
    }
    let person = state.checkpoint.config().approvers.name_of(&bearer.token.name);
    let answer = match action {
        AnswerAction::Grant => Answer::grant(person).changing(changes.unwrap_or_default()),
        AnswerAction::Deny => Answer::deny(person),
    };
    let answer = match (lasts, offer) {
        (None | Some(AnswerSpan::Once), _) => answer,
        (Some(AnswerSpan::Run), Some(offer)) => answer.for_offer(Lasts::Run, &offer),
        (Some(AnswerSpan::Project), Some(offer)) => answer.for_offer(Lasts::Project, &offer),
        (Some(_), None) => {
            return Err(bad_request(
                "show the request's `offer` to the approver, and send its id as \"offer\"",
            ));
        }
    };
    let answered = approvals.answer(&token, answer.because(reason.unwrap_or_default())).await??;
    let request = answered.request;
    Ok(Json(AnswerReceipt {
        ok: true,
        token: request.token.clone(),
        state: request.state,
        repeated: answered.repeated,
        saved: answered.saved,
        released: answered.released,
        request,
    }))
}

pub(super) async fn lasting(state: Shared, bearer: Bearer) -> Result<Json<LastingAnswers>, Problem> {
    bearer.may_look()?;
    Ok(Json(LastingAnswers { answers: state.checkpoint.approvals().lasting().await? }))
}

pub(super) async fn revoke(
    state: Shared,
    bearer: Bearer,
    Path(id): Path<String>,
) -> Result<Json<LastingAnswer>, Problem> {
    bearer.require(&[Scope::Approver])?;
    let person = state.checkpoint.config().approvers.name_of(&bearer.token.name);
    Ok(Json(state.checkpoint.approvals().revoke(&id, person).await??))
}
