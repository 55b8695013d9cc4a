//! From policies and a call to a verdict, and from a text to its masks. Nothing here does I/O or reads
//! a clock.
//!
//! - `shell` works out which commands a bash line could run, and which files they touch.
//! - `render` writes a call as one line, for people and for patterns.
//! - `redact` finds secrets and masks them.
//! - `policy` reads policy files, and uses the other three to reach a verdict.
//! - `proposal` goes the other way, from held calls to the rules that would allow them.

pub mod policy;
pub(crate) mod proposal;
pub(crate) mod redact;
pub(crate) mod render;
pub(crate) mod shell;
