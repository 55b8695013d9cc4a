//! What the store would have remembered by each point of a replay.
//!
//! The log masks and cuts parts of calls, and has no outcome for one that never ran. So a replay keeps two
//! memories: one in which every such doubt works out in the next call's favour, and one in which none does.
//! A verdict is known if both give it.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::history::{Finished, Recorded};
use crate::base::error::Result;
use crate::checkpoint::{Account, Memory, Unsettled};
use crate::exec::tool::Ending;
use crate::rules::policy::{Hook, Judgement, Measure, PolicySet, RenderedInput, Rule, RuleInput};
use crate::rules::redact::{Redactor, is_hidden};
use crate::store::Store;

pub(super) struct ReplayMemory<'p> {
    policies: &'p PolicySet,
    /// The favourable one first.
    stores: [Store; 2],
    /// The calls whose outcome may still change them.
    open: HashMap<String, (Recorded, [Unsettled; 2])>,
    /// The limits that a call may have counted for with a hidden amount or key, and until when that matters.
    unmeasured: HashMap<String, Timestamp>,
}

/// Whether a replayed call would have run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Passage {
    Certain,
    Possible,
}

impl Recorded {
    pub(super) fn account(&self) -> Account {
        let decision = &self.decision;
        let caller = decision.session.iter().fold(decision.caller(), |caller, run| caller.run(run));
        Account::new(&decision.agent, &decision.role, &caller)
    }
}

impl<'p> ReplayMemory<'p> {
    pub(super) fn new(policies: &'p PolicySet) -> Result<Self> {
        let stores = [Store::in_memory()?, Store::in_memory()?];
        Ok(Self { policies, stores, open: HashMap::new(), unmeasured: HashMap::new() })
    }

    pub(super) fn at(&self, now: Timestamp) -> [Memory<'_>; 2] {
        self.stores.each_ref().map(|store| Memory { store, now })
    }

    pub(super) fn is_unmeasured(&self, rule: &Rule, now: Timestamp) -> bool {
        self.unmeasured.get(&rule.id).is_some_and(|until| now < *until)
    }

    /// Notes the limits that cannot measure this call from what the log shows of it.
    pub(super) fn note_hidden_charges(&mut self, call: &Recorded, judgement: &Judgement) {
        for (found, limit) in judgement.limits() {
            if limit.measures_what_is_hidden(&found.charge, &call.decision.arguments, call.hides_context()) {
                self.unmeasured.insert(found.rule.id.clone(), crate::base::clock::after(call.ts, limit.per));
            }
        }
    }

    /// `judgement` is `None` if so much is hidden that the call could not be judged at all.
    pub(super) fn pass(
        &mut self,
        call: Recorded,
        judgement: Option<&Judgement>,
        passage: Passage,
    ) -> Result<()> {
        let (decision, account, mut unsettled) =
            (&call.decision, call.account(), <[Unsettled; 2]>::default());
        let [favourable, strict] = self.at(call.ts);
        let mut seen = HashSet::new();
        if let Some(judgement) = judgement {
            seen.extend(judgement.limits().map(|(found, _)| &found.rule.id));
            unsettled[1] = strict.pass(judgement, &account, &decision.call)?;
            if passage == Passage::Certain {
                unsettled[0] = favourable.pass(judgement, &account, &decision.call)?;
            }
        }
        let is_unseen =
            |rule: &Rule| rule.may_match_unseen(&decision.tool, &decision.arguments, judgement.is_none());
        let mut unmeasured = Vec::new();
        for rule in self
            .policies
            .in_force()
            .iter()
            .take_while(|_| judgement.is_none() || is_hidden(&decision.arguments))
        {
            if let Some(limit) = rule.limit.as_ref().filter(|_| !seen.contains(&rule.id) && is_unseen(rule)) {
                match limit.measure {
                    Measure::Count(count) if !limit.has_key() => strict.count(&rule.id, &account, count)?,
                    _ => unmeasured.push((rule.id.clone(), crate::base::clock::after(call.ts, limit.per))),
                }
            }
            if rule.after.as_deref().is_some_and(is_unseen) {
                strict.arm(&rule.id, &account)?;
            }
        }
        self.unmeasured.extend(unmeasured);
        if unsettled.iter().any(|unsettled| !unsettled.is_empty()) {
            self.open.insert(decision.call.clone(), (call, unsettled));
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, finished: &Finished) -> Result<()> {
        let Some((call, [if_certain, if_possible])) = self.open.remove(&finished.call) else { return Ok(()) };
        let (decision, caller, redactor) = (&call.decision, call.decision.caller(), Redactor::default());
        let input = RuleInput {
            tool: Some(&decision.tool),
            arguments: Some(&decision.arguments),
            facts: caller.facts(call.ts, None),
            ..RuleInput::of_text(Hook::PostToolCall, &decision.role, &finished.result)
        };
        let (result, ending) = (RenderedInput::new(input, &redactor), finished.ending());
        let is_shown = !finished.result_is_secret && !is_hidden(&finished.result);
        let [favourable, strict] = self.at(call.ts);
        // A success favours later calls, so a call that only may have run counts there and not in the strict memory.
        let (for_favourable, for_strict) = match ending {
            Ending::Succeeded => (&if_possible, &if_certain),
            Ending::Failed | Ending::Unknown => (&if_certain, &if_possible),
        };
        favourable.settle(&for_favourable.ended(ending, self.policies, is_shown.then_some(&result)))?;
        strict.settle(&for_strict.ended(ending, self.policies, Some(&result)))
    }
}
