//! The one way from a worker's agent to the gate: a small server on loopback, with the lease and the workspace fixed in it.
//!
//! It serves the same routes for calls as `docket serve` does, so the agent needs neither docket's home nor a server's token.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::attempt::Attempt;
use super::report::AttemptEnd;
use crate::api::problem::{Body, Problem, bad_request, parse};
use crate::api::{Failed, Identity, agent_routes};
use crate::base::ids::TaskId;
use crate::board::{Code, History, NewTask, Reply, Verb};
use crate::checkpoint::{Acted, Caller, Timing};

const NOT_FOR_AGENTS: &str = "an agent under `docket work` may not do that";
/// The agent's hook waits for this. It is short, since the worker has taken the first snapshot already.
const LONGEST_SNAPSHOT: std::time::Duration = std::time::Duration::from_secs(30);

/// Closes when it is dropped, and withdraws the calls that are in it.
pub(super) struct AgentEndpoint(Arc<EndpointState>);

struct EndpointState {
    attempt: Attempt,
    is_reached: AtomicBool,
    closed: watch::Sender<bool>,
    stated_end: Mutex<Option<AttemptEnd>>,
}

type Shared = State<Arc<EndpointState>>;

impl AgentEndpoint {
    pub(super) fn address(port: u16) -> String {
        format!("http://127.0.0.1:{port}")
    }

    pub(super) fn open(attempt: &Attempt, listener: std::net::TcpListener) -> std::io::Result<Self> {
        let state = Arc::new(EndpointState {
            attempt: attempt.clone(),
            is_reached: AtomicBool::new(false),
            closed: watch::Sender::new(false),
            stated_end: Mutex::default(),
        });
        let routes = agent_routes(&attempt.worker.checkpoint)
            .route(
                "/session",
                get(async |state: Shared| Json(json!({"name": state.attempt.worker.actor.name()}))),
            )
            .route("/board/{verb}", post(act))
            .route("/tasks/{id}", get(task))
            .fallback(async || bad_request(NOT_FOR_AGENTS))
            .layer(Extension(Identity::Fixed(Box::new(caller_of(attempt)))))
            .layer(middleware::from_fn_with_state(state.clone(), check_lease))
            .with_state(state.clone());
        listener.set_nonblocking(true)?;
        let (listener, closing) = (tokio::net::TcpListener::from_std(listener)?, state.clone());
        tokio::spawn(
            axum::serve(listener, routes)
                .with_graceful_shutdown(async move { closing.until_closed().await })
                .into_future(),
        );
        Ok(Self(state))
    }

    pub(super) fn has_been_reached(&self) -> bool {
        self.0.is_reached.load(Ordering::Relaxed)
    }

    /// How the agent has said that its attempt should end.
    pub(super) fn stated_end(&self) -> Option<AttemptEnd> {
        self.0.stated_end.lock().clone()
    }
}

impl Drop for AgentEndpoint {
    fn drop(&mut self) {
        self.0.closed.send_replace(true);
    }
}

impl EndpointState {
    async fn until_closed(&self) {
        let _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }
}

/// For a failure of the board, which may be on a server.
fn problem(failed: Failed) -> Problem {
    match failed {
        Failed::Trouble(why) => Problem(StatusCode::SERVICE_UNAVAILABLE, why),
        refused => bad_request(refused),
    }
}

async fn check_lease(state: Shared, request: Request, next: Next) -> Result<Response, Problem> {
    // Comparing digests takes the same time however much of the lease is right.
    let given = request.headers().get("authorization").map(|value| Sha256::digest(value.as_bytes()));
    if given != Some(Sha256::digest(format!("Bearer {}", state.attempt.lease))) {
        return Err(Problem(
            StatusCode::UNAUTHORIZED,
            "send this run's DOCKET_LEASE as the bearer token".into(),
        ));
    }
    state.is_reached.store(true, Ordering::Relaxed);
    tokio::select! {
        biased;
        () = state.until_closed() => Err(Problem(StatusCode::SERVICE_UNAVAILABLE, "this run has ended".into())),
        response = next.run(request) => Ok(response),
    }
}

/// A verb passes the checkpoint. One that ends the attempt is then only noted. The worker carries it out once the agent has exited, and the check has passed.
async fn act(state: Shared, Path(name): Path<String>, body: Body) -> Result<Json<Reply>, Problem> {
    let Attempt { worker, task, lease, redactor, .. } = &state.attempt;
    let stage = state.attempt.stage();
    let mut fields: serde_json::Map<String, Value> = parse(&body)?;
    for text in fields.values_mut().filter(|value| value.is_string()) {
        *text = Value::clone(&redactor.value(text));
    }
    let no = |code, why: &str| Ok(Json(Reply::no(code, why)));
    if name != "add"
        && fields.insert("task".into(), json!(task.id)).is_some_and(|named| named != json!(task.id))
    {
        return no(Code::NotEligible, "an agent under `docket work` acts only on its own task");
    }
    if ["add", "heartbeat", "progress", "advance", "reject", "release", "block", "spend"].contains(&&*name) {
        fields.insert("lease".into(), json!(lease));
    }
    let (backend, actor, caller) = (&worker.backend, &worker.actor, caller_of(&state.attempt));
    let verb = match Verb::parse(&name, fields.into()).and_then(Verb::tidied).map_err(bad_request)? {
        Verb::Add(new) => Verb::Add(NewTask { checkout: None, ..new }),
        verb @ Verb::Heartbeat { .. } => return Ok(Json(backend.act(actor, verb).await.map_err(problem)?)),
        Verb::Spend { task, lease, usage } => {
            return Ok(Json(
                backend.act(actor, Verb::OwnSpend { task, lease, usage }).await.map_err(problem)?,
            ));
        }
        Verb::Advance { to: Some(to), .. } if !stage.next.contains(&to) => {
            return no(
                Code::IllegalTransition,
                &format!("from here, a task may go to: {}", stage.next.join(", ")),
            );
        }
        Verb::Reject { .. } if stage.reject.is_none() => {
            return no(Code::IllegalTransition, "this stage has nowhere to send a task back to");
        }
        verb @ Verb::Progress { execution: None, .. } => verb,
        verb if end_of(&verb).is_some() => verb,
        _ => return no(Code::NotEligible, NOT_FOR_AGENTS),
    };
    let timing = if end_of(&verb).is_some() { Timing::Later } else { Timing::Now };
    let Acted { reply, allowed } = backend.act_for_agent(&caller, verb, timing).await.map_err(problem)?;
    let end = match allowed {
        Some(verb) => end_of(&verb),
        // Otherwise the task would advance all the same, as soon as the agent exits.
        None if name == "advance" => reply.reason.clone().map(AttemptEnd::Fail),
        None => None,
    };
    if end.is_some() {
        *state.stated_end.lock() = end;
    }
    Ok(Json(reply))
}

/// The worker chooses the commit, and whether anyone is at fault.
fn end_of(verb: &Verb) -> Option<AttemptEnd> {
    Some(match verb.clone() {
        Verb::Advance { to, note, .. } => AttemptEnd::Advance { to, commit: None, note },
        Verb::Reject { reason, .. } => AttemptEnd::Reject { reason, no_fault: false },
        Verb::Release { reason, .. } => {
            AttemptEnd::Fail(reason.unwrap_or_else(|| "the agent gave up".into()))
        }
        Verb::Block { reason, .. } => AttemptEnd::Block(reason),
        _ => return None,
    })
}

fn caller_of(attempt: &Attempt) -> Caller {
    attempt
        .caller()
        .lease(&attempt.lease)
        // Where a server keeps the lease, this machine would not otherwise know the run's name.
        .run(format!("{}.{}", attempt.task.id, attempt.run.began_with))
        .prompt(attempt.task.title.as_str())
        .snapshot_time_limit(LONGEST_SNAPSHOT)
}

/// An agent gets no timeline, as from a server.
async fn task(state: Shared, Path(id): Path<TaskId>) -> Result<Json<History>, Problem> {
    let found = state.attempt.worker.backend.task(id).await.map_err(problem)?;
    let mut found = found.ok_or_else(|| Problem(StatusCode::NOT_FOUND, "there is no such task".into()))?;
    found.timeline.clear();
    Ok(Json(found))
}
