//! The gate over HTTP, for agents in any language.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use parking_lot::Mutex;

use super::problem::{Body, Problem, bad_request, parse};
use super::texts::{TextRequest, not_for_agents};
use super::wire::{BoardRequest, CallRequest, Decision, IDEMPOTENCY_HEADER, LEASE_HEADER, ScreenedOutcome};
use crate::base::ids::CallId;
use crate::base::nearest::misspelt_field;
use crate::checkpoint::{Acted, Caller, Checkpoint, Outcome, Refusal, RefusalKind, ToolResult, Unreported};
use crate::exec::tool::{DescribedCall, ToolCall};

/// Who makes a request. Whoever mounts [`agent_routes`] checks the request's token, and adds this as an extension.
#[derive(Debug, Clone)]
pub enum Identity {
    /// The holder of an agent's token. Its request is believed about its own tool and its own machine.
    Token {
        /// The agent.
        name: String,
        /// Its role.
        role: String,
        /// Its workspace, if it may not name one.
        workspace: Option<String>,
    },
    /// A worker's agent. This caller fixes its name, role, workspace and lease, and its paths are on this machine.
    Fixed(Box<Caller>),
}

/// An extension of each response to `POST /calls`: the kind of its refusal, or `None` if the call is allowed.
#[derive(Debug, Clone, Copy)]
pub struct Verdict(pub Option<RefusalKind>);

/// `POST /calls`, `POST /calls/CALL/outcome` and `POST /calls/board`; and `POST /tools/run`, which runs one of the checkpoint's own tools.
pub fn agent_routes<S>(checkpoint: &Checkpoint) -> Router<S> {
    Router::new()
        .route("/calls", post(gate))
        .route("/calls/{call}/outcome", post(outcome))
        .route("/calls/board", post(act))
        .route("/tools/run", post(run))
        .layer(body_limit(checkpoint))
        .layer(Extension(GatedCalls::default()))
        .with_state(checkpoint.clone())
}

/// `POST /texts`. It is apart from [`agent_routes`], since a worker's endpoint must not have it.
pub(crate) fn text_route<S>(checkpoint: &Checkpoint) -> Router<S> {
    Router::new().route("/texts", post(screen)).layer(body_limit(checkpoint)).with_state(checkpoint.clone())
}

fn body_limit(checkpoint: &Checkpoint) -> DefaultBodyLimit {
    // Arguments inside a JSON string are longer than they are by themselves.
    DefaultBodyLimit::max(checkpoint.config().limits.argument_bytes.saturating_add(1 << 20))
}

/// The calls that a worker's agent runs itself, by their ids and its references. It may report on these alone,
/// and never on a command that docket runs for it.
type GatedCalls = Arc<Mutex<HashMap<String, CallId>>>;

impl Identity {
    pub(crate) fn caller(&self, request: &mut CallRequest) -> Caller {
        match self.clone() {
            Self::Fixed(caller) => *caller,
            Self::Token { name, role, workspace } => {
                let mut caller = Caller::new(&name).run_owner(&name).role(role);
                if workspace.is_none() {
                    (caller.project, caller.project_owner) =
                        (request.project.take().map(Into::into), Some(name));
                }
                // A token that is fixed to a folder on this machine is not believed about what is in it.
                let is_here = workspace.as_ref().is_some_and(|folder| std::path::Path::new(folder).is_dir());
                caller.options.is_elsewhere = true;
                caller.options.disk = request.disk.take().filter(|_| !is_here);
                caller
                    .workspace(workspace.or(request.workspace.take()).unwrap_or_else(|| "/workspace".into()))
            }
        }
    }

    fn read_call(
        &self,
        mut request: CallRequest,
        headers: &HeaderMap,
    ) -> Result<(Caller, DescribedCall), Problem> {
        if matches!(self, Self::Fixed(_)) && request.context.is_some() {
            return Err(Problem(
                StatusCode::FORBIDDEN,
                "only the app gives a context, and an agent cannot; leave it out".into(),
            ));
        }
        let mut caller = self.caller(&mut request);
        caller.options.idempotency_key =
            headers.get(IDEMPOTENCY_HEADER).map(|key| key.as_bytes().escape_ascii().to_string());
        request.into_call(caller).map_err(bad_request)
    }
}

async fn gate(
    checkpoint: State<Checkpoint>,
    gated_calls: Extension<GatedCalls>,
    identity: Extension<Identity>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let request: CallRequest = parse(&body)?;
    // The app would go on to run the tool with arguments, or in a context, that no rule has seen.
    let lacks_a_part = request.arguments.is_none() || request.context.is_none() || request.run.is_none();
    let text = body.as_ref().ok().filter(|_| lacks_a_part).and_then(|body| str::from_utf8(body).ok());
    if let Some((written, meant)) =
        text.and_then(|text| misspelt_field(text, &["arguments", "context", "run"]))
    {
        return Err(bad_request(format!("unknown field {written:?}; write \"{meant}\"")));
    }
    let reserve = request.reserve;
    let (caller, DescribedCall { tool, arguments }) = identity.read_call(request, &headers)?;
    let gated = match (reserve, &*identity) {
        (false, _) => checkpoint.gate(&caller, &tool, arguments).await,
        (true, Identity::Token { .. }) => checkpoint.reserve_described(&caller, &tool, arguments).await,
        // The permit is for a tool that runs here, so the agent's description of that tool counts for nothing.
        (true, Identity::Fixed(_)) => {
            checkpoint.reserve(&caller, ToolCall::new(tool.name(), arguments)).await
        }
    };
    if let (Ok(clearance), Identity::Fixed(_), false) = (&gated, &*identity, reserve) {
        let names = caller.options.reference.into_iter().chain([clearance.call.to_string()]);
        gated_calls.lock().extend(names.map(|name| (name, clearance.call.clone())));
    }
    let verdict = Extension(Verdict(gated.as_ref().err().map(|refusal| refusal.kind)));
    Ok((verdict, gated.map_or_else(refused, |clearance| Json(Decision::from(clearance)).into_response()))
        .into_response())
}

async fn outcome(
    checkpoint: State<Checkpoint>,
    gated_calls: Extension<GatedCalls>,
    identity: Extension<Identity>,
    Path(call): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let mut caller = identity.caller(&mut CallRequest::default());
    caller.lease =
        caller.lease.or(headers.get(LEASE_HEADER).and_then(|lease| lease.to_str().ok()).map(Into::into));
    let call = match *identity {
        Identity::Fixed(_) => gated_calls.lock().get(&call).ok_or(Unreported::NotFound)?.to_string(),
        Identity::Token { .. } => call,
    };
    let mut outcome: Outcome = parse(&body)?;
    // The worker's own snapshot says what its agent's call changed.
    outcome.changes.take_if(|_| matches!(*identity, Identity::Fixed(_)));
    let screened = checkpoint.report_for(&caller, &call, outcome).await?;
    Ok(ScreenedOutcome::try_from(screened).map_or_else(refused, |outcome| Json(outcome).into_response()))
}

async fn run(
    checkpoint: State<Checkpoint>,
    identity: Extension<Identity>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<ToolResult>, Problem> {
    if let Identity::Token { .. } = *identity {
        return Err(Problem(
            StatusCode::FORBIDDEN,
            "a server decides on calls, and runs none; use POST /calls".into(),
        ));
    }
    // A reference would let the agent pass this call off as one of its own.
    let request = CallRequest { reference: None, ..parse(&body)? };
    let (caller, DescribedCall { tool, arguments }) = identity.read_call(request, &headers)?;
    Ok(Json(checkpoint.dispatch_tool(&caller, ToolCall::new(tool.name(), arguments)).await))
}

async fn act(
    checkpoint: State<Checkpoint>,
    identity: Extension<Identity>,
    body: Body,
) -> Result<Json<Acted>, Problem> {
    if let Identity::Fixed(_) = *identity {
        return Err(Problem(
            StatusCode::FORBIDDEN,
            "this is for a worker; its agent uses POST /board/VERB".into(),
        ));
    }
    let BoardRequest { verb, timing, mut terms } = parse(&body)?;
    let caller = identity.caller(&mut terms);
    let (caller, verb) = (terms.apply_to(caller).map_err(bad_request)?, verb.tidied().map_err(bad_request)?);
    Ok(Json(checkpoint.act_for_agent(&caller, verb, timing).await?))
}

async fn screen(
    checkpoint: State<Checkpoint>,
    identity: Extension<Identity>,
    body: Body,
) -> Result<Response, Problem> {
    if let Identity::Fixed(_) = *identity {
        return Ok(refused(not_for_agents()));
    }
    let TextRequest { hook, text, run, context, mode, timeout, park_after, workspace, lease } = parse(&body)?;
    // Read as a call's, so that a text and the calls of its run have the same caller.
    let mut terms =
        CallRequest { run, context, mode, timeout, park_after, workspace, lease, ..CallRequest::default() };
    let caller = identity.caller(&mut terms);
    let caller = terms.apply_to(caller).map_err(bad_request)?;
    let screened = hook.screen(&checkpoint, &caller, &text).await;
    Ok(screened.map_or_else(refused, |screened| Json(Decision::from(screened)).into_response()))
}

/// Never a 2xx, not even for a parked call: a client that checks only the status must not run the tool.
fn refused(refusal: Refusal) -> Response {
    let status = if refusal.kind == RefusalKind::GateFailed {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::FORBIDDEN
    };
    (status, Json(Decision::from(refusal))).into_response()
}
