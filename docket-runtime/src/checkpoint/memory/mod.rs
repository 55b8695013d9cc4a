//! All that rules remember of earlier calls: counts, sums, and what each run has done.
//!
//! Real calls keep it in the home's store. Scenarios and replays keep it in a store in memory, and so
//! cannot disagree with them. A call meets it four times:
//!
//! 1. [`Memory::recall`] reads what the rules need in order to match.
//! 2. [`Memory::verdict`] finds which limits are reached, in the transaction of the decision.
//! 3. [`Memory::pass`] counts the call, in that same transaction, so no other call can come between.
//! 4. [`Memory::settle`] takes in its outcome.

mod budget;
mod run;
mod values;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Caller;
use crate::audit::Transaction;
use crate::base::clock::{after, is_within};
use crate::base::error::Result;
use crate::base::keys::hashed;
use crate::exec::tool::Ending;
use crate::rules::policy::{
    Judgement, Limit, Match, Measure, PolicySet, Reached, RenderedInput, RunPast, Verdict,
};
use crate::store::Store;
use budget::{Ledger, Share};
pub(super) use budget::{TOTALS, forget_shares_of};
pub(super) use run::RunKey;
pub(super) use values::{PassedResult, RunValues, ValueNotes, are_old_values};

pub(super) const PREREQUISITES: &str = "prerequisite";
const MOST_SUBJECTS: usize = 200;

#[derive(Clone, Copy)]
pub(crate) struct Memory<'a> {
    pub(crate) store: &'a Store,
    pub(crate) now: Timestamp,
}

/// Whom a call counts for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    /// The agent and its role, for a limit without a `by`.
    caller: String,
    pub(super) run: RunKey,
}

/// What a call that has passed leaves for its outcome to settle.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Unsettled {
    /// These go back if it fails.
    shares: Vec<Share>,
    /// The names of the prerequisites that it meets if it succeeds, each hashed.
    prerequisites: Vec<(String, Meeting)>,
}

/// Where a prerequisite is recorded as met, and for whom.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Meeting {
    key: String,
    subject: String,
}

/// How a call ended, as far as rules care.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settlement {
    /// Empty unless it is known to have failed.
    returned: Vec<Share>,
    met: Vec<Meeting>,
}

#[derive(Serialize, Deserialize)]
struct Met {
    /// The latest, oldest first.
    subjects: Vec<String>,
    /// Once the entries up to then are archived, this may go too.
    lapses_at: Timestamp,
}

impl Account {
    /// `agent` and `role` are the caller's, as the log has them.
    pub(crate) fn new(agent: &str, role: &str, caller: &Caller) -> Self {
        Self { caller: json!([agent, role]).to_string(), run: RunKey::of(caller) }
    }

    /// A `by` may give personal data, so only its hash is stored.
    fn key_under(&self, found: &Match) -> String {
        found.charge.key.as_deref().map_or_else(|| self.caller.clone(), hashed)
    }
}

impl Unsettled {
    pub(crate) fn is_empty(&self) -> bool {
        self.shares.is_empty() && self.prerequisites.is_empty()
    }

    pub(crate) fn failed(&self) -> Settlement {
        Settlement { returned: self.shares.clone(), ..Settlement::default() }
    }

    /// `result` is what the `post_tool_call` rules saw. Without it, any result will do.
    pub(crate) fn ended(
        &self,
        ending: Ending,
        policies: &PolicySet,
        result: Option<&RenderedInput>,
    ) -> Settlement {
        match ending {
            Ending::Succeeded => self.succeeded(policies, result),
            Ending::Failed => self.failed(),
            Ending::Unknown => Settlement::default(),
        }
    }

    fn succeeded(&self, policies: &PolicySet, result: Option<&RenderedInput>) -> Settlement {
        let is_met = |name: &String| {
            let mut all = policies.prerequisites().map(|(_, prerequisite)| prerequisite);
            let found = all.find(|prerequisite| hashed(&prerequisite.name) == *name);
            found.is_some_and(|prerequisite| result.is_none_or(|result| prerequisite.accepts(result)))
        };
        let met =
            self.prerequisites.iter().filter(|(name, _)| is_met(name)).map(|(_, meeting)| meeting.clone());
        Settlement { met: met.collect(), ..Settlement::default() }
    }
}

impl<'a> Memory<'a> {
    pub(crate) fn of(transaction: &Transaction<'a>) -> Self {
        Self { store: transaction.store, now: transaction.now }
    }

    /// Whether these rules have anything to recall. If not, a call need not read the store.
    pub(crate) fn is_needed_by(policies: &PolicySet) -> bool {
        policies.prerequisites().next().is_some() || policies.asks_for_trust()
    }

    pub(crate) fn recall(self, policies: &PolicySet, account: &Account) -> Result<RunPast> {
        let mut past = RunPast::default();
        for (rule, prerequisite) in policies.prerequisites() {
            if let Some(key) = account.run.own_key(&prerequisite.name)
                && let Some(met) = self.store.record::<Met>(PREREQUISITES, &key)?
            {
                past.met.push((rule.id.clone(), met.subjects));
            }
        }
        Ok(past)
    }

    /// Completes a judgement with the rules that restrict only after earlier calls.
    pub(crate) fn verdict(self, judgement: &Judgement, account: &Account) -> Result<Verdict> {
        let mut reached = Vec::new();
        for found in judgement.widest().matches().iter().filter(|found| found.rule.depends_on_history()) {
            if found.rule.after.is_some() && !account.run.has_armed(self, &found.rule.id)? {
                continue;
            }
            match &found.rule.limit {
                Some(limit) if found.charge.excess.is_none() => {
                    reached.extend(self.check(found, limit, account)?)
                }
                _ => reached.push(Reached { rule: &found.rule.id, excess: None }),
            }
        }
        Ok(judgement.verdict_given(&reached))
    }

    fn check<'m>(self, found: &'m Match, limit: &Limit, account: &Account) -> Result<Option<Reached<'m>>> {
        let (rule, key, amount) = (&found.rule.id, account.key_under(found), found.charge.amount);
        Ok(match &limit.measure {
            Measure::Count(count) => {
                self.has_counted(rule, &key, *count, limit.per)?.then_some(Reached { rule, excess: None })
            }
            Measure::Sum(budget) => {
                let used = Ledger::open(self, rule, &key, limit.per)?.total();
                let excess = || format!("{used} is used, so {amount} more would pass {limit}");
                (used.plus(amount) > budget.max).then(|| Reached { rule, excess: Some(excess()) })
            }
        })
    }

    /// Whether `count` calls have passed under the rule and key within the last `per`.
    pub(crate) fn has_counted(
        self,
        rule: &str,
        key: &str,
        count: u32,
        per: std::time::Duration,
    ) -> Result<bool> {
        let oldest = self.store.time_of_pass(rule, key, count)?;
        let oldest = oldest.and_then(|millis| Timestamp::from_millisecond(millis).ok());
        Ok(oldest.is_some_and(|at| is_within(self.now, after(at, per), per)))
    }

    /// Counts a call that is let through. `call` tells it from all others.
    pub(crate) fn pass(self, judgement: &Judgement, account: &Account, call: &str) -> Result<Unsettled> {
        let mut unsettled = Unsettled::default();
        for (found, limit) in judgement.limits() {
            let (rule, key) = (&found.rule.id, account.key_under(found));
            match limit.measure {
                Measure::Count(count) => self.store.add_pass(rule, &key, self.now.as_millisecond(), count)?,
                Measure::Sum(_) => {
                    let ledger = Ledger::open(self, rule, &key, limit.per)?;
                    unsettled.shares.extend(ledger.add(call, found.charge.amount)?);
                }
            }
        }
        judgement.widest().arms.iter().try_for_each(|rule| self.arm(rule, account))?;
        for (rule, subject) in &judgement.widest().meets {
            let Some(prerequisite) = &rule.prerequisite else { continue };
            let meeting =
                account.run.own_key(&prerequisite.name).map(|key| Meeting { key, subject: subject.clone() });
            unsettled.prerequisites.extend(meeting.map(|meeting| (hashed(&prerequisite.name), meeting)));
        }
        Ok(unsettled)
    }

    /// For a replay, which cannot see whether a call matched: counts it under a limit without a `by`.
    pub(crate) fn count(self, rule: &str, account: &Account, keep: u32) -> Result<()> {
        self.store.add_pass(rule, &account.caller, self.now.as_millisecond(), keep)
    }

    pub(crate) fn arm(self, rule: &str, account: &Account) -> Result<()> {
        account.run.arm(self, rule)
    }

    pub(crate) fn settle(self, settlement: &Settlement) -> Result<()> {
        settlement.returned.iter().try_for_each(|share| share.give_back(self.store))?;
        for Meeting { key, subject } in &settlement.met {
            let mut subjects =
                self.store.record::<Met>(PREREQUISITES, key)?.map(|met| met.subjects).unwrap_or_default();
            subjects.retain(|earlier| earlier != subject);
            subjects.drain(..subjects.len().saturating_sub(MOST_SUBJECTS - 1));
            subjects.push(subject.clone());
            self.store.put_record(PREREQUISITES, key, &Met { subjects, lapses_at: self.now })?;
        }
        Ok(())
    }
}

/// Drops the passes from before `before` that their rule's window no longer holds.
pub(super) fn forget_passes(
    store: &Store,
    policies: &PolicySet,
    before: Timestamp,
    now: Timestamp,
) -> Result<()> {
    for rule in policies.rules() {
        if let Some(start) = rule.limit.as_ref().and_then(|limit| now.checked_sub(limit.per).ok()) {
            store.delete_passes_before(&rule.id, start.min(before).as_millisecond())?;
        }
    }
    Ok(())
}
