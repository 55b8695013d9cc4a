//! Gates a call that the host is about to run.

use serde_json::{Value, json};

use super::event::Event;
use super::reply::Permission;
use super::{HostHook, long_line, transcript};
use crate::api::{Backend, Failed};
use crate::base::ids::PermitToken;
use crate::base::settings::ApprovalTimes;
use crate::checkpoint::{ApprovalMode, Caller};
use crate::exec::builtin;
use crate::exec::tool::ToolCall;
use crate::hosts::agents::claude_code;
use crate::hosts::host_rules::{HostCall, HostVerdict};
use crate::hosts::tools::{TranslatedCall, readings};
use crate::hosts::unconfined::KeyFile;
use crate::hosts::{AskWhere, Fault, Host, SandboxUse};
use crate::rules::policy::{Action, SHELL_TOOL};

/// Where a call goes. To sandbox a command, docket rewrites it as `docket exec …`, which the host's own rules no
/// longer recognise. So a command that those rules may restrict cannot always go to the sandbox.
enum Route {
    /// It is rewritten to run in docket's sandbox.
    Sandbox,
    /// The host gets it unchanged, and applies its rules.
    Host,
    /// The same, but it loses a protection of the sandbox, so a person must agree.
    HostIfApproved(String),
    Refused(String),
}

impl HostHook {
    /// `readings` are the ways to read the call, as `tools::translate` gives them.
    pub(super) async fn before(
        &self,
        event: &Event,
        mut readings: Vec<TranslatedCall>,
    ) -> Result<Option<Value>, Fault> {
        let backend = &match self.backend()? {
            Backend::Local(checkpoint) => Backend::Local(checkpoint.with_tools([builtin::bash()])?),
            other => other,
        };
        let strictest = match &readings[..] {
            [usual, _, ..] => {
                readings::strictest(&self.rehearsal(backend)?, &self.caller(event, usual), event, &readings)
            }
            _ => 0,
        };
        let loads_skills = matches!(readings[0].tool.as_str(), "skill" | "subagent");
        let may_write =
            readings.iter().any(|other| other.line().is_some() || matches!(&*other.tool, "write" | "edit"));
        let mut call = readings.swap_remove(strictest);
        // A call that is judged under the host's own name for its tool declares nothing that it writes.
        call.may_write_anywhere =
            may_write && !matches!(&*call.tool, "write" | "edit") && call.line().is_none();
        // A PowerShell line may be judged as if it were bash, but the sandbox must not then run it as bash.
        let event = &Event { can_rewrite: event.can_rewrite && strictest == 0, ..event.clone() };
        if self.host.sender_of(event) == Host::ClaudeCode && loads_skills {
            return self.before_skill(backend, event, call).await;
        }
        let relayed = self.relayed(event, &call)?;
        // No reply means that the call may run, and that docket's sandbox has not taken it.
        Ok(self.gate(backend, event, call).await?.or(relayed))
    }

    /// Takes one call through the checkpoint.
    pub(in crate::hosts) async fn gate(
        &self,
        backend: &Backend,
        event: &Event,
        call: TranslatedCall,
    ) -> Result<Option<Value>, Fault> {
        let is_under_worker = matches!(backend, Backend::Worker(_));
        let host = self.host.sender_of(event);
        let host_call = HostCall::new(host, event, &call);
        let host_verdict = host_call.verdict();
        let line = call.line().filter(|line| !is_lone_cd(line));
        let route = match line.filter(|_| self.is_sandboxed(backend, event)) {
            Some(_) if is_under_worker => route_under_worker(&host_verdict),
            Some(line) => route(host, &host_verdict, &host_call, line),
            None => Route::Host,
        };
        let route = match route {
            Route::Host if line.is_some() && !host.profile().can_mask_commands => {
                self.route_without_masking(backend, host_call.key_files()).await?
            }
            route => route,
        };
        let line = line.unwrap_or_default();

        // Outside Claude Code, a hook's "ask" would overrule the host's own denial. And no host's prompt would show
        // a line so long that it is handed over in a file.
        let may_prompt = event.can_prompt
            && (host == Host::ClaudeCode || host_verdict == HostVerdict::Free)
            && !(matches!(route, Route::Sandbox) && long_line::is_long(line));
        let caller = self.caller(event, &call).reference(event.reference()).timeout(self.timeout(backend));
        let mut caller = self.with_way_to_ask(caller, host, may_prompt);
        caller.options.prompt = transcript::last_prompt(event);
        caller.options.may_write_anywhere = call.may_write_anywhere;
        let gated = match route {
            Route::Sandbox => {
                backend.reserve(&caller, ToolCall::new(SHELL_TOOL, json!({"command": line}))).await
            }
            Route::Host => backend.gate(&caller, call.described()).await,
            Route::HostIfApproved(why) => {
                backend.gate(&caller.at_least(Action::RequireApproval, why), call.described()).await
            }
            Route::Refused(why) => backend.gate(&caller.at_least(Action::Block, why), call.described()).await,
        };
        let clearance = match gated {
            Ok(clearance) => clearance,
            Err(Failed::Refused(refusal)) => {
                return Ok(self.host.reply_before(Permission::Deny(refusal.to_string()), None));
            }
            Err(failed) => return Err(failed.into()),
        };
        let input = clearance.permit.map(|permit| self.rewritten(event, line, &permit)).transpose()?;
        let reason = format!("docket: {}", clearance.reason);
        let permission = match host_verdict {
            _ if clearance.must_ask => Permission::Ask(reason),
            HostVerdict::Ask(why) if host == Host::ClaudeCode => Permission::Ask(why),
            // Under `docket work` the host has nobody to ask, and its commands go to the sandbox.
            HostVerdict::Free if clearance.vouched || is_under_worker => Permission::Allow(reason),
            _ => Permission::Abstain,
        };
        Ok(self.host.reply_before(permission, input))
    }

    /// For a line whose output may reach the model unmasked. Only beforehand can docket keep a key out of that.
    async fn route_without_masking(&self, backend: &Backend, files: Vec<KeyFile>) -> Result<Route, Fault> {
        let Backend::Local(checkpoint) = backend else { return Ok(Route::Host) };
        for file in files {
            let policies = checkpoint.policies_async().await?;
            if !file.lines(&policies, &self.options.role, SHELL_TOOL).is_empty() {
                return Ok(Route::HostIfApproved(format!(
                    "it reads {}, which holds a private key, and docket may be unable to mask its output here; use the tool that reads files",
                    file.path
                )));
            }
        }
        Ok(Route::Host)
    }

    /// How long a request stays open.
    fn timeout(&self, backend: &Backend) -> std::time::Duration {
        let usual = match backend {
            Backend::Local(checkpoint) => checkpoint.config().approval.timeout,
            _ => ApprovalTimes::default().timeout,
        };
        self.options.timeout.unwrap_or(usual).min(self.longest_wait)
    }

    fn with_way_to_ask(&self, caller: Caller, host: Host, may_prompt: bool) -> Caller {
        match self.options.ask {
            AskWhere::Nobody => caller.approval(ApprovalMode::Refuse),
            AskWhere::Host if may_prompt => caller.with_own_prompt(),
            // No other host tells its hooks whether a person is there.
            AskWhere::Auto if may_prompt && host == Host::ClaudeCode && claude_code::is_interactive() => {
                caller.with_own_prompt()
            }
            _ => caller,
        }
    }

    /// The tool's input, with a command that runs `line` in the sandbox.
    fn rewritten(&self, event: &Event, line: &str, permit: &PermitToken) -> std::io::Result<Value> {
        long_line::remove_unused(&self.home);
        let mut words = vec!["exec"];
        if long_line::is_long(line) {
            long_line::keep(&self.home, permit, line)?;
            words.push("--long");
        } else {
            words.extend(["-c", line]);
        }
        let workspace = std::path::absolute(self.workspace(event))?;
        let workspace = workspace.to_string_lossy();
        words.extend(["--permit", permit.as_str(), "--agent", self.agent(), "--role", &self.options.role]);
        words.extend(["--run", &event.session, "--workspace", &workspace]);
        let mut input = event.input.clone();
        input["command"] = self.options.docket_line(&self.home, words).into();
        Ok(input)
    }

    /// Whether docket's sandbox takes the host's commands.
    fn is_sandboxed(&self, backend: &Backend, event: &Event) -> bool {
        let is_wanted = match self.options.sandbox {
            SandboxUse::Auto => !self.host.sender_of(event).profile().has_own_sandbox,
            chosen => chosen == SandboxUse::On,
        };
        match backend {
            Backend::Local(checkpoint) => is_wanted && event.can_rewrite && checkpoint.has_sandbox(),
            Backend::Worker(_) => event.can_rewrite,
            Backend::Server(_) => false,
        }
    }
}

/// For a line that would run in the sandbox if the host had no rules.
fn route(host: Host, verdict: &HostVerdict, call: &HostCall, line: &str) -> Route {
    match verdict {
        HostVerdict::Free => Route::Sandbox,
        HostVerdict::Deny(why) => Route::Refused(why.clone()),
        // Claude Code's modes let a plain `ls` pass, but only if they can see it.
        HostVerdict::RestrictingMode if host == Host::ClaudeCode && !call.relies_on_sandbox() => Route::Host,
        HostVerdict::RestrictingMode => Route::Sandbox,
        // Claude Code treats a hook's "ask" as it does its own rule's.
        HostVerdict::Ask(_) if host == Host::ClaudeCode && !long_line::is_long(line) => Route::Sandbox,
        HostVerdict::Ask(why) | HostVerdict::Unknown(why) if call.relies_on_sandbox() => {
            Route::HostIfApproved(format!("it would run outside docket's sandbox, because {why}"))
        }
        HostVerdict::Ask(_) | HostVerdict::Unknown(_) => Route::Host,
    }
}

/// A worker's agent runs no line outside the sandbox, and its host has nobody to ask.
fn route_under_worker(verdict: &HostVerdict) -> Route {
    match verdict {
        HostVerdict::Free | HostVerdict::RestrictingMode => Route::Sandbox,
        HostVerdict::Ask(why) | HostVerdict::Unknown(why) | HostVerdict::Deny(why) => {
            Route::Refused(why.clone())
        }
    }
}

/// Such a line runs no program, and would have no lasting effect in the sandbox, so it is left to the host's own shell.
fn is_lone_cd(line: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || " _-./~@+'\"".contains(c);
    line.trim().strip_prefix("cd ").is_some_and(|folder| folder.chars().all(is_plain))
}

/// What the model should be told when a line that a hook has rewritten runs in the sandbox.
pub fn note_on_rewritten_line(line: &str) -> Option<&'static str> {
    let changes_folder = line.split(|c: char| !c.is_alphanumeric()).any(|word| word == "cd");
    changes_folder.then_some("a `cd` lasts beyond this command only on a line of its own")
}
