//! Tells the rules whether the full sandbox and a snapshot stand behind a shell line.

use std::sync::Arc;

use super::{Judge, ResolvedCall};
use crate::base::home::Home;
use crate::checkpoint::Caller;
use crate::exec::disk::Machine;
use crate::rules::policy::{RenderedInput, SandboxFacts};
use crate::rules::redact::Redactor;
use crate::rules::shell::SandboxAccess;

impl Judge {
    /// Says that docket's own `bash` will run the line on this machine. Call it before the line is resolved.
    /// `run` is the name that the run's sandbox has, and the home that it keeps its state in.
    #[cfg_attr(not(feature = "builtin"), allow(unused_variables, reason = "there is no such tool"))]
    pub(in crate::checkpoint) fn expect_to_run(
        &self,
        machine: &Machine,
        caller: &Caller,
        run: Option<(&str, Option<&Home>)>,
        no_snapshot: Option<String>,
    ) {
        #[cfg(feature = "builtin")]
        if self.sandbox_here() == crate::exec::disk::SandboxState::On {
            let (settings, home) = ((&self.sandbox, &self.snapshots), self.home.as_ref());
            let containment = crate::exec::containment::Containment::new(
                settings,
                home,
                &caller.workspace,
                run,
                no_snapshot,
            );
            machine.expect_sandbox(containment);
        }
    }
}

impl ResolvedCall<'_> {
    pub(super) fn sandbox_facts(&self) -> Arc<SandboxFacts> {
        // A caller on another machine runs only a built-in tool in its sandbox.
        let may_be_sandboxed = self.spec.is_builtin || self.machine.sandbox().is_none();
        let facts = self
            .resolved
            .filter(|_| may_be_sandboxed)
            .and_then(|resolved| self.machine.sandbox_facts(resolved));
        let Some(facts) = facts else {
            return Arc::new(SandboxFacts::lacking("it does not run in docket's sandbox"));
        };
        // `host` rules decide on hosts and ports, whichever command uses them.
        let beyond_hosts = SandboxAccess { hosts: Vec::new(), ports: Vec::new(), ..self.written_access() };
        let shortfall = match self.resolved.and_then(|resolved| resolved.unanswered.as_ref()) {
            Some(path) => format!("its caller did not say what {path} is on its machine"),
            None if !beyond_hosts.is_empty() => "it asks for access".to_owned(),
            None => return facts,
        };
        Arc::new(SandboxFacts { is_full: facts.is_full, ..SandboxFacts::lacking(&shortfall) })
    }

    /// The call's `access`, also where it is only rehearsed.
    pub(super) fn written_access(&self) -> SandboxAccess {
        let written = self.arguments.get("access").map(serde::Deserialize::deserialize);
        written.and_then(Result::ok).unwrap_or_default()
    }

    /// For a server, which decides whether the line is contained. It cannot see this machine's own rules, so a
    /// line that could get around those is reported as not contained.
    pub(super) fn note_sandbox_facts(&self, redactor: &Redactor) {
        let Some(facts) = self.resolved.and_then(|resolved| self.machine.sandbox_facts(resolved)) else {
            return;
        };
        let evasion = || {
            self.with_rule_input(|input| {
                self.policies.evasion_in(&RenderedInput::new(input, redactor), &facts)
            })
        };
        let shortfall = facts.shortfall.clone().or_else(evasion);
        self.machine.note_sandbox_facts(SandboxFacts { shortfall, ..SandboxFacts::clone(&facts) });
    }
}
