//! A worker's jobs: each claims a task, sees it through, and claims the next.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use docket_runtime::board::{Actor, Claim, Code, Family, Verb};
use docket_runtime::{Checkpoint, Home};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::Work;
use super::attempt::{self, Attempt};
use super::git::Repository;
use crate::failure::Failure;
use crate::output::{Output, note};
use docket_runtime::api::Backend;

const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mood {
    Working,
    Draining,
    Stopping,
}

pub(super) struct Worker {
    pub(super) actor: Actor,
    pub(super) family: Family,
    pub(super) home: Home,
    /// The server's address, or the home's path. Two boards have tasks with the same ids.
    pub(super) board: String,
    pub(super) backend: Backend,
    /// This machine's policies and sandbox. With a server, it stores nothing.
    pub(super) runtime: Checkpoint,
    /// Where the work is done if there is no repository.
    pub(super) folder: PathBuf,
    pub(super) repository: Option<Repository>,
    pub(super) mood: watch::Sender<Mood>,
    /// How many of its jobs have a task.
    pub(super) busy: Cell<u32>,
    pub(super) last_finished: Cell<Instant>,
}

impl Worker {
    pub(super) fn drain(&self) {
        self.mood.send_if_modified(|mood| {
            *mood == Mood::Working && std::mem::replace(mood, Mood::Draining) == Mood::Working
        });
    }

    pub(super) async fn until(&self, mood: Mood) {
        let _ = self.mood.subscribe().wait_for(|now| *now >= mood).await;
    }

    /// One job's loop. An error means that this worker is set up wrongly, and would fail every task.
    pub(super) async fn work(
        &self,
        slot: u32,
        claims: &[Claim],
        options: &Work,
        output: &std::cell::RefCell<&mut Output>,
    ) -> Result<(), Failure> {
        let (mut failures, mut told, mut has_connected) = (0u32, String::new(), false);
        while *self.mood.borrow() == Mood::Working {
            let (asked_at, was_quiet) = (Instant::now(), self.busy.get() == 0);
            let claimed = self.claim(slot, claims).await;
            has_connected |= claimed.is_ok();
            let (is_empty, why) = match claimed {
                Ok(Ok(attempt)) => {
                    self.busy.update(|busy| busy + 1);
                    let report = attempt.run().await;
                    self.busy.update(|busy| busy - 1);
                    self.last_finished.set(Instant::now());
                    let report = report?;
                    output.borrow_mut().result(&report, || &report);
                    output.borrow_mut().flush();
                    if let Some(why) = report.outage.filter(|_| options.until_empty) {
                        return Err(Failure::trouble(why));
                    }
                    // An agent whose model is down would otherwise use up every task's attempts in minutes.
                    failures = if report.has_failed { failures + 1 } else { 0 };
                    let pause =
                        Duration::from_secs((1 << failures.saturating_sub(3).min(10)) - 1).min(LONGEST_PAUSE);
                    let _ = tokio::time::timeout(pause, self.until(Mood::Draining)).await;
                    continue;
                }
                Ok(Err(why)) => (true, why),
                Err(failure) if !has_connected => return Err(failure),
                Err(failure) => (false, failure.message),
            };
            if why != std::mem::replace(&mut told, why.clone()) && !why.is_empty() && slot == 0 {
                note(format_args!("docket: {why}"));
            }
            // Another job's result may have made a task ready since this one asked.
            let is_idle =
                was_quiet && self.busy.get() == 0 && asked_at >= self.last_finished.get() + options.linger;
            if is_empty && is_idle && options.until_empty {
                break;
            }
            tokio::select! { () = self.backend.wait_for_work() => {}, () = self.until(Mood::Draining) => {} }
        }
        Ok(())
    }

    /// If there is no task, says why this worker was turned away, if it was.
    async fn claim(&self, slot: u32, claims: &[Claim]) -> Result<Result<Attempt<'_>, String>, Failure> {
        // Several processes may share a name, so each has slots of its own.
        let slot = (std::process::id() << 8) | slot;
        let mut objections = Vec::new();
        for claim in claims {
            let reply = self.backend.act(&self.actor, Verb::Claim(Claim { slot, ..claim.clone() })).await?;
            match reply.code {
                Code::Empty => {}
                Code::Ok => return Attempt::new(self, reply).map(Ok),
                // Either the answer to a claim was lost, or the report of a run was.
                Code::AlreadyHolding => {
                    match Attempt::new(self, reply.clone()).ok().filter(Attempt::is_untouched) {
                        Some(attempt) => return Ok(Ok(attempt)),
                        None => {
                            return Ok(Err(format!(
                                "{}, or wait for its lease to run out",
                                reply.reason.unwrap_or_default()
                            )));
                        }
                    }
                }
                _ => objections.extend(reply.reason),
            }
        }
        Ok(Err(objections.join("; ")))
    }

    /// Where the presets' settings are kept while they run.
    pub(super) fn settings_folder(&self) -> PathBuf {
        self.home.path().join("work").join(hex::encode(&Sha256::digest(&self.board)[..4]))
    }

    /// Removes the worktrees and settings of attempts that have ended, such as those of a worker that crashed.
    pub(super) async fn remove_leftovers(&self) {
        let settings = self.settings_folder();
        let folders = self.repository.iter().map(Repository::worktrees).chain([&*settings]);
        for entry in folders.flat_map(std::fs::read_dir).flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let mut parts = name.split('.');
            let (Some(Ok(id)), Some(Ok(attempt))) =
                (parts.next().map(str::parse), parts.next().map(str::parse))
            else {
                continue;
            };
            if self
                .backend
                .task(id)
                .await
                .is_ok_and(|found| !found.is_some_and(|found| attempt::goes_on(&found.task, attempt)))
            {
                match self.repository.as_ref().filter(|_| !entry.path().starts_with(&settings)) {
                    Some(repository) => repository.remove_worktree(id, attempt).await,
                    None => drop(std::fs::remove_dir_all(entry.path())),
                }
            }
        }
    }
}
