//! The gate, for agents in any language.

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::access::Bearer;
use super::problem::{Body, Problem, bad_request, parse, text};
use crate::channel::Scope;
use crate::{ApprovalMode, CallError, Caller, Refusal, RefusalKind, Sample, Unreported, parse_duration};

#[derive(Deserialize, Default)]
#[serde(rename_all = "snake_case")]
enum Mode {
    #[default]
    Wait,
    Park,
    Refuse,
}

/// The fields besides the call's own. Those that name an agent or a role are passed over.
#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    mode: Mode,
    timeout: Option<String>,
    workspace: Option<String>,
    folder: Option<String>,
    reference: Option<String>,
    run: Option<String>,
    lease: Option<String>,
    #[serde(default)]
    accept_changes: bool,
}

/// Reads the body of `POST /calls`. `caller` makes the caller, given the workspace that the body names.
pub fn read_call(
    body: &str,
    idempotency_key: Option<&[u8]>,
    caller: impl FnOnce(Option<String>) -> Caller,
) -> Result<(Caller, Sample), String> {
    let sample = Sample::parse(body)?;
    let options: Options = serde_json::from_str(body)
        .map_err(|error| format!("the body does not fit ({error}); /openapi.json describes it"))?;
    let mut caller = caller(options.workspace).approval(match options.mode {
        Mode::Wait => ApprovalMode::Wait,
        Mode::Park => ApprovalMode::Park,
        Mode::Refuse => ApprovalMode::Refuse,
    });
    caller.timeout = options.timeout.as_deref().map(parse_duration).transpose()?;
    (caller.run, caller.reference, caller.accepts_changes) =
        (options.run, options.reference, options.accept_changes);
    caller.idempotency_key = idempotency_key.map(|key| key.escape_ascii().to_string());
    caller.lease = caller.lease.or(options.lease);
    Ok((options.folder.into_iter().fold(caller, Caller::folder), sample))
}

pub(super) async fn gate(
    state: Shared,
    bearer: Bearer,
    headers: HeaderMap,
    request: axum::extract::Request,
) -> Result<Response, Problem> {
    bearer.require(&[Scope::Agent])?;
    let body: Body = <axum::body::Bytes as axum::extract::FromRequest<()>>::from_request(request, &()).await;
    let crate::channel::Token { name, role, workspace, .. } = bearer.token;
    let caller = |named| {
        Caller::new(&name)
            .run_owner(name)
            .role(role)
            .workspace(workspace.or(named).unwrap_or_else(|| "/workspace".into()))
    };
    let key = headers.get("idempotency-key").map(|key| key.as_bytes());
    let (caller, sample) = read_call(text(&body)?, key, caller).map_err(bad_request)?;
    let gated = tokio::select! {
        gated = state.runtime.gate(&caller, &sample.tool, sample.arguments) => gated,
        () = state.stopped() => return Err(Problem(StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down, so the call must not run; try again".into())),
    };
    state.counters.count_call(gated.as_ref().err().map(|refusal| refusal.kind));
    Ok(match gated {
        Ok(clearance) => Json(with(json!({"allowed": true}), json!(clearance))).into_response(),
        Err(refusal) => refused(&refusal),
    })
}

/// Never a 2xx, not even for a parked call: a client that checks only the status must not run the tool.
fn refused(refusal: &Refusal) -> Response {
    let status = if refusal.kind == RefusalKind::GateFailed {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::FORBIDDEN
    };
    (status, Json(with(json!({"allowed": false, "message": refusal.to_string()}), json!(refusal))))
        .into_response()
}

fn with(mut first: Value, more: Value) -> Value {
    if let (Value::Object(first), Value::Object(more)) = (&mut first, more) {
        first.extend(more);
    }
    first
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ending {
    #[serde(default)]
    result: Value,
    error: Option<String>,
}

pub(super) async fn outcome(
    state: Shared,
    bearer: Bearer,
    Path(call): Path<String>,
    body: Body,
) -> Result<Response, Problem> {
    bearer.require(&[Scope::Agent])?;
    let call = state.runtime.call_with_reference(&bearer.token.name, &call)?.unwrap_or(call);
    if *state.runtime.agent_of(&call)? != bearer.token.name {
        return Err(Unreported::NotFound.into());
    }
    let Ending { result, error } = parse(&body)?;
    let screened = state.runtime.report(&call, error.map_or(Ok(result), Err)).await?;
    Ok(match screened.output {
        Ok(result) => {
            Json(json!({"ok": true, "result": result, "warnings": screened.warnings})).into_response()
        }
        Err(CallError::Failed(error)) => {
            Json(json!({"ok": true, "error": error, "warnings": screened.warnings})).into_response()
        }
        Err(CallError::Refused(refusal) | CallError::Withheld(refusal)) => refused(&refusal),
    })
}
