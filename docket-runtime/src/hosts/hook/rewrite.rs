//! Rewrites an allowed command, so that its host runs it in docket's sandbox.

use serde_json::{Value, json};

use super::HostHook;
use super::event::Event;
use super::handover::{self, Handover};
use crate::base::ids::PermitToken;
use crate::exec::tool::{HostRules, HostedCommand, ToolCall};
use crate::hosts::Fault;
use crate::hosts::agents::codex::takeover::Takeover;
use crate::rules::policy::SHELL_TOOL;
use crate::rules::shell::SandboxAccess;

/// A command that is bound for the sandbox.
pub(super) struct SandboxedCommand<'a> {
    pub line: &'a str,
    /// What the agent has asked for.
    pub access: SandboxAccess,
    /// The host's own restrictions, as policies.
    pub host_rules: Vec<Value>,
    /// Whether the host's shell must follow it into another folder.
    pub keeps_folder: bool,
}

impl SandboxedCommand<'_> {
    /// The very call that `docket exec` will make, since a permit holds for no other.
    pub fn call(&self) -> ToolCall {
        let mut arguments = json!({"command": self.line});
        if !self.access.is_empty() {
            arguments["access"] = json!(self.access);
        }
        ToolCall::new(SHELL_TOOL, arguments)
    }

    /// The terms that `docket exec` will have too. The host's rules bear on whether the line is contained.
    pub fn terms(&self) -> Result<HostedCommand, Fault> {
        let text = (!self.host_rules.is_empty()).then(|| json!(self.host_rules).to_string());
        Ok(HostedCommand {
            rules: text.map(HostRules::try_from).transpose()?,
            keeps_folder: self.keeps_folder,
        })
    }
}

impl HostHook {
    /// The tool's input, with a line that runs the command in the sandbox.
    pub(super) fn rewritten(
        &self,
        event: &Event,
        command: &SandboxedCommand,
        permit: &PermitToken,
        takeover: Option<Takeover>,
    ) -> Result<Value, Fault> {
        let (files, flags) = (Handover::of(&self.home, permit), command.access.as_flags());
        files.remove_unused();
        let mut words = vec!["exec"];
        words.extend(flags.iter().map(String::as_str));
        if handover::is_long(command.line) {
            files.leave_line(command.line)?;
            words.push("--long");
        } else {
            words.extend(["-c", command.line]);
        }
        if !command.host_rules.is_empty() {
            files.leave_rules(&json!(command.host_rules).to_string())?;
            words.push("--host-rules");
        }
        let follow = command.keeps_folder.then(|| files.line_to_follow()).transpose()?;
        words.extend(follow.is_some().then_some("--keep-folder"));
        let workspace = std::path::absolute(self.workspace(event))?;
        let workspace = workspace.to_string_lossy();
        words.extend(["--permit", permit.as_str(), "--agent", self.agent(), "--role", &self.options.role]);
        words.extend(["--run", &event.session, "--workspace", &workspace]);
        let mut line = self.options.docket_line(&self.home, words);
        if let Some(follow) = follow {
            line = format!("{line} && {follow}");
        }
        if let Some(takeover) = takeover {
            line = self.stand_in(event, takeover, line)?;
        }
        let mut input = event.input.clone();
        input["command"] = line.into();
        Ok(input)
    }
}
