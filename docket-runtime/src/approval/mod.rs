//! A request's life: pending, then granted, denied, expired or cancelled.
//!
//! Every change of state is made in a transaction that also holds its entry, so the first answer wins.

mod answers;
mod follow;
mod lasting;
mod offer;
mod presence;
mod request;
#[cfg(feature = "server")]
mod single;
mod stored;
mod take;
mod watch;

pub use answers::{Answer, Answered, Approvals, Rejected};
pub use follow::Follower;
pub use lasting::LastingAnswer;
pub(crate) use lasting::{LASTING_ANSWERS, ORIGIN, RULES_FILE, Scope, Scopes, end_answers};
pub use offer::{Lasts, Offer};
pub(crate) use presence::Presence;
pub use request::{ApprovalDetails, ChangedCall, Changes, Part, Request, Requirement, State};
pub(crate) use stored::{OfferTerms, StoredRequest};
pub(crate) use watch::Watch;
