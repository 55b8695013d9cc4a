//! Step 1: the tool exists, and the arguments are readable and fit it.

use std::sync::Arc;

use serde_json::Value;

use super::amendments::Amendments;
use super::entry::{ARGUMENT_BYTES, DecisionEntry, EarlyRefusal, Label};
use super::idempotency::Idempotency;
use super::{Caller, Checkpoint, Refusal, RefusalKind};
use crate::exec::tool::{Arguments, ToolSpec};
use crate::rules::policy::{Hook, RuleInput};
use crate::rules::render::KeyOrder;
use crate::rules::shell::{AccessRequest, SandboxAccess};

/// Who runs the tool once the call is allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Runner {
    Docket,
    Caller,
    /// docket, later, in the process that brings the call's permit.
    PermitHolder,
    /// It is a text, so there is nothing to run.
    Nobody,
}

/// A call that names a real tool and fits it.
pub(super) struct AdmittedCall<'a> {
    pub(super) label: Arc<Label>,
    pub(super) caller: &'a Caller,
    pub(super) spec: &'a ToolSpec,
    pub(super) arguments: Value,
    /// The order that the arguments' keys came in.
    pub(super) arrival: Arc<KeyOrder>,
    pub(super) runner: Runner,
    pub(super) amendments: Amendments,
    pub(super) idempotency: Option<Idempotency>,
}

impl Checkpoint {
    /// `tool` is the tool of that `name`, or else why there is none. A refusal is recorded before it is returned.
    pub(super) async fn admit<'a, T: AsRef<ToolSpec>>(
        &self,
        caller: &'a Caller,
        name: &str,
        tool: Result<&'a T, String>,
        written: Arguments,
        runner: Runner,
    ) -> Result<(&'a T, AdmittedCall<'a>), Refusal> {
        let (limits, spec) = (&self.core.config.limits, tool.as_ref().ok().map(|tool| (*tool).as_ref()));
        let label = Label::new(spec.map_or(name, ToolSpec::name), caller, &self.core.redactor)?;
        let (arrival, for_server) =
            (Arc::new(written.key_order(limits)), self.core.server.is_some().then(|| written.clone()));
        let (fault, arguments) = match (tool, written.read(limits)) {
            (Ok(tool), Ok(mut arguments)) => match check(caller, tool.as_ref(), &arguments, runner) {
                Ok(()) => {
                    let (spec, amendments) = (tool.as_ref(), Amendments::new(caller, runner));
                    if runner != Runner::Caller {
                        take_access_request(spec, caller, &mut arguments);
                    }
                    super::board_calls::name_parent(spec, caller, &mut arguments);
                    let idempotency = self.idempotency(caller, spec, &arguments);
                    return Ok((
                        tool,
                        AdmittedCall {
                            label,
                            caller,
                            spec,
                            arguments,
                            arrival,
                            runner,
                            amendments,
                            idempotency,
                        },
                    ));
                }
                Err(fault) => (fault, Some(arguments)),
            },
            (Err(fault), arguments) => (fault, arguments.ok()),
            (Ok(_), Err(fault)) => (fault, None),
        };
        if let Some((server, written)) = self.core.server.as_ref().zip(for_server) {
            return Err(super::remote::refuse_invalid(&**server, caller, name, spec, written, &fault).await);
        }
        let policies = self.policies_async().await.ok();
        let mut invalid = self.invalid_call(label, policies, caller, &fault, arguments.as_ref());
        invalid.entry.is_unknown_tool = spec.is_none();
        Err(self.refuse_early(invalid).await)
    }

    /// Even an invalid call's arguments are stored only under the masks of the `redact` rules.
    pub(super) fn invalid_call(
        &self,
        label: Arc<Label>,
        policies: Option<Arc<crate::rules::policy::PolicySet>>,
        caller: &Caller,
        fault: &str,
        arguments: Option<&Value>,
    ) -> Box<EarlyRefusal> {
        let core = &self.core;
        let mut entry = DecisionEntry::new(label.clone(), Hook::PreToolCall, policies);
        let assessed = entry.policies.as_ref().zip(arguments).and_then(|(policies, arguments)| {
            core.judge
                .text(policies, &core.redactor, RuleInput::of_call(&caller.role, &label.tool, arguments))
                .ok()
        });
        let reason = assessed.as_ref().map_or(&core.redactor, |assessed| &assessed.redactor).text(fault);
        entry.arguments = assessed.map(|assessed| assessed.shown.excerpt(ARGUMENT_BYTES));
        Box::new(EarlyRefusal { entry, refusal: Refusal::new(RefusalKind::InvalidCall, reason) })
    }
}

/// Turns a line of docket's own `bash` that asks for access with `docket exec` into the call that it means.
fn take_access_request(spec: &ToolSpec, caller: &Caller, arguments: &mut Value) {
    let line = arguments["command"].as_str().filter(|_| spec.is_builtin && spec.shell_line.is_some());
    let Some(AccessRequest { line, mut access }) = line.and_then(AccessRequest::of) else { return };
    access.start_paths_at(caller.options.folder.as_ref().unwrap_or(&caller.workspace));
    access.add(&serde_json::from_value::<SandboxAccess>(arguments["access"].clone()).unwrap_or_default());
    arguments["command"] = line.into();
    if !access.is_empty() {
        arguments["access"] = access.as_policy_field();
    }
}

/// The error tells the model, or the app, how to repair the call.
fn check(caller: &Caller, spec: &ToolSpec, arguments: &Value, runner: Runner) -> Result<(), String> {
    // A worker that runs a built-in tool is the `Caller` to its server.
    let spends_permits = runner == Runner::Docket || (runner == Runner::Caller && spec.is_builtin);
    if let Some(fault) = caller.context.fault() {
        return Err(fault.into());
    }
    match &caller.options {
        options if options.permit.is_some() && !spends_permits => {
            Err("only `dispatch_tool` takes a permit; leave it out".into())
        }
        options => options.invalid.clone().map_or_else(|| spec.check(arguments), Err),
    }
}
