//! Passes on what the user typed, so that `trusted` matches can rely on it.
//!
//! Hosts send the same event for text that no user wrote: a subagent's orders, its report, a file's content.
//! In any doubt the prompt vouches for nothing. The prompt itself always goes on to the model.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::HostHook;
use super::event::Event;
use crate::checkpoint::ApprovalMode;
use crate::hosts::Fault;
use crate::hosts::host_rules::process::HostProcess;

/// Where a host's own text starts in a prompt: at a tag such as `<task-notification>`, or at one of its headings.
static HOSTS_TEXT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let starts = [
        r"\A\s*<",
        r"<[a-z]+([-_][a-z]+)+[\s>]",
        r"\[SYSTEM ",
        r"--- Content from referenced files ---",
        r"(?m)^\w+ hook feedback:",
        r"This session is being continued from a previous conversation",
    ];
    Regex::new(&starts.join("|")).ok()
});

impl HostHook {
    pub(super) async fn note_user_prompt(&self, event: &Event) -> Result<(), Fault> {
        let is_nested = || HostProcess::find(&event.session).is_some_and(|host| host.is_run_by_an_agent());
        if let Some(text) = typed_part(&event.raw).filter(|_| !event.session.is_empty() && !is_nested()) {
            let caller = self.identity().workspace(self.workspace(event)).run(&event.session);
            self.backend()?.note_user_message(&caller.approval(ApprovalMode::Refuse), text).await?;
        }
        Ok(())
    }
}

fn typed_part(event: &Value) -> Option<&str> {
    let is_subagents = ["agent_id", "agentId", "parentAgentId"].iter().any(|field| !event[field].is_null());
    let source = &event["source"];
    let is_users = !is_subagents && (source.is_null() || *source == "user" || *source == "sdk");
    let prompt = event["prompt"].as_str().filter(|_| is_users)?;
    let end = HOSTS_TEXT.as_ref()?.find(prompt).map_or(prompt.len(), |found| found.start());
    Some(&prompt[..end]).filter(|typed| !typed.trim().is_empty())
}
