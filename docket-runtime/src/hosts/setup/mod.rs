//! The hook's place in a host's settings.

pub(super) mod health;
pub(super) mod install;
pub(super) mod settings;
