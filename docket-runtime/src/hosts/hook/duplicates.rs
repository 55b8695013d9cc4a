//! Has each call judged once where a host runs two of docket's hooks: the user's and the project's, or its
//! own and Claude Code's.
//!
//! That a hook is in the settings does not show that the host has loaded it. So the first hook that a
//! session really runs leaves a note, and judges from then on; the other stands down while that one is installed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::HostHook;
use super::event::Event;
use crate::base::handoff::{remove_older, write_new};
use crate::hosts::Host;
use crate::hosts::host_rules::process::HostProcess;
use crate::hosts::setup::install::{PROJECT_VARIABLE, installed_hooks};

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
struct HookIdentity {
    host: String,
    is_projects: bool,
    /// The options that could change a verdict.
    terms: Value,
}

impl HostHook {
    /// Whether another of docket's hooks judges this session's calls. In any doubt, this one does.
    pub(super) fn leaves_it_to_another_hook(&self, event: &Event) -> bool {
        let sender = self.host.sender_of(event);
        let mut hooks = installed_hooks(sender, &event.project);
        if sender.profile().runs_claude_code_hooks {
            hooks.extend(installed_hooks(Host::ClaudeCode, &event.project));
        }
        if hooks.len() < 2 || event.session.is_empty() {
            return false;
        }
        let options = &self.options;
        let this = HookIdentity {
            host: self.host.to_string(),
            is_projects: std::env::var_os(PROJECT_VARIABLE).is_some(),
            terms: json!([options.role, options.workspace, options.sandbox.name(), options.server]),
        };
        let Some(first) = self.first_hook(event, &this) else { return false };
        let is_installed = hooks
            .iter()
            .any(|hook| hook.host.name() == first.host && hook.is_projects() == first.is_projects);
        let is_other = (&first.host, first.is_projects) != (&this.host, this.is_projects);
        // The options of Claude Code's hook were not meant for another host that has its own.
        let gives_way = first.terms == this.terms || (sender != self.host && first.host != this.host);
        is_installed && is_other && gives_way
    }

    fn first_hook(&self, event: &Event, this: &HookIdentity) -> Option<HookIdentity> {
        // A resumed session is another process, which may have loaded other hooks.
        let session = json!([event.session, HostProcess::find(&event.session)?.id]).to_string();
        let folder = self.home.path().join("sessions");
        let note = folder.join(hex::encode(Sha256::digest(session)));
        if !note.exists() && write_new(&note, &json!(this).to_string()).is_ok() {
            remove_older(&folder, KEPT_FOR);
        }
        serde_json::from_slice(&std::fs::read(note).ok()?).ok()
    }
}
