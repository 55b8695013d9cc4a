//! What acts on the real machine: tools, what a call would touch on the disk, the sandbox, and snapshots.
//!
//! These take plain data. Whether a call may run is for the checkpoint to say.

#[cfg(feature = "builtin")]
mod addresses;
#[cfg(feature = "builtin")]
pub mod builtin;
pub(crate) mod ceiling;
#[cfg(feature = "builtin")]
pub(crate) mod containment;
pub(crate) mod disk;
pub(crate) mod effects;
pub(crate) mod git_facts;
pub(crate) mod public_files;
pub mod sandbox;
#[cfg(feature = "builtin")]
pub mod snapshots;
pub(crate) mod tool;
