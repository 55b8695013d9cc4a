//! Where docket's own tools run: in this process, or behind the door of the `docket work` that started it.

use std::path::PathBuf;

use docket_runtime::{CallError, Caller, Clearance, Refusal, Runtime, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::desk::{Desk, answer_of};
use crate::failure::Failure;
use crate::options::ApprovalOptions;

/// A call of a built-in tool.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub tool: String,
    #[serde(default)]
    pub arguments: Value,
    pub folder: Option<PathBuf>,
    pub permit: Option<String>,
    #[serde(default)]
    pub approval: ApprovalOptions,
}

/// How one ended.
#[derive(Serialize, Deserialize)]
pub struct Ended {
    /// For the model.
    pub text: String,
    pub result: Option<Value>,
    pub refusal: Option<Refusal>,
    pub warnings: Vec<String>,
}

impl Ended {
    pub fn refused(refusal: Refusal) -> Self {
        Self { text: refusal.to_string(), result: None, refusal: Some(refusal), warnings: Vec::new() }
    }
}

impl Job {
    pub fn new(tool: &str, arguments: Value) -> Self {
        Self {
            tool: tool.to_owned(),
            arguments,
            folder: None,
            permit: None,
            approval: ApprovalOptions::default(),
        }
    }

    pub fn caller(&self, caller: &Caller) -> Caller {
        let caller =
            self.permit.iter().fold(self.folder.iter().fold(caller.clone(), Caller::folder), Caller::permit);
        self.approval.apply(caller)
    }

    pub async fn run(self, runtime: &Runtime, caller: &Caller) -> Ended {
        let result =
            runtime.dispatch_tool(&self.caller(caller), ToolCall::new(self.tool, self.arguments)).await;
        let text = result.text();
        let (value, refusal) = match result.output {
            Ok(value) => (Some(value), None),
            Err(CallError::Refused(refusal) | CallError::Withheld(refusal)) => (None, Some(refusal)),
            Err(CallError::Failed(_)) => (None, None),
        };
        Ended { text, result: value, refusal, warnings: result.warnings }
    }
}

const NOT_A_SERVERS: &str =
    "this runs tools under this home's policies, not a server's; unset DOCKET_SERVER to do that";

impl Desk {
    pub async fn run(&self, caller: &Caller, job: Job) -> Result<Ended, Failure> {
        match self {
            Self::Local(runtime) => Ok(job.run(runtime, caller).await),
            Self::Door(door) => Ok(door.post(&["tools", "run"], &job).await?),
            Self::Remote(_) => Err(Failure::trouble(NOT_A_SERVERS)),
        }
    }

    /// Gates the job now, and gives the permit with which it runs later.
    pub async fn reserve(&self, caller: &Caller, job: Job) -> Result<Result<Clearance, Refusal>, Failure> {
        match self {
            Self::Local(runtime) => {
                Ok(runtime.reserve(&job.caller(caller), ToolCall::new(job.tool, job.arguments)).await)
            }
            Self::Door(door) => answer_of(door.post(&["tools", "reserve"], &job).await),
            Self::Remote(_) => Err(Failure::trouble(NOT_A_SERVERS)),
        }
    }
}

/// For a command that runs tools, and must not seem to be under a server's policies.
pub fn refuse_server() -> docket_runtime::Result<()> {
    let is_local = std::env::var_os("DOCKET_SERVER").is_none_or(|url| url.is_empty());
    is_local.then_some(()).ok_or_else(|| docket_runtime::Error::Setup(NOT_A_SERVERS.into()))
}

/// The door, if there is one; or else this home with these tools.
pub fn open(home: &docket_runtime::Home, tools: Vec<docket_runtime::Tool>) -> docket_runtime::Result<Desk> {
    Desk::door().unwrap_or_else(|| {
        refuse_server()?;
        Runtime::builder().home(home.clone()).tools(tools).build().map(Desk::Local)
    })
}
