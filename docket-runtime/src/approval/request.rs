//! A request for approval, as a person sees it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Lasts, Offer};
use crate::base::clock::serialize_time;
use crate::base::ids::{CallId, RequestToken};
use crate::base::settings::is_same_person;
use crate::rules::policy::Hook;
use crate::rules::redact::Redacted;

/// A call, or a text, that waits for a person. Its secrets are masked.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Request {
    /// Its name: `apr-…`. Knowing it gives no right to answer.
    pub token: RequestToken,
    /// Where it stands.
    pub state: State,
    /// The id of the call that raised it.
    pub call: CallId,
    /// The hook that holds it.
    pub hook: Hook,
    /// Empty for the model's input or reply.
    pub tool: Redacted,
    /// Who asks.
    pub agent: Redacted,
    /// In which role.
    pub role: Redacted,
    /// For which task, if the call was made under a lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<crate::base::ids::TaskId>,
    /// In which named run. A grant holds only there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Redacted>,
    /// The facts that the app gave with it. A grant holds only for these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Redacted<Value>>,
    /// In which folder.
    pub workspace: Redacted,
    /// All of the call or text on one line, with control characters escaped. Cut short once the request has ended.
    pub rendered: Redacted,
    /// The same, as JSON.
    pub arguments: Redacted<Value>,
    /// More about a command or an edit.
    #[serde(flatten)]
    pub details: ApprovalDetails,
    /// The ids of the rules that hold it; none if a default does.
    pub rules: Vec<String>,
    /// Those rules' messages.
    pub reason: String,
    /// Whether it outlives its caller.
    pub parked: bool,
    /// When it was made.
    #[serde(serialize_with = "serialize_time")]
    #[schemars(with = "String")]
    pub requested_at: Timestamp,
    /// When silence denies it. After a grant, when the grant lapses.
    #[serde(serialize_with = "serialize_time")]
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
    /// Who must approve. If there are none, any one person may.
    pub requirements: Vec<Requirement>,
    /// Who has approved so far.
    pub approved_by: Vec<Redacted>,
    /// Whose answer ended it.
    pub answered_by: Option<Redacted>,
    /// The reason that they gave, or why docket ended it.
    pub answer_reason: Option<Redacted>,
    /// How long their answer lasts, if it is for more than this call.
    #[serde(default, rename = "for", skip_serializing_if = "Option::is_none")]
    pub lasts: Option<Lasts>,
    /// The arguments that they changed.
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub changes: Changes,
    /// What became of the call with those changes, once it has been judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_call: Option<ChangedCall>,
}

/// What became of a call that an approver changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum ChangedCall {
    /// It passed the checkpoint.
    Allowed,
    /// It did not run.
    Refused {
        /// Why not.
        reason: Redacted,
    },
}

/// New values for some of a call's arguments, by name.
pub type Changes = serde_json::Map<String, Value>;

/// What an approver is shown besides the call itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct ApprovalDetails {
    /// The commands of a shell line, one by one.
    pub parts: Vec<Part>,
    /// The change that a `write` or an `edit` makes, as a unified diff.
    pub diff: Option<Redacted>,
    /// In words, if a `write` would replace a file that exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Redacted>,
    /// What the command will get beyond the sandbox, in words.
    pub access: Option<Redacted>,
    /// The text of the narrowest policy file that would allow this call, if one can.
    pub always: Option<Redacted>,
    /// What an answer for the run or the project would save.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<Offer>,
    /// Why there is no such offer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_once: Option<Redacted>,
}

/// One command of a shell line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Part {
    /// The command with its redirections. Its words are expanded as far as they are known.
    pub command: Redacted,
    /// Whether the `allow` rules cover it and its files, and no rule restricts it.
    pub covered: bool,
}

/// Where a request stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It waits for an answer.
    Pending,
    /// The call may run once.
    Granted,
    /// A person said no.
    Denied,
    /// A person said yes to the call with other arguments. As it was, it does not run.
    Changed,
    /// Nobody answered in time, or the grant was not used in time.
    Expired,
    /// Its caller has gone, or it is no longer needed.
    Cancelled,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "pending",
            Self::Granted => "granted",
            Self::Denied => "denied",
            Self::Changed => "changed",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
        })
    }
}

/// One rule's demand: so many different people, out of these.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Requirement {
    /// With groups replaced by their members. If empty, anyone counts.
    pub approvers: Vec<String>,
    /// How many of them.
    pub quorum: u32,
}

impl Requirement {
    pub(crate) fn new(approvers: Vec<String>, quorum: u32) -> Self {
        Self { approvers, quorum }
    }

    fn counts(&self, person: &str) -> bool {
        self.approvers.is_empty() || self.approvers.iter().any(|approver| is_same_person(approver, person))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.approvers.as_slice() {
            [] => write!(f, "{} different people", self.quorum),
            names => write!(f, "{} of {}", self.quorum, names.join(", ")),
        }
    }
}

impl Request {
    /// Its context on one line, with control characters escaped.
    pub fn context_line(&self) -> Option<String> {
        self.context.as_ref().map(|facts| crate::rules::render::render_call("Context from the app:", facts))
    }

    /// Whether this person's answer counts.
    pub fn may_be_answered_by(&self, person: &str) -> bool {
        self.requirements.is_empty() || self.requirements.iter().any(|requirement| requirement.counts(person))
    }

    /// Whether this person has approved it already.
    pub fn is_approved_by(&self, person: &str) -> bool {
        self.approved_by.iter().any(|other| is_same_person(other, person))
    }

    pub(super) fn has_its_approvals(&self) -> bool {
        let is_met = |needed: &Requirement| {
            self.approved_by.iter().filter(|person| needed.counts(person)).count() >= needed.quorum as usize
        };
        !self.approved_by.is_empty() && self.requirements.iter().all(is_met)
    }

    /// For a request that ended with a change: whether the changed call ran, in a sentence for its approver.
    pub fn result_of_change(&self) -> Option<String> {
        (self.state == State::Changed).then(|| match &self.changed_call {
            Some(ChangedCall::Allowed) => "The changed call was allowed.".into(),
            Some(ChangedCall::Refused { reason }) => format!("Nothing ran: {reason}"),
            None if self.parked => {
                "Nothing has run yet. The rules judge the changed call when its agent returns.".into()
            }
            None => "Nothing has run yet. The changed call must pass the rules again.".into(),
        })
    }

    /// How it ended, in words such as `denied by ana: too much`.
    pub fn ending(&self) -> String {
        let by = self.answered_by.as_ref().map(|person| format!(" by {person}")).unwrap_or_default();
        let reason = self.answer_reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let changes = if self.changes.is_empty() {
            String::new()
        } else {
            crate::rules::render::render_call(" to", &self.changes.clone().into())
        };
        let lasts = self.lasts.filter(|_| self.state == State::Granted).map(|lasts| format!(" {lasts}"));
        format!("{}{by}{}{changes}{reason}", self.state, lasts.unwrap_or_default())
    }
}
