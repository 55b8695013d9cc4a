//! What the log can tell the owner of the policies: what a change would do, and which rules are missing.
//!
//! Nothing here runs a call, or changes a policy or the store.

mod history;
mod replay;
mod shapes;
mod suggest;

pub use history::{History, Said};
pub use replay::{Change, Replayed, Standing, Summary};
pub use suggest::{Suggestion, Suggestions};
