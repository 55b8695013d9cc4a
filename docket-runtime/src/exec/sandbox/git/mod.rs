//! Lets git do all of its job in the sandbox, without becoming a way around it.
//!
//! The sandbox puts its questions to a [`GitGuard`]. `folders` and `config` say what may be written in a
//! git folder, `content` what git may give a protected path, and `tracked` which secret-looking files are
//! no secret. The last two rest on the `ledger`, which remembers what came from the sandbox.
//! `forecast` asks the same of a git command before it starts.

mod config;
mod content;
mod fetches;
mod folders;
mod forecast;
mod guard;
mod history;
mod index;
mod invocation;
mod layout;
mod ledger;
mod made;
mod needs;
mod program;
mod refs;
mod repository;
#[cfg(test)]
mod tests;
mod tracked;

pub(crate) use content::committed_before_run;
pub(crate) use guard::{GitGuard, GitPart};
pub(crate) use index::TrackedFolders;
pub(crate) use program::Git;
pub use repository::workspace_for;
pub(crate) use repository::{Repository, is_id};
pub(crate) use tracked::Baseline;
