//! Gates a call that the host is about to run.

use std::path::Path;

use docket_runtime::policy::{Action, SHELL_TOOL};
use docket_runtime::{ApprovalMode, ApprovalTimes, Caller, DescribedCall, ToolSpec, builtin};
use serde_json::{Value, json};

use super::event::Event;
use super::gate::Gate;
use super::reply::Decision;
use super::rules::{Inquiry, Ruling};
use super::{Host, long_line, own_command, tools};
use crate::failure::Failure;
use docket_runtime::api::{Backend, Failed};

/// What becomes of a call, given that a rewritten line is hidden from the host's own rules.
enum Route {
    /// It is rewritten to run in docket's sandbox.
    Sandbox,
    /// The host gets it unchanged, and applies its rules.
    Host,
    /// The same, but it loses a sandbox that it relies on, so a person must agree.
    HostIfApproved(String),
    Refused(String),
}

impl Gate {
    pub(super) async fn before(&self, event: &Event, call: tools::Call) -> Result<Option<Value>, Failure> {
        let backend = match self.options.server.open(&self.home)? {
            Backend::Local(runtime) => {
                // The host waits for this process to end, which frees the rules quicker than dropping them.
                std::mem::forget(runtime.policies());
                Backend::Local(runtime.with_tools([builtin::bash()])?)
            }
            other => other,
        };
        let is_door = matches!(backend, Backend::Worker(_));
        let (host, inquiry) = (self.host.running(event), Inquiry::new(event, &call));
        let ruling = inquiry.ruling(host);
        let line =
            call.arguments["command"].as_str().filter(|line| call.tool == SHELL_TOOL && !is_lone_cd(line));
        let route = match line.filter(|_| self.is_sandboxed(&backend, event)) {
            Some(_) if is_door => route_behind_door(&ruling),
            Some(line) => route(host, &ruling, &inquiry, line),
            None => Route::Host,
        };
        let line = line.unwrap_or_default().to_owned();

        // In other hosts a hook's "ask" overrules a denial. And no host's prompt would show a line that is kept in a file.
        let may_prompt = event.can_prompt
            && (host == Host::ClaudeCode || ruling == Ruling::Free)
            && !(matches!(route, Route::Sandbox) && long_line::is_long(&line));
        let folder = event.folder.join(&call.folder);
        let caller = self.caller(&backend, event, may_prompt).folder(&folder);
        let sample = DescribedCall::new(ToolSpec::named(&call.tool, call.read_only), call.arguments);
        let gated = match route {
            Route::Sandbox => {
                backend
                    .reserve(&caller, docket_runtime::ToolCall::new(SHELL_TOOL, json!({"command": line})))
                    .await
            }
            Route::Host => backend.gate(&caller, sample).await,
            Route::HostIfApproved(why) => {
                backend.gate(&caller.at_least(Action::RequireApproval, why), sample).await
            }
            Route::Refused(why) => backend.gate(&caller.at_least(Action::Block, why), sample).await,
        };
        let clearance = match gated {
            Ok(clearance) => clearance,
            Err(Failed::Refused(refusal)) => {
                return Ok(self.host.decision(Decision::Deny(refusal.to_string()), None));
            }
            Err(failed) => return Err(failed.into()),
        };
        let input = clearance.permit.map(|permit| self.rewritten(event, &line, &permit)).transpose()?;
        let reason = format!("docket: {}", clearance.reason);
        let decision = match ruling {
            _ if clearance.must_ask => Decision::Ask(reason),
            Ruling::Ask(why) if host == Host::ClaudeCode => Decision::Ask(why),
            // Behind a door the host has nobody to ask, and its commands go to the sandbox.
            Ruling::Free if clearance.vouched || is_door => Decision::Allow(reason),
            _ => Decision::Abstain,
        };
        Ok(self.host.decision(decision, input))
    }

    fn workspace<'a>(&'a self, event: &'a Event) -> &'a Path {
        self.options.workspace.as_ref().unwrap_or(&event.project)
    }

    fn caller(&self, backend: &Backend, event: &Event, may_prompt: bool) -> Caller {
        let usual = match backend {
            Backend::Local(runtime) => runtime.config().approval.timeout,
            _ => ApprovalTimes::default().timeout,
        };
        let caller = Caller::new(self.agent())
            .role(&self.options.role)
            .workspace(self.workspace(event))
            .reference(event.reference())
            .run(&event.session)
            .timeout(self.options.timeout.unwrap_or(usual).min(self.patience));
        let caller = match std::env::var("DOCKET_LEASE") {
            Ok(lease) if !lease.is_empty() => caller.lease(lease),
            _ => caller,
        };
        match self.options.ask.as_str() {
            "nobody" => caller.approval(ApprovalMode::Refuse),
            "host" if may_prompt => caller.with_own_prompt(),
            "auto" if may_prompt && self.host.running(event).is_interactive() => caller.with_own_prompt(),
            _ => caller,
        }
    }

    /// The tool's input, with a command that runs `line` in the sandbox.
    fn rewritten(&self, event: &Event, line: &str, permit: &str) -> std::io::Result<Value> {
        long_line::remove_unused(&self.home);
        let mut words = vec!["exec"];
        if long_line::is_long(line) {
            long_line::keep(&self.home, permit, line)?;
            words.push("--long");
        } else {
            words.extend(["-c", line]);
        }
        let (agent, workspace) = (self.agent(), std::path::absolute(self.workspace(event))?);
        let workspace = workspace.to_string_lossy();
        words.extend(["--permit", permit, "--agent", &agent, "--role", &self.options.role]);
        words.extend(["--run", &event.session, "--workspace", &workspace]);
        let mut input = event.input.clone();
        input["command"] = own_command(&self.home, words)?.into();
        Ok(input)
    }

    /// Whether docket's sandbox takes the host's commands.
    fn is_sandboxed(&self, backend: &Backend, event: &Event) -> bool {
        let has_its_own = self.host.running(event).has_own_sandbox();
        let is_wanted = self.options.sandbox == "on" || (self.options.sandbox == "auto" && !has_its_own);
        match backend {
            Backend::Local(runtime) => is_wanted && event.can_rewrite && runtime.has_sandbox(),
            Backend::Worker(_) => event.can_rewrite,
            Backend::Server(_) => false,
        }
    }
}

/// For a line that would run in the sandbox if the host had no rules.
fn route(host: Host, ruling: &Ruling, inquiry: &Inquiry, line: &str) -> Route {
    match ruling {
        Ruling::Free => Route::Sandbox,
        Ruling::Deny(why) => Route::Refused(why.clone()),
        // Claude Code's modes let a plain `ls` pass, but only if they can see it.
        Ruling::RestrictingMode if host == Host::ClaudeCode && !inquiry.relies_on_sandbox() => Route::Host,
        Ruling::RestrictingMode => Route::Sandbox,
        // It treats a hook's "ask" as it does its own rule's.
        Ruling::Ask(_) if host == Host::ClaudeCode && !long_line::is_long(line) => Route::Sandbox,
        Ruling::Ask(why) | Ruling::Unknown(why) if inquiry.relies_on_sandbox() => {
            Route::HostIfApproved(format!("it would run outside docket's sandbox, because {why}"))
        }
        Ruling::Ask(_) | Ruling::Unknown(_) => Route::Host,
    }
}

/// A worker's agent runs no line outside the sandbox, and its host has nobody to ask.
fn route_behind_door(ruling: &Ruling) -> Route {
    match ruling {
        Ruling::Free | Ruling::RestrictingMode => Route::Sandbox,
        Ruling::Ask(why) | Ruling::Unknown(why) | Ruling::Deny(why) => Route::Refused(why.clone()),
    }
}

/// It runs nothing, and lasts only in the host's own shell.
fn is_lone_cd(line: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || " _-./~@+'\"".contains(c);
    line.trim().strip_prefix("cd ").is_some_and(|folder| folder.chars().all(is_plain))
}
