//! Records what changes between a run's calls while it has processes left, such as a dev server.
//!
//! A *background record* stays open for that time, like a call that may write anywhere. Its changes are all
//! uncertain, since the user may have made them. Each call of the run starts a new one, which keeps them in order.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::{LONGEST_CALL, Purpose, Workspace};
use crate::base::clock::after;
use crate::base::error::Result;
use crate::base::ids::CallId;
use crate::base::keys::random_name;
use crate::exec::sandbox;
use crate::exec::snapshots::look::Shortfall;
use crate::exec::snapshots::record::{Body, Record, Records};
use crate::exec::snapshots::{CallChanges, Change, RecordedCall, Scope, Snapshots};
use crate::exec::tool::sandbox_name;

/// How the id of a background record starts.
const BACKGROUND: &str = "background";
/// How far a file's times may be from the clock's.
const SLACK: Duration = Duration::from_millis(50);

impl RecordedCall {
    pub(super) fn is_background(&self) -> bool {
        self.call.starts_with(BACKGROUND)
    }
}

impl Workspace<'_> {
    /// When the last process of the record's run ended. `None` while there is one.
    pub(super) fn end_of_processes(&self, Record { head, body }: &Record) -> Option<Timestamp> {
        let (home, name) =
            (Some(&self.snapshots.home), sandbox_name(head.run_name(), body.run_owner.as_deref()));
        if sandbox::is_running(home, self.path, &name) {
            return None;
        }
        let stopped = sandbox::stopped_at(home, self.path, &name).and_then(|at| Timestamp::try_from(at).ok());
        Some(stopped.map_or(after(head.at, LONGEST_CALL), |at| after(at, SLACK)))
    }

    /// Opens a background record for the run of one that has just closed, if it needs one.
    pub(super) fn watch_background(&mut self, closed: &Record) -> Result<(), Shortfall> {
        let is_watched = || self.background_of(closed.head.run.as_deref()).is_some();
        if closed.head.run.is_none() || is_watched() || self.end_of_processes(closed).is_some() {
            return Ok(());
        }
        if closed.body.scope != Scope::Workspace {
            self.look(&Scope::Workspace, &closed.body.git, Purpose::Before(&|_| {}))?;
        }
        Ok(self.open_background(closed)?)
    }

    /// Closes the run's background record as it stands, and opens the next. What no look has found yet goes to that one.
    pub(super) fn renew_background(&mut self, run: Option<&str>) -> Result<()> {
        let Some(at) = self.background_of(run) else { return Ok(()) };
        let mut record = self.open.remove(at);
        let Record { head, body } = &mut record;
        body.refs = body.git.moved_refs(&body.changes, &self.index, &self.snapshots.objects);
        (head.is_open, body.has_reported) = (false, true);
        self.save_closed(&mut record)?;
        self.open_background(&record)
    }

    fn background_of(&self, run: Option<&str>) -> Option<usize> {
        self.open.iter().position(|record| record.head.is_background() && record.head.run.as_deref() == run)
    }

    fn open_background(&mut self, earlier: &Record) -> Result<()> {
        let call = CallId::from(random_name(BACKGROUND)?);
        let mut record = Record {
            head: RecordedCall { call, at: Timestamp::now(), is_open: true, ..earlier.head.clone() },
            body: Body {
                run_owner: earlier.body.run_owner.clone(),
                is_uncertain: true,
                ..Body::new(Scope::Workspace, earlier.body.git.clone(), self.index.id)
            },
        };
        self.records().write(&mut record)?;
        self.open.push(record);
        Ok(())
    }
}

impl Snapshots {
    /// Closes the background record of a run whose processes have gone. Call this before a command that takes no
    /// snapshot, which would otherwise make it seem that they had run until now.
    pub(crate) fn close_idle_background(&self, workspace: &Path, run: &str) -> Result<()> {
        let is_its = |head: &RecordedCall| {
            head.is_background() && head.run_name() == run && head.workspace == workspace
        };
        let name = sandbox_name(run, self.run_owner.as_deref());
        match Records(&self.objects).heads(true)?.into_iter().find(is_its) {
            Some(head) if !sandbox::is_running(Some(&self.home), workspace, &name) => {
                self.of_call(&head.call).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Closes the background record of a run that has ended. It gives what changed between or after the run's
    /// calls, but for the paths that a later call changed again.
    pub(crate) fn end_background(&self, workspace: &Path, run: &str) -> Result<Option<CallChanges>> {
        let mut calls = self.list()?;
        calls.retain(|call| call.run_name() == run && call.workspace == workspace);
        let (mut last, mut by_path) = (None, BTreeMap::<_, Change>::new());
        let since_first = calls.iter().skip_while(|call| !call.is_background());
        for call in since_first.filter(|call| call.is_background() || !call.is_open) {
            let Some(mut found) = self.of_call(&call.call)? else { continue };
            for mut change in std::mem::take(&mut found.changes) {
                if let Some(earlier) = by_path.remove(&change.path) {
                    change.before = earlier.before;
                }
                if call.is_background() && change.before != change.after {
                    by_path.insert(change.path.clone(), change);
                }
            }
            last = Some(found).filter(|_| call.is_background()).or(last);
        }
        Ok(last
            .filter(|_| !by_path.is_empty())
            .map(|last| CallChanges { changes: by_path.into_values().collect(), ..last }))
    }
}
