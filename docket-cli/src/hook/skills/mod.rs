//! Gates the commands that Claude Code runs while it loads a skill or a slash command. No hook fires for those.

mod find;
mod text;

use docket_runtime::ApprovalMode;
use serde_json::{Value, json};

use super::event::Event;
use super::gate::Gate;
use super::reply::Decision;
use super::tools::Call;
use crate::failure::Failure;
use find::Library;

/// What loading some skills would run.
#[derive(Default)]
struct Loading {
    commands: Vec<String>,
    /// Whether a plugin's skill was not found, so that it may run anything.
    is_unknown: bool,
}

impl Gate {
    /// Gates each inline command, and then the call that loads them.
    pub(super) async fn before_skill(&self, event: &Event, mut call: Call) -> Result<Option<Value>, Failure> {
        let loading = match loading(event) {
            Ok(loading) => loading,
            Err(why) => {
                return Ok(self
                    .host
                    .decision(Decision::Deny(format!("REFUSED [invalid_call]: {why}")), None));
            }
        };
        call.read_only &= !loading.is_unknown;
        let mut questions = Vec::new();
        for line in &loading.commands {
            let input = json!({"command": line});
            // Claude Code runs the skill's own text, so the command cannot be sent to the sandbox.
            let inline = Event { tool: "Bash".into(), input, can_rewrite: false, ..event.clone() };
            let reply = self.before(&inline, Call::command(line)).await?;
            let about = |why| format!("{why} (the skill runs `{line}` as it loads)");
            match decision_in(reply.as_ref()) {
                ("deny", why) => return Ok(self.host.decision(Decision::Deny(about(why)), None)),
                ("ask", why) => questions.push(about(why)),
                _ => {}
            }
        }
        let reply = self.before(event, call).await?;
        match decision_in(reply.as_ref()) {
            ("deny", _) => return Ok(reply),
            ("ask", why) => questions.push(why.to_owned()),
            _ => {}
        }
        Ok(if questions.is_empty() {
            reply
        } else {
            self.host.decision(Decision::Ask(questions.join("\n")), None)
        })
    }

    /// The host cannot prompt at this point, so a held command is parked, and typing it again picks up the answer.
    pub(super) async fn before_typed_command(&self, event: &Event) -> Result<Option<Value>, Failure> {
        let commands = loading(event).map_err(Failure::no)?.commands;
        let mode = if self.options.ask == "nobody" { ApprovalMode::Refuse } else { ApprovalMode::Park };
        let mut refusals = Vec::new();
        for line in commands {
            let (backend, call) = (self.options.server.open(&self.home)?, Call::command(&line));
            match backend.gate(&self.caller_in(event, &call).approval(mode), call.sample()).await {
                Ok(_) => {}
                Err(docket_runtime::api::Failed::Refused(refusal)) => {
                    refusals.push(format!("docket: this runs `{line}` as it loads. {refusal}"))
                }
                Err(failed) => return Err(failed.into()),
            }
        }
        Ok((!refusals.is_empty()).then(|| stop_typed_command(&refusals.join("\n"))))
    }
}

pub(super) fn stop_typed_command(why: &str) -> Value {
    json!({"decision": "block", "reason": why})
}

/// The word and the reason in an answer to Claude Code.
fn decision_in(reply: Option<&Value>) -> (&str, &str) {
    let field =
        |name: &str| reply.and_then(|reply| reply["hookSpecificOutput"][name].as_str()).unwrap_or_default();
    (field("permissionDecision"), field("permissionDecisionReason"))
}

/// The error tells the model how to repair the call.
fn loading(event: &Event) -> Result<Loading, String> {
    let library = Library::new(event);
    let given = |name: &str| event.input[name].as_str().map(str::trim);
    let (names, arguments) = match (given("skill"), given("command"), given("subagent_type")) {
        (Some(name), ..) => (vec![name.to_owned()], given("args").unwrap_or_default()),
        (_, Some(typed), _) => {
            let (name, arguments) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
            (vec![name.to_owned()], arguments.trim())
        }
        // A subagent starts with the skills that its definition lists.
        (.., Some(agent)) => {
            (library.agents(agent).iter().flat_map(|file| text::listed(&file.text, "skills")).collect(), "")
        }
        _ => (Vec::new(), ""),
    };
    let mut loading = Loading::default();
    for name in names {
        let files = library.skills(name.trim_start_matches('/'));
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
