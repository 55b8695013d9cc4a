//! Talks to a `docket serve` in place of the store.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::bodies::{
    AnswerAction, AnswerBody, AnswerSpan, LastingAnswers, OpenSignals, PendingRequests, TaskPage,
};
use super::texts::{TextHook, TextRequest};
use super::wire::{BoardRequest, CallRequest, IDEMPOTENCY_HEADER, LEASE_HEADER, ScreenedOutcome};
use crate::approval::{Answer, Answered, LastingAnswer, Lasts, Rejected, Request};
use crate::base::error::Error;
use crate::base::home::Home;
use crate::base::ids::CallId;
use crate::board::{Fleet, History, Listing, Reply, Signal, Task, TaskId, Verb};
use crate::checkpoint::{
    Acted, CallError, Caller, Clearance, DecisionServer, Outcome, Recorder, Refusal, RefusalKind, Screened,
    Subject, Timing, ToolResult, Unreported, describe_disk,
};
use crate::exec::tool::DescribedCall;
use crate::rules::policy::Action;
use crate::rules::redact::Redactor;

/// For all but a call that waits for a person.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Why a server, or any other [`Backend`](super::Backend), did not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Failed {
    /// The checkpoint refused.
    #[error(transparent)]
    Refused(Refusal),
    /// There is no such call, request or task.
    #[error("{0}")]
    NotFound(String),
    /// The answer is no: not permitted, not valid, or a conflict.
    #[error("{0}")]
    Rejected(String),
    /// It could not be reached, or could not work.
    #[error("{0}")]
    Trouble(String),
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        match error {
            Error::Policy(_) | Error::Tampered(_) => Self::Rejected(error.to_string()),
            _ => Self::Trouble(error.to_string()),
        }
    }
}

impl From<Rejected> for Failed {
    fn from(rejected: Rejected) -> Self {
        match rejected {
            Rejected::NotFound | Rejected::NoSuchAnswer => Self::NotFound(rejected.to_string()),
            _ => Self::Rejected(rejected.to_string()),
        }
    }
}

impl From<Unreported> for Failed {
    fn from(unreported: Unreported) -> Self {
        match unreported {
            Unreported::NotFound => Self::NotFound(unreported.to_string()),
            Unreported::Failed(error) => error.into(),
            _ => Self::Rejected(unreported.to_string()),
        }
    }
}

impl DecisionServer for Client {
    fn gate<'a>(
        &'a self,
        caller: &'a Caller,
        call: DescribedCall,
        reserve: bool,
    ) -> BoxFuture<'a, Result<Clearance, Refusal>> {
        let decided = self.decide(caller, CallRequest { reserve, ..CallRequest::of_call(caller, call) });
        let as_refusal = |failed| match failed {
            Failed::Refused(refusal) => refusal,
            other => Error::Store(other.to_string()).into(),
        };
        decided.map(move |decided| decided.map_err(as_refusal)).boxed()
    }

    fn report<'a>(
        &'a self,
        caller: Option<&'a Caller>,
        call: &'a str,
        outcome: Outcome,
    ) -> BoxFuture<'a, Result<ToolResult, Unreported>> {
        let as_unreported = |failed| match failed {
            Failed::NotFound(_) => Unreported::NotFound,
            Failed::Rejected(why) => Unreported::Rejected(why),
            other => Error::Store(other.to_string()).into(),
        };
        self.report_outcome(caller, call, outcome)
            .map(move |reported| reported.map_err(as_unreported))
            .boxed()
    }
}

/// One server, and one token for it.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
    recorder: Recorder,
}

impl Client {
    /// `url` is the server's address, such as `http://127.0.0.1:7331`.
    pub fn new(url: &str, token: &str) -> crate::base::error::Result<Self> {
        let base = crate::base::web::address(url).ok_or_else(|| {
            Error::Setup("write the server's address as a URL, such as http://127.0.0.1:7331".into())
        })?;
        let builder = crate::base::web::confine(reqwest::Client::builder(), &base)
            .connect_timeout(Duration::from_secs(10));
        Ok(Self {
            http: builder.build().map_err(|error| Error::Setup(error.to_string()))?,
            base,
            token: token.trim().into(),
            recorder: Recorder::default(),
        })
    }

    /// Makes [`Self::gate`] take snapshots on this machine, in this home. The server is told what each call changed.
    pub fn keeping_snapshots(self, home: &Home) -> crate::base::error::Result<Self> {
        Ok(Self { recorder: Recorder::new(Some(home), &home.config()?), ..self })
    }

    /// Like [`Checkpoint::gate`](crate::Checkpoint::gate). The token, not `caller`, names the agent and its role.
    /// The call's paths are looked up on this machine.
    pub async fn gate(&self, caller: &Caller, call: DescribedCall) -> Result<Clearance, Failed> {
        let (disk, resolved) = describe_disk(caller, &call).unwrap_or_default();
        let subject = Subject {
            caller,
            spec: &call.tool,
            resolved: resolved.as_ref(),
            call: &CallId::new()?,
            run_name: None,
            sandbox: None,
            is_reserved: false,
            runs_here: false,
            is_remote: true,
        };
        let snapshot = self.recorder.take(subject).await;
        let mut caller = match &snapshot.risks.needs_a_person {
            Some(why) => caller.clone().at_least(Action::RequireApproval, why),
            None => caller.clone(),
        };
        caller.options.note_for_approver.clone_from(&snapshot.risks.note_for_approver);
        let decided = self.decide(&caller, CallRequest { disk, ..CallRequest::of_call(&caller, call) }).await;
        match &decided {
            Ok(clearance) => snapshot.allowed(clearance).await.hand_over().await,
            Err(_) => snapshot.cancel().await,
        }
        decided
    }

    pub(super) async fn decide(&self, caller: &Caller, request: CallRequest) -> Result<Clearance, Failed> {
        self.send_call(&["calls"], caller, &request).await
    }

    pub(super) async fn send_call<T: DeserializeOwned>(
        &self,
        path: &[&str],
        caller: &Caller,
        call: &CallRequest,
    ) -> Result<T, Failed> {
        let mut request = self.request(Method::POST, path).json(call);
        if let Some(key) = &caller.options.idempotency_key {
            request = request.header(IDEMPOTENCY_HEADER, key);
        }
        self.send(request).await
    }

    /// Like [`Checkpoint::report`](crate::Checkpoint::report): gives back the screened result or error.
    pub async fn report(
        &self,
        call: &str,
        result: Result<Value, String>,
    ) -> Result<Result<Value, String>, Failed> {
        match self.report_outcome(None, call, result.into()).await?.output {
            Ok(result) => Ok(Ok(result)),
            Err(CallError::Failed(error)) => Ok(Err(error)),
            Err(CallError::Refused(refusal) | CallError::Withheld(refusal)) => Err(Failed::Refused(refusal)),
        }
    }

    pub(super) async fn report_outcome(
        &self,
        caller: Option<&Caller>,
        call: &str,
        mut outcome: Outcome,
    ) -> Result<ToolResult, Failed> {
        if let Some(changes) = self.recorder.finish(caller, call).await {
            outcome.changes = Some(changes.masked(&Redactor::default()));
        }
        let mut request = self.request(Method::POST, &["calls", call, "outcome"]).json(&outcome);
        if let Some(lease) = caller.and_then(|caller| caller.lease.as_deref()) {
            request = request.header(LEASE_HEADER, lease);
        }
        match self.send::<ScreenedOutcome>(request).await {
            Err(Failed::Refused(refusal)) => {
                Ok(ToolResult::of(refusal.call.clone(), Err(CallError::Withheld(refusal))))
            }
            screened => screened.map(Into::into),
        }
    }

    /// Like [`TextHook::screen`]. The token, not `caller`, names the agent and its role.
    pub async fn screen(&self, caller: &Caller, hook: TextHook, text: &str) -> Result<Screened, Failed> {
        // An unfit context is not sent, and the text must not be judged as if it had none.
        if let Some(fault) = caller.context.fault() {
            return Err(Failed::Refused(Refusal::new(
                RefusalKind::InvalidCall,
                Redactor::default().text(fault),
            )));
        }
        let CallRequest { run, context, mode, timeout, park_after, workspace, lease, .. } =
            CallRequest::terms_of(caller);
        let text = text.to_owned();
        let body = TextRequest { hook, text, run, context, mode, timeout, park_after, workspace, lease };
        self.send(self.request(Method::POST, &["texts"]).json(&body)).await
    }

    /// The pending requests.
    pub async fn pending(&self) -> Result<Vec<Request>, Failed> {
        Ok(self.get::<PendingRequests>(&["approvals"]).await?.pending)
    }

    /// One request, in any state.
    pub async fn request_named(&self, token: &str) -> Result<Request, Failed> {
        self.get(&["approvals", token]).await
    }

    /// Answers as the token's holder, whoever `answer` names.
    pub async fn answer(&self, token: &str, answer: &Answer) -> Result<Answered, Failed> {
        let (lasts, offer) = match answer.lasting.clone() {
            None => (None, None),
            Some((Lasts::Run, offer)) => (Some(AnswerSpan::Run), Some(offer)),
            Some((Lasts::Project, offer)) => (Some(AnswerSpan::Project), Some(offer)),
            Some((Lasts::Always, _)) => {
                let why = "a token cannot change the server's policies; answer for the project, or save the rule on the server itself";
                return Err(Failed::Rejected(why.into()));
            }
        };
        let body = AnswerBody {
            lasts,
            offer,
            action: if answer.grant { AnswerAction::Grant } else { AnswerAction::Deny },
            reason: answer.reason.clone(),
            changes: Some(answer.changes.clone()),
            unknown_fields: Default::default(),
        };
        self.send(self.request(Method::POST, &["approvals", token]).timeout(TIMEOUT).json(&body)).await
    }

    /// The answers for runs and projects that are in force.
    pub async fn lasting_answers(&self) -> Result<Vec<LastingAnswer>, Failed> {
        Ok(self.get::<LastingAnswers>(&["answers"]).await?.answers)
    }

    /// Takes one of them back.
    pub async fn revoke_answer(&self, id: &str) -> Result<LastingAnswer, Failed> {
        self.send(self.request(Method::DELETE, &["answers", id]).timeout(TIMEOUT)).await
    }

    /// The name of the token's holder.
    pub async fn name(&self) -> Result<String, Failed> {
        let mut reply: Value = self.get(&["session"]).await?;
        read(reply["name"].take())
    }

    /// Like [`Board::act`](crate::board::Board::act). The token names the actor.
    pub async fn act(&self, verb: &Verb) -> Result<Reply, Failed> {
        self.act_within(verb, (!matches!(verb, Verb::Add(_))).then_some(TIMEOUT)).await
    }

    /// A verb that may wait for a person has no time limit.
    pub(super) async fn act_within(&self, verb: &Verb, limit: Option<Duration>) -> Result<Reply, Failed> {
        let (name, fields) = verb.parts();
        let request = self.request(Method::POST, &["board", &name]).json(&fields);
        self.send(limit.into_iter().fold(request, reqwest::RequestBuilder::timeout)).await
    }

    pub(super) async fn act_for_agent(
        &self,
        caller: &Caller,
        verb: Verb,
        timing: Timing,
    ) -> Result<Acted, Failed> {
        let body = BoardRequest { verb, timing, terms: CallRequest::terms_of(caller) };
        self.send(self.request(Method::POST, &["calls", "board"]).json(&body)).await
    }

    /// One page of tasks.
    pub async fn tasks(&self, listing: &Listing) -> Result<Vec<Task>, Failed> {
        let request = self.request(Method::GET, &["tasks"]).timeout(TIMEOUT).query(listing);
        Ok(self.send::<TaskPage>(request).await?.tasks)
    }

    /// One task. An agent's token gets no timeline.
    pub async fn task(&self, id: TaskId) -> Result<History, Failed> {
        self.get(&["tasks", &id.to_string()]).await
    }

    /// The whole swarm.
    pub async fn fleet(&self) -> Result<Fleet, Failed> {
        self.get(&["fleet"]).await
    }

    /// What has happened on the board since this time.
    pub async fn digest(&self, since: jiff::Timestamp) -> Result<crate::board::Digest, Failed> {
        self.send(self.request(Method::GET, &["digest"]).timeout(TIMEOUT).query(&[("since", since)])).await
    }

    /// One signal, open or closed.
    pub async fn signal(&self, id: &str) -> Result<Signal, Failed> {
        self.get(&["signals", id]).await
    }

    /// The open signals.
    pub async fn signals(&self) -> Result<Vec<Signal>, Failed> {
        Ok(self.get::<OpenSignals>(&["signals"]).await?.signals)
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failed> {
        self.send(self.request(Method::GET, path).timeout(TIMEOUT)).await
    }

    fn request(&self, method: Method, path: &[&str]) -> reqwest::RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        self.http.request(method, url).bearer_auth(&self.token)
    }

    async fn send<T: DeserializeOwned>(&self, request: reqwest::RequestBuilder) -> Result<T, Failed> {
        let unreachable = |error: reqwest::Error| {
            let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
                .last()
                .map(ToString::to_string);
            Failed::Trouble(format!(
                "no answer from {} ({}); is `docket serve` running there?",
                self.base.origin().ascii_serialization(),
                cause.unwrap_or_default()
            ))
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body: Value = response.json().await.map_err(unreachable)?;
        let message =
            || body["error"].as_str().map_or_else(|| format!("the server answered {status}"), str::to_owned);
        match status {
            _ if body["allowed"] == false => Err(Failed::Refused(read(body)?)),
            _ if status == StatusCode::OK || body["code"].is_string() => read(body),
            StatusCode::NOT_FOUND => Err(Failed::NotFound(message())),
            StatusCode::BAD_REQUEST
            | StatusCode::FORBIDDEN
            | StatusCode::CONFLICT
            | StatusCode::PAYLOAD_TOO_LARGE => Err(Failed::Rejected(message())),
            _ => Err(Failed::Trouble(message())),
        }
    }
}

fn read<T: DeserializeOwned>(body: Value) -> Result<T, Failed> {
    serde_json::from_value(body).map_err(|error| {
        Failed::Trouble(format!("the answer is not docket's ({error}); check the server's address"))
    })
}
