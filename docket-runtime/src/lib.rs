//! One checkpoint between an AI agent and its tools: policies, approval by a person, and a
//! tamper-evident log.
//!
//! ```
//! use docket_runtime::{Answer, Caller, Effect, Runtime, Tool, ToolCall};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Ticket {
//!     title: String,
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), docket_runtime::Error> {
//! let open_ticket = Tool::new("open_ticket", "Opens a ticket", Effect::Writes, async |ticket: Ticket| {
//!     Ok(format!("opened: {}", ticket.title))
//! });
//! // An app uses `Runtime::builder()`, and a person answers with `docket approve`.
//! let runtime = Runtime::in_memory()
//!     .tool(open_ticket)
//!     .approver(|_| Some(Answer::grant("lead")))
//!     .build()?;
//!
//! let call = ToolCall::new("open_ticket", r#"{"title": "Printer jam"}"#);
//! let result = runtime.dispatch_tool(&Caller::new("helpdesk"), call).await;
//! assert_eq!(result.text(), "opened: Printer jam");
//! # Ok(())
//! # }
//! ```
//!
//! [`Runtime::dispatch_tool`] is the place to start reading.

#![warn(missing_docs)]

// Each group may import only from the groups before it. `tests/e2e/layers.rs` checks that.

mod base;

mod rules;

mod store;

pub mod audit;

mod approval;

pub mod board;

mod policy_files;

mod exec;

mod checkpoint;

pub mod api;

#[cfg(feature = "agent")]
pub mod agent;
pub mod channel;
#[cfg(feature = "hosts")]
pub mod hosts;
#[cfg(feature = "mcp")]
pub mod mcp;
pub mod review;

#[cfg(feature = "hosts")]
pub mod doctor;

#[cfg(feature = "worker")]
pub mod worker;

mod runtime;

#[cfg(test)]
mod simulation;

pub use approval::{
    Answer, Answered, ApprovalDetails, Approvals, ChangedCall, Changes, Follower, LastingAnswer, Lasts,
    Offer, Part, Rejected, Request, Requirement, State,
};
pub use base::clock::{Clock, format_duration, parse_duration, until};
pub use base::error::{Error, Result};
pub use base::home::Home;
pub use base::ids::{CallId, LeaseToken, PermitToken, RequestToken};
pub use base::platform::{host_name, os_user};
pub use base::settings::{
    ApprovalTimes, Config, Limits, ModelSettings, People, Person, SandboxSettings, ServerSettings,
    SnapshotSettings, Thinking, TurnLimits, WitnessSettings,
};
pub use base::telemetry;
pub use board::usage;
pub use checkpoint::{
    Acted, ApprovalMode, CallError, Caller, Checkpoint, Clearance, ExampleResult, MinimumVerdict, Outcome,
    Played, Refusal, RefusalKind, Rehearsal, Rehearsed, Scenario, Screened, Timing, ToolResult, Unreported,
    WorkspaceChanges,
};
#[cfg(feature = "builtin")]
pub use checkpoint::{Selection, UndoError};
#[cfg(feature = "builtin")]
pub use exec::builtin;
pub use exec::ceiling::Ceiling;
pub use exec::sandbox;
#[cfg(feature = "builtin")]
pub use exec::sandbox::git::workspace_for;
#[cfg(feature = "builtin")]
pub use exec::snapshots;
pub use exec::tool::{
    Arguments, DescribedCall, Effect, HostRules, HostedCommand, OutcomeUnknown, RunningCall, Status, Tool,
    ToolCall, ToolError, ToolSpec,
};
pub use policy_files::shipped::{Installed, ShippedPolicy, Upgrade, UpgradeStatus};
pub use rules::policy;
pub use rules::redact::{Redacted, Redactor};
pub use rules::render::{render_call, shell_word, visible};
pub use rules::shell::{Access, AccessFlag, Command, Effects, File, PathScope, SandboxAccess};
pub use runtime::{Runtime, RuntimeBuilder};

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
