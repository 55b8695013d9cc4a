//! All that the store's transaction needs to know about one decision, with its secrets masked.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApprovalMode, Caller, Refusal};
use crate::audit::{CALL_ALLOWED, CALL_DELEGATED, CALL_REFUSED, Transaction};
use crate::error::Result;
use crate::policy::{Action, Hook, Judgement, PolicySet};
use crate::redact::{Redacted, Redactor};
use crate::render::{InOrder, KeyOrder};
use crate::store::Durability;
use crate::task_id::TaskId;

/// How much of a call's arguments, and of a text or result, the log keeps.
pub(super) const ARGUMENT_BYTES: usize = 16 << 10;
pub(super) const TEXT_BYTES: usize = 1 << 10;
const NAME_BYTES: usize = 500;

/// Who runs the tool once the call is cleared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Runner {
    Docket,
    Caller,
    /// docket, in the process that brings the call's permit.
    Later,
    /// It is a text; there is nothing to run.
    Nobody,
}

/// Names a call in the log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) call: String,
    pub(super) tool: Redacted,
    pub(super) agent: Redacted,
    pub(super) role: Redacted,
    pub(super) workspace: Redacted,
    /// Under a lease: its task, and its fencing number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) task: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<u32>,
}

impl Label {
    pub(super) fn new(call: String, tool: &str, caller: &Caller, redactor: &Redactor) -> Arc<Self> {
        let [tool, agent, role, workspace] =
            [tool, &caller.agent, &caller.role, &caller.workspace.to_string_lossy()]
                .map(|name| redactor.text(name).excerpt(NAME_BYTES));
        let (task, run) = caller.holding.as_ref().map(|holding| (holding.task, holding.run.number)).unzip();
        Arc::new(Self { call, tool, agent, role, workspace, task, run })
    }
}

/// What a decision's entry says, whichever way it goes.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Record {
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
    #[serde(flatten)]
    pub(super) setting: Option<Setting>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) digest: String,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "version")]
    pub(super) policies: Option<Arc<PolicySet>>,
    /// For the board, which follows the calls under a lease.
    #[serde(skip)]
    pub(super) is_unknown_tool: bool,
    #[serde(skip)]
    pub(super) is_networked: bool,
    #[serde(skip)]
    pub(super) waits: bool,
}

/// What else it takes to judge a call again from its entry.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Setting {
    pub(super) spec: crate::tool::Outline,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) folder: Option<Redacted>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) session: Option<String>,
}

fn version<S: serde::Serializer>(policies: &Option<Arc<PolicySet>>, to: S) -> Result<S::Ok, S::Error> {
    policies.as_ref().map(|policies| policies.version()).serialize(to)
}

#[derive(Serialize)]
struct Decision<'a> {
    #[serde(flatten)]
    record: &'a Record,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<InOrder<'a>>,
    verdict: Action,
    rules: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<super::RefusalKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a Redacted>,
}

impl Record {
    pub(super) fn new(label: Arc<Label>, hook: Hook, policies: Option<Arc<PolicySet>>) -> Self {
        Self {
            label,
            hook,
            arguments: None,
            key_order: Arc::default(),
            text: None,
            setting: None,
            digest: String::new(),
            policies,
            is_unknown_tool: false,
            is_networked: false,
            waits: false,
        }
    }

    fn ordered_arguments(&self) -> Option<InOrder<'_>> {
        self.arguments.as_deref().map(|arguments| InOrder(arguments, &self.key_order))
    }

    pub(super) fn allowed(
        &self,
        transaction: &mut Transaction,
        verdict: Action,
        rules: &[String],
        approval: Option<&str>,
    ) -> Result<()> {
        let action = match self.hook {
            Hook::PreToolCall if verdict == Action::RequireApproval && approval.is_none() => CALL_DELEGATED,
            Hook::PreToolCall => CALL_ALLOWED,
            _ => "text.allowed",
        };
        let decision = Decision {
            record: self,
            arguments: self.ordered_arguments(),
            verdict,
            rules,
            approval,
            kind: None,
            reason: None,
        };
        transaction.append_about(self.label.task, &self.label.agent, action, decision)?;
        self.tell_of_permit(transaction, approval)
    }

    pub(super) fn refused(
        &self,
        transaction: &mut Transaction,
        verdict: Action,
        mut refusal: Refusal,
    ) -> Result<Refusal> {
        refusal.call.clone_from(&self.label.call);
        let Refusal { kind, reason, rules, token, .. } = &refusal;
        let action = if self.hook == Hook::PreToolCall { CALL_REFUSED } else { "text.refused" };
        let decision = Decision {
            record: self,
            arguments: self.ordered_arguments(),
            verdict,
            rules,
            approval: token.as_deref(),
            kind: Some(*kind),
            reason: Some(reason),
        };
        transaction.append_about(self.label.task, &self.label.agent, action, decision)?;
        self.tell_of_refusal(transaction, &refusal).map(|()| refusal)
    }
}

/// A judged call or text, ready to be committed.
#[derive(Clone)]
pub(super) struct Case {
    pub(super) record: Record,
    /// All of the content, for an approver.
    pub(super) shown: Redacted<Value>,
    pub(super) judgement: Judgement,
    pub(super) durability: Durability,
    pub(super) runner: Runner,
    pub(super) mode: ApprovalMode,
    pub(super) timeout: Option<Duration>,
    /// More for an approver; empty unless one may be asked.
    pub(super) briefing: crate::approval::Briefing,
    /// What a gated call's result is later judged with.
    pub(super) kept: super::outcome::Kept,
    pub(super) course: super::course::Course,
    pub(super) handover: super::handover::Handover,
    pub(super) run: super::memory::Run,
    pub(super) is_leased: bool,
}

/// A refusal that is known before any transaction, and has yet to be recorded.
pub(super) struct Unfit {
    pub(super) record: Record,
    pub(super) refusal: Refusal,
}
