//! Step 6: applies the `post_tool_call` rules to a result. A model's input and reply are screened the same way.

use std::sync::Arc;

use serde_json::Value;

use super::admit::Runner;
use super::approve::Wait;
use super::commit::Committed;
use super::decide::{CallTerms, PendingDecision};
use super::entry::{DecisionEntry, EarlyRefusal, Label, TEXT_BYTES};
use super::judge::{Assessment, Secrecy, without_values};
use super::memory::{Account, PassedResult, RunValues, Settlement, Unsettled, ValueNotes};
use super::{
    ApprovalMode, CallError, Caller, Checkpoint, Outcome, Refusal, RefusalKind, Screened, ToolResult,
};
use crate::base::telemetry::Span;
use crate::exec::tool::{Ending, Status, ToolOutput};
use crate::rules::policy::{Action, Hook, Match, PolicySet, RenderedInput, RuleInput};
use crate::rules::redact::{Redactor, find_mask};
use crate::store::Durability;

/// The call that a result came from.
pub(super) struct ResultOrigin<'a> {
    pub(super) label: Arc<Label>,
    pub(super) caller: Caller,
    pub(super) arguments: Option<&'a Value>,
    /// The set that decided the call, so that a file broken since then cannot cost its result.
    pub(super) policies: Option<Arc<PolicySet>>,
    pub(super) redactor: &'a Redactor,
    pub(super) secrecy: Secrecy,
    pub(super) early_masks: &'a [Match],
    /// `None` for a text that is no call's result.
    pub(super) unsettled: Option<&'a Unsettled>,
    /// The run that keeps the result's values, by [`RunValues::name`].
    pub(super) run: Option<String>,
}

impl ResultOrigin<'_> {
    fn input<'a>(&'a self, hook: Hook, text: &'a Value, now: jiff::Timestamp) -> RuleInput<'a> {
        RuleInput {
            tool: (hook == Hook::PostToolCall).then_some(self.label.tool.as_str()),
            arguments: self.arguments,
            facts: self.caller.facts(now, None),
            ..RuleInput::of_text(hook, &self.caller.role, text)
        }
    }
}

pub(super) struct JudgedText {
    pub(super) pending: Arc<PendingDecision>,
    /// The text with only the app's registered secrets masked.
    plain: Value,
    /// The same under the `redact` rules, if any match.
    redacted: Option<Value>,
}

pub(super) struct ScreenedResult {
    /// Whether the text is a result, or the message of a failure.
    is_result: bool,
    pub(super) logged_status: Status,
    pub(super) exit_code: Option<i64>,
    pub(super) secrecy: Secrecy,
    ending: Ending,
    pub(super) settlement: Settlement,
    /// What its run remembers of it, once it is let through.
    values: ValueNotes,
    pub(super) judged: Result<JudgedText, Box<EarlyRefusal>>,
}

fn into_text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

impl ScreenedResult {
    /// A time limit, a panic and an exit status already say that the work may have been done.
    pub(super) fn is_error_of_unknown_effect(&self) -> bool {
        self.ending == Ending::Unknown && self.logged_status == Status::Error && self.exit_code.is_none()
    }

    /// What may go to a server. Nobody on this machine can be asked, so a result that its rules hold is withheld.
    pub(super) fn into_outcome(self) -> Outcome {
        let withheld = |why: &str| Err(format!("a rule on the worker's machine withholds the result: {why}"));
        let result = match self.judged {
            Err(early) => withheld(&early.refusal.reason),
            Ok(JudgedText { pending, plain, redacted }) => match pending.judgement.verdict() {
                verdict if verdict.action >= Action::RequireApproval => withheld(&verdict.reason),
                _ if self.is_result => Ok(redacted.unwrap_or(plain)),
                _ => Err(into_text(redacted.unwrap_or(plain))),
            },
        };
        Outcome {
            // A result that is withheld here arrives as an error, but its tool has not failed.
            unknown: result.is_err() && self.ending != Ending::Failed,
            exit_code: self.exit_code,
            timed_out: self.logged_status == Status::Timeout,
            ..result.into()
        }
    }
}

impl Checkpoint {
    pub(super) async fn screen_result(
        &self,
        origin: &ResultOrigin<'_>,
        output: ToolOutput,
    ) -> ScreenedResult {
        let (is_result, logged_status) = (output.status == Status::Ok, output.logged_status());
        let ending = output.ending();
        // An error is masked whatever the rules say, since it so often quotes a URL or a header.
        let content =
            if is_result { output.content } else { Value::clone(&origin.redactor.value(&output.content)) };
        let to_settle = origin
            .unsettled
            .filter(|unsettled| !unsettled.is_empty())
            .map(|unsettled| (unsettled, content.clone()));
        let judged = self.judge_text(Hook::PostToolCall, origin, content).await;
        let settlement = match (&judged, to_settle) {
            (Ok(judged), Some((unsettled, content))) => {
                judged.pending.entry.policies.as_ref().map(|policies| {
                    let input = origin.input(Hook::PostToolCall, &content, self.core.clock.now());
                    unsettled.ended(ending, policies, Some(&RenderedInput::new(input, origin.redactor)))
                })
            }
            _ => None,
        };
        ScreenedResult {
            settlement: settlement.unwrap_or_default(),
            values: judged
                .as_ref()
                .ok()
                .and_then(|judged| self.values_of(origin, judged, ending))
                .unwrap_or_default(),
            ending,
            is_result,
            logged_status,
            exit_code: output.exit_code.filter(|code| *code != 0),
            secrecy: origin.secrecy,
            judged,
        }
    }

    fn values_of(&self, origin: &ResultOrigin, judged: &JudgedText, ending: Ending) -> Option<ValueNotes> {
        let run = origin.run.clone().filter(|_| self.core.server.is_none())?;
        let result = PassedResult {
            tool: &origin.label.tool,
            content: judged.redacted.as_ref().unwrap_or(&judged.plain),
            judgement: &judged.pending.judgement,
            arguments: origin.arguments.filter(|_| ending == Ending::Succeeded),
        };
        Some(
            RunValues::named(&self.core.journal.keys, run)
                .of_result(judged.pending.entry.policies.as_ref()?, &result),
        )
    }

    async fn judge_text(
        &self,
        hook: Hook,
        origin: &ResultOrigin<'_>,
        content: Value,
    ) -> Result<JudgedText, Box<EarlyRefusal>> {
        let ResultOrigin { label, caller, redactor, .. } = origin;
        let policies = match &origin.policies {
            Some(policies) => policies.clone(),
            None => self.policies_for(label, hook).await?,
        };
        let mut entry = DecisionEntry::new(label.clone(), hook, Some(policies.clone()));
        let input = origin.input(hook, &content, self.core.clock.now());
        let is_result = hook == Hook::PostToolCall;
        entry.context = self.core.judge.shown_context(&policies, redactor, caller, input).0;
        let Assessment { mut judgement, shown, passed_on: [always, by_rules], .. } =
            self.core.judge.text(&policies, redactor, input).map_err(|why| self.undecided(&entry, &why))?;
        // A search masks whole files, and may then show only lines without a mask.
        if !origin.early_masks.is_empty() && find_mask(&content.to_string()).is_some() {
            judgement.add_matches(origin.early_masks);
        }
        let may_hold = judgement.may_hold();
        if may_hold {
            entry.digest = self.digest(hook, &label.tool, caller, &content, &[]);
        }
        // A held result is stored for its approver.
        let shown = match may_hold && origin.secrecy == Secrecy::SecretFile {
            true => without_values(&content, redactor),
            false => shown.into_owned(),
        };
        entry.text = (!is_result).then(|| shown.excerpt(TEXT_BYTES));
        let has_redact_rules = judgement.matches().iter().any(|found| found.rule.action == Action::Redact);
        let redacted = has_redact_rules.then(|| by_rules.apply(&content));
        let plain = if always.kinds().next().is_some() { always.apply(&content) } else { content };
        // A result cannot be parked: it is never stored, and presenting the call again would run the tool again.
        let (mode, timeout) = match (caller.options.mode, is_result) {
            (ApprovalMode::Park, true) => (ApprovalMode::Refuse, None),
            (ApprovalMode::WaitThenPark(wait), true) => (ApprovalMode::Wait, Some(wait)),
            (mode, _) => (mode, caller.options.timeout),
        };
        let durability = if may_hold { Durability::Synced } else { Durability::Unsynced };
        let (runner, call) = (Runner::Nobody, CallTerms::default());
        let account = Account::new(&label.agent, &label.role, caller);
        let pending = Arc::new(PendingDecision {
            entry,
            shown,
            judgement,
            durability,
            runner,
            mode,
            timeout,
            account,
            call,
        });
        Ok(JudgedText { pending, plain, redacted })
    }

    /// Gives a recorded result to the caller, once its rules let it through.
    pub(super) async fn release(
        &self,
        label: &Label,
        screened: ScreenedResult,
        mut warnings: Vec<String>,
    ) -> ToolResult {
        let passed = match screened.judged {
            // No rule has a say, so the outcome's entry is all there is to record.
            Ok(judged) if !judged.pending.judgement.is_matched() => Ok(judged.plain),
            judged => self.pass_on(judged, &mut warnings).await,
        };
        if passed.is_ok()
            && let Err(error) = self.keep_values(screened.values).await
        {
            warnings.push(format!("the tool ran, but no value of its result is trusted: {error}"));
        }
        let output = match passed {
            Ok(content) if screened.is_result => Ok(content),
            Ok(message) => Err(CallError::Failed(into_text(message))),
            Err(refusal) => Err(CallError::Withheld(refusal)),
        };
        ToolResult { warnings, ..ToolResult::of(label.call.clone(), output) }
    }

    /// Steps 3 and 4 for a text.
    async fn pass_on(
        &self,
        judged: Result<JudgedText, Box<EarlyRefusal>>,
        warnings: &mut Vec<String>,
    ) -> Result<Value, Refusal> {
        let JudgedText { pending, plain, redacted } = match judged {
            Ok(judged) => judged,
            Err(early) => return Err(self.refuse_early(early).await),
        };
        let (label, mut wait) = (&pending.entry.label, Wait::default());
        let steps = async {
            loop {
                match self.commit(&pending, &mut wait).await? {
                    Committed::Allowed(recorded) => return Ok(recorded.into_parts().0),
                    Committed::Held(held) => self.wait_for_answer(held, &mut wait).await?,
                    Committed::Refused(refusal) => return Err(refusal),
                    // Only a call can be changed by an approver, or outdated by new policies.
                    Committed::Changed(_) | Committed::PoliciesChanged => {}
                }
            }
        };
        let span = Span::of_decision(&label.call, &label.tool, pending.entry.hook);
        let clearance = span.around(steps).await;
        span.end(clearance.as_ref().err().map(|refusal| refusal.kind.to_string().into()));
        let clearance = clearance?;
        warnings.extend(clearance.warnings);
        let mut rules = pending.judgement.matches().iter().map(|found| &found.rule);
        let masks_apply =
            rules.any(|rule| rule.action == Action::Redact && clearance.rules.contains(&rule.id));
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
            Caller { options: caller.options.clone(), ..self.under_lease(caller).await?.into_owned() };
        let (redactor, most) = (&self.core.redactor, self.core.config.limits.argument_bytes);
        let label = Label::new("", &caller, redactor)?;
        let too_long = || format!("the text is over the limit of {most} bytes (`argument_bytes`); send less");
        if let Some(fault) = caller.context.fault().map(str::to_owned).or((text.len() > most).then(too_long))
        {
            let reason = redactor.text(&fault);
            let (entry, refusal) =
                (DecisionEntry::new(label, hook, None), Refusal::new(RefusalKind::InvalidCall, reason));
            return Err(self.refuse_early(Box::new(EarlyRefusal { entry, refusal })).await);
        }
        let origin = ResultOrigin {
            label,
            caller,
            arguments: None,
            policies: None,
            redactor,
            secrecy: Secrecy::None,
            early_masks: &[],
            unsettled: None,
            run: None,
        };
        let mut warnings = Vec::new();
        let judged = self.judge_text(hook, &origin, text.into()).await;
        let policies = judged.as_ref().ok().and_then(|judged| judged.pending.entry.policies.clone());
        let text = into_text(self.pass_on(judged, &mut warnings).await?);
        if let Some(policies) = policies.filter(|_| hook == Hook::PreInput) {
            self.trust_message(policies, &origin.caller, &text).await?;
        }
        Ok(Screened { text, warnings })
    }
}
