//! Gates a call that the host is about to run.

use docket_runtime::policy::SHELL_TOOL;
use docket_runtime::{ApprovalMode, ApprovalTimes, Caller, Sample, ToolSpec, builtin};
use serde_json::{Value, json};

use super::event::Event;
use super::gate::Gate;
use super::reply::Decision;
use super::{own_command, tools};
use crate::desk::Desk;
use crate::failure::Failure;
use crate::toolbox::Job;

impl Gate {
    pub(super) async fn before(&self, event: &Event, call: tools::Call) -> Result<Option<Value>, Failure> {
        let desk = match self.options.server.open(&self.home)? {
            Desk::Local(runtime) => {
                // The host waits for this process to end, which frees the rules quicker than dropping them.
                std::mem::forget(runtime.policies());
                Desk::Local(runtime.with_tools([builtin::bash()])?)
            }
            other => other,
        };
        let (workspace, folder) =
            (self.options.workspace.as_ref().unwrap_or(&event.project), event.folder.join(&call.folder));
        let is_door = matches!(desk, Desk::Door(_));

        let usual = if let Desk::Local(runtime) = &desk {
            runtime.config().approval.timeout
        } else {
            ApprovalTimes::default().timeout
        };
        let caller = Caller::new(self.agent())
            .role(&self.options.role)
            .workspace(workspace)
            .folder(&folder)
            .reference(event.reference())
            .run(&event.session)
            .timeout(self.options.timeout.unwrap_or(usual).min(self.patience));
        let caller = std::env::var("DOCKET_LEASE")
            .into_iter()
            .filter(|lease| !lease.is_empty())
            .fold(caller, Caller::lease);
        let caller = match self.options.ask.as_str() {
            "nobody" => caller.approval(ApprovalMode::Refuse),
            "host" if event.can_prompt => caller.with_own_prompt(),
            "auto" if event.can_prompt && self.host.is_interactive() => caller.with_own_prompt(),
            _ => caller,
        };
        let is_confinable = |line: &&str| call.tool == SHELL_TOOL && !is_lone_cd(line);
        let line = call.arguments["command"].as_str().filter(is_confinable).map(str::to_owned);
        let gated = match line.as_ref().filter(|_| self.is_sandboxed(&desk, event)) {
            Some(line) => {
                desk.reserve(
                    &caller,
                    Job { folder: Some(folder), ..Job::new(SHELL_TOOL, json!({"command": line})) },
                )
                .await?
            }
            None => {
                desk.gate(&caller, Sample::new(ToolSpec::named(&call.tool, call.read_only), call.arguments))
                    .await?
            }
        };
        let clearance = match gated {
            Ok(clearance) => clearance,
            Err(refusal) => return Ok(self.host.decision(Decision::Deny(refusal.to_string()), None)),
        };
        let mut input = None;
        if let Some((permit, line)) = clearance.permit.zip(line) {
            let (agent, workspace) = (self.agent(), std::path::absolute(workspace)?);
            let words =
                ["exec", "-c", &line, "--permit", &permit, "--agent", &agent, "--role", &self.options.role];
            let command = own_command(
                &self.home,
                words.into_iter().chain([
                    "--run",
                    &event.session,
                    "--workspace",
                    &workspace.to_string_lossy(),
                ]),
            )?;
            input.insert(event.input.clone())["command"] = command.into();
        }
        let reason = format!("docket: {}", clearance.reason);
        // Behind a door the host has nobody to ask, and its commands go to the sandbox.
        let decision = match (clearance.must_ask, clearance.vouched || is_door) {
            (true, _) => Decision::Ask(reason),
            (_, true) => Decision::Allow(reason),
            _ => Decision::Abstain,
        };
        Ok(self.host.decision(decision, input))
    }

    /// Whether docket's sandbox takes the host's commands.
    fn is_sandboxed(&self, desk: &Desk, event: &Event) -> bool {
        let is_wanted =
            self.options.sandbox == "on" || (self.options.sandbox == "auto" && !self.host.has_own_sandbox());
        match desk {
            Desk::Local(runtime) => is_wanted && event.can_rewrite && runtime.has_sandbox(),
            Desk::Door(_) => event.can_rewrite,
            Desk::Remote(_) => false,
        }
    }
}

/// It runs nothing, and lasts only in the host's own shell.
fn is_lone_cd(line: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || " _-./~@+'\"".contains(c);
    line.trim().strip_prefix("cd ").is_some_and(|folder| folder.chars().all(is_plain))
}
