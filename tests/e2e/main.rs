//! End-to-end tests. They know only the binary and the public API.

mod approvals;
mod calls;
mod cli;
mod crashes;
mod log;
mod policies;
mod queue;
mod readme;
mod secrets;
mod tools;
