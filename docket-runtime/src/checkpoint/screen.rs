//! Step 6: screen a result. Other text is screened the same way.

use std::sync::Arc;

use serde_json::Value;

use super::admit::{Admitted, Decided};
use super::assess::Assessment;
use super::case::{Case, Label, Record, Runner, TEXT_BYTES, Unfit};
use super::outcome::{Kept, ReportedFailure, Status};
use super::secrets::{self, Secrecy};
use super::{ApprovalMode, CallError, Caller, Refusal, RefusalKind, Screened, ToolResult};
use crate::error::Result;
use crate::policy::{Action, Hook, PolicySet, Topic};
use crate::redact::Redactor;
use crate::runtime::Runtime;
use crate::store::Durability;
use crate::tool::Ending;

/// The call that a result belongs to.
pub(super) struct About<'a> {
    pub(super) label: Arc<Label>,
    pub(super) caller: Arc<Caller>,
    pub(super) arguments: Option<&'a Value>,
    /// The set that decided the call, so that a file broken since then cannot cost its result.
    pub(super) policies: Option<Arc<PolicySet>>,
    pub(super) redactor: &'a Redactor,
    pub(super) secrecy: Secrecy,
}

impl Decided {
    pub(super) fn about<'a>(&'a self, admitted: &'a Admitted) -> About<'a> {
        let caller = Arc::new(admitted.caller.clone());
        About {
            label: admitted.label.clone(),
            caller,
            arguments: Some(&admitted.arguments),
            policies: Some(self.policies.clone()),
            redactor: &self.redactor,
            secrecy: self.secrecy,
        }
    }
}

/// A text that has been judged.
pub(super) struct Judged {
    pub(super) case: Case,
    /// What to pass on, and the same under the `redact` rules if that differs.
    passed_on: (Value, Option<Value>),
}

pub(super) struct ScreenedResult {
    pub(super) status: Status,
    pub(super) failure: Option<ReportedFailure>,
    pub(super) secrecy: Secrecy,
    pub(super) judged: Result<Judged, Box<Unfit>>,
}

fn into_text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

impl Runtime {
    pub(super) fn screen_result(&self, about: &About, ending: Ending) -> ScreenedResult {
        // An error is masked whatever the rules say, since it so often quotes a URL or a header.
        let content = match ending.status {
            Status::Ok => ending.content,
            _ => Value::clone(&about.redactor.value(&ending.content)),
        };
        ScreenedResult {
            status: ending.status,
            failure: ReportedFailure::in_result(&content),
            secrecy: about.secrecy,
            judged: self.judge_text(Hook::PostToolCall, about, content),
        }
    }

    fn judge_text(&self, hook: Hook, about: &About, content: Value) -> Result<Judged, Box<Unfit>> {
        let About { label, caller, arguments, redactor, .. } = about;
        let policies = about.policies.clone().map_or_else(|| self.policies_for(label, hook), Ok)?;
        let mut record = Record::new(label.clone(), hook, Some(policies.clone()));
        let tool = (hook == Hook::PostToolCall).then_some(label.tool.as_str());
        let topic = Topic { tool, arguments: *arguments, ..Topic::of_text(hook, &caller.role, &content) };
        let Assessment { judgement, shown, passed_on: [always, by_rules], .. } =
            self.core.judge.text(&policies, redactor, topic).map_err(|why| self.undecided(&record, &why))?;
        let may_hold = judgement.may_hold();
        // A held result is stored for its approver.
        let shown = match about.secrecy {
            Secrecy::SecretFile if may_hold => secrets::without_values(&content, redactor),
            _ => shown,
        };
        if may_hold {
            record.digest = self.digest(hook, &label.tool, caller, &content, &[]);
        }
        record.text = tool.is_none().then(|| shown.excerpt(TEXT_BYTES));
        let redacted = judgement
            .matches()
            .iter()
            .any(|found| found.rule.action == Action::Redact)
            .then(|| by_rules.apply(&content));
        let plain = if always.kinds().next().is_some() { always.apply(&content) } else { content };
        // A result cannot be parked: it is never stored, and presenting the call again would run the tool again.
        let mode = if tool.is_some() && caller.mode == ApprovalMode::Park {
            ApprovalMode::Refuse
        } else {
            caller.mode
        };
        let (mode, timeout) = match mode {
            ApprovalMode::WaitThenPark(patience) if tool.is_some() => (ApprovalMode::Wait, Some(patience)),
            mode => (mode, caller.timeout),
        };
        let durability = if may_hold { Durability::Synced } else { Durability::Unsynced };
        let case = Case {
            record,
            shown,
            judgement,
            durability,
            runner: Runner::Nobody,
            mode,
            timeout,
            briefing: Default::default(),
            kept: Kept::default(),
            course: Default::default(),
            handover: Default::default(),
            run: Default::default(),
            is_leased: false,
        };
        Ok(Judged { case, passed_on: (plain, redacted) })
    }

    pub(super) async fn release(
        &self,
        label: &Label,
        screened: ScreenedResult,
        mut warnings: Vec<String>,
    ) -> ToolResult {
        let passed = match screened.judged {
            // No rule has a say, so the outcome's entry is all there is to record.
            Ok(judged) if judged.case.judgement.matches().is_empty() => Ok(judged.passed_on.0),
            judged => self.pass_on(judged, &mut warnings).await,
        };
        let output = match passed {
            Ok(content) if screened.status == Status::Ok => Ok(content),
            Ok(message) => Err(CallError::Failed(into_text(message))),
            Err(refusal) => Err(CallError::Withheld(refusal)),
        };
        ToolResult {
            id: String::new(),
            call: label.call.clone(),
            output,
            changes: Default::default(),
            warnings,
        }
    }

    async fn pass_on(
        &self,
        judged: Result<Judged, Box<Unfit>>,
        warnings: &mut Vec<String>,
    ) -> Result<Value, Refusal> {
        let Judged { case, passed_on: (plain, redacted) } = match judged {
            Ok(judged) => judged,
            Err(unfit) => return Err(self.refuse(unfit).await),
        };
        let clearance = self.clear(|| Ok((case.clone(), ()))).await?.0.hand_over();
        warnings.extend(clearance.warnings);
        let masks_apply = case
            .judgement
            .matches()
            .iter()
            .any(|found| found.rule.action == Action::Redact && clearance.rules.contains(&found.rule.id));
        Ok(redacted.filter(|_| masks_apply).unwrap_or(plain))
    }

    pub(super) async fn screen_text(
        &self,
        caller: &Caller,
        hook: Hook,
        text: &str,
    ) -> Result<Screened, Refusal> {
        // A lease names the role, but a held text does not park its task.
        let caller =
            &Caller { mode: caller.mode, timeout: caller.timeout, ..self.under_lease(caller)?.into_owned() };
        let label = self.label("", caller)?;
        let most = self.core.config.limits.argument_bytes;
        if text.len() > most {
            let reason = self
                .core
                .redactor
                .text(&format!("the text is over the limit of {most} bytes (`argument_bytes`); send less"));
            let refusal = Refusal::new(RefusalKind::InvalidCall, reason);
            return Err(self
                .refuse(Box::new(Unfit { record: Record::new(label, hook, None), refusal }))
                .await);
        }
        let about = About {
            label,
            caller: Arc::new(caller.clone()),
            arguments: None,
            policies: None,
            redactor: &self.core.redactor,
            secrecy: Secrecy::None,
        };
        let mut warnings = Vec::new();
        let passed = self.pass_on(self.judge_text(hook, &about, text.into()), &mut warnings).await?;
        Ok(Screened { text: into_text(passed), warnings })
    }
}
