//! Judges recorded calls again, under other policies.

use serde::Serialize;

use super::history::{Decision, Event, History, Recorded, Said};
use super::replay_memory::{Passage, ReplayMemory};
use crate::approval::ORIGIN;
use crate::base::error::Result;
use crate::checkpoint::Rehearsal;
use crate::exec::effects::ResolvedEffects;
use crate::exec::tool::ToolSpec;
use crate::rules::policy::{Action, Judgement, Rule, Verdict};
use crate::rules::redact::{hides, is_hidden};

/// What a verdict means for a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// It runs unasked, perhaps with a warning or a mask.
    Allowed,
    /// It needs a person.
    Held,
    /// It is refused.
    Blocked,
}

impl From<Action> for Standing {
    fn from(action: Action) -> Self {
        match action {
            Action::Allow | Action::Warn | Action::Redact => Self::Allowed,
            Action::RequireApproval => Self::Held,
            Action::Block => Self::Blocked,
        }
    }
}

/// How a call fares now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// A person denied it, and now it would run unasked.
    DeniedNowAllowed,
    /// It would run unasked.
    NewlyAllowed,
    /// It would need a person.
    NewlyHeld,
    /// It would be refused.
    NewlyBlocked,
    /// The verdict depends on something that the log does not hold.
    Unjudged,
}

/// A call whose verdict changes, or cannot be told.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// How.
    pub change: Change,
    /// Its entry.
    pub seq: u64,
    /// The call, masked as in the log.
    pub rendered: String,
    /// The caller's role.
    pub role: String,
    /// How it stood.
    pub was: Standing,
    /// What a person said, if one was asked.
    pub answer: Option<Said>,
    /// The rules that apply now.
    pub rules: Vec<String>,
    /// Why, or what is missing.
    pub reason: String,
}

/// The counts of a replay.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// All that were replayed. A parked call that came back counts once.
    pub calls: u64,
    /// Those that stand as before.
    pub unchanged: u64,
    /// Those that would now run unasked, the denied ones included.
    pub newly_allowed: u64,
    /// Those that would now need a person.
    pub newly_held: u64,
    /// Those that would now be refused.
    pub newly_blocked: u64,
    /// Those that cannot be judged.
    pub unjudged: u64,
    /// The newly allowed ones for which a person was asked.
    pub prompts_saved: u64,
    /// The newly allowed ones that a person denied.
    pub denied_now_allowed: u64,
    /// The ones that a person denied, and that cannot be judged.
    pub denied_unjudged: u64,
}

impl Summary {
    /// False if the policies would allow a call that a person denied.
    pub fn is_safe(&self) -> bool {
        self.denied_now_allowed == 0
    }
}

/// A verdict, or why the log cannot tell it.
type Known = Result<Verdict, &'static str>;

const HIDDEN: &str = "the verdict depends on a part that is masked or cut";

impl Rehearsal {
    /// Judges each recorded call by these policies, with their limits and memories, and tells `changed` of
    /// each that does not stand as it did. Paths are resolved against the disk as it is now.
    pub fn replay(&self, history: &History, mut changed: impl FnMut(Replayed)) -> Result<Summary> {
        let (mut summary, mut memory) = (Summary::default(), ReplayMemory::new(self.policies())?);
        let mut replay = |event| {
            let call = match event {
                Event::Call(call) => call,
                Event::Finished(finished) => return memory.finish(&finished),
            };
            let (judgement, now) = self.judge_again(&call, &mut memory)?;
            let passage = call.passage(&now);
            let mut was = Standing::from(call.decision.verdict);
            // A person let it through with an answer that has ended since, which is no change of the policies.
            if was == Standing::Allowed && now.as_ref().is_ok_and(|now| call.decision.lacks_an_answer(now)) {
                was = Standing::Held;
            }
            if let Some(change) =
                summary.count(was, now.as_ref().ok().map(|now| now.action.into()), call.said)
            {
                let (rules, reason) =
                    now.map_or_else(|why| (Vec::new(), why.into()), |now| (now.rules(), now.reason));
                let (rendered, role) = (call.decision.rendered(), call.decision.role.clone());
                changed(Replayed {
                    change,
                    seq: call.seq,
                    rendered,
                    role,
                    was,
                    answer: call.said,
                    rules,
                    reason,
                });
            }
            passage.map_or(Ok(()), |passage| memory.pass(call, judgement.as_ref(), passage))
        };
        let mut replayed = Ok(());
        history.each_event(history.since, self.policies().rewards_outcomes(), |event| {
            if replayed.is_ok() {
                replayed = replay(event);
            }
        })?;
        replayed.map(|()| summary)
    }

    /// The call's verdict now, and a judgement by which the memory can count it.
    fn judge_again(&self, call: &Recorded, memory: &mut ReplayMemory) -> Result<(Option<Judgement>, Known)> {
        let specs = call.decision.specs(self.defaults());
        if specs.iter().any(|spec| call.decision.hides_effects(spec)) {
            return Ok((None, Err(HIDDEN)));
        }
        let [favourable, strict] =
            memory.at(call.ts).map(|memory| memory.recall(self.policies(), &call.account()));
        let pasts = [favourable?, strict?];
        let (mut first, mut verdicts) = (None, Vec::new());
        for spec in &specs {
            let judge = |past| call.judge(self, spec, Some(past)).map(|(judgement, _)| judgement);
            let (favourable, strict) =
                match (judge(&pasts[0]), (pasts[0] != pasts[1]).then(|| judge(&pasts[1])).transpose()) {
                    (Ok(favourable), Ok(strict)) => (favourable, strict),
                    (Err(why), _) | (_, Err(why)) => return Ok((None, Ok(Verdict::blocked(why)))),
                };
            memory.note_hidden_charges(call, &favourable);
            verdicts.push(self.verdict_again(
                call,
                [&favourable, strict.as_ref().unwrap_or(&favourable)],
                memory,
            )?);
            first.get_or_insert(favourable);
        }
        let verdict = verdicts.into_iter().collect::<Result<Vec<_>, _>>().and_then(|mut verdicts| {
            verdicts.dedup_by_key(|verdict| Standing::from(verdict.action));
            if verdicts.len() > 1 {
                Err("the entry does not say whether the tool writes")
            } else {
                verdicts.pop().ok_or(HIDDEN)
            }
        });
        Ok((first, verdict))
    }

    fn verdict_again(
        &self,
        call: &Recorded,
        judgements: [&Judgement; 2],
        memory: &ReplayMemory,
    ) -> Result<Known> {
        let rules = || judgements[0].matches().iter().map(|found| &found.rule);
        if call.decision.spec.is_none() && rules().any(|rule| rule.remembers()) {
            return Ok(Err("the entry does not say which run the call belonged to"));
        }
        let ([favourable, strict], account) = (memory.at(call.ts), call.account());
        let verdict = favourable.verdict(judgements[0], &account)?;
        let standing = Standing::from(verdict.action);
        let is_unmeasured = |rule: &std::sync::Arc<Rule>| {
            rule.action >= verdict.action.max(Action::RequireApproval) && memory.is_unmeasured(rule, call.ts)
        };
        if standing != strict.verdict(judgements[1], &account)?.action.into() || rules().any(is_unmeasured) {
            return Ok(Err("it depends on an earlier call, of which a part was masked or cut"));
        }
        let (decision, policies) = (&call.decision, self.policies());
        let on_trust: Vec<_> =
            policies.rules_on_trust(&decision.role, &decision.tool).filter(|rule| !rule.is_shadow).collect();
        if !self.stands_without(&on_trust, judgements[0], &verdict) {
            return Ok(Err("it depends on which values its run trusted, and the log does not keep those"));
        }
        let mut blind = policies.blind_rules(Some(&decision.role), &decision.tool, &decision.arguments);
        if call.hides_context() {
            blind.extend(policies.rules_on_context(&decision.role, &decision.tool));
        }
        blind.extend(on_trust);
        Ok(self.stands_without(&blind, judgements[0], &verdict).then_some(verdict).ok_or(HIDDEN))
    }

    /// Whether the call stands the same whether or not the `blind` rules match it.
    fn stands_without(
        &self,
        blind: &[&std::sync::Arc<Rule>],
        judgement: &Judgement,
        verdict: &Verdict,
    ) -> bool {
        if blind.is_empty() {
            return true;
        }
        let sees = |rule: &Rule| blind.iter().all(|other| other.id != rule.id);
        let seen = verdict.matches.iter().filter(|found| sees(&found.rule)).map(|found| found.rule.action);
        let (mut least, mut most) = (judgement.fallback(), judgement.fallback());
        if blind.iter().any(|rule| rule.action == Action::Allow) {
            (least, most) = (Action::Allow, most.max(self.defaults().write).max(self.defaults().read));
        }
        let least = seen.fold(least, Ord::max);
        let most = blind.iter().map(|rule| rule.action).fold(most.max(least), Ord::max);
        Standing::from(least) == Standing::from(most)
    }
}

impl Recorded {
    pub(super) fn hides_context(&self) -> bool {
        self.decision.context.as_ref().is_some_and(is_hidden)
    }

    fn passage(&self, verdict: &Known) -> Option<Passage> {
        match verdict.as_ref().map(|verdict| verdict.action.into()) {
            Err(_) => Some(Passage::Possible),
            Ok(Standing::Allowed) => Some(Passage::Certain),
            Ok(Standing::Held) => {
                self.said.is_none_or(|said| said == Said::Granted).then_some(Passage::Certain)
            }
            Ok(Standing::Blocked) => None,
        }
    }
}

impl Decision {
    /// Whether only a default holds it now, and the rule of a lasting answer that matched it then is gone.
    fn lacks_an_answer(&self, now: &Verdict) -> bool {
        let is_gone = |id: &String| id.starts_with(&format!("{ORIGIN}-")) && !now.rules().contains(id);
        now.action == Action::RequireApproval
            && now.matches_with(Action::RequireApproval).next().is_none()
            && self.rules.iter().any(is_gone)
    }

    /// Whether it is not even known what the call would run and touch.
    pub(super) fn hides_effects(&self, spec: &ToolSpec) -> bool {
        let Some(members) = self.arguments.as_object() else { return true };
        members.keys().chain([&self.tool, &self.role]).any(|name| hides(name))
            || ResolvedEffects::inputs(spec, &self.arguments).any(is_hidden)
    }
}

impl Summary {
    fn count(&mut self, was: Standing, now: Option<Standing>, said: Option<Said>) -> Option<Change> {
        let was_denied = said == Some(Said::Denied);
        let (count, change) = match now {
            None => (&mut self.unjudged, Some(Change::Unjudged)),
            Some(now) if now == was => (&mut self.unchanged, None),
            Some(Standing::Allowed) if was_denied => {
                (&mut self.newly_allowed, Some(Change::DeniedNowAllowed))
            }
            Some(Standing::Allowed) => (&mut self.newly_allowed, Some(Change::NewlyAllowed)),
            Some(Standing::Held) => (&mut self.newly_held, Some(Change::NewlyHeld)),
            Some(Standing::Blocked) => (&mut self.newly_blocked, Some(Change::NewlyBlocked)),
        };
        *count += 1;
        self.calls += 1;
        self.prompts_saved +=
            u64::from(said.is_some() && was == Standing::Held && now == Some(Standing::Allowed));
        self.denied_now_allowed += u64::from(change == Some(Change::DeniedNowAllowed));
        self.denied_unjudged += u64::from(was_denied && now.is_none());
        change
    }
}
