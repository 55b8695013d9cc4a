//! What the log can tell a person: what each run did, what a change of policies would do, and which rules are missing.
//!
//! Nothing here runs a call, or changes a policy or the store.

mod effects;
mod find_run;
mod history;
#[cfg(feature = "server")]
pub(crate) mod index;
mod replay;
mod replay_memory;
mod report;
mod runs;
#[cfg(feature = "builtin")]
mod selection;
mod shadows;
mod suggest;
#[cfg(feature = "server")]
pub(crate) mod timeline;
mod undos;

pub use effects::{ChangedFile, FileChange, MovedRef, RunEffects};
pub use find_run::{NoRun, Wanted};
pub use history::{History, Said};
pub use replay::{Change, Replayed, Standing, Summary};
pub use report::{Approved, Report, ReportedCall};
pub use runs::{ListedRun, RunList, Runs};
pub use shadows::{ShadowExample, ShadowSummary};
pub use suggest::{Suggestion, Suggestions};
pub use undos::{Undo, Undone};

pub use crate::audit::Run;
