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

#[cfg(feature = "agent")]
pub mod agent;
#[cfg(any(feature = "client", feature = "server"))]
pub mod api;
mod approval;
pub mod audit;
pub mod board;
#[cfg(feature = "builtin")]
pub mod builtin;
pub mod channel;
mod checkpoint;
mod clock;
mod config;
mod disk;
mod error;
mod home;
mod ids;
mod json;
mod keys;
mod model_settings;
mod nearest;
mod platform;
pub mod policy;
mod policy_files;
mod problem;
mod redact;
mod render;
pub mod review;
mod runtime;
pub mod sandbox;
mod shell;
mod shipped;
#[cfg(test)]
mod simulation;
mod store;
mod survey;
pub mod telemetry;
mod tool;
#[cfg(feature = "builtin")]
mod unconfined;
pub mod usage;
#[cfg(any(feature = "agent", feature = "client", feature = "telegram", feature = "webhook"))]
mod web;
mod words;

pub use approval::{
    Answer, Answered, Approvals, Briefing, ChangedCall, Changes, Follower, Part, People, Person, Rejected,
    Request, Requirement, State,
};
pub use checkpoint::{
    ApprovalMode, CallError, Caller, Checkpoint, Clearance, ExampleResult, MinimumVerdict, Outcome, Refusal,
    RefusalKind, Rehearsal, Rehearsed, Screened, ToolResult, Unreported,
};
pub use clock::{Clock, format_duration, parse_duration, until};
pub use config::{
    ApprovalTimes, Config, Limits, SandboxSettings, ServerSettings, TurnLimits, WitnessSettings,
};
pub use error::{Error, Result};
pub use home::Home;
pub use ids::{CallId, LeaseToken, PermitToken, RequestToken};
pub use model_settings::{ModelSettings, Thinking};
pub use platform::{host_name, os_user};
pub use redact::{Redacted, Redactor};
pub use render::{render_call, shell_word, visible};
pub use runtime::{Runtime, RuntimeBuilder};
pub use shell::{Access, Command, Effects, File, Reach, SandboxAccess};
pub use shipped::{Installed, ShippedPolicy, Standing, Upgrade};
pub use tool::{Arguments, Effect, Sample, Status, Tool, ToolCall, ToolError, ToolSpec};
#[cfg(feature = "builtin")]
pub use unconfined::{OutputScreen, SecretLines};

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
