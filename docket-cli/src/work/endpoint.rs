//! The one way from a worker's agent to the gate: a small server on loopback, with the lease and the workspace fixed in it.
//!
//! It serves the same routes for calls as `docket serve` does, so the agent needs neither docket's home nor a server's token.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json};
use docket_runtime::Redactor;
use docket_runtime::api::{Backend, Identity, agent_routes};
use docket_runtime::board::{Actor, Code, Reply, Stage, TaskId, Verb};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::attempt::Attempt;
use super::ending::Ending;
use crate::failure::{Exit, Failure};

/// Closes when it is dropped, and withdraws the calls that are in it.
pub(super) struct AgentEndpoint(Arc<Inside>);

struct Inside {
    backend: Backend,
    actor: Actor,
    task: TaskId,
    stage: Stage,
    lease: String,
    redactor: Redactor,
    is_reached: AtomicBool,
    closed: watch::Sender<bool>,
    ending: Mutex<Option<Ending>>,
}

type Shared = State<Arc<Inside>>;

impl AgentEndpoint {
    pub(super) fn address(port: u16) -> String {
        format!("http://127.0.0.1:{port}")
    }

    pub(super) fn open(attempt: &Attempt, listener: Option<std::net::TcpListener>) -> std::io::Result<Self> {
        let (worker, listener) =
            (attempt.worker, listener.ok_or_else(|| std::io::Error::other("it has no socket"))?);
        let inside = Arc::new(Inside {
            backend: worker.backend.clone(),
            actor: worker.actor.clone(),
            task: attempt.task.id,
            stage: attempt.stage().clone(),
            lease: attempt.lease.clone(),
            redactor: attempt.redactor.clone(),
            is_reached: AtomicBool::new(false),
            closed: watch::Sender::new(false),
            ending: Mutex::default(),
        });
        let routes = agent_routes(&worker.runtime)
            .route("/session", get(async |inside: Shared| Json(json!({"name": inside.actor.name()}))))
            .route("/board/{verb}", post(act))
            .route("/tasks/{id}", get(task))
            .fallback(async || Failure::no("an agent under `docket work` may not do that"))
            .layer(Extension(Identity::Fixed(Box::new(attempt.caller().lease(&attempt.lease)))))
            .layer(middleware::from_fn_with_state(inside.clone(), guard))
            .with_state(inside.clone());
        listener.set_nonblocking(true)?;
        let (listener, closing) = (tokio::net::TcpListener::from_std(listener)?, inside.clone());
        tokio::spawn(
            axum::serve(listener, routes)
                .with_graceful_shutdown(async move { closing.until_closed().await })
                .into_future(),
        );
        Ok(Self(inside))
    }

    pub(super) fn has_been_reached(&self) -> bool {
        self.0.is_reached.load(Ordering::Relaxed)
    }

    /// How the agent has said that its run should end.
    pub(super) fn stated_ending(&self) -> Option<Ending> {
        self.0.ending.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for AgentEndpoint {
    fn drop(&mut self) {
        self.0.closed.send_replace(true);
    }
}

impl Inside {
    async fn until_closed(&self) {
        let _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status =
            if self.exit == Exit::No { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, Json(json!({"ok": false, "error": self.message}))).into_response()
    }
}

fn parse<T: serde::de::DeserializeOwned>(body: &str) -> Result<T, Failure> {
    serde_json::from_str(body).map_err(|error| Failure::no(format_args!("the body does not fit: {error}")))
}

async fn guard(inside: Shared, request: Request, next: Next) -> Response {
    let given = request.headers().get("authorization").map(|value| Sha256::digest(value.as_bytes()));
    if given != Some(Sha256::digest(format!("Bearer {}", inside.lease))) {
        return (
            StatusCode::UNAUTHORIZED,
            Json(json!({"error": "send this run's DOCKET_LEASE as the bearer token"})),
        )
            .into_response();
    }
    inside.is_reached.store(true, Ordering::Relaxed);
    tokio::select! {
        biased;
        () = inside.until_closed() => Failure::trouble("this run has ended").into_response(),
        response = next.run(request) => response,
    }
}

/// A verb that ends the run is only noted. The worker carries it out once the agent has exited, and the check has passed.
async fn act(inside: Shared, Path(name): Path<String>, body: String) -> Result<Json<Reply>, Failure> {
    let mut fields: serde_json::Map<String, Value> = parse(&body)?;
    for text in fields.values_mut().filter(|value| value.is_string()) {
        *text = Value::clone(&inside.redactor.value(text));
    }
    let no = |code, why: &str| Ok(Json(Reply::no(code, why)));
    if name != "add"
        && fields.insert("task".into(), json!(inside.task)).is_some_and(|named| named != json!(inside.task))
    {
        return no(Code::NotEligible, "an agent under `docket work` acts only on its own task");
    }
    fields.extend(
        ["heartbeat", "progress", "advance", "reject", "release", "block", "spend"]
            .contains(&&*name)
            .then(|| ("lease".into(), json!(inside.lease))),
    );
    let ending = match Verb::parse(&name, fields.into()).and_then(Verb::tidied).map_err(Failure::no)? {
        verb @ (Verb::Add(_)
        | Verb::Heartbeat { .. }
        | Verb::Progress { execution: None, .. }
        | Verb::Spend { .. }) => {
            return Ok(Json(inside.backend.act(&inside.actor, verb).await?));
        }
        Verb::Advance { to: Some(to), .. } if !inside.stage.next.contains(&to) => {
            return no(
                Code::IllegalTransition,
                &format!("from here, a task may go to: {}", inside.stage.next.join(", ")),
            );
        }
        Verb::Reject { .. } if inside.stage.reject.is_none() => {
            return no(Code::IllegalTransition, "this stage has nowhere to send a task back to");
        }
        Verb::Advance { to, note, .. } => Ending::Advance { to, commit: None, note },
        Verb::Reject { reason, .. } => Ending::Reject { reason, no_fault: false },
        Verb::Release { reason, .. } => Ending::Fail(reason.unwrap_or_else(|| "the agent gave up".into())),
        Verb::Block { reason, .. } => Ending::Block(reason),
        _ => return no(Code::NotEligible, "an agent under `docket work` may not do that"),
    };
    let held = inside
        .backend
        .act(&inside.actor, Verb::Check { task: inside.task, lease: inside.lease.clone() })
        .await?;
    *inside.ending.lock().unwrap_or_else(PoisonError::into_inner) = Some(ending);
    Ok(Json(held))
}

async fn task(inside: Shared, Path(id): Path<TaskId>) -> Result<Response, Failure> {
    let Some(mut found) = inside.backend.task(id).await? else {
        return Ok((StatusCode::NOT_FOUND, Json(json!({"ok": false, "error": "there is no such task"})))
            .into_response());
    };
    found.timeline.clear();
    Ok(Json(found).into_response())
}
