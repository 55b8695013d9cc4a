//! What a runtime's transactions use, and how they notice a change of the policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::case::Record;
use crate::approval::Presence;
use crate::audit::{DOCKET, Journal, Transaction};
use crate::config::ApprovalTimes;
use crate::error::Result;
use crate::policy::{Hook, PolicySet};
use crate::redact::Redactor;

/// The parts of a runtime that its transactions use.
pub(crate) struct Shared {
    pub(crate) policies: crate::policy_files::LivePolicies,
    pub(crate) journal: Arc<Journal>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) board: Arc<crate::board::Rules>,
    pub(crate) redactor: Redactor,
    pub(crate) times: ApprovalTimes,
    pub(crate) groups: BTreeMap<String, Vec<String>>,
    /// Apps that add different policies in code each have their own history of versions.
    pub(crate) policies_key: String,
}

impl Shared {
    /// Whether a call was judged by policies whose files have changed, so that it must be judged again.
    pub(super) fn is_outdated(&self, record: &Record) -> bool {
        record.hook == Hook::PreToolCall
            && record.policies.as_ref().is_some_and(|set| !self.policies.confirm(set))
    }

    /// Records a change of the policy set, before the first decision that it makes.
    pub(super) fn note_policies(&self, transaction: &mut Transaction, record: &Record) -> Result<()> {
        let is_new = |set: &&Arc<PolicySet>| transaction.policies.as_deref() != Some(set.version());
        let Some(policies) = record.policies.as_ref().filter(is_new) else { return Ok(()) };
        transaction.policies = None;
        let before = transaction.store.state(&self.policies_key)?;
        if before.as_deref() != Some(policies.version()) {
            let ids: Vec<_> = policies.rules().iter().take(200).map(|rule| &rule.id).collect();
            let detail = json!({"policies": policies.version(), "replaces": before, "count": policies.rules().len(), "rules": ids});
            transaction.append(DOCKET, "policies.loaded", detail)?;
            transaction.store.set_state(&self.policies_key, policies.version())?;
        }
        Ok(())
    }
}
