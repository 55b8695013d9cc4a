//! Takes a call's snapshot, and ends it. All work on the disk is done on a thread of its own.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::handover::Handover;
use super::progress::ProgressLine;
use super::writes::Writes;
use super::{Risks, Subject};
use crate::base::home::Home;
use crate::base::ids::CallId;
use crate::base::settings::Config;
use crate::checkpoint::{Caller, Clearance, WorkspaceChanges};
use crate::exec::snapshots::{Kept, Scope, Snapshots};
use crate::exec::tool::on_own_thread;

const MOST_NAMED_FILES: usize = 5;

/// Keeps snapshots in one home. The default keeps none.
#[derive(Clone, Default)]
pub(crate) struct Recorder(Option<Snapshots>);

/// A call's snapshot, or the reason why it has none. The default is for a call that needs none.
#[derive(Default)]
pub(crate) struct Snapshot {
    open: Option<OpenCall>,
    pub(crate) risks: Risks,
    read_only: Vec<PathBuf>,
}

/// Dropping it discards the snapshot, or records the changes so far if the tool may have started.
struct OpenCall {
    snapshots: Snapshots,
    workspace: PathBuf,
    call: CallId,
    run_name: Option<String>,
    scope: Scope,
    time_limit: Option<Duration>,
    is_remote: bool,
    reference: Option<String>,
    no_snapshot: Option<String>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Undecided,
    Allowed,
    /// Nothing is left for this process to do.
    Done,
}

impl Recorder {
    pub(crate) fn new(home: Option<&Home>, config: &Config) -> Self {
        // Under a server's policies this machine may have no home yet, and needs nothing else in it.
        let home = home.filter(|_| config.snapshots.enabled).map(|home| Home::at(home.path()));
        Self(home.map(|home| Snapshots::of(&home, &config.snapshots)))
    }

    pub(crate) async fn take(&self, subject: Subject<'_>) -> Snapshot {
        let options = &subject.caller.options;
        let Some(snapshots) = self.0.as_ref().filter(|_| !options.is_elsewhere) else {
            return Snapshot::default();
        };
        let snapshots = snapshots
            .for_calls_that_run_here(subject.runs_here)
            .for_run_owner(subject.caller.run_owner.as_deref());
        let Some(writes) = Writes::of(&subject) else {
            let is_command =
                subject.runs_here && subject.sandbox.is_some() && subject.spec.shell_line.is_some();
            if let Some(run) = subject.run_name.filter(|run| is_command && *run != subject.call.as_str()) {
                let (workspace, run) = (subject.caller.workspace.clone(), run.to_owned());
                off_thread(move || snapshots.close_idle_background(&workspace, &run)).await;
            }
            return Snapshot::default();
        };
        let open = OpenCall {
            snapshots,
            workspace: subject.caller.workspace.clone(),
            call: subject.call.clone(),
            run_name: subject.run_name.map(str::to_owned),
            scope: writes.scope(),
            time_limit: options.snapshot_time_limit,
            is_remote: subject.is_remote,
            reference: options.reference.clone(),
            no_snapshot: None,
            stage: Stage::Undecided,
        };
        let is_reserved = subject.is_reserved;
        off_thread(move || open.begin(&writes, is_reserved)).await.unwrap_or_else(|| Snapshot {
            risks: Risks {
                needs_a_person: Some(
                    "it could not be undone, since docket failed while taking its snapshot".into(),
                ),
                ..Risks::default()
            },
            ..Snapshot::default()
        })
    }

    /// Stores a workspace ahead of its first call, however long that takes. If it fails, that call will say why.
    #[cfg(feature = "worker")]
    pub(crate) async fn prepare(&self, workspace: PathBuf) {
        let (Some(snapshots), Ok(call)) = (self.0.clone(), CallId::new()) else { return };
        off_thread(move || {
            let _ = snapshots.before(&workspace, &call, None, Scope::Workspace, None, &|_| {});
            snapshots.cancel(&call);
        })
        .await;
    }

    /// What a call changed that was [handed over](Snapshot::hand_over), perhaps by another process.
    pub(crate) async fn finish(&self, caller: Option<&Caller>, name: &str) -> Option<WorkspaceChanges> {
        let options = caller.map(|caller| &caller.options);
        let snapshots = self.0.clone().filter(|_| !options.is_some_and(|options| options.is_elsewhere))?;
        let (name, time_limit) =
            (name.trim().to_owned(), options.and_then(|options| options.snapshot_time_limit));
        let finish = move || match Handover::take(&snapshots, &name) {
            Some(Handover { no_snapshot: Some(why), .. }) => Some(WorkspaceChanges::unknown(why)),
            Some(Handover { call, .. }) => changes_of(&snapshots, &call, time_limit),
            None => changes_of(&snapshots, &CallId::from(name), time_limit),
        };
        off_thread(finish).await?
    }
}

impl Snapshot {
    /// The files that are too large to keep, but for those that the call names. It is held for those.
    pub(crate) fn read_only(&self) -> Vec<PathBuf> {
        self.read_only.clone()
    }

    /// The call is refused, or waits. What changes meanwhile is not its doing.
    pub(crate) async fn cancel(self) {
        if let Some(mut open) = self.open {
            off_thread(move || open.cancel()).await;
        }
    }

    pub(crate) async fn allowed(mut self, clearance: &Clearance) -> Self {
        let Some(mut open) = self.open.take() else { return self };
        if open.call == clearance.call {
            open.stage = Stage::Allowed;
            return Self { open: Some(open), ..self };
        }
        let clearance = clearance.clone();
        Self { open: off_thread(move || open.carry_over(clearance)).await, ..self }
    }

    /// The caller runs the tool, and [`Recorder::finish`] ends the snapshot.
    pub(crate) async fn hand_over(self) {
        let Some(mut open) = self.open else { return };
        open.stage = Stage::Done;
        let reference = open.reference.take().filter(|_| open.is_remote);
        let id = open.no_snapshot.is_some().then(|| open.call.to_string());
        let names: Vec<_> = reference.into_iter().chain(id).collect();
        if names.is_empty() {
            return;
        }
        let handover = Handover { call: open.call.clone(), no_snapshot: open.no_snapshot.take() };
        // Without it the log lacks the call's changes, but the snapshot can still undo them.
        off_thread(move || names.iter().try_for_each(|name| handover.leave(&open.snapshots, name))).await;
    }

    /// The tool has run.
    pub(crate) async fn finish(self) -> Option<WorkspaceChanges> {
        let mut open = self.open?;
        open.stage = Stage::Done;
        if let Some(why) = open.no_snapshot.take() {
            return Some(WorkspaceChanges::unknown(why));
        }
        off_thread(move || changes_of(&open.snapshots, &open.call, open.time_limit)).await?
    }
}

impl OpenCall {
    fn begin(mut self, writes: &Writes, is_reserved: bool) -> Snapshot {
        // A workspace that is not there has nothing to lose.
        if !self.workspace.exists() {
            self.stage = Stage::Done;
            return Snapshot::default();
        }
        // A hook has more time for a workspace's first snapshot than the command will have.
        if is_reserved && !writes.may_delete_unnamed && self.snapshots.has_index(&self.workspace) {
            self.scope = Scope::Paths(writes.paths());
        }
        let Kept { too_large, secret, .. } = self.look().unwrap_or_default();
        let is_reached = |file: &PathBuf| writes.reaches(&self.workspace.join(file));
        let (named_large, other_large): (Vec<_>, Vec<_>) = too_large.into_iter().partition(is_reached);
        let (named_secret, other_secret): (Vec<_>, Vec<_>) = secret.into_iter().partition(is_reached);
        let at_risk = [&other_secret[..], &other_large].concat();
        let note_for_approver = (writes.may_delete_unnamed && !at_risk.is_empty()).then(|| {
            format!("if it changes or deletes {}, no undo can bring that back: snapshots keep no secret or very large file", listed(&at_risk))
        });
        let why = match &self.no_snapshot {
            Some(why) => writes.may_destroy().then(|| format!("no snapshot could be taken: {why}")),
            None if !named_secret.is_empty() => {
                Some(format!("snapshots keep no secret file, and it may change {}", listed(&named_secret)))
            }
            None if !named_large.is_empty() => Some(format!(
                "it may change {}, and snapshots keep no file that large (`snapshots.file_bytes`)",
                listed(&named_large)
            )),
            None => None,
        };
        let read_only = other_large.iter().map(|file| self.workspace.join(file)).collect();
        if is_reserved {
            self.cancel();
        }
        Snapshot {
            risks: Risks {
                needs_a_person: why.map(|why| format!("it could not be undone, since {why}")),
                note_for_approver,
                no_snapshot: self.no_snapshot.clone(),
            },
            read_only,
            open: (!is_reserved).then_some(self),
        }
    }

    fn look(&mut self) -> Option<Kept> {
        let (line, run) = (ProgressLine::new(), self.run_name.as_deref());
        let (scope, deadline) = (self.scope.clone(), deadline_in(self.time_limit));
        let kept =
            self.snapshots.before(&self.workspace, &self.call, run, scope, deadline, &|done| line.show(done));
        self.no_snapshot = kept.as_ref().err().map(ToString::to_string);
        kept.ok()
    }

    /// Gives the snapshot the id and the run that a server, or a permit, has given the call.
    fn carry_over(mut self, clearance: Clearance) -> Self {
        let run_name = clearance.run_name.or(self.run_name.take());
        // The server has waited for a person, who may meanwhile have edited files, or the call itself.
        let is_stale = self.is_remote && clearance.token.is_some();
        let is_carried = !is_stale
            && self.no_snapshot.is_none()
            && self.snapshots.rename(&self.call, &clearance.call, run_name.as_deref()).is_ok();
        let must_look = !is_carried && (is_stale || self.no_snapshot.is_none());
        if !is_carried {
            self.cancel();
        }
        (self.call, self.run_name, self.stage) = (clearance.call, run_name, Stage::Allowed);
        if !clearance.changes.is_empty() {
            self.scope = Scope::Workspace;
        }
        if must_look {
            self.look();
        }
        self
    }

    fn cancel(&mut self) {
        self.stage = Stage::Done;
        self.snapshots.cancel(&self.call);
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if self.stage == Stage::Done {
            return;
        }
        let (snapshots, call, stage) = (self.snapshots.clone(), self.call.clone(), self.stage);
        // If the process ends first, whoever next reads the call closes it.
        let _ = std::thread::Builder::new().spawn(move || match stage {
            Stage::Allowed => drop(snapshots.after(&call)),
            _ => snapshots.cancel(&call),
        });
    }
}

fn changes_of(
    snapshots: &Snapshots,
    call: &CallId,
    time_limit: Option<Duration>,
) -> Option<WorkspaceChanges> {
    match snapshots.after_within(call, deadline_in(time_limit)) {
        Ok(changes) => changes.map(WorkspaceChanges::from),
        Err(error) => Some(WorkspaceChanges::unknown(format!("its changes could not be recorded: {error}"))),
    }
}

fn deadline_in(time_limit: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(time_limit?)
}

fn listed(files: &[PathBuf]) -> String {
    let names: Vec<_> = files.iter().take(MOST_NAMED_FILES).map(|file| file.to_string_lossy()).collect();
    match files.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// `None` if the thread could not start.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    on_own_thread(move || Ok(work())).await.ok()
}
