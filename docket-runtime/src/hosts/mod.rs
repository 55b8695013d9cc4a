//! The hooks of coding agents.

pub(crate) mod unconfined;
