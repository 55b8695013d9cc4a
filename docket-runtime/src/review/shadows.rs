//! What the shadow rules would have done, from the verdicts that the log has for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{History, Said, Standing};
use crate::audit::Entry;
use crate::base::error::Result;
use crate::rules::policy::{Action, PolicySet, Shadow};

const MOST_EXAMPLES: usize = 5;

/// What one shadow rule would have done.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ShadowSummary {
    /// Its id.
    pub id: String,
    /// Its action.
    pub action: Action,
    /// False if it has been put in force or deleted since.
    pub is_in_shadow: bool,
    /// The calls and texts that it applied to, whether or not that would have changed their verdict.
    pub applied: u64,
    /// Those that it would have refused, and that were not.
    pub would_block: u64,
    /// Those that it would have held, and that passed unasked.
    pub would_hold: u64,
    /// Those that it would have let through, and that were held or refused.
    pub would_allow: u64,
    /// Of those that it would have refused, the ones that a person approved.
    pub overrules_approvals: u64,
    /// Of those that it would have let through, the ones that a person denied.
    pub overrules_denials: u64,
    /// The first few whose verdict it would have changed.
    pub examples: Vec<ShadowExample>,
}

/// A call or text whose verdict a shadow rule would have changed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ShadowExample {
    /// Its entry.
    pub seq: u64,
    /// The call or text, masked as in the log.
    pub rendered: String,
    /// What the rule would have said.
    pub reason: String,
}

#[derive(Deserialize)]
struct TextDecision {
    tool: String,
    #[serde(default)]
    text: Value,
    verdict: Action,
    shadow: Option<Shadow>,
}

#[derive(Default)]
struct Summaries(BTreeMap<String, ShadowSummary>);

impl History {
    /// A summary for each rule that `policies` has in shadow, and for each that the log shows in shadow, by id.
    pub fn shadows(&self, policies: &PolicySet) -> Result<Vec<ShadowSummary>> {
        let mut all = Summaries::default();
        for rule in policies.rules().iter().filter(|rule| rule.is_shadow) {
            all.of(&rule.id, rule.action).is_in_shadow = true;
        }
        self.each_call(self.since, |call| {
            if let Some(shadow) = &call.decision.shadow {
                all.add(call.seq, &call.decision.rendered(), call.decision.verdict, call.said, shadow);
            }
        })?;
        self.each(
            self.since,
            &["text.allowed", "text.refused"],
            |Entry::<TextDecision> { seq, detail, .. }| {
                if let Some(shadow) = &detail.shadow {
                    let text = detail
                        .text
                        .as_str()
                        .map_or_else(|| format!("the result of {}", detail.tool), str::to_owned);
                    all.add(seq, &text, detail.verdict, None, shadow);
                }
            },
        )?;
        Ok(all.0.into_values().collect())
    }
}

impl Summaries {
    fn of(&mut self, id: &str, action: Action) -> &mut ShadowSummary {
        self.0.entry(id.to_owned()).or_insert_with(|| ShadowSummary {
            id: id.to_owned(),
            action,
            is_in_shadow: false,
            applied: 0,
            would_block: 0,
            would_hold: 0,
            would_allow: 0,
            overrules_approvals: 0,
            overrules_denials: 0,
            examples: Vec::new(),
        })
    }

    fn add(&mut self, seq: u64, rendered: &str, verdict: Action, said: Option<Said>, shadow: &Shadow) {
        let was = Standing::from(verdict);
        for rule in &shadow.rules {
            let summary = self.of(&rule.id, rule.action);
            summary.applied += 1;
            match rule.action {
                Action::Block if was < Standing::Blocked => {
                    summary.would_block += 1;
                    summary.overrules_approvals += u64::from(said == Some(Said::Granted));
                }
                Action::RequireApproval if was == Standing::Allowed => summary.would_hold += 1,
                // A rule that allows only lifts a default, so the verdict with it in force must tell.
                Action::Allow
                    if was > Standing::Allowed && Standing::from(shadow.verdict) == Standing::Allowed =>
                {
                    summary.would_allow += 1;
                    summary.overrules_denials += u64::from(said == Some(Said::Denied));
                }
                _ => continue,
            }
            if summary.examples.len() < MOST_EXAMPLES {
                summary.examples.push(ShadowExample {
                    seq,
                    rendered: rendered.to_owned(),
                    reason: rule.reason.clone(),
                });
            }
        }
    }
}
