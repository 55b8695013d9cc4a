//! Gates the commands that Claude Code runs while it loads a skill or a slash command. No hook fires for those.

mod find;
mod text;

use serde_json::{Value, json};

use find::SkillFolders;

use crate::api::{Backend, Failed};
use crate::checkpoint::ApprovalMode;
use crate::hosts::hook::event::Event;
use crate::hosts::hook::reply::Permission;
use crate::hosts::tools::TranslatedCall;
use crate::hosts::{AskWhere, Fault, HostHook};

/// What loading some skills would run.
#[derive(Default)]
struct Loading {
    commands: Vec<String>,
    /// Whether a plugin's skill was not found, so that it may run anything.
    is_unknown: bool,
}

impl HostHook {
    /// Gates each inline command, and then the call that loads them.
    pub(crate) async fn before_skill(
        &self,
        backend: &Backend,
        event: &Event,
        mut call: TranslatedCall,
    ) -> Result<Option<Value>, Fault> {
        let loading = match loading(event) {
            Ok(loading) => loading,
            Err(why) => {
                return Ok(self
                    .host
                    .reply_before(Permission::Deny(format!("REFUSED [invalid_call]: {why}")), None));
            }
        };
        call.read_only &= !loading.is_unknown;
        let mut questions = Vec::new();
        for line in &loading.commands {
            let input = json!({"command": line});
            // Claude Code runs the skill's own text, so the command cannot be sent to the sandbox.
            let inline = Event { tool: "Bash".into(), input, can_rewrite: false, ..event.clone() };
            let reply = self.gate(backend, &inline, TranslatedCall::command(line)).await?;
            let about = |why| format!("{why} (the skill runs `{line}` as it loads)");
            match permission_in(reply.as_ref()) {
                ("deny", why) => return Ok(self.host.reply_before(Permission::Deny(about(why)), None)),
                ("ask", why) => questions.push(about(why)),
                _ => {}
            }
        }
        let reply = self.gate(backend, event, call).await?;
        match permission_in(reply.as_ref()) {
            ("deny", _) => return Ok(reply),
            ("ask", why) => questions.push(why.to_owned()),
            _ => {}
        }
        Ok(if questions.is_empty() {
            reply
        } else {
            self.host.reply_before(Permission::Ask(questions.join("\n")), None)
        })
    }

    /// The host cannot prompt at this point, so a held command is parked, and typing it again picks up the answer.
    pub(crate) async fn before_typed_command(&self, event: &Event) -> Result<Option<Value>, Fault> {
        let commands = loading(event)?.commands;
        let mode =
            if self.options.ask == AskWhere::Nobody { ApprovalMode::Refuse } else { ApprovalMode::Park };
        let mut refusals = Vec::new();
        for line in commands {
            let (backend, call) = (self.backend()?, TranslatedCall::command(&line));
            match backend.gate(&self.caller(event, &call).approval(mode), call.described()).await {
                Ok(_) => {}
                Err(Failed::Refused(refusal)) => {
                    refusals.push(format!("docket: this runs `{line}` as it loads. {refusal}"))
                }
                Err(failed) => return Err(failed.into()),
            }
        }
        Ok((!refusals.is_empty()).then(|| stop_typed_command(&refusals.join("\n"))))
    }
}

pub(crate) fn stop_typed_command(why: &str) -> Value {
    json!({"decision": "block", "reason": why})
}

/// The word and the reason in a reply to Claude Code.
fn permission_in(reply: Option<&Value>) -> (&str, &str) {
    let field =
        |name: &str| reply.and_then(|reply| reply["hookSpecificOutput"][name].as_str()).unwrap_or_default();
    (field("permissionDecision"), field("permissionDecisionReason"))
}

/// The error tells the model how to repair the call.
fn loading(event: &Event) -> Result<Loading, String> {
    let folders = SkillFolders::new(event);
    let given = |name: &str| event.input[name].as_str().map(str::trim);
    let (names, arguments) = match (given("skill"), given("command"), given("subagent_type")) {
        (Some(name), ..) => (vec![name.to_owned()], given("args").unwrap_or_default()),
        (_, Some(typed), _) => {
            let (name, arguments) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
            (vec![name.to_owned()], arguments.trim())
        }
        // A subagent starts with the skills that its definition lists.
        (.., Some(agent)) => {
            (folders.agents(agent).iter().flat_map(|file| text::listed(&file.text, "skills")).collect(), "")
        }
        _ => (Vec::new(), ""),
    };
    let mut loading = Loading::default();
    for name in names {
        let files = folders.skills(name.trim_start_matches('/'));
        // The skills that come with Claude Code have no file, and no plugin's name before their own.
        loading.is_unknown |= files.is_empty() && name.contains(':');
        for file in files {
            for line in text::commands(&file, event, arguments)? {
                if !loading.commands.contains(&line) {
                    loading.commands.push(line);
                }
            }
        }
    }
    Ok(loading)
}
