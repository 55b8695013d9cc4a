//! End-to-end tests. They know only the binary and the public API.

mod against_bash;
mod approvals;
mod builtin;
mod calls;
mod cli;
mod commands;
mod crashes;
mod log;
mod policies;
mod queue;
mod readme;
#[cfg(target_os = "linux")]
mod sandbox;
mod secrets;
mod tools;
