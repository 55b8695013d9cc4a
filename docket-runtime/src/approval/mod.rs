//! A request's life: pending, then granted, denied, expired or cancelled.
//!
//! Every change of state is made in a transaction that also holds its entry, so the first answer wins.

mod answers;
mod follow;
mod presence;
mod request;
mod stored;
mod watch;

pub use answers::{Answer, Answered, Approvals, Rejected};
pub use follow::Follower;
pub(crate) use presence::Presence;
pub use request::{ApprovalDetails, ChangedCall, Changes, Part, Request, Requirement, State};
pub(crate) use stored::StoredRequest;
pub(crate) use watch::Watch;
