//! Talks to a `docket serve` in place of the store.

use std::time::Duration;

use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::board::{Fleet, History, Listing, Reply, Signal, Task, TaskId, Verb};
use crate::{
    Answer, Answered, ApprovalMode, Caller, Clearance, Error, Refusal, Request, Sample, format_duration,
};

/// For all but a call that waits for a person.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Why the server did not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Failed {
    /// The checkpoint refused.
    #[error(transparent)]
    Refused(Refusal),
    /// The server's answer is no: not found, not permitted, or a conflict.
    #[error("{0}")]
    Rejected(String),
    /// It could not be reached, or could not work.
    #[error("{0}")]
    Trouble(String),
}

/// One server, and one token for it.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
}

impl Client {
    /// `url` is the server's address, such as `http://127.0.0.1:7331`.
    pub fn new(url: &str, token: &str) -> crate::Result<Self> {
        let base = crate::web::address(url).ok_or_else(|| {
            Error::Setup("write the server's address as a URL, such as http://127.0.0.1:7331".into())
        })?;
        let builder =
            crate::web::confine(reqwest::Client::builder(), &base).connect_timeout(Duration::from_secs(10));
        Ok(Self {
            http: builder.build().map_err(|error| Error::Setup(error.to_string()))?,
            base,
            token: token.trim().into(),
        })
    }

    /// Like [`Runtime::gate`](crate::Runtime::gate). The token, not `caller`, names the agent and its role.
    /// With [`ApprovalMode::WaitThenPark`], the request ends with the wait.
    pub async fn gate(&self, caller: &Caller, call: Sample) -> Result<Clearance, Failed> {
        let (mode, timeout) = match caller.mode {
            ApprovalMode::Wait => ("wait", caller.timeout),
            ApprovalMode::WaitThenPark(patience) => ("wait", Some(patience)),
            ApprovalMode::Park => ("park", caller.timeout),
            ApprovalMode::Refuse => ("refuse", None),
        };
        let body = json!({
            "tool": {"name": call.tool.name(), "parameters": call.tool.written_schema()}, "arguments": call.arguments.into_value(),
            "read_only": call.tool.effect == crate::Effect::Reads, "mode": mode, "timeout": timeout.map(format_duration),
            "workspace": caller.workspace.to_string_lossy(), "folder": caller.folder.as_ref().map(|folder| folder.to_string_lossy()),
            "accept_changes": caller.accepts_changes, "reference": caller.reference, "run": caller.run, "lease": caller.lease,
        });
        let request = self.request(Method::POST, &["calls"]).json(&body);
        self.send(
            caller
                .idempotency_key
                .iter()
                .fold(request, |request, key| request.header("idempotency-key", key)),
        )
        .await
    }

    /// Like [`Runtime::report`](crate::Runtime::report): gives back the screened result or error.
    pub async fn report(
        &self,
        call: &str,
        result: Result<Value, String>,
    ) -> Result<Result<Value, String>, Failed> {
        let body = result.map_or_else(|error| json!({"error": error}), |result| json!({"result": result}));
        let mut reply: Value =
            self.send(self.request(Method::POST, &["calls", call, "outcome"]).json(&body)).await?;
        Ok(reply["error"].as_str().map(str::to_owned).map_or_else(|| Ok(reply["result"].take()), Err))
    }

    /// The pending requests.
    pub async fn pending(&self) -> Result<Vec<Request>, Failed> {
        let mut reply: Value = self.get(&["approvals"]).await?;
        read(reply["pending"].take())
    }

    /// One request, in any state.
    pub async fn request_named(&self, token: &str) -> Result<Request, Failed> {
        self.get(&["approvals", token]).await
    }

    /// Answers as the token's holder, whoever `answer` names.
    pub async fn answer(&self, token: &str, answer: &Answer) -> Result<Answered, Failed> {
        self.send(self.request(Method::POST, &["approvals", token]).timeout(TIMEOUT).json(&answer.to_json()))
            .await
    }

    /// The name of the token's holder.
    pub async fn name(&self) -> Result<String, Failed> {
        let mut reply: Value = self.get(&["session"]).await?;
        read(reply["name"].take())
    }

    /// Like [`Board::act`](crate::board::Board::act). The token names the actor.
    pub async fn act(&self, verb: &Verb) -> Result<Reply, Failed> {
        let written = json!(verb);
        let (name, fields) = written
            .as_object()
            .and_then(|verb| verb.iter().next())
            .ok_or_else(|| Failed::Trouble("no verb".into()))?;
        self.send(self.request(Method::POST, &["board", name]).timeout(TIMEOUT).json(fields)).await
    }

    /// One page of tasks.
    pub async fn tasks(&self, listing: &Listing) -> Result<Vec<Task>, Failed> {
        let mut reply: Value =
            self.send(self.request(Method::GET, &["tasks"]).timeout(TIMEOUT).query(listing)).await?;
        read(reply["tasks"].take())
    }

    /// One task. An agent's token gets no timeline.
    pub async fn task(&self, id: TaskId) -> Result<History, Failed> {
        self.get(&["tasks", &id.to_string()]).await
    }

    /// The whole swarm.
    pub async fn fleet(&self) -> Result<Fleet, Failed> {
        self.get(&["fleet"]).await
    }

    /// The open signals.
    pub async fn signals(&self) -> Result<Vec<Signal>, Failed> {
        let mut reply: Value = self.get(&["signals"]).await?;
        read(reply["signals"].take())
    }

    /// Posts to any other route, and waits for as long as that takes.
    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl serde::Serialize,
    ) -> Result<T, Failed> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failed> {
        self.send(self.request(Method::GET, path).timeout(TIMEOUT)).await
    }

    fn request(&self, method: Method, path: &[&str]) -> reqwest::RequestBuilder {
        let mut url = self.base.clone();
        let _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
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
            StatusCode::BAD_REQUEST
            | StatusCode::FORBIDDEN
            | StatusCode::NOT_FOUND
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
