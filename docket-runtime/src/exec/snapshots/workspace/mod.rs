//! One workspace while it is locked: opens and closes calls, and decides whose each change is.

mod background;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::Snapshots;
use super::change::{Change, Kept, Progress, RecordedCall, Scope};
use super::disk::{self, Deadline, Lock, Status};
use super::git::GitFolders;
use super::index::Index;
use super::look::{Findings, Look, Shortfall};
use super::rebuildable::has_changed_since;
use super::record::{Body, Record, Records};
use crate::base::clock::after;
use crate::base::error::{Error, Result};
use crate::base::ids::CallId;

/// A call that has not reported its end after this long is taken to have been killed.
pub(super) const LONGEST_CALL: Duration = Duration::from_secs(3600);

pub(super) struct Workspace<'a> {
    snapshots: &'a Snapshots,
    path: &'a Path,
    deadline: Deadline,
    index: Index,
    /// The calls that are running here.
    open: Vec<Record>,
    /// Its file is empty until a snapshot of the whole workspace has been taken.
    lock: Lock,
    _sweep_lock: Lock,
}

/// What a look is for.
#[derive(Clone, Copy)]
enum Purpose<'a> {
    Before(&'a (dyn Fn(Progress) + Sync)),
    /// This call has reported its end, or is taken to have ended.
    After(&'a CallId),
    /// Someone wants to know what a call that has not reported its end has changed.
    Inquiry,
}

impl<'a> Workspace<'a> {
    pub(super) fn lock(snapshots: &'a Snapshots, path: &'a Path, deadline: Deadline) -> Result<Self> {
        let (all, own) = (snapshots.sweep_lock(), snapshots.index_path(path).with_extension("lock"));
        let all = disk::lock(&all, File::try_lock_shared, deadline).map_err(Error::io("lock", &all))?;
        let lock = disk::lock(&own, File::try_lock, deadline).map_err(Error::io("lock", &own))?;
        // A sweep reads from this when the workspace was last used.
        lock.0.set_modified(SystemTime::now()).map_err(Error::io("write", &own))?;

        let index = Index::load(&snapshots.index_path(path))?;
        let (records, mut open) = (Records(&snapshots.objects), Vec::new());
        for head in records.heads(true)?.into_iter().filter(|head| head.workspace == path) {
            match records.find(&head.call) {
                Ok(Some(record)) if record.head.is_open => open.push(record),
                Ok(_) => records.remove_open(&head.call)?,
                // A damaged record must not stop other calls. Asking for its own changes gives the error.
                Err(_) => {}
            }
        }
        Ok(Self { snapshots, path, deadline, index, open, lock, _sweep_lock: all })
    }

    fn records(&self) -> Records<'a> {
        Records(&self.snapshots.objects)
    }

    pub(super) fn open_call(
        &mut self,
        call: &CallId,
        run: Option<&str>,
        scope: Scope,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Kept, Shortfall> {
        self.cancel(call)?;
        let now = Timestamp::now();
        let is_over = |record: &&Record| {
            if record.head.is_background() {
                return self.end_of_processes(record).is_some();
            }
            after(record.head.at, LONGEST_CALL) < now
                || record.has_lost_its_runner()
                || (record.body.when_overtaken.is_some() && record.head.run.as_deref() == run)
        };
        for over in
            self.open.iter().filter(is_over).map(|record| record.head.call.clone()).collect::<Vec<_>>()
        {
            self.close_call(&over, false)?;
        }

        let (at, git) = (Timestamp::now(), GitFolders::of(self.path));
        let scope = scope.resolved(self.path, &git);
        if self.snapshots.objects.free()? < self.snapshots.settings.free_bytes {
            return Err(Shortfall::DiskFull);
        }
        let mut found = self.look(&scope, &git, Purpose::Before(progress))?;
        if let Some(shortfall) = found.shortfall {
            return Err(shortfall);
        }
        if scope == Scope::Workspace {
            self.lock.0.set_len(1).map_err(Error::io("write", &self.snapshots.indexes()))?;
        }
        // What is not kept is watched by its times alone, so the call must not start within their tick.
        let since = if found.rebuildable.is_empty() { 0 } else { at.as_nanosecond() };
        disk::wait_for_file_clock(found.settles_at.max(since), self.deadline);

        let (call, run, workspace) = (call.clone(), run.map(str::to_owned), self.path.to_owned());
        self.records().write(&mut Record {
            head: RecordedCall { call, run: run.clone(), workspace, at, is_open: true, changed: false },
            body: Body {
                runner: self.snapshots.runner,
                run_owner: self.snapshots.run_owner.clone(),
                ..Body::new(scope, git, self.index.id)
            },
        })?;
        self.renew_background(run.as_deref())?;
        found.kept.too_large.sort();
        found.kept.secret.sort();
        Ok(found.kept)
    }

    /// Notes how far the earlier calls of this one's run have come. Each either runs beside it and will
    /// report its end, or was dropped by its host, and then what changes from now on is not its doing.
    fn overtake(&mut self, later: &RecordedCall) -> Result<(), Shortfall> {
        let is_of_run = |head: &RecordedCall| head.run == later.run && !head.is_background();
        // While a still later call is open, the run has not gone on yet.
        if self.open.iter().any(|record| is_of_run(&record.head) && record.head.at > later.at) {
            return Ok(());
        }
        // A command that docket still runs is one that its host has put in the background.
        let records = self.records();
        for record in self.open.iter_mut().filter(|record| is_of_run(&record.head)) {
            if record.body.runner.is_some() && !std::mem::replace(&mut record.body.is_uncertain, true) {
                records.write(record)?;
            }
        }
        let is_overtaken = |&at: &usize| {
            let Record { head, body } = &self.open[at];
            is_of_run(head) && body.runner.is_none() && body.when_overtaken.is_none()
        };
        let mut overtaken: Vec<_> = (0..self.open.len()).filter(is_overtaken).collect();
        // A call that named its paths has the first claim to them.
        overtaken.sort_by_key(|&at| self.open[at].body.scope == Scope::Workspace);
        for at in overtaken {
            let Record { head, body } = &self.open[at];
            let (call, scope, git) = (head.call.clone(), body.scope.clone(), body.git.clone());
            self.look(&scope, &git, Purpose::After(&call))?;
            self.open[at].body.when_overtaken = Some(self.open[at].body.changes.clone());
            self.records().write(&mut self.open[at])?;
        }
        Ok(())
    }

    pub(super) fn rename(&mut self, from: &CallId, to: &CallId, run: Option<&str>) -> Result<()> {
        let records = self.records();
        let is_free = from == to || records.find(to)?.is_none();
        if is_free && let Some(record) = self.open.iter_mut().find(|record| record.head.call == *from) {
            (record.head.call, record.head.run) = (to.clone(), run.map(str::to_owned));
            records.write(record)?;
        }
        if from == to { Ok(()) } else { records.remove_open(from) }
    }

    pub(super) fn cancel(&mut self, call: &CallId) -> Result<()> {
        self.open.retain(|record| record.head.call != *call);
        self.records().remove_open(call)
    }

    /// Records what the call changed. One that was closed for it while it still ran can yet report its end.
    pub(super) fn close_call(
        &mut self,
        call: &CallId,
        has_reported: bool,
    ) -> Result<Option<Record>, Shortfall> {
        let position = |open: &[Record]| open.iter().position(|record| record.head.call == *call);
        let at = match (position(&self.open), self.records().find(call)?) {
            (Some(at), _) => at,
            (None, Some(mut record)) if has_reported && !record.body.has_reported => {
                record.head.is_open = true;
                self.open.push(record);
                self.open.len() - 1
            }
            (None, record) => return Ok(record),
        };
        let Body { scope, git, index_id, .. } = &self.open[at].body;
        let (scope, git, is_index_lost) = (scope.clone(), git.clone(), *index_id != self.index.id);
        if is_index_lost {
            self.cancel(call)?;
            let lost =
                format!("the snapshot from before {call} was damaged or deleted, so its changes are unknown");
            return if has_reported { Err(Error::Store(lost).into()) } else { Ok(None) };
        }
        let purpose = if has_reported { Purpose::After(call) } else { Purpose::Inquiry };
        let found = self.look(&scope, &git, purpose)?;

        let mut record = self.open.remove(at);
        let Record { head, body } = &mut record;
        for folder in found.rebuildable {
            let parts = if scope.includes(&folder) { vec![&*folder] } else { scope.under(&folder).collect() };
            if parts.iter().any(|part| has_changed_since(&self.path.join(part), head.at, self.deadline)) {
                body.rebuilt.push(folder.clone());
            }
        }
        body.rebuilt.sort();
        body.rebuilt.dedup();
        if let Some(changes) = body.when_overtaken.take().filter(|_| !has_reported) {
            body.changes = changes;
        }
        for change in &mut body.changes {
            change.uncertain |= !has_reported;
        }
        body.refs = git.moved_refs(&body.changes, &self.index, &self.snapshots.objects);
        (head.is_open, body.has_reported) = (false, has_reported || head.is_background());
        self.save_closed(&mut record)?;
        if has_reported && record.head.run.is_some() {
            // This call's own record is safe. If this fails, the end of the next call tries again.
            _ = self.overtake(&record.head);
        }
        _ = self.watch_background(&record);
        Ok(Some(record))
    }

    /// A background record in which nothing happened is not worth a file.
    fn save_closed(&self, record: &mut Record) -> Result<()> {
        match record.head.is_background() && record.body.changes.is_empty() {
            true => self.records().remove_open(&record.head.call),
            false => self.records().write(record),
        }
    }

    /// Brings the index up to date, and gives the changes to the open calls. The rest are the user's.
    fn look(&mut self, scope: &Scope, git: &GitFolders, purpose: Purpose) -> Result<Findings, Shortfall> {
        let home = self.snapshots.real_home();
        let look = Look {
            workspace: self.path,
            git,
            home: home.strip_prefix(self.path).unwrap_or(&home),
            scope,
            index: &self.index,
            objects: &self.snapshots.objects,
            settings: &self.snapshots.settings,
            is_before: matches!(purpose, Purpose::Before(_)),
            has_open_calls: !self.open.is_empty(),
            started: disk::file_clock(),
            deadline: self.deadline,
            progress: if let Purpose::Before(progress) = purpose { progress } else { &|_| {} },
        };
        let mut found = look.run()?;
        let ended = if let Purpose::After(call) = purpose { Some(call) } else { None };

        let end_of = |record: &Record| match record.head.is_background() {
            true => self.end_of_processes(record).unwrap_or(Timestamp::MAX),
            false => after(record.head.at, LONGEST_CALL),
        };
        let ends: Vec<_> = self.open.iter().map(end_of).collect();
        let mut shares = vec![Vec::new(); self.open.len()];
        for change in found.changes.drain(..) {
            let makers = self.makers(&change, git, ended, &ends);
            for &maker in &makers {
                let uncertain = makers.len() > 1 || self.open[maker].body.is_uncertain;
                shares[maker].push(Change { uncertain, ..change.clone() });
            }
        }
        // The records come first: if this process is killed in between, the next look finds the same changes again.
        let records = self.records();
        for (record, share) in self.open.iter_mut().zip(shares) {
            let is_its = |folder: &&PathBuf| record.body.scope.includes(folder);
            let rebuilt: Vec<_> = found.removed_rebuildable.iter().filter(is_its).cloned().collect();
            if !(share.is_empty() && rebuilt.is_empty()) {
                record.add(share);
                record.body.rebuilt.extend(rebuilt);
                records.write(record)?;
            }
        }
        self.index.save(&found.listings)?;
        Ok(found)
    }

    /// The positions of the open calls that may have made a change. `ends` has the time after which each is taken to be over.
    fn makers(
        &self,
        change: &Change,
        git: &GitFolders,
        ended: Option<&CallId>,
        ends: &[Timestamp],
    ) -> Vec<usize> {
        let has_ended = |record: &Record| Some(&record.head.call) == ended;
        let could_make = |record: &Record, end: Timestamp| {
            // What was written long after a killed call began is the user's later work.
            let is_later = || {
                Status::of_path(&self.path.join(&change.path)).is_some_and(|now| now.has_changed_since(end))
            };
            record.body.index_id == self.index.id
                && record.body.scope.could_make(change)
                && (change.path.is_relative() || record.body.git == *git)
                && (has_ended(record) || Timestamp::now() < end || !is_later())
        };
        let mut makers: Vec<_> =
            (0..self.open.len()).filter(|&at| could_make(&self.open[at], ends[at])).collect();
        // A run's own call explains a change better than what the run has left in the background.
        let heads: Vec<_> = makers.iter().map(|&at| &self.open[at].head).collect();
        let has_call =
            |run: &Option<String>| heads.iter().any(|head| head.run == *run && !head.is_background());
        makers.retain(|&at| !(self.open[at].head.is_background() && has_call(&self.open[at].head.run)));
        // A call that named the path, and has just run, explains the change better than one that could write anywhere.
        let mut naming = makers.iter().filter(|&&at| self.open[at].body.scope != Scope::Workspace);
        match (naming.next(), naming.next()) {
            (Some(&only), None) if has_ended(&self.open[only]) => vec![only],
            _ => makers,
        }
    }
}
