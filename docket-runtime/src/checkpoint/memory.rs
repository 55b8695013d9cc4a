//! Which rules with an `after` a run has armed.

use std::time::Duration;

use jiff::Timestamp;

use super::Caller;
use crate::audit::Transaction;
use crate::clock::after;
use crate::error::Result;
use crate::keys::hashed;

const ARMED: &str = "armed";
/// A run without a name has no known end.
pub(crate) const UNNAMED_RUN: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, Default)]
pub(super) struct Run {
    agent: String,
    id: Option<String>,
}

impl Run {
    pub(super) fn of(caller: &Caller) -> Self {
        match &caller.holding {
            Some(_) => Self { agent: String::new(), id: Some(caller.identity().to_string()) },
            None => Self { agent: caller.agent.clone(), id: caller.run.clone().filter(|id| !id.is_empty()) },
        }
    }

    /// A hash, since a session's id may be a secret.
    fn key(&self, rule: &str) -> String {
        hashed(&serde_json::json!([self.agent, self.id, rule]).to_string())
    }

    /// Tells a named run from others in the log.
    pub(super) fn name(&self) -> Option<String> {
        self.id.is_some().then(|| self.key("")[..16].to_owned())
    }

    pub(super) fn arm(&self, transaction: &Transaction, rule: &str) -> Result<()> {
        transaction.store.put_record(ARMED, &self.key(rule), &transaction.now)
    }

    pub(super) fn has_armed(&self, transaction: &Transaction, rule: &str) -> Result<bool> {
        let armed_at = transaction.store.record::<Timestamp>(ARMED, &self.key(rule))?;
        Ok(armed_at.is_some_and(|at| self.id.is_some() || transaction.now < after(at, UNNAMED_RUN)))
    }
}
