//! Proposes rules for what people keep approving.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use serde::Serialize;
use serde_json::{Value, json};

use super::history::{History, Recorded, Said};
use crate::base::error::Result;
use crate::checkpoint::Rehearsal;
use crate::rules::policy::{Action, LONGEST_RULE, Source, ToolKind, is_plain_role};
use crate::rules::proposal::{HeldCall, Need, Shape, Width};
use crate::rules::redact::is_hidden;

/// The latest so many approvals are learnt from. Every denial counts.
const MOST_APPROVALS: usize = 50_000;
const MOST_EXAMPLES: usize = 3;

/// A rule that would have saved prompts.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Suggestion {
    /// The policy, ready for a file.
    pub policy: Value,
    /// Some of the calls that it would have let through.
    pub examples: Vec<String>,
    /// How many approvals it was made from.
    pub learnt_from: usize,
    /// The prompts that it would have saved. A line of several commands may need other suggestions too.
    pub prompts_saved: usize,
    /// How many of those came after the approvals that it was made from.
    pub saved_later: usize,
}

/// What a history suggests.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Suggestions {
    /// Those that save the most come first.
    pub rules: Vec<Suggestion>,
    /// The approvals of calls that would still be held.
    pub approvals: usize,
    /// How many rules were dropped because they cover a call that a person denied.
    pub dropped: usize,
}

struct Candidate {
    suggestion: Suggestion,
    /// The program that it is about, if any.
    program: Option<String>,
    learnt_until: u64,
    /// The entries of all approvals of its shape.
    approvals: Vec<u64>,
}

impl Candidate {
    fn id(&self) -> &str {
        self.suggestion.policy["id"].as_str().unwrap_or_default()
    }
}

impl Rehearsal {
    /// Rules for calls that these policies hold only because nothing allows them, and that people approved at
    /// least `least` times. Each is made from the earlier approvals of its kind, and tried on the later ones.
    pub fn suggest(&self, history: &History, least: usize) -> Result<Suggestions> {
        let (mut approved, mut denied) = (VecDeque::new(), Vec::new());
        history.each_call(None, |call| match call.said {
            Some(Said::Granted)
                if Some(call.ts) >= history.since && self.needs(&call, Width::Listed).is_some() =>
            {
                approved.push_back(call);
                approved.drain(..approved.len().saturating_sub(MOST_APPROVALS));
            }
            Some(Said::Denied | Said::Unknown) => denied.push(call),
            _ => {}
        })?;
        let (mut kept, mut dropped) = (Vec::<Candidate>::new(), HashSet::new());
        // Where a rule that lets values vary covers a denial, one for the very same call may not.
        for width in [Width::Varying, Width::Listed] {
            let taken: HashSet<_> = kept
                .iter()
                .flat_map(|kept| kept.approvals.iter().map(|seq| (*seq, kept.program.clone())))
                .collect();
            let mut found = self.candidates(&approved, least.max(1), width);
            found.retain(|new| {
                kept.iter().all(|kept| kept.id() != new.id())
                    && new.approvals.iter().any(|seq| !taken.contains(&(*seq, new.program.clone())))
            });
            dropped.extend(self.covering(&found, &denied)?);
            kept.extend(found.into_iter().filter(|candidate| !dropped.contains(candidate.id())));
        }
        self.count_savings(&mut kept, &approved)?;
        let mut rules: Vec<_> =
            kept.into_iter().map(|kept| kept.suggestion).filter(|rule| rule.prompts_saved > 0).collect();
        rules.sort_by_key(|rule| std::cmp::Reverse(rule.prompts_saved));
        Ok(Suggestions { rules, approvals: approved.len(), dropped: dropped.len() })
    }

    /// What rules would have to cover. `None` unless only a default holds the call, and all of it is known.
    fn needs(&self, call: &Recorded, width: Width) -> Option<Vec<Need>> {
        let (decision, arguments) = (&call.decision, &call.decision.arguments);
        let spec = decision.specs(self.defaults()).pop()?;
        let (judgement, resolved) = call.judge(self, &spec, None).ok()?;
        let is_open_to_rules = judgement.fallback() == Action::RequireApproval
            && judgement
                .matches()
                .iter()
                .all(|found| found.rule.action < Action::RequireApproval || found.rule.depends_on_history());
        if !is_open_to_rules || is_hidden(arguments) || decision.hides_effects(&spec) {
            return None;
        }
        let surroundings = resolved.as_ref().map(|resolved| resolved.surroundings());
        let held = HeldCall {
            tool: &spec.name,
            kind: spec.tool_kind(),
            declares_paths: !spec.paths.is_empty(),
            arguments,
            judgement: &judgement,
            effects: resolved.as_ref().map(|resolved| &resolved.effects).zip(surroundings.as_ref()),
            defaults: self.defaults(),
        };
        held.needs(&held.uncovered_commands(), width).ok()
    }

    fn candidates(&self, approved: &VecDeque<Recorded>, least: usize, width: Width) -> Vec<Candidate> {
        let mut groups = BTreeMap::<(&str, Shape), Vec<(u64, Need)>>::new();
        for call in approved.iter().filter(|call| is_plain_role(&call.decision.role)) {
            for need in self.needs(call, width).unwrap_or_default() {
                let group = groups.entry((&call.decision.role, need.shape.clone())).or_default();
                group
                    .extend(group.last().is_none_or(|(seq, _)| *seq != call.seq).then_some((call.seq, need)));
            }
        }
        let candidate = |((role, shape), group): ((&str, Shape), Vec<(u64, Need)>)| {
            let learnt = group.get(..(group.len() * 3 / 4).max(least))?;
            let rows: Vec<_> = learnt.iter().map(|(_, need)| &need.values[..]).collect();
            let mut policy = shape.policy("allow", role, &rows);
            learnt[0].1.example.iter().for_each(|example| policy["examples"] = json!({"match": [example]}));
            let is_usable = policy.to_string().len() <= LONGEST_RULE && self.with_policies([&policy]).is_ok();
            is_usable.then(|| Candidate {
                suggestion: Suggestion {
                    policy,
                    examples: Vec::new(),
                    learnt_from: learnt.len(),
                    prompts_saved: 0,
                    saved_later: 0,
                },
                program: if let Shape::Command { program, .. } = shape { Some(program) } else { None },
                learnt_until: learnt[learnt.len() - 1].0,
                approvals: group.iter().map(|(seq, _)| *seq).collect(),
            })
        };
        groups.into_iter().filter_map(candidate).collect()
    }

    /// The ids of those that cover, or may cover, any part of a denied call, in whatever role it was made.
    fn covering(&self, candidates: &[Candidate], denied: &[Recorded]) -> Result<HashSet<String>> {
        let for_all = |candidate: &Candidate| {
            let mut policy = candidate.suggestion.policy.clone();
            policy["applies_to"] = json!(["*"]);
            policy["match"].as_object_mut().map(|fields| fields.remove("input"));
            policy
        };
        let trial = self.with_policies(&candidates.iter().map(for_all).collect::<Vec<_>>())?;
        let mut ids = HashSet::new();
        for call @ Recorded { decision, .. } in denied {
            for spec in decision.specs(self.defaults()) {
                if let Ok((judgement, _)) = call.judge(&trial, &spec, None) {
                    ids.extend(judgement.matches().iter().map(|found| found.rule.id.clone()));
                }
                if decision.hides_effects(&spec) {
                    let text = decision.rendered();
                    let may_cover = |candidate: &&Candidate| match &candidate.program {
                        Some(program) => {
                            spec.tool_kind() == ToolKind::Shell
                                && text.contains(program.trim_start_matches("./"))
                        }
                        None => {
                            spec.tool_kind() != ToolKind::Shell
                                && candidate.suggestion.policy["match"]["of"][0]["names"][0] == decision.tool
                        }
                    };
                    ids.extend(
                        candidates.iter().filter(may_cover).map(|candidate| candidate.id().to_owned()),
                    );
                }
            }
            ids.extend(
                trial
                    .policies()
                    .blind_rules(None, &decision.tool, &decision.arguments)
                    .iter()
                    .map(|rule| rule.id.clone()),
            );
        }
        Ok(candidates.iter().map(Candidate::id).filter(|id| ids.contains(*id)).map(str::to_owned).collect())
    }

    fn count_savings(&self, candidates: &mut [Candidate], approved: &VecDeque<Recorded>) -> Result<()> {
        let trial = self.with_policies(candidates.iter().map(|candidate| &candidate.suggestion.policy))?;
        let mut by_id: HashMap<_, _> =
            candidates.iter_mut().map(|candidate| (candidate.id().to_owned(), candidate)).collect();
        for call @ Recorded { seq, decision, .. } in approved {
            let judge = |spec| call.judge(&trial, &spec, None).ok();
            let verdict = decision
                .specs(self.defaults())
                .pop()
                .and_then(judge)
                .map(|(judgement, _)| judgement.verdict());
            for id in verdict
                .iter()
                .filter(|verdict| verdict.action < Action::RequireApproval)
                .flat_map(|verdict| verdict.rules())
            {
                let Some(Candidate { suggestion, learnt_until, .. }) =
                    by_id.get_mut(&id).map(|found| &mut **found)
                else {
                    continue;
                };
                suggestion.prompts_saved += 1;
                suggestion.saved_later += usize::from(*seq > *learnt_until);
                if suggestion.examples.len() < MOST_EXAMPLES
                    && !suggestion.examples.contains(&decision.rendered())
                {
                    suggestion.examples.push(decision.rendered());
                }
            }
        }
        Ok(())
    }

    fn with_policies<'p>(&self, policies: impl IntoIterator<Item = &'p Value>) -> Result<Self> {
        let text = json!(policies.into_iter().collect::<Vec<_>>()).to_string();
        Ok(self.under(self.policies().with(&Source { name: "a suggestion".into(), text })?))
    }
}
