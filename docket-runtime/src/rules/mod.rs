//! From policies and a call to a verdict, and from a text to its masks. Nothing here does I/O or reads a clock.

pub mod policy;
pub(crate) mod redact;
pub(crate) mod render;
pub(crate) mod shell;
