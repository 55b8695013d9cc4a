//! The run that a call belongs to, and which rules with an `after` that run has armed.

use std::time::Duration;

use jiff::Timestamp;

use super::Memory;
use crate::base::clock::{after, is_in_the_future};
use crate::base::error::Result;
use crate::base::keys::hashed;
use crate::checkpoint::Caller;
use crate::rules::redact::{Redacted, Redactor};

const ARMED: &str = "armed";
/// A run without a name has no known end.
const UNNAMED_RUN: Duration = Duration::from_secs(24 * 3600);
const SHOWN_BYTES: usize = 200;

#[derive(Debug, Clone, Default)]
pub(crate) struct RunKey {
    /// The agent, or the owner that the app named.
    owner: String,
    id: Option<String>,
    /// Whether what this caller does counts for every agent in the run.
    is_shared: bool,
    is_attempt: bool,
}

impl RunKey {
    pub(crate) fn of(caller: &Caller) -> Self {
        if caller.holding.is_some() {
            return Self { id: Some(caller.identity().to_string()), is_attempt: true, ..Self::default() };
        }
        let id = caller.run.clone().filter(|id| !id.is_empty());
        Self {
            owner: caller.run_owner.as_ref().unwrap_or(&caller.agent).clone(),
            is_shared: id.is_some() && caller.run_owner.is_none(),
            id,
            is_attempt: false,
        }
    }

    /// The name that its caller gave it. An attempt at a task has none, since it may span several of a host's sessions.
    pub(crate) fn given_name(&self) -> Option<&str> {
        self.id.as_deref().filter(|_| !self.is_attempt)
    }

    pub(crate) fn shown(&self, redactor: &Redactor) -> Option<Redacted> {
        self.given_name().map(|name| redactor.text(name).excerpt(SHOWN_BYTES))
    }

    /// A hash, since a session's id may be a secret.
    fn key(&self, is_shared: bool, rule: &str) -> String {
        hashed(&serde_json::json!([(!is_shared).then_some(&self.owner), self.id, rule]).to_string())
    }

    /// Tells a named run from others in the log.
    pub(crate) fn name(&self) -> Option<String> {
        self.id.is_some().then(|| self.key(self.is_shared, "")[..16].to_owned())
    }

    /// Where a named run keeps something that lets its calls through. Only those who share the run can earn it
    /// or use it. A run without a name earns nothing, since it mixes many conversations.
    pub(crate) fn own_key(&self, name: &str) -> Option<String> {
        self.id.is_some().then(|| self.key(self.is_shared, name))
    }

    pub(super) fn arm(&self, memory: Memory, rule: &str) -> Result<()> {
        memory.store.put_record(ARMED, &self.key(self.is_shared, rule), &memory.now)
    }

    pub(super) fn has_armed(&self, memory: Memory, rule: &str) -> Result<bool> {
        let armed_at = |is_shared| memory.store.record::<Timestamp>(ARMED, &self.key(is_shared, rule));
        if self.id.is_some() {
            return Ok(armed_at(true)?.is_some() || armed_at(false)?.is_some());
        }
        match armed_at(false)? {
            // The clock was ahead then. The day starts now, so that the rule neither lapses nor stays for years.
            Some(at) if is_in_the_future(memory.now, at) => self.arm(memory, rule).map(|()| true),
            at => Ok(at.is_some_and(|at| memory.now < after(at, UNNAMED_RUN))),
        }
    }
}
