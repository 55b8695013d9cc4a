//! How [lasting answers](crate::LastingAnswer) join the policies that judge a call.
//!
//! A call is judged with the answers that this process knows of, and its commit confirms that the store still
//! has just those. An answer only allows, so a call that passes without one skips the look. A command never
//! does, since answers also tell its proxy which hosts it may reach.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::admit::AdmittedCall;
use super::commit::Commit;
use super::entry::Label;
use super::judge::{Assessment, ResolvedCall};
use super::{ApprovalMode, Caller, Checkpoint, Clearance};
use crate::approval::{ApprovalDetails, LastingAnswer, ORIGIN, Offer, RULES_FILE, Scope, Scopes};
use crate::audit::Transaction;
use crate::base::error::Result;
use crate::base::keys::hashed;
use crate::rules::policy::{Action, PolicySet, Source, ToolKind};
use crate::rules::proposal::{Shape, Single, file_of};

/// A process that has known the answers of more scopes than this starts afresh.
const MOST_KNOWN: usize = 1000;
/// A chat's message must hold all of an offer.
const LONGEST_OFFER: usize = 3600;

/// The answers that this process has seen, for the scopes that have any.
#[derive(Default)]
pub(crate) struct KnownAnswers(Mutex<HashMap<Scopes, Known>>);

struct Known {
    answers: Vec<LastingAnswer>,
    /// The policies that the answers were last added to, and the result.
    joined: Option<[Arc<PolicySet>; 2]>,
}

fn ids(answers: &[LastingAnswer]) -> Vec<String> {
    answers.iter().map(|answer| answer.id.clone()).collect()
}

impl KnownAnswers {
    fn learn(&self, scopes: &Scopes, answers: Vec<LastingAnswer>) {
        let mut all = self.0.lock();
        if answers.is_empty() {
            all.remove(scopes);
        } else if all.get(scopes).is_none_or(|known| ids(&known.answers) != ids(&answers)) {
            if all.len() >= MOST_KNOWN {
                all.clear();
            }
            all.insert(scopes.clone(), Known { answers, joined: None });
        }
    }
}

impl Caller {
    /// An answer holds only for the context that its approver saw.
    fn with_context(&self, scope: serde_json::Value) -> String {
        let context = self.context.given().map(|facts| json!(crate::base::json::Sorted(facts)).to_string());
        hashed(&(scope.to_string() + &context.unwrap_or_default()))
    }

    /// Tells one role in one project from all others.
    pub(super) fn project_scope(&self) -> Scope {
        let folder = self.project.as_ref().unwrap_or(&self.workspace);
        let digest =
            self.with_context(json!([folder.as_os_str().as_encoded_bytes(), self.role, self.project_owner]));
        Scope { key: format!("project {digest}"), digest }
    }

    pub(super) fn scopes(&self, label: &Label) -> Scopes {
        let workspace = self.workspace.as_os_str().as_encoded_bytes();
        let scope = |key, run| Scope { key, digest: self.with_context(json!([run, workspace, self.role])) };
        let run = match (&self.holding, self.run.as_ref().filter(|name| !name.is_empty()), &label.run_name) {
            (Some(holding), ..) => Some(scope(Scope::key_of_attempt(holding.task), self.identity())),
            (None, Some(name), Some(shown)) => {
                let owner = label.run_owner.as_ref().map(|owner| owner.as_str());
                Some(scope(Scope::key_of_run(shown, &label.workspace, owner), json!([name, self.run_owner])))
            }
            _ => None,
        };
        Scopes { run, project: self.project_scope() }
    }
}

impl Checkpoint {
    /// The policies with the rules of the caller's answers, and those answers' ids.
    pub(super) fn with_answers(
        &self,
        call: &AdmittedCall,
        policies: &Arc<PolicySet>,
    ) -> (Arc<PolicySet>, Vec<String>) {
        let known = &self.core.shared.answers;
        let is_command = call.spec.tool_kind() == ToolKind::Shell;
        if !is_command && known.0.lock().is_empty() {
            return (policies.clone(), Vec::new());
        }
        let scopes = call.caller.scopes(&call.label);
        // A hook is a new process each time, and would otherwise judge and snapshot each command twice.
        if let Some(answers) = self.core.journal.peek(|store| scopes.answers(store, self.core.clock.now())) {
            known.learn(&scopes, answers);
        }
        let mut all = known.0.lock();
        let Some(Known { answers, joined }) = all.get_mut(&scopes) else {
            return (policies.clone(), Vec::new());
        };
        joined.take_if(|[base, _]| !Arc::ptr_eq(base, policies));
        let [_, with_answers] = joined.get_or_insert_with(|| {
            [
                policies.clone(),
                LastingAnswer::add_to(policies, answers).map_or_else(|| policies.clone(), Arc::new),
            ]
        });
        (with_answers.clone(), ids(answers))
    }

    /// Adds the rules that an approver may save, or why there are none. `is_risky` if no undo could take the call back.
    pub(super) fn add_offers(
        &self,
        details: &mut ApprovalDetails,
        label: &Label,
        call: &ResolvedCall,
        assessed: &Assessment,
        is_risky: bool,
    ) {
        let (judge, caller, judgement) = (&self.core.judge, call.caller, &assessed.judgement);
        let holds = |rule: &crate::rules::policy::Rule| {
            rule.action >= Action::RequireApproval && !rule.depends_on_history()
        };
        // The commit names the rules that hold a call, since only it knows which limits are reached.
        if self.core.server.is_some()
            || caller.options.mode == ApprovalMode::Refuse
            || judgement.fallback() != Action::RequireApproval
            || judgement.matches().iter().any(|found| holds(&found.rule))
        {
            return;
        }
        let text = |text: &str| assessed.redactor.text(text);
        if is_risky {
            details.only_once = Some(text("no undo could take it back"));
            return;
        }
        details.always = call.exact_policies(judge, assessed);
        let offer = call.sensible_policies(judge, assessed).and_then(|(allows, rules)| {
            let Label { role, workspace, run_name, run_owner, .. } = label;
            let of =
                |owner: Option<&str>| owner.map(|owner| format!(", when {owner} calls")).unwrap_or_default();
            let run = caller.scopes(label).run.and(run_name.as_ref()).map(|name| {
                let owner = of(run_owner.as_ref().map(|owner| owner.as_str()));
                text(&format!(
                    "For the role {role} in the run {name} in {workspace}{owner}, until that run ends"
                ))
            });
            let folder = caller.project.as_ref().unwrap_or(&caller.workspace).display();
            let owner = of(caller.project_owner.as_deref());
            let project = text(&format!("For the role {role} in {folder}{owner}, until it is revoked"));
            let place =
                run.iter().chain([&project]).map(|place| crate::rules::render::visible(place).len()).max();
            let length =
                allows.iter().map(|words| words.len() + 3).sum::<usize>() + rules.len() + place.unwrap_or(0);
            let offer = Offer::new(allows, rules, run, project);
            (length <= LONGEST_OFFER)
                .then_some(offer)
                .ok_or_else(|| "its rules would be too long to read".into())
        });
        match offer {
            Ok(offer) => details.offer = Some(offer),
            Err(why) => details.only_once = Some(text(&why).excerpt(300)),
        }
    }
}

impl Commit {
    /// Whether the store has just the answers that the call was judged with. If not, its next judgement will.
    pub(super) fn confirm_answers(&self, transaction: &Transaction) -> Result<bool> {
        let Some((scopes, judged_with)) = &self.pending.call.answers else { return Ok(true) };
        let answers = scopes.answers(transaction.store, transaction.now)?;
        let is_same = ids(&answers) == *judged_with;
        if !is_same {
            self.shared.answers.learn(scopes, answers);
        }
        Ok(is_same)
    }
}

impl Clearance {
    /// A worker's own policies, with rules for the hosts that the server's lasting answers give.
    pub(super) fn add_hosts_to(&self, policies: &Arc<PolicySet>, role: &str) -> Arc<PolicySet> {
        let hosts = self.lasting_hosts.iter().filter_map(|host| Single::of_host(host));
        let mut rules: Vec<_> = hosts.map(|host| Shape::Single(host).policy(ORIGIN, role, &[])).collect();
        rules.dedup();
        let joined = || policies.with(&Source { name: RULES_FILE.into(), text: file_of(&rules) }).ok();
        (!rules.is_empty()).then(joined).flatten().map_or_else(|| policies.clone(), Arc::new)
    }
}
