//! Signs a browser in and out.
//!
//! The page keeps its token in the browser's storage for this origin. A cookie would also be sent to
//! every other port on the same host.

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::access::Bearer;
use super::problem::{Body, Problem, parse};
use super::status::Done;
use crate::channel::{Scope, Token};

#[derive(Deserialize, JsonSchema)]
pub(super) struct SignIn {
    /// What follows the `#` of a sign-in link.
    code: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SignedIn {
    /// A token with the link's scope, for up to seven days.
    token: String,
}

pub(super) async fn sign_in(state: Shared, body: Body) -> Result<Json<SignedIn>, Problem> {
    let spent = || Problem(StatusCode::UNAUTHORIZED, "This link has been used, or has expired.".into());
    Ok(Json(SignedIn { token: state.tokens.redeem(&parse::<SignIn>(&body)?.code).await?.ok_or_else(spent)? }))
}

/// A person's name is given as the log will have it.
pub(super) async fn who(state: Shared, bearer: Bearer) -> Json<Token> {
    let mut token = bearer.token;
    if token.scope != Scope::Agent {
        token.name = state.checkpoint.config().approvers.name_of(&token.name).to_owned();
    }
    Json(token)
}

pub(super) async fn sign_out(state: Shared, bearer: Bearer) -> Result<Json<Done>, Problem> {
    state.tokens.sign_out(bearer.hash, bearer.token.name).await?;
    Ok(Json(Done { ok: true }))
}
