//! End-to-end tests. They know only the binary and the public API.

mod against_bash;
mod agent;
mod answers;
mod approvals;
mod apps;
mod assistant;
mod board;
mod bot_api;
mod bounds;
mod builtin;
mod calls;
mod changes;
mod cli;
mod clients;
mod clock;
#[cfg(target_os = "linux")]
mod codex_sandbox;
mod commands;
#[cfg(target_os = "linux")]
mod contained;
mod crashes;
#[cfg(target_os = "linux")]
mod dense_json;
mod faults;
mod fuzz;
#[cfg(target_os = "linux")]
mod git_in_sandbox;
mod hooks;
mod host_rules;
mod host_tools;
#[cfg(target_os = "linux")]
mod hosted;
mod http;
mod import;
mod layers;
mod log;
mod memory;
mod model_api;
mod policies;
mod postgres_addresses;
mod provenance;
mod providers;
mod queue;
mod race;
mod readme;
#[cfg(target_os = "linux")]
mod record;
mod report;
mod review;
#[cfg(target_os = "linux")]
mod sandbox;
mod secret_files;
mod secrets;
mod signals;
mod snapshot_store;
mod stores;
mod stress;
mod swarm;
mod telegram;
mod tools;
mod undo;
mod upkeep;
mod walkthroughs;
#[cfg(target_os = "linux")]
mod ways_in;
#[cfg(target_os = "linux")]
mod work;
mod years;
