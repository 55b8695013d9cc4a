//! The checks on a user's message before the model sees it, cheapest first, and the checks on the
//! model's reply before the user sees it.

use std::time::Duration;

use serde_json::Value;

use super::turn::Running;
use super::{Halt, Stop};
use crate::audit::Transaction;
use crate::checkpoint::upkeep::TOKENS_SPENT;
use crate::store::Durability;

/// The name under which turns are counted. No rule's id is empty.
const TURNS: &str = "";

impl Running<'_> {
    /// Returns the text as the `pre_input` rules leave it.
    pub(super) async fn admit(&self, input: &str) -> Result<String, Halt> {
        let limits = self.limits;
        if input.len() > limits.input_bytes {
            return Err(Halt::limit(Stop::InputSize, "the message is too long", "input_bytes"));
        }
        if self.conversation.turns >= limits.per_conversation {
            return Err(Halt::limit(
                Stop::TurnLimit,
                "the conversation is too long, so start another",
                "per_conversation",
            ));
        }
        let (agent, most) = (self.agent_name().to_string(), limits.per_minute.get());
        let count = move |transaction: &mut Transaction| {
            if crate::checkpoint::Memory::of(transaction).has_counted(
                TURNS,
                &agent,
                most,
                Duration::from_secs(60),
            )? {
                return Ok(false);
            }
            transaction.store.add_pass(TURNS, &agent, transaction.now.as_millisecond(), most).map(|()| true)
        };
        if !self.checkpoint.core.journal.write(Durability::Unsynced, count).await? {
            return Err(Halt::limit(
                Stop::RateLimit,
                "there have been too many turns in the last minute",
                "per_minute",
            ));
        }
        self.check_budget().await?;
        let screened = self.checkpoint.screen_input(&self.caller, input).await;
        Ok(screened.map_err(|refusal| Halt(Stop::InputRefused, refusal.to_string()))?.text)
    }

    fn budget_key(&self) -> String {
        format!("{} {}", self.checkpoint.core.clock.now().strftime("%F"), self.agent_name())
    }

    pub(super) async fn check_budget(&self) -> Result<(), Halt> {
        let spent = self.checkpoint.core.journal.record::<u64>(TOKENS_SPENT, &self.budget_key()).await?;
        let over = || Halt::limit(Stop::DailyBudget, "the day's tokens are used up", "daily_tokens");
        (spent.unwrap_or(0) < self.limits.daily_tokens).then_some(()).ok_or_else(over)
    }

    pub(super) async fn spend(&self, tokens: u64) -> crate::base::error::Result<()> {
        let key = self.budget_key();
        let add = move |transaction: &mut Transaction| {
            let spent = transaction.store.record::<u64>(TOKENS_SPENT, &key)?.unwrap_or(0);
            transaction.store.put_record(TOKENS_SPENT, &key, &spent.saturating_add(tokens))
        };
        self.checkpoint.core.journal.write(Durability::Unsynced, add).await
    }

    /// Refuses a reply that holds the canary, a random word from the instructions, in any case or
    /// spacing.
    pub(super) fn check_canary(&self, said: &str) -> Result<(), Halt> {
        let letters_and_digits: String =
            said.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
        if letters_and_digits.contains(&self.conversation.canary) {
            return Err(Halt(Stop::ReplyRefused, "the model repeated its instructions".into()));
        }
        Ok(())
    }

    /// Returns the reply as the `pre_output` rules leave it. Citations are shown too, so they pass the same rules.
    pub(super) async fn check_reply(
        &self,
        text: &str,
        citations: Vec<Value>,
    ) -> Result<(String, Vec<Value>), Halt> {
        if text.len() > self.limits.reply_bytes {
            return Err(Halt::limit(Stop::ReplyRefused, "the reply is too long", "reply_bytes"));
        }
        if text.trim().is_empty() {
            return Err(Halt(Stop::ReplyRefused, "the model said nothing".into()));
        }
        let text = self.screened(text).await?;
        if citations.is_empty() {
            return Ok((text, citations));
        }
        let citations = self.screened(&Value::from(citations).to_string()).await?;
        Ok((text, serde_json::from_str(&citations).unwrap_or_default()))
    }

    async fn screened(&self, text: &str) -> Result<String, Halt> {
        self.check_canary(text)?;
        let screened = self.checkpoint.screen_output(&self.caller, text).await;
        Ok(screened.map_err(|refusal| Halt(Stop::ReplyRefused, refusal.to_string()))?.text)
    }
}
