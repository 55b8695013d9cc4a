//! The ways in which a request reaches a person: HTTP with the web pages, Telegram, and a webhook.
//!
//! Each runs beside any others on one store, in any process. None holds a rule of its own: they
//! vouch for who answers, and hand the answer to [`Approvals`](crate::Approvals).
//!
//! ```no_run
//! # #[cfg(all(feature = "server", feature = "telegram"))]
//! # async fn start(runtime: docket_runtime::Runtime) -> docket_runtime::Result<()> {
//! use docket_runtime::channel::{Server, Telegram};
//!
//! if let Some(telegram) = Telegram::from_env(&runtime)? {
//!     tokio::spawn(telegram.run());
//! }
//! let server = Server::bind(&runtime, "127.0.0.1:7331").await?;
//! println!("{}", server.sign_in_link("ana").await?);
//! server.run(std::future::pending()).await
//! # }
//! ```

#[cfg(any(feature = "telegram", feature = "webhook"))]
mod daily_digest;
#[cfg(any(feature = "telegram", feature = "webhook"))]
mod outbox;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod sign_in;
#[cfg(feature = "telegram")]
mod telegram;
#[cfg(feature = "server")]
mod tokens;
#[cfg(feature = "webhook")]
mod webhook;
#[cfg(any(feature = "telegram", feature = "webhook"))]
mod witness;

#[cfg(feature = "client")]
pub use crate::api::{Client, Failed};
#[cfg(any(feature = "server", feature = "telegram"))]
use crate::base::keys::hashed;
#[cfg(feature = "server")]
pub use server::Server;
#[cfg(feature = "telegram")]
pub use telegram::{Paired, Pairing, Telegram};
#[cfg(feature = "server")]
pub use tokens::{Scope, Token, Tokens};
#[cfg(feature = "webhook")]
pub use webhook::Webhook;

/// A variable's value, unless it is unset or blank.
#[cfg(any(feature = "telegram", feature = "webhook"))]
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A name for a person or an agent, which the log and policies will use.
#[cfg(any(feature = "server", feature = "telegram"))]
fn check_name(name: &str) -> crate::base::error::Result<()> {
    let is_plain =
        (1..=100).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "-_.@:".contains(c));
    is_plain.then_some(()).ok_or_else(|| {
        crate::base::error::Error::Setup("a name has up to 100 letters, digits or -_.@:".into())
    })
}
