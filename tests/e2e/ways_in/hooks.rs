//! `docket hook`. This plays the host: it sends the event, obeys the reply, and sends the result.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use docket_tests::Ran;
use serde_json::{Value, json};

use super::cli::{printed, run};
use super::site::Site;
use super::table::Row;

#[derive(Clone, Copy, PartialEq)]
pub enum Host {
    ClaudeCode,
    Codex,
    Gemini,
    Copilot,
    Cursor,
}

/// Where the hosts' replies hold a denial, and a rewritten command.
const DECISIONS: [&str; 4] =
    ["/hookSpecificOutput/permissionDecision", "/decision", "/permission", "/permissionDecision"];
const INPUTS: [&str; 4] =
    ["/hookSpecificOutput/updatedInput", "/hookSpecificOutput/tool_input", "/updated_input", "/modifiedArgs"];

impl Host {
    pub fn local(self, site: &Site, rows: &[Row]) -> Vec<String> {
        rows.iter().map(|row| self.call(site, row, || site.docket())).collect()
    }

    pub fn remote(self, site: &Site, rows: &[Row]) -> Vec<String> {
        let server = site.distant_server();
        rows.iter().map(|row| self.call(site, row, || site.docket_for(&server))).collect()
    }

    fn call(self, site: &Site, row: &Row, docket: impl Fn() -> Command) -> String {
        let mut event = self.event(site, row);
        let before = self.send(site, &docket(), &event);
        if DECISIONS.iter().any(|place| before.pointer(place).is_some_and(|word| word == "deny")) {
            return before.to_string();
        }
        let mut result = row.result.clone();
        if let Some(input) = INPUTS.iter().find_map(|place| before.pointer(place)) {
            result = printed(run(site.command("bash").args(["-c", input["command"].as_str().unwrap()])));
            event[if self == Self::Copilot { "toolArgs" } else { "tool_input" }] = input.clone();
        }
        match self {
            Self::Copilot => {
                event["toolResult"] = json!({"resultType": "success", "textResultForLlm": result})
            }
            Self::Gemini => event["tool_response"] = json!({"llmContent": result}),
            Self::Cursor => event["tool_output"] = json!(result),
            Self::ClaudeCode | Self::Codex => event["tool_response"] = json!(result),
        }
        if self != Self::Copilot {
            event["hook_event_name"] = json!(if self == Self::Gemini { "AfterTool" } else { "PostToolUse" });
        }
        let replacement = self.send(site, &docket(), &event);
        if replacement.is_null() { result } else { replacement.to_string() }
    }

    /// The row's call in the host's own words.
    fn event(self, site: &Site, row: &Row) -> Value {
        let [shell, read, write] = match self {
            Self::ClaudeCode | Self::Codex => ["Bash", "Read", "Write"],
            Self::Gemini => ["run_shell_command", "read_file", "write_file"],
            Self::Copilot => ["bash", "view", "create"],
            Self::Cursor => ["Shell", "Read", "Write"],
        };
        let on_server = row.tool.strip_prefix("mcp__shop__");
        let tool = match (&*row.tool, on_server, self) {
            ("bash", ..) => shell.into(),
            ("read", ..) => read.into(),
            ("write", ..) => write.into(),
            (_, Some(tool), Self::Gemini) => format!("mcp_shop_{tool}"),
            (_, Some(tool), Self::Copilot) => format!("shop-{tool}"),
            (_, Some(tool), Self::Cursor) => format!("MCP:{tool}"),
            _ => row.tool.clone(),
        };
        let mut input = row.arguments.clone();
        let (ours, theirs) =
            if self == Self::Copilot { ("content", "file_text") } else { ("path", "file_path") };
        if let Some(value) = input.as_object_mut().unwrap().remove(ours) {
            input[theirs] = value;
        }
        let mut event = crate::hooks::event(&site.scratch, self.name(), &tool, input);
        if let (Self::Gemini, Some(tool)) = (self, on_server) {
            event["mcp_context"] = json!({"server_name": "shop", "tool_name": tool});
        }
        event
    }

    /// The hook looks at the process that started it for the host's own rules, so that has the host's name.
    fn send(self, site: &Site, docket: &Command, event: &Value) -> Value {
        let mut host = site.command("bash");
        host.arg0(self.name()).envs(docket.get_envs().filter_map(|(name, value)| Some((name, value?))));
        host.args(["-c", r#""$0" "$@"; exit"#]).arg(docket.get_program());
        host.args(["hook", self.name(), "--ask", "docket", "--sandbox", "on"]);
        let mut hook = host.stdin(Stdio::piped()).spawn().unwrap();
        hook.stdin.take().unwrap().write_all(event.to_string().as_bytes()).unwrap();
        Ran::wait(hook).exits(0).lines().pop().unwrap_or_default()
    }

    fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Copilot => "copilot",
            Self::Cursor => "cursor",
        }
    }
}
