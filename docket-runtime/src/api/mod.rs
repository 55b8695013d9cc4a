//! How a call reaches a checkpoint in another process.
//!
//! - [`wire`] defines the request, the decision and the outcome, once, for HTTP, the command line and Python.
//! - [`router`](agent_routes) serves them. `docket serve` and a worker's endpoint both mount it.
//! - [`TextRequest`] is a message or a reply to screen. Only `docket serve` takes those.
//! - [`Client`] sends them.
//! - [`Backend`] is either a checkpoint or a client, so that a front end is written once for both.

#[cfg(feature = "client")]
mod backend;
#[cfg(any(feature = "client", feature = "server"))]
pub(crate) mod bodies;
#[cfg(feature = "client")]
mod client;
#[cfg(feature = "server")]
pub(crate) mod problem;
#[cfg(feature = "server")]
mod router;
mod texts;
pub mod wire;

#[cfg(feature = "client")]
pub use backend::Backend;
#[cfg(feature = "client")]
pub use client::{Client, Failed};
#[cfg(feature = "server")]
pub(crate) use router::text_route;
#[cfg(feature = "server")]
pub use router::{Identity, Verdict, agent_routes};
pub use texts::{TextHook, TextRequest};
