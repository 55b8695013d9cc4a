//! The log: entries, their chain, signed heads, and verification.
//!
//! Nothing here changes an entry, or removes one that is not in an archive.

mod archive;
mod backup;
mod by_number;
mod chain;
mod entry;
mod export;
mod head;
mod journal;
mod ledger;
mod log;
mod original;
mod reader;
mod recover;
#[cfg(feature = "postgres")]
mod relocate;
mod run;
mod tail;
mod transaction;
mod verify;
mod writer;

pub use archive::Archive;
pub(crate) use backup::back_up;
pub(crate) use by_number::EntryReader;
pub(crate) use entry::action_of;
pub use entry::{Entry, Filter};
pub(crate) use export::each_exported;
use export::each_line;
pub use head::Head;
pub(crate) use journal::{Abandon, Journal};
pub use log::AuditLog;
pub(crate) use recover::recover;
pub(crate) use run::CallEntries;
pub use run::Run;
pub(crate) use transaction::Transaction;
pub use verify::{Break, Fault, Progress, Verification};

/// The actor of entries that docket makes by itself.
pub(crate) const DOCKET: &str = "docket";
/// The actions of a call's decision, and of its outcome.
pub(crate) const CALL_REFUSED: &str = "call.refused";
pub(crate) const CALL_DELEGATED: &str = "call.delegated";
pub(crate) const CALL_ALLOWED: &str = "call.allowed";
pub(crate) const CALL_FINISHED: &str = "call.finished";
/// The action of the entry that `docket undo` leaves.
pub(crate) const UNDO_FINISHED: &str = "undo.finished";
/// The action of the entry that the end of a run leaves.
pub(crate) const RUN_ENDED: &str = "run.ended";
/// What an entry that is not well-formed is shown as.
pub(crate) const MALFORMED: &str = "malformed";
/// The one action about a task that stays off its timeline.
pub(crate) const TASK_HEARTBEAT: &str = "task.heartbeat";
