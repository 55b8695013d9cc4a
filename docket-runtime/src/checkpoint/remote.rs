//! A checkpoint whose decisions a server makes, as on a worker in another machine.
//!
//! This machine still judges each call, for two reasons. Only it can look at its own disk, so it notes what
//! it finds there and sends that along. And its own rules may object, which can only make the verdict stricter.
//! Asking a person, granting access and keeping the log are the server's alone.

#![cfg_attr(not(feature = "client"), allow(dead_code, reason = "only the HTTP client is such a server"))]

use futures_util::future::BoxFuture;

use super::admit::{AdmittedCall, Runner};
use super::decide::Findings;
use super::judge::Judge;
use super::permit::Receipt;
use super::screen::ScreenedResult;
use super::{
    CallError, Caller, Clearance, MinimumVerdict, Outcome, Refusal, RefusalKind, ToolResult, Unreported,
};
use crate::base::settings::Config;
use crate::exec::disk::DiskFacts;
use crate::exec::effects::ResolvedEffects;
use crate::exec::tool::{Arguments, DescribedCall, Effect, ToolSpec};
use crate::rules::policy::PolicySet;
use crate::rules::redact::Redactor;
use crate::rules::render::InOrder;

/// The HTTP client implements this, since the checkpoint may not import it.
pub(crate) trait DecisionServer: Send + Sync {
    /// With `reserve`, the clearance has a permit.
    fn gate<'a>(
        &'a self,
        caller: &'a Caller,
        call: DescribedCall,
        reserve: bool,
    ) -> BoxFuture<'a, Result<Clearance, Refusal>>;
    fn report<'a>(
        &'a self,
        caller: Option<&'a Caller>,
        call: &'a str,
        outcome: Outcome,
    ) -> BoxFuture<'a, Result<ToolResult, Unreported>>;
}

/// Steps 3 and 4, on the server.
pub(super) async fn ask(
    server: &dyn DecisionServer,
    call: &AdmittedCall<'_>,
    findings: &Findings,
) -> Result<Clearance, Refusal> {
    let mut caller = call.caller.clone();
    let options = &mut caller.options;
    options.disk = findings.resolved.as_ref().and_then(|resolved| resolved.machine.facts());
    options.minimum = MinimumVerdict::stricter(options.minimum.take(), findings.objection.clone());
    options.note_for_approver.clone_from(&findings.note_for_approver);
    // This machine has not looked at the paths of a changed call, so a change denies a call that docket would run here.
    options.accepts_changes &= call.runner == Runner::Caller;
    options.answers_once |= call.runner != Runner::Caller;
    let arguments = serde_json::to_string(&InOrder(&call.arguments, &call.arrival))
        .map_err(crate::base::error::Error::from)?;
    server
        .gate(&caller, DescribedCall::new(call.spec.clone(), arguments), call.runner == Runner::PermitHolder)
        .await
}

/// Has the server record a call that could not be admitted or judged here.
pub(super) async fn refuse_invalid(
    server: &dyn DecisionServer,
    caller: &Caller,
    name: &str,
    spec: Option<&ToolSpec>,
    arguments: Arguments,
    fault: &str,
) -> Refusal {
    let mut caller = caller.clone();
    (caller.options.invalid, caller.options.permit) = (Some(fault.to_owned()), None);
    let call =
        DescribedCall::new(spec.cloned().unwrap_or_else(|| ToolSpec::new(name, Effect::Writes)), arguments);
    let refused = server.gate(&caller, call, false).await.err();
    refused.unwrap_or_else(|| Refusal::new(RefusalKind::InvalidCall, Redactor::default().text(fault)))
}

/// Step 7, on the server, which also screens the result by its own rules.
pub(super) async fn record(
    server: &dyn DecisionServer,
    receipt: Receipt,
    screened: ScreenedResult,
) -> ToolResult {
    let Clearance { call, warnings, .. } = receipt.clearance;
    let outcome = Outcome { changes: receipt.workspace_changes, ..screened.into_outcome() };
    let reported = server.report(None, &call, outcome).await;
    let mut result = reported.unwrap_or_else(|error| {
        let why = Redactor::default().text(&format!("the server could not screen the result: {error}"));
        ToolResult::of(call, Err(CallError::Withheld(Refusal::new(RefusalKind::GateFailed, why))))
    });
    result.warnings.splice(..0, warnings);
    result
}

/// What a server needs to know about this disk to judge the call, for a client that has no checkpoint of its own.
/// It also gives the effects that it has found.
pub(crate) fn describe_disk(
    caller: &Caller,
    call: &DescribedCall,
) -> Option<(Option<std::sync::Arc<DiskFacts>>, Option<ResolvedEffects>)> {
    let (config, policies) = (Config::default(), PolicySet::parse(&[]).ok()?);
    let arguments = call.arguments.clone().read(&config.limits).ok()?;
    Judge::new(&config, None).look_around(&policies, caller, &call.tool, &arguments)
}
