//! A decision's entry in the log.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::memory::RunKey;
use super::{Caller, Clearance, Refusal};
use crate::audit::{CALL_ALLOWED, CALL_DELEGATED, CALL_REFUSED, Transaction};
use crate::base::error::Result;
use crate::base::ids::{CallId, TaskId};
use crate::rules::policy::{Action, Hook, PolicySet, Shadow, Verdict};
use crate::rules::redact::{Redacted, Redactor};
use crate::rules::render::{InOrder, KeyOrder};

/// How much of a call's arguments, and of a text or result, the log keeps.
pub(super) const ARGUMENT_BYTES: usize = 16 << 10;
pub(super) const TEXT_BYTES: usize = 1 << 10;
const NAME_BYTES: usize = 500;

/// Names a call in the log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) call: CallId,
    pub(super) tool: Redacted,
    pub(super) agent: Redacted,
    pub(super) role: Redacted,
    pub(super) workspace: Redacted,
    /// Under a lease: its task, and its fencing number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) task: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<u32>,
    /// What `docket runs` calls its run. Only a call that an older docket gated has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) run_name: Option<Redacted>,
    /// Tells the runs of two tokens apart, which may choose the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) run_owner: Option<Redacted>,
    /// Whether it is a call in a hooked agent's run, under no lease.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) hooked: bool,
}

impl Label {
    pub(super) fn new(tool: &str, caller: &Caller, redactor: &Redactor) -> Result<Arc<Self>> {
        let [tool, agent, role, workspace] =
            [tool, &caller.agent, &caller.role, &caller.workspace.to_string_lossy()]
                .map(|name| redactor.text(name).excerpt(NAME_BYTES));
        let (task, run) = caller.holding.as_ref().map(|holding| (holding.task, holding.run.number)).unzip();
        let call = CallId::new()?;
        let run_name = match &caller.holding {
            // An attempt's own number starts again at each stage, so that of its first lease names it.
            Some(holding) => Some(redactor.text(&format!("{}.{}", holding.task, holding.run.began_with))),
            None => RunKey::of(caller).shown(redactor).or_else(|| Some((&call).into())),
        };
        let owner = caller.run_owner.as_ref().filter(|_| caller.holding.is_none());
        let run_owner = owner.map(|owner| redactor.text(owner).excerpt(NAME_BYTES));
        let hooked =
            caller.options.is_hooked && caller.lease.is_none() && RunKey::of(caller).given_name().is_some();
        Ok(Arc::new(Self { call, tool, agent, role, workspace, task, run, run_name, run_owner, hooked }))
    }
}

/// What a decision's entry says, whichever way it goes.
#[derive(Debug, Clone, Serialize)]
pub(super) struct DecisionEntry {
    #[serde(flatten)]
    pub(super) label: Arc<Label>,
    pub(super) hook: Hook,
    /// An excerpt; absent if it could not be read, or not safely masked.
    #[serde(skip)]
    pub(super) arguments: Option<Redacted<Value>>,
    #[serde(skip)]
    pub(super) key_order: Arc<KeyOrder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) text: Option<Redacted<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) context: Option<Redacted<Value>>,
    #[serde(skip)]
    pub(super) prompt: Option<Redacted<Value>>,
    #[serde(flatten)]
    pub(super) replay: Option<ReplayDetails>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) digest: String,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "version")]
    pub(super) policies: Option<Arc<PolicySet>>,
    /// For the board, which follows the calls under a lease and those of hooked agents.
    #[serde(skip)]
    pub(super) is_unknown_tool: bool,
    #[serde(skip)]
    pub(super) is_networked: bool,
    #[serde(skip)]
    pub(super) waits: bool,
    #[serde(skip)]
    pub(super) is_own_task_verb: bool,
}

/// What else it takes to judge a call again from its entry.
#[derive(Debug, Clone, Serialize)]
pub(super) struct ReplayDetails {
    pub(super) spec: crate::exec::tool::LoggedSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) folder: Option<Redacted>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) session: Option<String>,
}

fn version<S: serde::Serializer>(policies: &Option<Arc<PolicySet>>, to: S) -> Result<S::Ok, S::Error> {
    policies.as_ref().map(|policies| policies.version()).serialize(to)
}

#[derive(Serialize)]
struct Detail<'a> {
    #[serde(flatten)]
    entry: &'a DecisionEntry,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<InOrder<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt: Option<&'a Redacted<Value>>,
    verdict: Action,
    rules: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    shadow: Option<Redacted<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    access: Option<Redacted<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<super::RefusalKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a Redacted>,
}

impl DecisionEntry {
    pub(super) fn new(label: Arc<Label>, hook: Hook, policies: Option<Arc<PolicySet>>) -> Self {
        Self {
            label,
            hook,
            arguments: None,
            key_order: Arc::default(),
            text: None,
            context: None,
            prompt: None,
            replay: None,
            digest: String::new(),
            policies,
            is_unknown_tool: false,
            is_networked: false,
            waits: false,
            is_own_task_verb: false,
        }
    }

    fn ordered_arguments(&self) -> Option<InOrder<'_>> {
        self.arguments.as_deref().map(|arguments| InOrder(arguments, &self.key_order))
    }

    /// Returns the entry's number.
    pub(super) fn allowed(
        &self,
        transaction: &mut Transaction,
        clearance: &Clearance,
        shadow: Option<&Shadow>,
        redactor: &Redactor,
    ) -> Result<u64> {
        let action = match self.hook {
            Hook::PreToolCall if clearance.must_ask => CALL_DELEGATED,
            Hook::PreToolCall => CALL_ALLOWED,
            _ => "text.allowed",
        };
        let (approval, access) = (clearance.token.as_deref(), &clearance.access);
        let prompt = self.new_prompt(transaction)?;
        let detail = Detail {
            entry: self,
            arguments: self.ordered_arguments(),
            prompt,
            verdict: clearance.action,
            rules: &clearance.rules,
            shadow: shadow.map(|shadow| redactor.value(&serde_json::json!(shadow))),
            approval,
            access: (!access.is_empty()).then(|| redactor.value(&access.as_policy_field())),
            kind: None,
            reason: None,
        };
        transaction.append_about(self.label.task, &self.label.agent, action, detail)?;
        let seq = transaction.last_seq();
        if prompt.is_some() || clearance.must_ask || approval.is_some() {
            self.label.tell_of_person(transaction)?;
        }
        self.tell_of_permit(transaction, clearance.token.as_ref(), access.network).map(|()| seq)
    }

    /// For a refusal that does not come from the rules.
    pub(super) fn refused(&self, transaction: &mut Transaction, refusal: Refusal) -> Result<Refusal> {
        self.append_refusal(transaction, Action::Block, None, refusal)
    }

    pub(super) fn refused_by(
        &self,
        transaction: &mut Transaction,
        verdict: &Verdict,
        refusal: Refusal,
        redactor: &Redactor,
    ) -> Result<Refusal> {
        let shadow = verdict.shadow.as_ref().map(|shadow| redactor.value(&serde_json::json!(shadow)));
        self.append_refusal(transaction, verdict.action, shadow, refusal)
    }

    fn append_refusal(
        &self,
        transaction: &mut Transaction,
        verdict: Action,
        shadow: Option<Redacted<Value>>,
        mut refusal: Refusal,
    ) -> Result<Refusal> {
        refusal.call.clone_from(&self.label.call);
        let Refusal { kind, reason, rules, token, .. } = &refusal;
        let action = if self.hook == Hook::PreToolCall { CALL_REFUSED } else { "text.refused" };
        let prompt = self.new_prompt(transaction)?;
        let detail = Detail {
            entry: self,
            access: None,
            arguments: self.ordered_arguments(),
            prompt,
            verdict,
            rules,
            shadow,
            approval: token.as_deref(),
            kind: Some(*kind),
            reason: Some(reason),
        };
        transaction.append_about(self.label.task, &self.label.agent, action, detail)?;
        if prompt.is_some() || *kind == super::RefusalKind::ApprovalDenied {
            self.label.tell_of_person(transaction)?;
        }
        self.tell_of_refusal(transaction, &refusal).map(|()| refusal)
    }
}

/// A refusal that is known before any transaction, and has yet to be recorded.
pub(super) struct EarlyRefusal {
    pub(super) entry: DecisionEntry,
    pub(super) refusal: Refusal,
}
