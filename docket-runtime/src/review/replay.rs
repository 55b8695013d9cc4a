//! Judges recorded calls again, under other policies.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use serde::Serialize;

use super::history::{Decision, History, Recorded, Said};
use crate::approval::ORIGIN;
use crate::base::clock::{after, is_within};
use crate::base::error::Result;
use crate::checkpoint::{Rehearsal, UNNAMED_RUN};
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

const HIDDEN: &str = "the verdict depends on a part that is masked or cut";

impl Rehearsal {
    /// Judges each recorded call by these policies, with their limits and memories, and tells `changed` of
    /// each that does not stand as it did. Paths are resolved against the disk as it is now.
    pub fn replay(&self, history: &History, mut changed: impl FnMut(Replayed)) -> Result<Summary> {
        let (mut summary, mut past) = (Summary::default(), RuleStateBounds::default());
        history.each_call(history.since, |call| {
            let (mut was, now) = (Standing::from(call.decision.verdict), self.judge_again(&call, &mut past));
            // A person let it through with an answer that has ended since, which is no change of the policies.
            if was == Standing::Allowed && now.as_ref().is_ok_and(|now| call.decision.lacks_an_answer(now)) {
                was = Standing::Held;
            }
            let Some(change) = summary.count(was, now.as_ref().ok().map(|now| now.action.into()), call.said)
            else {
                return;
            };
            let (rules, reason) =
                now.map_or_else(|why| (Vec::new(), why.into()), |now| (now.rules(), now.reason));
            let (rendered, role) = (call.decision.rendered(), call.decision.role);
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
        })?;
        Ok(summary)
    }

    fn judge_again(&self, call: &Recorded, past: &mut RuleStateBounds) -> Result<Verdict, &'static str> {
        let (decision, specs) = (&call.decision, call.decision.specs(self.defaults()));
        let hides_effects = specs.iter().any(|spec| decision.hides_effects(spec));
        let judge = |spec| Ok(self.judgement(&decision.caller(), spec, &decision.arguments)?.0);
        let judgements: Vec<_> = match specs.iter().filter(|_| !hides_effects).map(judge).collect() {
            Ok(judgements) => judgements,
            Err(why) => return Ok(Verdict::blocked(why)),
        };
        let verdict = self.verdict_again(call, &judgements, past);
        let passes = |verdict: &Verdict| match verdict.action.into() {
            Standing::Allowed => true,
            Standing::Held => call.said.is_none_or(|said| said == Said::Granted),
            Standing::Blocked => false,
        };
        let counting = || judgements.iter().take(1).flat_map(Judgement::limits).map(|(rule, _)| rule);
        let arms = || judgements.iter().take(1).flat_map(|judgement| &judgement.arms);
        if verdict.as_ref().is_ok_and(passes) {
            past.known.pass(call, counting(), arms());
        }
        if verdict.as_ref().map_or(true, passes) {
            let is_unseen =
                |rule: &&Rule| rule.may_match_unseen(&decision.tool, &decision.arguments, hides_effects);
            let is_partly_hidden = hides_effects || is_hidden(&decision.arguments);
            let rules =
                || self.policies().rules().iter().take_while(|_| is_partly_hidden).map(|rule| &**rule);
            let may_count =
                rules().filter(|rule| rule.limit.is_some() && counting().all(|seen| seen.id != rule.id));
            let may_arm =
                rules().filter_map(|rule| rule.after.as_deref()).filter(is_unseen).map(|rule| &rule.id);
            past.possible.pass(call, counting().chain(may_count.filter(is_unseen)), arms().chain(may_arm));
        }
        verdict
    }

    fn verdict_again(
        &self,
        call: &Recorded,
        judgements: &[Judgement],
        past: &RuleStateBounds,
    ) -> Result<Verdict, &'static str> {
        let mut verdicts = Vec::new();
        for judgement in judgements {
            if call.decision.spec.is_none() && judgement.matches().iter().any(|found| found.rule.remembers())
            {
                return Err("the entry does not say which run the call belonged to");
            }
            let [verdict, at_most] = [&past.known, &past.possible]
                .map(|past| judgement.verdict(|rule| past.has_reached(rule, call)));
            if Standing::from(verdict.action) != Standing::from(at_most.action) {
                return Err("it depends on an earlier call, of which a part was masked or cut");
            }
            if !self.is_certain(&call.decision, judgement, &verdict) {
                return Err(HIDDEN);
            }
            verdicts.push(verdict);
        }
        verdicts.dedup_by_key(|verdict| Standing::from(verdict.action));
        if verdicts.len() > 1 {
            return Err("the entry does not say whether the tool writes");
        }
        verdicts.pop().ok_or(HIDDEN)
    }

    /// Whether the call stands the same whatever its hidden parts were.
    fn is_certain(&self, decision: &Decision, judgement: &Judgement, verdict: &Verdict) -> bool {
        if !is_hidden(&decision.arguments) {
            return true;
        }
        let blind = self.policies().blind_rules(Some(&decision.role), &decision.tool, &decision.arguments);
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

/// A call that is partly hidden may or may not have counted.
#[derive(Default)]
struct RuleStateBounds {
    known: RuleState,
    possible: RuleState,
}

/// What the store would hold by now for rules with a `limit` or an `after`.
#[derive(Default)]
struct RuleState {
    passes: HashMap<[String; 3], VecDeque<Timestamp>>,
    armed: HashMap<[String; 2], Timestamp>,
}

impl Recorded {
    fn caller_under(&self, rule: &str) -> [String; 3] {
        [rule, &self.decision.agent, &self.decision.role].map(str::to_owned)
    }

    fn run_under(&self, rule: &str) -> [String; 2] {
        [rule, self.decision.session.as_ref().unwrap_or(&self.decision.agent)].map(str::to_owned)
    }
}

impl RuleState {
    fn has_reached(&self, rule: &Rule, call: &Recorded) -> bool {
        let is_armed = |at: &Timestamp| call.decision.session.is_some() || call.ts < after(*at, UNNAMED_RUN);
        let is_over = |limit: crate::rules::policy::Limit| {
            let full =
                self.passes.get(&call.caller_under(&rule.id)).filter(|all| all.len() >= limit.count as usize);
            full.and_then(VecDeque::front)
                .is_some_and(|oldest| is_within(call.ts, after(*oldest, limit.per), limit.per))
        };
        (!rule.remembers() || self.armed.get(&call.run_under(&rule.id)).is_some_and(is_armed))
            && rule.limit.is_none_or(is_over)
    }

    fn pass<'r>(
        &mut self,
        call: &Recorded,
        counting: impl Iterator<Item = &'r Rule>,
        arms: impl Iterator<Item = &'r String>,
    ) {
        for (rule, limit) in counting.filter_map(|rule| Some((rule, rule.limit?))) {
            let passes = self.passes.entry(call.caller_under(&rule.id)).or_default();
            passes.push_back(call.ts);
            passes.drain(..passes.len().saturating_sub(limit.count as usize));
        }
        self.armed.extend(arms.map(|rule| (call.run_under(rule), call.ts)));
    }
}
