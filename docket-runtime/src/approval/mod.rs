//! A request's life: pending, then granted, denied, expired or cancelled.
//!
//! Every change of state is made in a transaction that also holds its entry, so the first answer wins.

mod desk;
mod follow;
mod people;
mod presence;
mod request;
mod ticket;
mod watch;

pub use desk::{Answer, Answered, Approvals, Rejected};
pub use follow::Follower;
pub use people::{People, Person};
pub(crate) use presence::Presence;
pub use request::{Briefing, ChangedCall, Changes, Part, Request, Requirement, State};
pub(crate) use ticket::Ticket;
pub(crate) use watch::Watch;
