//! What a person reads afterwards: the digest, and how a signal ended.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Shared;
use super::access::Bearer;
use super::problem::{Problem, bad_request};
use crate::base::clock::parse_time;
use crate::board::{Digest, Signal};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DigestPeriod {
    /// A time such as 2026-01-05T10:00Z, or 12h for so long ago. Without it, 24h.
    since: Option<String>,
}

pub(super) async fn digest(
    state: Shared,
    bearer: Bearer,
    period: Result<Query<DigestPeriod>, QueryRejection>,
) -> Result<Json<Digest>, Problem> {
    bearer.may_look()?;
    let since = period.map_err(bad_request)?.0.since;
    let since = parse_time(since.as_deref().unwrap_or("24h"), state.checkpoint.core.clock.now());
    Ok(Json(state.checkpoint.board().digest(since.map_err(bad_request)?).await?))
}

pub(super) async fn signal(
    state: Shared,
    bearer: Bearer,
    Path(id): Path<String>,
) -> Result<Json<Signal>, Problem> {
    bearer.may_look()?;
    let found = state.checkpoint.board().signal(&id).await?;
    found.map(Json).ok_or_else(|| Problem(StatusCode::NOT_FOUND, "there is no such signal".into()))
}
