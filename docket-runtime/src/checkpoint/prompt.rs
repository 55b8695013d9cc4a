//! What the user asked for, which the log has once for each prompt: in the entry of the next call's decision.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::entry::{DecisionEntry, TEXT_BYTES};
use super::{Caller, Checkpoint};
use crate::audit::Transaction;
use crate::base::error::Result;
use crate::base::keys::hashed;
use crate::rules::policy::{Hook, PolicySet, RuleInput};
use crate::rules::redact::Redacted;

pub(super) const PROMPTS: &str = "prompt";
/// Every call of a turn brings its prompt, so only this much of it is masked. The log shows far less.
const MASKED_BYTES: usize = 16 << 10;

/// A run's latest prompt in the log.
#[derive(Serialize, Deserialize)]
struct LoggedPrompt {
    digest: String,
    /// Once the entries up to then are archived, this may go too.
    lapses_at: Timestamp,
}

impl Checkpoint {
    /// The start of the caller's prompt, under the masks of the `pre_input` rules. `None` if those cannot be applied.
    pub(super) fn shown_prompt(&self, caller: &Caller, policies: &PolicySet) -> Option<Redacted<Value>> {
        let prompt = caller.options.prompt.as_deref()?;
        let start = Value::from(&prompt[..prompt.floor_char_boundary(MASKED_BYTES)]);
        let input = RuleInput::of_text(Hook::PreInput, &caller.role, &start);
        let assessed = self.core.judge.text(policies, &self.core.redactor, input).ok()?;
        Some(assessed.shown.into_owned().start(TEXT_BYTES))
    }
}

impl DecisionEntry {
    /// The call's prompt, unless an earlier entry of its run has it. It then counts as logged.
    pub(super) fn new_prompt(&self, transaction: &Transaction) -> Result<Option<&Redacted<Value>>> {
        let Some(prompt) = &self.prompt else { return Ok(None) };
        let label = &self.label;
        let key = hashed(&json!([label.run_name, label.run_owner, label.workspace]).to_string());
        let digest = hashed(&prompt.to_string());
        if transaction.store.record::<LoggedPrompt>(PROMPTS, &key)?.is_some_and(|last| last.digest == digest)
        {
            return Ok(None);
        }
        transaction.store.put_record(PROMPTS, &key, &LoggedPrompt { digest, lapses_at: transaction.now })?;
        Ok(Some(prompt))
    }
}
