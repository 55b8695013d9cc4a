//! The log: entries, their chain, signed heads, and verification.
//!
//! Nothing here changes or removes an entry.

mod chain;
mod entry;
mod head;
mod journal;
mod ledger;
mod log;
mod recover;
#[cfg(feature = "postgres")]
mod relocate;
mod tail;
mod transaction;
mod verify;
mod writer;

pub use entry::{Entry, Filter};
pub use head::Head;
pub(crate) use journal::{Abandon, Journal};
pub use log::AuditLog;
pub(crate) use recover::recover;
pub(crate) use transaction::Transaction;
pub use verify::{Break, Fault, Progress, Verification};

/// The actor of entries that docket makes by itself.
pub(crate) const DOCKET: &str = "docket";
/// The actions of a call's decision to run, and of its outcome.
pub(crate) const CALL_ALLOWED: &str = "call.allowed";
pub(crate) const CALL_FINISHED: &str = "call.finished";
