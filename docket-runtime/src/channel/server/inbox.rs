//! The web inbox: one page, and signing in to it.
//!
//! The page keeps its token in the browser's storage for this origin. A cookie would also be sent to
//! every other port on the same host.

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::access::Bearer;
use super::problem::{Body, Problem, parse};
use super::status::Done;
use crate::channel::{Scope, Token};

/// The page holds no data. Without a token it is the body of the 401, and signs in by itself.
pub(super) async fn page(bearer: Option<Extension<Bearer>>) -> Result<impl IntoResponse, Problem> {
    let nonce = crate::base::keys::random_secret()?;
    // The modules become one script.
    let modules = [
        include_str!("inbox/fleet.js"),
        include_str!("inbox/changes.js"),
        include_str!("inbox/offer.js"),
        include_str!("inbox/card.js"),
        include_str!("inbox/inbox.js"),
    ];
    let lines = modules.iter().flat_map(|module| module.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let page = include_str!("inbox/index.html")
        .replace(
            "<!-- style -->",
            &format!("<style nonce=\"{nonce}\">{}</style>", include_str!("inbox/inbox.css")),
        )
        .replace("<!-- script -->", &format!("<script type=\"module\" nonce=\"{nonce}\">{script}</script>"));
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let headers = [(header::CONTENT_SECURITY_POLICY, policy), (header::WWW_AUTHENTICATE, "Bearer".into())];
    let status = if bearer.is_some() { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    Ok((status, headers, [("cross-origin-opener-policy", "same-origin")], Html(page)))
}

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
