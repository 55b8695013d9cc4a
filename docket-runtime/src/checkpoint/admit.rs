//! Steps 1 and 2: admit a call, and decide on it.

use std::sync::Arc;

use serde_json::Value;

use super::assess::Call;
use super::case::{ARGUMENT_BYTES, Case, Label, Record, Runner, Setting, Unfit};
use super::outcome::Kept;
use super::{Caller, Refusal, RefusalKind};
use crate::keys::ordered_name;
use crate::policy::{Hook, Nature, PolicySet, Topic};
use crate::redact::Redactor;
use crate::render::KeyOrder;
use crate::runtime::Runtime;
use crate::store::Durability;
use crate::tool::{Arguments, ToolSpec};

/// A call that names a real tool and fits it.
pub(super) struct Admitted<'a> {
    pub(super) label: Arc<Label>,
    pub(super) caller: &'a Caller,
    pub(super) spec: &'a ToolSpec,
    pub(super) arguments: Value,
    pub(super) arrival: Arc<KeyOrder>,
    pub(super) runner: Runner,
    pub(super) course: super::course::Course,
}

/// What the steps after the tool's run need from its decision.
pub(super) struct Decided {
    pub(super) policies: Arc<PolicySet>,
    /// Knows the secrets in the arguments, which the result may repeat.
    pub(super) redactor: Redactor,
    pub(super) secrecy: super::secrets::Secrecy,
    /// Only for a built-in tool.
    pub(super) found: Option<Box<(crate::survey::Survey, crate::policy::Judgement)>>,
}

impl Runtime {
    pub(super) fn label(&self, tool: &str, caller: &Caller) -> Result<Arc<Label>, Refusal> {
        Ok(Label::new(ordered_name("call")?, tool, caller, &self.core.redactor))
    }

    pub(super) async fn admit<'a, T: AsRef<ToolSpec>>(
        &self,
        caller: &'a Caller,
        name: &str,
        tool: Result<&'a T, String>,
        arguments: Arguments,
        runner: Runner,
    ) -> Result<(&'a T, Admitted<'a>), Refusal> {
        let label = self.label(tool.as_ref().map_or(name, |tool| tool.as_ref().name()), caller)?;
        let is_unknown_tool = tool.is_err();
        let tool = tool.and_then(|tool| match (&caller.permit, runner) {
            (Some(_), Runner::Caller | Runner::Later) => {
                Err("only `dispatch_tool` takes a permit; leave it out".into())
            }
            _ => Ok(tool),
        });
        let arrival = Arc::new(arguments.key_order(&self.core.config.limits));
        let (fault, arguments) = match (tool, arguments.read(&self.core.config.limits)) {
            (Ok(tool), Ok(arguments)) => match tool.as_ref().check(&arguments) {
                Ok(()) => {
                    let (spec, course) = (tool.as_ref(), Default::default());
                    return Ok((tool, Admitted { label, caller, spec, arguments, arrival, runner, course }));
                }
                Err(fault) => (fault, Some(arguments)),
            },
            (Err(fault), arguments) => (fault, arguments.ok()),
            (Ok(_), Err(fault)) => (fault, None),
        };
        let mut unfit = self.invalid(label, caller, &fault, arguments.as_ref());
        unfit.record.is_unknown_tool = is_unknown_tool;
        Err(self.refuse(unfit).await)
    }

    /// Even an invalid call's arguments are stored only under the masks of the `redact` rules.
    fn invalid(
        &self,
        label: Arc<Label>,
        caller: &Caller,
        fault: &str,
        arguments: Option<&Value>,
    ) -> Box<Unfit> {
        let core = &self.core;
        let mut record = Record::new(label.clone(), Hook::PreToolCall, core.shared.policies.current().ok());
        let assessed = record.policies.as_ref().zip(arguments).and_then(|(policies, arguments)| {
            let topic = Topic::of_call(&caller.role, &label.tool, arguments);
            core.judge.text(policies, &core.redactor, topic).ok()
        });
        let reason = assessed.as_ref().map_or(&core.redactor, |assessed| &assessed.redactor).text(fault);
        record.arguments = assessed.map(|assessed| assessed.shown.excerpt(ARGUMENT_BYTES));
        Box::new(Unfit { record, refusal: Refusal::new(RefusalKind::InvalidCall, reason) })
    }

    pub(super) fn decide(&self, admitted: &Admitted) -> Result<(Case, Decided), Box<Unfit>> {
        let Admitted { label, caller, spec, arguments, arrival, runner, course } = admitted;
        let core = &self.core;
        let policies = self.policies_for(label, Hook::PreToolCall)?;
        let mut record = Record::new(label.clone(), Hook::PreToolCall, Some(policies.clone()));
        let survey = core
            .judge
            .survey(&policies, caller, spec, arguments)
            .map_err(|fault| self.invalid(label.clone(), caller, &fault, Some(arguments)))?;
        let call = Call { policies: &policies, caller, spec, arguments, arrival, survey: survey.as_ref() };
        let (run, folder) = (
            super::memory::Run::of(caller),
            caller.folder.as_ref().filter(|folder| **folder != caller.workspace),
        );
        record.key_order =
            Arc::clone(if std::ptr::eq(call.key_order(), &**arrival) { arrival } else { &spec.key_order });
        record.setting = Some(Setting {
            spec: spec.outline(arguments, arrival),
            folder: folder
                .map(|folder| core.redactor.text(&folder.to_string_lossy()).excerpt(ARGUMENT_BYTES)),
            session: run.name(),
        });
        let assessed = core.judge.call(&call, &core.redactor).map_err(|why| self.undecided(&record, &why))?;
        let may_hold = assessed.judgement.may_hold();
        let (briefing, bound_to) = if may_hold {
            (call.briefing(&core.judge, &assessed), call.fingerprint(&assessed.judgement))
        } else {
            Default::default()
        };
        record.arguments = Some(assessed.shown.excerpt(ARGUMENT_BYTES));
        record.digest = self.digest(Hook::PreToolCall, &spec.name, caller, arguments, &bound_to);
        if caller.lease.is_some() {
            let is_a_wait =
                |name: &str| name.split(['_', '-', '.']).any(|word| ["sleep", "wait"].contains(&word));
            let mut commands = survey.iter().flat_map(|survey| &survey.effects.commands);
            record.waits = is_a_wait(&spec.name) || commands.any(|command| is_a_wait(command.name()));
            record.is_networked = spec.name == "fetch" || call.access(&assessed.judgement, false).network;
        }
        let secrecy = call.secrecy_of_result();
        let kept = match runner {
            Runner::Caller => Kept {
                arguments: record.arguments.clone().filter(|kept| **kept == *arguments),
                had_secrets: *assessed.shown != *arguments,
                secrecy,
                is_unattended: caller.mode == super::ApprovalMode::Refuse,
            },
            _ => Kept::default(),
        };
        let is_vouched_for = *runner != Runner::Docket && core.judge.vouches_for(&call, &assessed);
        let found =
            survey.filter(|_| spec.is_builtin).map(|survey| Box::new((survey, assessed.judgement.clone())));
        // A grant that is spent must stay spent, so a held call is synced even if it only reads.
        let must_sync = spec.nature() != Nature::Reads || may_hold;
        let case = Case {
            record,
            shown: assessed.shown,
            judgement: assessed.judgement,
            durability: if must_sync { Durability::Synced } else { Durability::Unsynced },
            runner: *runner,
            mode: caller.mode,
            timeout: caller.timeout,
            briefing,
            kept,
            course: course.clone(),
            run,
            is_leased: caller.lease.is_some(),
            handover: self.handover(caller, *runner, is_vouched_for),
        };
        Ok((case, Decided { policies, redactor: assessed.redactor.into_owned(), secrecy, found }))
    }

    pub(super) fn policies_for(&self, label: &Arc<Label>, hook: Hook) -> Result<Arc<PolicySet>, Box<Unfit>> {
        let policies = &self.core.shared.policies;
        // A call's commit confirms them, with one look at the files for all that share it.
        if hook == Hook::PreToolCall { policies.likely() } else { policies.current() }.map_err(|problems| {
            let refusal = Refusal::new(
                RefusalKind::PolicyInvalid,
                self.core
                    .redactor
                    .text(&format!("the policies cannot be used, so nothing may run: {problems}")),
            );
            Box::new(Unfit { record: Record::new(label.clone(), hook, None), refusal })
        })
    }

    pub(super) fn undecided(&self, record: &Record, why: &str) -> Box<Unfit> {
        Box::new(Unfit {
            record: record.clone(),
            refusal: Refusal::new(RefusalKind::GateDenied, self.core.redactor.text(why)),
        })
    }

    /// Binds a grant to one exact call. Only the order of keys, and white space between them, may differ.
    pub(super) fn digest(
        &self,
        hook: Hook,
        tool: &str,
        caller: &Caller,
        content: &Value,
        bound_to: &[u8],
    ) -> String {
        let workspace = caller.workspace.as_os_str().as_encoded_bytes();
        let mut bytes = serde_json::to_vec(&(
            hook,
            tool,
            caller.identity(),
            &caller.role,
            crate::json::Sorted(content),
            &caller.idempotency_key,
            bound_to,
        ))
        .unwrap_or_default();
        bytes.extend(workspace);
        bytes.extend(
            caller.folder.iter().flat_map(|folder| [&[0], folder.as_os_str().as_encoded_bytes()]).flatten(),
        );
        if let Some(run) = super::memory::Run::of(caller).given_name() {
            bytes.extend(b"\0run\0".iter().chain(run.as_bytes()));
        }
        self.core.journal.keys.digest(&bytes)
    }
}
