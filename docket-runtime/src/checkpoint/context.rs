//! What the checkpoint tells a built-in tool about the call that it has cleared.

#![cfg_attr(not(feature = "fetch"), allow(dead_code, reason = "only the built-in tools read this"))]

use std::sync::Arc;

use serde_json::Value;

use super::admit::{Admitted, Decided};
use super::assess::Call;
use super::{Caller, Permit};
use crate::policy::{Action, Hook, PolicySet, Topic};
use crate::runtime::Runtime;
use crate::shell::SandboxAccess;
use crate::survey::Survey;

pub(crate) struct Context {
    pub(crate) runtime: Runtime,
    pub(crate) caller: Caller,
    pub(crate) policies: Arc<PolicySet>,
    /// The very paths that were judged.
    pub(crate) survey: Survey,
    pub(crate) access: SandboxAccess,
    /// The ids of the `allow` rules that matched.
    pub(crate) allowed_by: Vec<String>,
}

impl Decided {
    /// `None` but for a built-in tool.
    pub(super) fn context(&self, runtime: &Runtime, admitted: &Admitted, permit: &Permit) -> Option<Context> {
        let (survey, judgement) = self.found.as_deref()?;
        let Admitted { caller, spec, arguments, arrival, .. } = admitted;
        let call = Call { policies: &self.policies, caller, spec, arguments, arrival, survey: Some(survey) };
        let allowing = judgement.matches().iter().filter(|found| found.rule.action == Action::Allow);
        Some(Context {
            runtime: runtime.clone(),
            caller: Caller::clone(caller),
            policies: self.policies.clone(),
            survey: survey.clone(),
            access: call.access(judgement, permit.was_approved()),
            allowed_by: allowing.map(|found| found.rule.id.clone()).collect(),
        })
    }
}

impl Context {
    /// Masks a piece of output as step 6 will. Output that is cut, or passed on as it comes, needs that first.
    pub(crate) fn masked(&self, tool: &str, text: &str) -> String {
        let (core, text) = (&self.runtime.core, Value::from(text));
        let topic =
            Topic { tool: Some(tool), ..Topic::of_text(Hook::PostToolCall, &self.caller.role, &text) };
        match core
            .judge
            .text(&self.policies, &core.redactor, topic)
            .map(|assessed| assessed.passed_on[1].apply(&text))
        {
            Ok(Value::String(masked)) => masked,
            _ => "[withheld: this output could not be screened]\n".into(),
        }
    }
}
