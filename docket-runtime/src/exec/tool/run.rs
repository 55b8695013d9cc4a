//! Runs a tool under its time limit, and turns a panic into an outcome.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Once;
use std::task::Poll;
use std::time::Duration;

use serde_json::Value;

use super::{Tool, ToolError};
use crate::base::clock::format_duration;

/// How a tool's run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The tool returned a result.
    Ok,
    /// It returned an error.
    Error,
    /// It panicked.
    Panic,
    /// It outlasted its time limit.
    Timeout,
    /// Its caller gave up on it.
    Cancelled,
}

/// What is known about whether a tool did its work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    Unknown,
}

/// The error for a tool that cannot tell whether its work was done, as when a payment service does not
/// answer. Any other error says that it was not, and gives the call's share of a limit's `sum` back.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OutcomeUnknown(pub String);

/// Libraries and hosts share no type for an error after which the work may have been done, but they share these words.
fn leaves_the_outcome_open(error: &str) -> bool {
    const SIGNS: [&str; 17] = [
        "timeout",
        "timed out",
        "deadline",
        "interrupt",
        "abort",
        "request cancel",
        "request was cancel",
        "connection",
        "socket",
        "network error",
        "bad gateway",
        "internal server error",
        "status code 5",
        "status 5",
        "status: 5",
        "http 5",
        "unknown outcome",
    ];
    // Nothing was sent on a connection that was refused. Python's name for that has no space.
    let error = error.to_lowercase().replace("connection refused", "").replace("connectionrefused", "");
    SIGNS.iter().any(|sign| error.contains(sign))
}

/// A tool's error, with its causes.
pub(super) struct Failure {
    message: String,
    did_nothing: bool,
}

impl From<ToolError> for Failure {
    fn from(error: ToolError) -> Self {
        let first: &(dyn std::error::Error + 'static) = &*error;
        let mut failure = Self { message: error.to_string(), did_nothing: true };
        for cause in std::iter::successors(Some(first), |cause| cause.source()) {
            let is_cut_off = cause.downcast_ref::<std::io::Error>().is_some_and(|error| {
                use std::io::ErrorKind::*;
                matches!(error.kind(), TimedOut | ConnectionReset | ConnectionAborted | UnexpectedEof)
            });
            let is_unknown = cause.is::<OutcomeUnknown>() || cause.is::<tokio::time::error::Elapsed>();
            failure.did_nothing &= !is_cut_off && !is_unknown;
            if !failure.message.contains(&cause.to_string()) {
                failure.message = format!("{}: {cause}", failure.message);
            }
        }
        failure
    }
}

impl Failure {
    /// For a tool that has run.
    pub(super) fn of_result(error: serde_json::Error) -> Self {
        Self { message: error.to_string(), did_nothing: false }
    }
}

/// What a run gave: the result, or else the text of the failure. Neither is masked yet.
pub(crate) struct ToolOutput {
    pub(crate) status: Status,
    pub(crate) content: Value,
    /// A command has a result even if it failed or timed out, and says so in these.
    pub(crate) exit_code: Option<i64>,
    pub(crate) timed_out: bool,
    /// Whether its work is known not to have been done. A command that exits with an error may have done a part.
    pub(crate) did_nothing: bool,
}

impl ToolOutput {
    pub(crate) fn of(result: Result<Value, String>) -> Self {
        match result {
            Ok(content) if crate::base::json::is_deeper_than(&content, crate::base::json::DEEPEST) => {
                Self::failed(
                    Status::Error,
                    "the tool ran, but its result is nested too deeply to check".into(),
                )
            }
            Ok(content) => Self {
                status: Status::Ok,
                exit_code: ["exit_code", "exitCode"].iter().find_map(|name| content[name].as_i64()),
                timed_out: content["timed_out"] == true,
                did_nothing: content["isError"] == true && !leaves_the_outcome_open(&content.to_string()),
                content,
            },
            Err(message) => Self {
                did_nothing: !leaves_the_outcome_open(&message),
                ..Self::failed(Status::Error, message)
            },
        }
    }

    fn failed(status: Status, message: String) -> Self {
        Self { status, content: message.into(), exit_code: None, timed_out: false, did_nothing: false }
    }

    pub(crate) fn ending(&self) -> Ending {
        match self.logged_status() {
            Status::Ok => Ending::Succeeded,
            Status::Error if self.did_nothing => Ending::Failed,
            _ => Ending::Unknown,
        }
    }

    /// The log also counts it as a failure if the result itself tells of one, as an MCP server's `isError` does.
    pub(crate) fn logged_status(&self) -> Status {
        let tells_of_failure =
            self.exit_code.is_some_and(|code| code != 0) || self.content["isError"] == true;
        match self.status {
            _ if self.timed_out => Status::Timeout,
            Status::Ok if tells_of_failure => Status::Error,
            status => status,
        }
    }
}

impl Tool {
    pub(crate) async fn run(
        &self,
        arguments: &Value,
        call: super::RunningCall,
        context: Option<super::Context>,
        usual_limit: Duration,
    ) -> ToolOutput {
        let limit = self.time_limit.unwrap_or(usual_limit);
        let mut running = std::pin::pin!(async { (self.handler)(arguments, call, context).await });
        let guarded = std::future::poll_fn(|context| match quietly(|| running.as_mut().poll(context)) {
            Ok(poll) => poll.map(|result| match result {
                Ok(result) => ToolOutput::of(Ok(result)),
                Err(Failure { message, did_nothing }) => {
                    let output = ToolOutput::of(Err(message));
                    ToolOutput { did_nothing: did_nothing && output.did_nothing, ..output }
                }
            }),
            Err(panic) => Poll::Ready(ToolOutput::failed(
                Status::Panic,
                format!("the tool panicked: {}", message_of(&*panic)),
            )),
        });
        tokio::time::timeout(limit, guarded).await.unwrap_or_else(|_| {
            let message = format!(
                "the tool timed out after {}; it may have done part of its work",
                format_duration(limit)
            );
            ToolOutput::failed(Status::Timeout, message)
        })
    }
}

/// Not Tokio's blocking pool, whose shutdown would wait for a tool that hangs.
pub(crate) async fn on_own_thread<R: Send + 'static>(
    run: impl FnOnce() -> Result<R, ToolError> + Send + 'static,
) -> Result<R, ToolError> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("docket-tool".into()).spawn(move || drop(sender.send(quietly(run))))?;
    receiver.await?.unwrap_or_else(|panic| resume_unwind(panic))
}

thread_local! {
    static IN_TOOL: Cell<bool> = const { Cell::new(false) };
}

/// Catches a panic, and keeps the panic hook from printing its message, which may hold a secret.
fn quietly<T>(run: impl FnOnce() -> T) -> std::thread::Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !(cfg!(panic = "unwind") && IN_TOOL.get()) {
                usual(panic);
            }
        }));
    });
    let outer = IN_TOOL.replace(true);
    let result = catch_unwind(AssertUnwindSafe(run));
    IN_TOOL.set(outer);
    result
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    panic
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message")
}
