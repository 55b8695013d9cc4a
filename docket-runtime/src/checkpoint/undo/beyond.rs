//! Reads from a run's entries which of its calls reached beyond the workspace, where no snapshot goes.

use std::collections::HashSet;

use serde::Deserialize;

use super::{Selection, UNDO, is_undo};
use crate::audit::{CALL_ALLOWED, CALL_DELEGATED, CALL_FINISHED, Entry};
use crate::base::error::Result;
use crate::checkpoint::{Caller, Checkpoint};
use crate::exec::tool::{Effect, LoggedSpec};
use crate::rules::policy::PolicySet;
use crate::rules::shell::{Access, PathScope, SandboxAccess, shown, within};

/// How much of a call is quoted.
const QUOTED_BYTES: usize = 200;

impl Checkpoint {
    /// One line for each such call. `with_snapshot` has the ids of the calls that got one.
    pub(super) fn effects_beyond(
        &self,
        Selection { run, entries, .. }: &Selection,
        with_snapshot: &HashSet<String>,
    ) -> Result<Vec<String>> {
        if entries.is_empty() && !is_undo(&run.name) {
            return Ok(vec![
                "anything that it did beyond the workspace; its calls are not in this machine's log".into(),
            ]);
        }
        let (policies, mut lines) = (self.policies()?, Vec::new());
        let finished = entries.iter().filter(|entry| entry.action == CALL_FINISHED);
        let finished: HashSet<_> = finished.map(|entry| entry.text("call")).collect();
        for entry in
            entries.iter().filter(|entry| [CALL_ALLOWED, CALL_DELEGATED].contains(&entry.action.as_str()))
        {
            let may_be_declined = entry.action == CALL_DELEGATED && !finished.contains(entry.text("call"));
            // docket's own tool takes its snapshot when it uses the permit, so without one it never started.
            if may_be_declined
                && entry.detail["spec"]["builtin"] == true
                && !with_snapshot.contains(entry.text("call"))
            {
                continue;
            }
            if let Some(reach) = self.reach_of(&policies, entry) {
                let call = entry.detail["arguments"]["command"]
                    .as_str()
                    .map_or_else(|| entry.subject(), str::to_owned);
                let doubt = if may_be_declined { ", unless you declined it" } else { "" };
                let line = format!("`{}` {reach}{doubt}", self.redactor().text(&call).excerpt(QUOTED_BYTES));
                if !lines.contains(&line) {
                    lines.push(line);
                }
            }
        }
        Ok(lines)
    }

    fn reach_of(&self, policies: &PolicySet, entry: &Entry) -> Option<String> {
        let detail = &entry.detail;
        let spec =
            LoggedSpec::deserialize(&detail["spec"]).unwrap_or_default().into_spec(detail["tool"].as_str()?);
        if spec.effect == Effect::Reads {
            return None;
        }
        if spec.shell_line.is_none() && spec.paths.is_empty() {
            return Some("may have acted outside the workspace".into());
        }
        let mut access = SandboxAccess::deserialize(&detail["access"]).unwrap_or_default();
        let mut caller = Caller::new(UNDO).workspace(detail["workspace"].as_str()?);
        if let Some(folder) = detail["folder"].as_str() {
            caller = caller.folder(folder);
        }
        let machine = self.core.judge.machine(&caller, false);
        let Ok(Some(resolved)) =
            self.core.judge.resolve(policies, &machine, &caller, &spec, &detail["arguments"])
        else {
            return Some("is not logged whole, and may have acted outside the workspace".into());
        };
        for command in &resolved.effects.commands {
            if command.name() == "git" && command.words.first().is_some_and(|word| word == "push") {
                return Some("may have pushed commits, which stay on the remote".into());
            }
            access.add(&command.needs);
        }
        let named = resolved
            .effects
            .files()
            .filter(|file| file.access == Access::Write && file.scope != PathScope::Guess);
        let granted = access.write.iter().map(|path| resolved.surroundings().absolute(path));
        let is_outside = |path: &String| {
            path.starts_with('/') && !path.starts_with("/dev/") && within(path, &resolved.workspace).is_none()
        };
        match named.map(|file| file.path.clone()).chain(granted).find(is_outside) {
            Some(path) => Some(format!("could write {}, outside the workspace", shown(&path))),
            None if access.network => Some("could reach the network".into()),
            None => access.sockets.then(|| "could reach other programs through their sockets".into()),
        }
    }
}
