//! Puts the tool calls of a coding agent through the checkpoint.
//!
//! A *host* is a coding agent such as Claude Code. Before and after each tool it runs a *hook*: a program that
//! reads an *event* as JSON, and writes a reply. [`HostHook`] turns one event into its reply.
//!
//! ```no_run
//! use docket_runtime::hosts::{HookOptions, Host, HostHook};
//! use docket_runtime::{Home, Runtime};
//!
//! # async fn answer(event: &str) -> docket_runtime::Result<()> {
//! let open = |home: &Home| Runtime::builder().home(home.clone()).build().map(Into::into);
//! let hook = HostHook::new(Host::ClaudeCode, Home::from_env()?, HookOptions::default(), open);
//! if let Some(reply) = hook.reply(event).await {
//!     println!("{reply}");
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Where things are
//!
//! | Folder | Job |
//! |---|---|
//! | `agents/` | What is particular to each host: a folder or file each, which starts with its `Profile` |
//! | `hook/` | The way from an event to its reply; start reading at `HostHook::reply_to` |
//! | `tools/` | Translates a host's tool into docket's, so that one set of policies governs all hosts |
//! | `host_rules/` | Asks what the host's own rules say of a call, so that docket does not lift them |
//! | `setup/` | Installs the hook in a host's settings, and checks that it would run |
//! | `unconfined/` | Screens the output of commands that run outside docket's sandbox |
//!
//! # Adding a host
//!
//! 1. Copy `agents/cursor.rs`, the shortest, and fill in the `Profile`. `host.rs` explains each field.
//! 2. Name it in `host.rs`: in [`Host`], in [`Host::ALL`] and in `Host::profile`.
//! 3. Add its names for the shell and the file tools to `rules/policy/host_names.rs`. If its events have
//!    new names for their fields, add those to `hook/event.rs`.
//! 4. Add it to the repository's `tests/hosts/hosts.js`, which runs the real program.

mod agents;
mod hook;
mod host;
mod host_rules;
mod options;
mod setup;
mod tools;
mod unconfined;

pub use agents::codex::relay::RelayedCommand;
pub use agents::codex::takeover::CodexTakeover;
pub use hook::handover::Handover;
pub use hook::{Fallback, HostHook};
pub use host::Host;
pub use options::{AskWhere, HookOptions, SandboxUse};
pub(crate) use setup::health::{HookHealth, check_hooks};
pub use setup::install::{SettingsChange, install, read_settings, uninstall};

/// Why a hook could not do its work. Only its text is used, as the reason for a denial.
type Fault = Box<dyn std::error::Error + Send + Sync>;
