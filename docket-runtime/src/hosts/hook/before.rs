//! Gates a call that the host is about to run.

use serde_json::{Value, json};

use super::event::Event;
use super::reply::Permission;
use super::rewrite::SandboxedCommand;
use super::{HostHook, handover, transcript};
use crate::api::{Backend, Failed};
use crate::base::settings::ApprovalTimes;
use crate::checkpoint::{ApprovalMode, Caller};
use crate::exec::builtin;
use crate::hosts::agents::claude_code;
use crate::hosts::host_rules::{HostCall, HostVerdict};
use crate::hosts::tools::{TranslatedCall, readings};
use crate::hosts::unconfined::KeyFile;
use crate::hosts::{AskWhere, Fault, Host, SandboxUse};
use crate::rules::policy::{Action, SHELL_TOOL};
use crate::rules::render::shell_word;
use crate::rules::shell::{AccessRequest, Command, SandboxAccess};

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
        sent: TranslatedCall,
    ) -> Result<Option<Value>, Fault> {
        let is_under_worker = matches!(backend, Backend::Worker(_));
        let host = self.host.sender_of(event);
        let takeover = self.takeover(backend, event, &sent);
        let is_sandboxed = takeover.is_some() || (sent.line().is_some() && self.is_sandboxed(backend, event));
        // From here on, a request for access is a call of its inner line.
        let request = sent.line().filter(|_| is_sandboxed).and_then(AccessRequest::of);
        let (mut event, mut call, mut access) = (event.clone(), sent.clone(), SandboxAccess::default());
        if let Some(request) = &request {
            (event.input["command"], call.arguments["command"]) = (json!(request.line), json!(request.line));
            access.add(&request.access);
            let caller = self.caller(&event, &call);
            access.start_paths_at(caller.options.folder.as_ref().unwrap_or(&caller.workspace));
        }
        let event = &event;
        let host_call = HostCall::new(host, event, &call);
        let denial = request.as_ref().and_then(|_| denial_of_request(host, event, &sent, &access));
        let denial = denial.or_else(|| takeover.as_ref()?.objection(&access));
        let host_verdict = denial.map_or_else(|| host_call.verdict(), HostVerdict::Deny);
        let line = call.line();
        let route = match line.filter(|_| is_sandboxed) {
            Some(_) if host_call.commands().iter().any(Command::is_docket_exec) => {
                Route::Refused(AccessRequest::refusal(sent.line().unwrap_or_default()))
            }
            Some(_) if is_under_worker => route_under_worker(&host_verdict),
            Some(line) => {
                route(host, &host_verdict, line, || !access.is_empty() || host_call.relies_on_sandbox())
            }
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
            && !(matches!(route, Route::Sandbox) && handover::is_long(line));
        let caller = self.caller(event, &call).reference(event.reference()).timeout(self.timeout(backend));
        let mut caller = self.with_way_to_ask(caller, host, may_prompt);
        caller.options.prompt = transcript::last_prompt(event);
        caller.options.is_hooked = true;
        caller.options.may_write_anywhere = call.may_write_anywhere;
        // No other host's shell outlasts its command.
        let keeps_folder = host == Host::ClaudeCode
            && matches!(route, Route::Sandbox)
            && if request.is_some() {
                HostCall::new(host, event, &sent).may_change_folder()
            } else {
                host_call.may_change_folder()
            };
        let command =
            SandboxedCommand { line, access, host_rules: host_call.rules_for_sandbox(), keeps_folder };
        let gated = match route {
            Route::Sandbox => backend.reserve(&caller.hosted(command.terms()?), command.call()).await,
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
        let input = match clearance.permit {
            Some(permit) => Some(self.rewritten(event, &command, &permit, takeover)?),
            // The host must apply its rules to the inner line, so that is what it gets.
            None => request.map(|_| event.input.clone()),
        };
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

    /// Whether the host may run `docket exec` itself, and so put its commands in docket's sandbox.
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
/// A request for access relies on the sandbox, which would give it no more than it asks for.
fn route(host: Host, verdict: &HostVerdict, line: &str, relies_on_sandbox: impl Fn() -> bool) -> Route {
    match verdict {
        HostVerdict::Free => Route::Sandbox,
        HostVerdict::Deny(why) => Route::Refused(why.clone()),
        // Claude Code's modes let a plain `ls` pass, but only if they can see it.
        HostVerdict::RestrictingMode if host == Host::ClaudeCode && !relies_on_sandbox() => Route::Host,
        HostVerdict::RestrictingMode => Route::Sandbox,
        // Claude Code treats a hook's "ask" as it does its own rule's.
        HostVerdict::Ask(_) if host == Host::ClaudeCode && !handover::is_long(line) => Route::Sandbox,
        HostVerdict::Ask(why) | HostVerdict::Unknown(why) if relies_on_sandbox() => {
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

/// What the host's rules say of a request for access: of the line as it was sent, and of the files that it asks for.
/// Only a denial counts, since a person is asked about the request anyway.
fn denial_of_request(
    host: Host,
    event: &Event,
    sent: &TranslatedCall,
    access: &SandboxAccess,
) -> Option<String> {
    let redirections = [("<", &access.read), (">", &access.write)].into_iter().flat_map(|(sign, paths)| {
        paths.iter().map(move |path| match path.strip_prefix("~/") {
            Some(rest) => format!("{sign} ~/{}\n", shell_word(rest)),
            None => format!("{sign} {}\n", shell_word(path)),
        })
    });
    let opening = TranslatedCall::command(&redirections.collect::<String>());
    [sent, &opening].into_iter().find_map(|call| match HostCall::new(host, event, call).verdict() {
        HostVerdict::Deny(why) => Some(why),
        _ => None,
    })
}
