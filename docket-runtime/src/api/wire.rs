//! The bodies of the gate's HTTP routes. The OpenAPI document is generated from these types.

use std::sync::Arc;
#[cfg(feature = "client")]
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

#[cfg(feature = "server")]
use crate::base::clock::parse_duration;
use crate::base::ids::{CallId, LeaseToken, PermitToken};
pub use crate::checkpoint::Outcome;
use crate::checkpoint::{ApprovalMode, CallError, Clearance, MinimumVerdict, Refusal, Screened, ToolResult};
#[cfg(any(feature = "client", feature = "server"))]
use crate::checkpoint::{CallOptions, Caller};
pub use crate::exec::disk::DiskFacts;
pub use crate::exec::tool::ToolDescription;
#[cfg(any(feature = "client", feature = "server"))]
use crate::exec::tool::{Arguments, DescribedCall};

/// The body of `POST /calls`. The token names the agent and its role, so fields for those are passed over.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CallRequest {
    /// The tool.
    pub tool: Option<ToolDescription>,
    /// The arguments: an object, or the text of one as the model wrote it.
    #[schemars(with = "Option<Value>")]
    pub arguments: Option<Box<RawValue>>,
    /// A line for the `bash` tool, in place of `tool` and `arguments`.
    pub command: Option<String>,
    /// Whether the tool only reads, and so needs no rule to allow it.
    pub read_only: Option<bool>,
    /// What to do if the call needs a person.
    pub mode: Mode,
    /// How long a request stays open, such as `30s`.
    pub timeout: Option<String>,
    /// With the mode `wait`: park the call if there is no answer after this long.
    pub park_after: Option<String>,
    /// The agent's workspace, unless its token fixes one.
    pub workspace: Option<String>,
    /// The repository that the workspace is a worker's worktree of. Answers for a project go by this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The folder that relative paths start from, if that is not the workspace.
    pub folder: Option<String>,
    /// The caller's own name for the call, which may stand for its id when the outcome is reported.
    pub reference: Option<String>,
    /// The run that the call belongs to, such as a conversation.
    pub run: Option<String>,
    /// Facts from the app, never from the model, such as whose conversation it is. Rules read them as `context`.
    #[schemars(with = "Option<serde_json::Map<String, Value>>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Box<RawValue>>,
    /// What the user last asked for in that run. The log has it once, masked.
    pub prompt: Option<String>,
    /// The lease that the call belongs to.
    pub lease: Option<LeaseToken>,
    /// A promise to apply the decision's `changes` to the arguments.
    pub accept_changes: bool,
    /// With an idempotency key: a yes is not repeated, since the caller would act on each one.
    pub answer_once: bool,
    /// Asks for a `permit` with which the same call runs later.
    pub reserve: bool,
    /// The permit from such a decision.
    pub permit: Option<PermitToken>,
    /// Only for a worker's endpoint, which runs the commands of a hooked agent.
    #[schemars(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosted: Option<crate::exec::tool::HostedCommand>,
    /// Whether a coding agent's hook brings the call. Its run is then watched for spinning, even without a lease.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hooked: bool,
    /// The least restrictive verdict that the call may get, by rules that only the caller knows.
    pub at_least: Option<MinimumVerdict>,
    /// What a person must know if the call is held, such as the files that no undo could bring back.
    pub note_for_approver: Option<String>,
    /// Why the caller has already found the call invalid. It is then refused, and logged as such.
    pub invalid: Option<String>,
    /// What the caller found on its own disk. Without it, paths are looked up on the server's.
    pub disk: Option<Arc<DiskFacts>>,
}

/// The body of `POST /calls/board`: a verb that a worker's agent has asked for.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BoardRequest {
    /// The verb.
    pub verb: crate::board::Verb,
    /// When it is carried out.
    pub timing: crate::checkpoint::Timing,
    /// The agent's workspace, and how it waits for a person. These are fields of `POST /calls`.
    #[serde(default)]
    pub terms: CallRequest,
}

/// What a call does when it needs a person.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// It waits for the answer.
    #[default]
    Wait,
    /// It is refused for now. The same call picks up the answer later.
    Park,
    /// It is refused, since nobody is there.
    Refuse,
}

impl From<Mode> for ApprovalMode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Wait => Self::Wait,
            Mode::Park => Self::Park,
            Mode::Refuse => Self::Refuse,
        }
    }
}

#[cfg(feature = "client")]
impl CallRequest {
    pub(super) fn new(caller: &Caller, tool: ToolDescription, read_only: bool, arguments: Arguments) -> Self {
        Self {
            tool: Some(tool),
            arguments: serde_json::value::to_raw_value(&arguments.into_value()).ok(),
            read_only: Some(read_only),
            ..Self::terms_of(caller)
        }
    }

    /// All but the call itself.
    pub(super) fn terms_of(caller: &Caller) -> Self {
        let CallOptions {
            folder,
            mode,
            timeout,
            accepts_changes,
            answers_once,
            reference,
            permit,
            hosted,
            is_hooked,
            minimum,
            invalid,
            disk,
            prompt,
            note_for_approver,
            ..
        } = caller.options.clone();
        let written = |duration: Duration| humantime::format_duration(duration).to_string();
        let (mode, park_after) = match mode {
            ApprovalMode::Wait => (Mode::Wait, None),
            ApprovalMode::WaitThenPark(wait) => (Mode::Wait, Some(written(wait))),
            ApprovalMode::Park => (Mode::Park, None),
            ApprovalMode::Refuse => (Mode::Refuse, None),
        };
        Self {
            tool: None,
            arguments: None,
            command: None,
            read_only: None,
            mode,
            timeout: timeout.map(written),
            park_after,
            workspace: Some(caller.workspace.to_string_lossy().into()),
            project: caller.project.as_ref().map(|folder| folder.to_string_lossy().into()),
            folder: folder.map(|folder| folder.to_string_lossy().into()),
            reference,
            run: caller.run.clone(),
            context: caller.context.given().and_then(|facts| serde_json::value::to_raw_value(facts).ok()),
            prompt,
            lease: caller.lease.clone(),
            accept_changes: accepts_changes,
            answer_once: answers_once,
            reserve: false,
            permit,
            hosted,
            hooked: is_hooked,
            at_least: minimum,
            note_for_approver,
            invalid: invalid.or(caller.context.fault().map(str::to_owned)),
            disk,
        }
    }

    pub(super) fn of_call(caller: &Caller, call: DescribedCall) -> Self {
        Self::new(
            caller,
            (&call.tool).into(),
            call.tool.effect == crate::exec::tool::Effect::Reads,
            call.arguments,
        )
    }
}

#[cfg(feature = "server")]
impl CallRequest {
    /// The call, and `caller` with the options that the request gives.
    pub(super) fn into_call(mut self, caller: Caller) -> Result<(Caller, DescribedCall), String> {
        let call = match (self.tool.take(), self.command.take()) {
            (Some(tool), _) => DescribedCall::new(
                tool.into_spec(self.read_only == Some(true)),
                Arguments::written(self.arguments.as_deref()),
            ),
            (None, Some(line)) => DescribedCall::command(&line),
            (None, None) => {
                return Err(
                    r#"not a call; send {"tool": NAME, "arguments": {…}} or {"command": LINE}"#.into()
                );
            }
        };
        Ok((self.apply_to(caller)?, call))
    }

    /// `caller`, with the options that the request gives.
    pub(super) fn apply_to(self, mut caller: Caller) -> Result<Caller, String> {
        let duration = |text: Option<String>| text.as_deref().map(parse_duration).transpose();
        let mode = match (self.mode, duration(self.park_after)?) {
            (Mode::Wait, Some(wait)) => ApprovalMode::WaitThenPark(wait),
            (mode, _) => mode.into(),
        };
        (caller.run, caller.lease) = (caller.run.take().or(self.run), caller.lease.or(self.lease));
        caller.options = CallOptions {
            mode,
            timeout: duration(self.timeout)?,
            accepts_changes: self.accept_changes,
            answers_once: self.answer_once,
            reference: self.reference,
            permit: self.permit,
            hosted: self.hosted,
            is_hooked: self.hooked,
            minimum: self.at_least,
            invalid: self.invalid,
            note_for_approver: self.note_for_approver,
            prompt: caller.options.prompt.take().or(self.prompt),
            ..caller.options
        };
        if let Some(facts) = self.context {
            caller = caller.context(facts.get());
        }
        if let Some(folder) = self.folder {
            caller = caller.folder(folder);
        }
        Ok(caller)
    }
}

/// The answer to `POST /calls`, which `docket gate --json` prints too. Run the tool only if it is `allowed`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Decision")]
#[non_exhaustive]
pub struct Decision<T> {
    /// Whether the tool may run.
    pub allowed: bool,
    /// If it may not: what to tell the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The fields of a clearance, or of a refusal.
    #[serde(flatten)]
    pub details: T,
}

impl From<Clearance> for Decision<Clearance> {
    fn from(details: Clearance) -> Self {
        Self { allowed: true, message: None, details }
    }
}

impl From<Screened> for Decision<Screened> {
    fn from(details: Screened) -> Self {
        Self { allowed: true, message: None, details }
    }
}

impl From<Refusal> for Decision<Refusal> {
    fn from(details: Refusal) -> Self {
        Self { allowed: false, message: Some(details.to_string()), details }
    }
}

/// The header of `POST /calls/CALL/outcome` that names a lease. The call must then belong to that lease's task.
#[cfg(any(feature = "client", feature = "server"))]
pub(crate) const LEASE_HEADER: &str = "docket-lease";
/// The header of `POST /calls` that makes the call safe to repeat.
#[cfg(any(feature = "client", feature = "server"))]
pub(crate) const IDEMPOTENCY_HEADER: &str = "idempotency-key";

/// The answer to a reported outcome: what the model may read. A result that a rule withholds gets a refusal instead.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ScreenedOutcome {
    /// Always true: the outcome is in the log.
    pub ok: bool,
    /// The call's id.
    #[serde(default)]
    pub call: CallId,
    /// The result, as the `post_tool_call` rules pass it on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// The error, masked, if the tool failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The messages of `warn` rules.
    #[serde(default)]
    pub warnings: Vec<String>,
}

impl TryFrom<ToolResult> for ScreenedOutcome {
    type Error = Refusal;

    fn try_from(ToolResult { call, output, warnings, .. }: ToolResult) -> Result<Self, Refusal> {
        let (result, error) = match output {
            Ok(result) => (Some(result), None),
            Err(CallError::Failed(error)) => (None, Some(error)),
            Err(CallError::Refused(refusal) | CallError::Withheld(refusal)) => return Err(refusal),
        };
        Ok(Self { ok: true, call, result, error, warnings })
    }
}

impl From<ScreenedOutcome> for ToolResult {
    fn from(ScreenedOutcome { call, result, error, warnings, .. }: ScreenedOutcome) -> Self {
        let output =
            error.map_or_else(|| Ok(result.unwrap_or_default()), |error| Err(CallError::Failed(error)));
        Self { warnings, ..Self::of(call, output) }
    }
}
