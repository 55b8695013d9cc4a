//! What every other module uses: ids, time, JSON, errors, the home's paths, and the settings as plain data.

pub(crate) mod actions;
pub(crate) mod clock;
pub(crate) mod error;
#[cfg(feature = "builtin")]
pub(crate) mod handoff;
pub(crate) mod home;
pub(crate) mod ids;
pub(crate) mod json;
pub(crate) mod json_size;
pub(crate) mod keys;
pub(crate) mod memory;
pub(crate) mod nearest;
pub(crate) mod platform;
pub(crate) mod plural;
pub(crate) mod problem;
pub(crate) mod quote;
pub(crate) mod settings;
pub mod telemetry;
#[cfg(any(feature = "agent", feature = "client", feature = "telegram", feature = "webhook"))]
pub(crate) mod web;
pub(crate) mod words;
