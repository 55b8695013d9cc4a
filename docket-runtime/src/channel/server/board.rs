//! The board, for workers on other machines and for people.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::StatusCode;

use super::Shared;
use super::access::Bearer;
use super::problem::{Body, Problem, bad_request, parse};
use crate::api::Identity;
use crate::api::bodies::{OpenSignals, TaskPage};
use crate::api::wire::CallRequest;
use crate::base::error::Error;
use crate::board::{Actor, Code, Fleet, Listing, Reply, Verb};
use crate::channel::Scope;
use crate::review::index::{Current, TaskQuery};

/// The token names the actor. An agent's also fixes its role, and its family if it has one.
/// A task that an agent adds passes the checkpoint.
pub(super) async fn act(
    state: Shared,
    bearer: Bearer,
    Path(name): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Reply>), Problem> {
    bearer.require(&[Scope::Agent, Scope::Approver])?;
    let (mut verb, token) = (Verb::parse(&name, parse(&body)?).map_err(bad_request)?, bearer.token);
    let (name, role, workspace) = (token.name.clone(), token.role.clone(), token.workspace.clone());
    let caller = Identity::Token { name, role, workspace }.caller(&mut CallRequest::default());
    let actor = match (&mut verb, token.scope) {
        (Verb::Claim(claim) | Verb::Present(claim), Scope::Agent)
            if !claim.role.trim().eq_ignore_ascii_case(&token.role) =>
        {
            let why = format!(
                "this token is for the role {}; make one with `docket token create NAME --scope agent --role ROLE`",
                token.role
            );
            return Ok(with_status(Reply::no(Code::NotEligible, why)));
        }
        (Verb::Claim(claim) | Verb::Present(claim), Scope::Agent) => {
            claim.family = token.family.or(claim.family.take());
            Actor::Worker(token.name)
        }
        (_, Scope::Agent) => Actor::Worker(token.name),
        _ => Actor::Person(state.checkpoint.config().approvers.name_of(&token.name).to_owned()),
    };
    let may_wait = matches!(verb, Verb::Add(_));
    tokio::select! {
        reply = state.checkpoint.act(&actor, &caller, verb) => reply.map(with_status).map_err(problem_of),
        () = state.stopped(), if may_wait => {
            Err(Problem(StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down; try again, with the same key".into()))
        }
    }
}

pub(super) fn with_status(reply: Reply) -> (StatusCode, Json<Reply>) {
    let status = match reply.code {
        Code::Ok | Code::Empty => StatusCode::OK,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::NotEligible => StatusCode::FORBIDDEN,
        _ => StatusCode::CONFLICT,
    };
    (status, Json(reply))
}

/// The board calls a malformed verb or listing a fault of setup.
pub(super) fn problem_of(error: Error) -> Problem {
    if let Error::Setup(fault) = error { bad_request(fault) } else { error.into() }
}

pub(super) async fn tasks(
    state: Shared,
    _: Bearer,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Json<TaskPage>, Problem> {
    let tasks = state.checkpoint.board().tasks(&listing.map_err(bad_request)?.0).await.map_err(problem_of)?;
    Ok(Json(TaskPage { tasks }))
}

pub(super) async fn fleet(state: Shared, bearer: Bearer) -> Result<Json<Fleet>, Problem> {
    bearer.may_look()?;
    let survey = |index: &mut Current| {
        Ok((index.task_counts()?, index.tasks(&TaskQuery::for_people(Some(usize::MAX)))?))
    };
    let (counts, for_people) = state.indexed(survey).await?;
    let for_people = for_people.tasks.iter().rev().map(|task| task.id).collect();
    Ok(Json(state.checkpoint.board().fleet_with(counts, for_people).await?))
}

pub(super) async fn signals(state: Shared, bearer: Bearer) -> Result<Json<OpenSignals>, Problem> {
    bearer.may_look()?;
    Ok(Json(OpenSignals { signals: state.checkpoint.board().signals_async().await? }))
}
