//! The one way from an agent to the gate: a small server on loopback, with the lease and the workspace fixed in it.
//!
//! It speaks a part of `docket serve`'s API, so the agent needs neither docket's home nor a server's token.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use docket_runtime::board::{Actor, Code, Reply, Stage, TaskId, Verb};
use docket_runtime::channel::read_call;
use docket_runtime::policy::Action;
use docket_runtime::{
    Answer, ApprovalMode, CallError, Caller, Clearance, Home, Redactor, Refusal, Runtime, Sample, ToolSpec,
    builtin,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::attempt::Attempt;
use super::ending::Ending;
use crate::desk::Desk;
use crate::failure::{Exit, Failure};
use crate::gate::Answer as Verdict;
use crate::toolbox::{Ended, Job};

/// Closes when it is dropped, and withdraws the calls that are in it.
pub(super) struct Door(Arc<Inside>);

struct Inside {
    desk: Arc<Desk>,
    /// Only with a server: runs the tools that it has cleared.
    tools: Option<Runtime>,
    unleased: Caller,
    actor: Actor,
    task: TaskId,
    stage: Stage,
    lease: String,
    redactor: Redactor,
    is_reached: AtomicBool,
    closed: watch::Sender<bool>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// The calls that were cleared here, by their ids and by the agent's references.
    calls: HashMap<String, String>,
    /// With a server: what each permit was given for.
    reserved: HashMap<String, (Value, Clearance)>,
    ending: Option<Ending>,
}

type Shared = State<Arc<Inside>>;

/// The server decides. This machine's own rules can only add to that, and its requests stand for the server's.
pub(super) fn for_a_server(home: &Home) -> docket_runtime::Result<Runtime> {
    let mut config = home.config()?;
    (config.defaults.read, config.defaults.write) = (Action::Allow, Action::Allow);
    Runtime::in_memory()
        .home(home.clone())
        .config(config)
        .tools(builtin::tools())
        .approver(|_| Some(Answer::grant("server")))
        .build()
}

impl Door {
    pub(super) fn address(port: u16) -> String {
        format!("http://127.0.0.1:{port}")
    }

    pub(super) fn open(attempt: &Attempt, listener: Option<std::net::TcpListener>) -> std::io::Result<Self> {
        let (worker, listener) =
            (attempt.worker, listener.ok_or_else(|| std::io::Error::other("it has no socket"))?);
        let is_remote = matches!(*worker.desk, Desk::Remote(_));
        let inside = Arc::new(Inside {
            desk: worker.desk.clone(),
            tools: is_remote
                .then(|| for_a_server(&worker.home))
                .transpose()
                .map_err(std::io::Error::other)?,
            unleased: attempt.caller(),
            actor: worker.actor.clone(),
            task: attempt.task.id,
            stage: attempt.stage().clone(),
            lease: attempt.lease.clone(),
            redactor: attempt.redactor.clone(),
            is_reached: AtomicBool::new(false),
            closed: watch::Sender::new(false),
            notes: Mutex::default(),
        });
        let routes = Router::new()
            .route("/session", get(async |inside: Shared| Json(json!({"name": inside.actor.name()}))))
            .route("/calls", post(gate))
            .route("/calls/{call}/outcome", post(outcome))
            .route("/tools/reserve", post(reserve))
            .route("/tools/run", post(run))
            .route("/board/{verb}", post(act))
            .route("/tasks/{id}", get(task))
            .fallback(async || Failure::no("an agent under `docket work` may not do that"))
            .layer(DefaultBodyLimit::max(
                worker.runtime.config().limits.argument_bytes.saturating_add(1 << 20),
            ))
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
        self.0.notes().ending.clone()
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.0.closed.send_replace(true);
    }
}

impl Inside {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn caller(&self) -> Caller {
        self.unleased.clone().lease(&self.lease)
    }

    async fn until_closed(&self) {
        let _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }

    async fn ask_server(&self, job: &Job) -> Result<Result<Clearance, Refusal>, Failure> {
        self.desk
            .gate(
                &job.caller(&self.caller()),
                Sample::new(ToolSpec::named(&job.tool, false), job.arguments.clone()),
            )
            .await
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status =
            if self.exit == Exit::No { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, Json(json!({"ok": false, "error": self.message}))).into_response()
    }
}

fn verdict(gated: Result<Clearance, Refusal>) -> Response {
    match gated {
        Ok(clearance) => Json(Verdict::yes(&clearance)).into_response(),
        Err(refusal) => (StatusCode::FORBIDDEN, Json(Verdict::no(&refusal))).into_response(),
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

async fn gate(inside: Shared, headers: HeaderMap, body: String) -> Result<Response, Failure> {
    let key = headers.get("idempotency-key").map(|key| key.as_bytes());
    let (caller, call) = read_call(&body, key, |_| inside.caller()).map_err(Failure::no)?;
    let gated = inside.desk.gate(&caller, call).await?;
    if let Ok(Clearance { call, .. }) = &gated {
        let reference = parse::<Value>(&body)?["reference"].as_str().map(str::to_owned);
        inside
            .notes()
            .calls
            .extend(reference.into_iter().chain([call.clone()]).map(|name| (name, call.clone())));
    }
    Ok(verdict(gated))
}

async fn outcome(inside: Shared, Path(name): Path<String>, body: String) -> Result<Response, Failure> {
    let Some(call) = inside.notes().calls.get(&name).cloned() else {
        return Ok(
            (StatusCode::NOT_FOUND, Json(json!({"error": crate::desk::NOT_OF_THIS_RUN}))).into_response()
        );
    };
    let ending: Value = parse(&body)?;
    let result =
        ending["error"].as_str().map_or_else(|| Ok(ending["result"].clone()), |error| Err(error.to_owned()));
    Ok(match inside.desk.report(&call, result).await? {
        Ok(Ok(result)) => Json(json!({"ok": true, "result": result})).into_response(),
        Ok(Err(error)) => Json(json!({"ok": true, "error": error})).into_response(),
        Err(refusal) => verdict(Err(refusal)),
    })
}

fn terms(job: &Job) -> Value {
    json!([job.tool, job.arguments, job.folder])
}

async fn reserve(inside: Shared, body: String) -> Result<Response, Failure> {
    let job: Job = parse(&body)?;
    if inside.tools.is_none() {
        return Ok(verdict(inside.desk.reserve(&inside.caller(), job).await?));
    }
    Ok(verdict(inside.ask_server(&job).await?.map(|mut clearance| {
        clearance.permit = Some(clearance.call.clone());
        inside.notes().reserved.insert(clearance.call.clone(), (terms(&job), clearance.clone()));
        clearance
    })))
}

async fn run(inside: Shared, body: String) -> Result<Json<Ended>, Failure> {
    let mut job: Job = parse(&body)?;
    let Some(tools) = &inside.tools else { return inside.desk.run(&inside.caller(), job).await.map(Json) };
    let reserved = job
        .permit
        .take()
        .and_then(|permit| inside.notes().reserved.remove(&permit))
        .filter(|(was, _)| *was == terms(&job));
    let gated = match reserved {
        Some((_, clearance)) => Ok(clearance),
        None => inside.ask_server(&job).await?,
    };
    let clearance = match gated {
        Ok(clearance) => clearance,
        Err(refusal) => return Ok(Json(Ended::refused(refusal))),
    };
    let mode = if clearance.token.is_some() { ApprovalMode::Wait } else { ApprovalMode::Refuse };
    let ended =
        Job { approval: Default::default(), ..job }.run(tools, &inside.unleased.clone().approval(mode)).await;
    let screened =
        inside.desk.report(&clearance.call, ended.result.clone().ok_or(ended.text.clone())).await?;
    Ok(Json(match screened {
        Ok(Ok(result)) => Ended {
            text: result.as_str().map_or_else(|| result.to_string(), str::to_owned),
            result: Some(result),
            ..ended
        },
        Ok(Err(text)) => Ended { text, ..ended },
        Err(refusal) if ended.refusal.is_some() => Ended::refused(refusal),
        Err(refusal) => {
            Ended { text: CallError::Withheld(refusal.clone()).to_string(), ..Ended::refused(refusal) }
        }
    }))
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
            return inside.desk.act(&inside.actor, verb).await.map(Json);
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
        .desk
        .act(&inside.actor, Verb::Check { task: inside.task, lease: inside.lease.clone() })
        .await?;
    inside.notes().ending = Some(ending);
    Ok(Json(held))
}

async fn task(inside: Shared, Path(id): Path<TaskId>) -> Result<Json<Value>, Failure> {
    let mut found = inside.desk.task(id).await?.ok_or_else(|| Failure::no("there is no such task"))?;
    found.timeline.clear();
    Ok(Json(json!(found)))
}
