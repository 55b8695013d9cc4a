//! Ends a run: all that its commands have left running stops, its lasting answers end, and the log says so.

use std::path::Path;

use serde_json::json;

use super::entry::Label;
use super::{Caller, Checkpoint, WorkspaceChanges};
use crate::approval::{LASTING_ANSWERS, Scope, end_answers};
use crate::audit::{RUN_ENDED, Run, Transaction};
use crate::base::error::{Error, Result};
use crate::exec::sandbox;
use crate::exec::tool::{on_own_thread, sandbox_name};
use crate::store::{Durability, block_on};

impl Checkpoint {
    /// Ends all that the commands of this caller's run have left running. It returns whether there was anything.
    /// A later call with the run's name gets a new sandbox.
    pub async fn end_run(&self, caller: &Caller) -> Result<bool> {
        let label = Label::new("", &*self.under_lease(caller).await?, self.redactor())?;
        let Some(name) = label.run_name.as_deref().filter(|name| label.call != name.as_str()) else {
            return Ok(false);
        };
        let (workspace, owner) = (label.workspace.to_string(), label.run_owner.as_deref().cloned());
        let run = Run { name: name.clone(), workspace, owner, call: None };
        let (checkpoint, folder) = (self.clone(), caller.workspace.clone());
        let end = move || Ok(checkpoint.end(&run, &folder, &label.agent, false));
        on_own_thread(end).await.map_err(|error| Error::Setup(format!("cannot end the run: {error}")))?
    }

    /// Like [`Self::end_run`], for a person and a run from the log. It blocks. Never put this within a model's reach.
    pub fn end_logged_run(&self, run: &Run, person: &str) -> Result<bool> {
        self.end(run, run.workspace.as_ref(), person, true)
    }

    /// Whether a run from the log has processes left on this machine.
    pub fn is_running(&self, run: &Run) -> bool {
        let name = sandbox_name(&run.name, run.owner.as_deref());
        sandbox::is_running(self.core.journal.home(), run.workspace.as_ref(), &name)
    }

    /// Most runs leave nothing behind, so their end is logged only if `is_asked_for` by a person.
    pub(super) fn end(&self, run: &Run, workspace: &Path, actor: &str, is_asked_for: bool) -> Result<bool> {
        let (home, name) = (self.core.journal.home(), sandbox_name(&run.name, run.owner.as_deref()));
        let key = Scope::key_of_run(&run.name, &run.workspace, run.owner.as_deref());
        if self.core.journal.read(|store| store.record::<serde_json::Value>(LASTING_ANSWERS, &key))?.is_some()
        {
            block_on(
                self.core
                    .journal
                    .write(Durability::Synced, move |transaction| end_answers(transaction, &key)),
            )?;
        }
        let was_running = sandbox::is_running(home, workspace, &name);
        sandbox::end_run(home, workspace, &name)
            .map_err(Error::io("end the run's processes in", workspace))?;
        let changes = match home {
            Some(_) => self.snapshots_of_home()?.end_background(workspace, &run.name)?,
            None => None,
        };
        let hosts = sandbox::take_reached_hosts(home, workspace, &name);
        let changes = WorkspaceChanges::with_hosts(changes.map(WorkspaceChanges::from), hosts);
        // A server keeps the log of the calls that it decides.
        if self.core.server.is_none() && (is_asked_for || was_running || changes.is_some()) {
            let mut detail = json!(changes.unwrap_or_default().masked(self.redactor()));
            (detail["run_name"], detail["workspace"], detail["was_running"]) =
                (json!(run.name), json!(run.workspace), json!(was_running));
            if let Some(owner) = &run.owner {
                detail["run_owner"] = json!(owner);
            }
            let actor = self.redactor().text(actor).excerpt(500);
            let append =
                move |transaction: &mut Transaction| transaction.append(&actor, RUN_ENDED, &detail).map(drop);
            block_on(self.core.journal.write(Durability::Synced, append))?;
        }
        Ok(was_running)
    }
}
