//! Which run an entry belongs to, and which entries belong to one call.

use std::collections::HashMap;

use serde::Serialize;

use super::{CALL_ALLOWED, CALL_DELEGATED, CALL_REFUSED, Entry};
use crate::base::ids::CallId;

/// A run, or one call of it. Callers choose their runs' names, so it takes all of these to tell two runs apart.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// Its masked name. A call that belongs to no run is a run of its own, named by its id.
    #[serde(rename = "run")]
    pub name: String,
    /// The folder that it worked in.
    pub workspace: String,
    /// The API token that it was made with, or the [owner](crate::Caller::run_owner) that an app gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Set if only this one call is meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
}

impl Run {
    /// The run that a decision was made in.
    pub(crate) fn of(decision: &Entry) -> Self {
        // An entry from docket 0.2 has only a hash of the name.
        let name = ["run_name", "session", "call"].iter().find_map(|field| decision.detail[field].as_str());
        Self {
            name: name.unwrap_or_default().into(),
            workspace: decision.text("workspace").into(),
            owner: decision.detail["run_owner"].as_str().map(Into::into),
            call: None,
        }
    }

    /// What to call it in a command: the call's id if one call is meant, and otherwise the run's name.
    pub fn id(&self) -> &str {
        self.call.as_deref().unwrap_or(&self.name)
    }

    /// Whether an entry is one of its decisions, or an undo of it.
    pub(crate) fn covers(&self, entry: &Entry) -> bool {
        entry.text("workspace") == self.workspace
            && (entry.text("undoes") == self.id()
                || match &self.call {
                    Some(call) => *call == entry.text("call"),
                    None => Self::of(entry) == *self,
                })
    }
}

impl Entry {
    pub(crate) fn is_call_decision(&self) -> bool {
        [CALL_ALLOWED, CALL_DELEGATED, CALL_REFUSED].contains(&self.action.as_str())
    }

    /// Whether it is the start or the end of an undo.
    pub(crate) fn is_of_undo(&self) -> bool {
        self.action.starts_with("undo.")
    }
}

/// Gathers the entries of chosen calls while the log is read from its end.
///
/// Only a call's decision says whether the call is wanted, so the entries that follow it have to wait for it.
#[derive(Default)]
pub(crate) struct CallEntries {
    /// By the call's id, newest first.
    waiting: HashMap<String, Vec<Entry>>,
    /// For each request whose decision has been read but whose opening entry has not: whether it is wanted.
    requests: HashMap<String, bool>,
}

impl CallEntries {
    /// Takes the next older entry, and returns those that are now known to be wanted, newest first.
    pub(crate) fn take(&mut self, entry: Entry, is_wanted: bool) -> Vec<Entry> {
        let (call, token) = (entry.text("call").to_owned(), entry.text("approval").to_owned());
        let of_request = if entry.action == "approval.requested" {
            self.requests.remove(&token)
        } else {
            self.requests.get(&token).copied()
        };
        let is_wanted = is_wanted || of_request == Some(true);
        let mut found = Vec::new();
        if entry.is_call_decision() {
            found = self.waiting.remove(&call).filter(|_| is_wanted).unwrap_or_default();
            if !token.is_empty() {
                self.requests.insert(token, is_wanted);
            }
        } else if !is_wanted && of_request.is_none() && !call.is_empty() && !entry.is_of_undo() {
            self.waiting.entry(call).or_default().push(entry);
            return found;
        }
        if is_wanted {
            found.push(entry);
        }
        found
    }

    /// Whether an entry newer than `seq` may yet turn out to be wanted.
    pub(crate) fn is_undecided_after(&self, seq: u64) -> bool {
        self.waiting.values().any(|entries| entries.first().is_some_and(|entry| entry.seq > seq))
    }

    /// Whether a wanted call has a request whose entries lie further back.
    pub(crate) fn awaits_request(&self) -> bool {
        self.requests.values().any(|is_wanted| *is_wanted)
    }
}
