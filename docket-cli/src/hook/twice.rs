//! Has each call judged once where a host runs two of docket's hooks: the user's and the project's, or its
//! own and Claude Code's.
//!
//! That a hook is in the settings does not show that the host has loaded it. So the first hook that a
//! session really runs leaves a note, and judges from then on; the other stands down while that one is installed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::event::Event;
use super::gate::Gate;
use super::install::{PROJECT_VARIABLE, installed_hooks};
use super::launch::Launch;
use super::notes::{remove_older, write_new};

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
struct Judge {
    host: String,
    is_projects: bool,
    /// The options that could change a verdict.
    terms: Value,
}

impl Gate {
    /// Whether another of docket's hooks judges this session's calls. In any doubt, this one does.
    pub(super) fn has_other_judge(&self, event: &Event) -> bool {
        let running = self.host.running(event);
        let mut hooks = installed_hooks(running, &event.project);
        if running.runs_claudes_hooks() {
            hooks.extend(installed_hooks(super::Host::ClaudeCode, &event.project));
        }
        if hooks.len() < 2 || event.session.is_empty() {
            return false;
        }
        let options = &self.options;
        let this = Judge {
            host: self.host.to_string(),
            is_projects: std::env::var_os(PROJECT_VARIABLE).is_some(),
            terms: json!([options.role, options.workspace, options.sandbox, options.server.server]),
        };
        let Some(first) = self.first_judge(event, &this) else { return false };
        let is_installed = hooks
            .iter()
            .any(|hook| hook.host.to_string() == first.host && hook.is_projects() == first.is_projects);
        let is_other = (&first.host, first.is_projects) != (&this.host, this.is_projects);
        // The options of Claude Code's hook were not meant for another host that has its own.
        let gives_way = first.terms == this.terms || (running != self.host && first.host != this.host);
        is_installed && is_other && gives_way
    }

    fn first_judge(&self, event: &Event, this: &Judge) -> Option<Judge> {
        // A resumed session is another process, which may have loaded other hooks.
        let session = json!([event.session, Launch::of_host(&event.session)?.process]).to_string();
        let folder = self.home.path().join("sessions");
        let note = folder.join(hex::encode(Sha256::digest(session)));
        if !note.exists() && write_new(&note, &json!(this).to_string()).is_ok() {
            remove_older(&folder, KEPT_FOR);
        }
        serde_json::from_slice(&std::fs::read(note).ok()?).ok()
    }
}
