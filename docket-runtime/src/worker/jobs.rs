//! A worker's jobs: each claims a task, sees it through, and claims the next.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::attempt::{self, Attempt};
use super::report::AttemptEnd;
use super::startup::refuse_rules_that_need_the_server;
use super::{AttemptOutcome, Event, Notice, Phase, Worker, off_thread};
use crate::api::Failed;
use crate::base::ids::TaskId;
use crate::board::{Claim, Code, Verb};

const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// What the jobs share, to tell when the whole worker is idle.
#[derive(Clone, Copy)]
pub(super) struct Activity {
    busy_jobs: u32,
    last_finished: Instant,
}

impl Activity {
    pub(super) fn new() -> Self {
        Self { busy_jobs: 0, last_finished: Instant::now() }
    }
}

enum Claimed {
    Task(Box<Attempt>),
    /// Why the board turned this worker away. It is empty if there was simply no task.
    Nothing(String),
}

impl Worker {
    /// One job's loop. An error means that this worker is set up wrongly, and would fail every task.
    pub(super) async fn run_job(
        self: &Arc<Self>,
        slot: u32,
        emit: &(dyn Fn(Event) + Sync),
    ) -> Result<(), Failed> {
        let (mut failures, mut last_obstacle, mut has_connected) = (0u32, String::new(), false);
        while *self.phase.borrow() == Phase::Working {
            if self.options.server.is_some() {
                // The policy files may have changed since the worker started.
                let checkpoint = self.checkpoint.clone();
                off_thread(move || refuse_rules_that_need_the_server(&checkpoint)).await??;
            }
            let (asked_at, before) = (Instant::now(), *self.activity.lock());
            let claimed = self.claim(slot).await;
            has_connected |= claimed.is_ok();
            let (is_empty, obstacle) = match claimed {
                Ok(Claimed::Task(attempt)) => {
                    // An agent whose model is down would otherwise use up every task's attempts in minutes.
                    failures = if self.see_through(&attempt, emit).await? { 0 } else { failures + 1 };
                    let pause = Duration::from_secs((1 << failures.saturating_sub(3).min(10)) - 1);
                    let _ = tokio::time::timeout(pause.min(LONGEST_PAUSE), self.until(Phase::Draining)).await;
                    continue;
                }
                Ok(Claimed::Nothing(why)) => (true, why),
                Err(failure) if !has_connected => return Err(failure),
                Err(failure) => (false, failure.to_string()),
            };
            if slot == 0 && !obstacle.is_empty() && obstacle != last_obstacle {
                emit(Event::Notice(Notice::CannotClaim(obstacle.clone())));
            }
            last_obstacle = obstacle;
            // Another job's result may have made a task ready since this one asked.
            let now = *self.activity.lock();
            let is_idle = is_empty && before.busy_jobs == 0 && now.busy_jobs == 0;
            let idle_for = asked_at.checked_duration_since(now.last_finished).filter(|_| is_idle);
            if self.options.until_empty_for.is_some_and(|enough| idle_for >= Some(enough)) {
                break;
            }
            tokio::select! { () = self.backend.wait_for_work() => {}, () = self.until(Phase::Draining) => {} }
        }
        Ok(())
    }

    /// Runs the attempt and reports it. Returns whether it ended without a failure.
    async fn see_through(&self, attempt: &Attempt, emit: &(dyn Fn(Event) + Sync)) -> Result<bool, Failed> {
        self.activity.lock().busy_jobs += 1;
        let (end, report) = attempt.run().await;
        self.remove_leftovers().await;
        {
            let mut activity = self.activity.lock();
            activity.busy_jobs -= 1;
            activity.last_finished = Instant::now();
        }
        if let AttemptEnd::Misconfigured(why) = end {
            return Err(Failed::Trouble(why));
        }
        let outcome = report.outcome;
        emit(Event::Report(report));
        match end {
            AttemptEnd::Outage(why) if self.options.until_empty_for.is_some() => Err(Failed::Trouble(why)),
            AttemptEnd::Outage(_) | AttemptEnd::Fail(_) => Ok(false),
            _ => Ok(outcome != AttemptOutcome::Failed),
        }
    }

    async fn claim(self: &Arc<Self>, slot: u32) -> Result<Claimed, Failed> {
        // Several processes may share a name, so each has slots of its own.
        let slot = (std::process::id() << 8) | slot;
        let mut objections = Vec::new();
        for claim in &self.claims {
            let reply = self.backend.act(&self.actor, Verb::Claim(Claim { slot, ..claim.clone() })).await?;
            match reply.code {
                Code::Empty => {}
                Code::Ok => {
                    let incomplete = || Failed::Trouble("the board's answer to a claim is incomplete".into());
                    return Ok(Claimed::Task(Attempt::new(self, reply).ok_or_else(incomplete)?.into()));
                }
                // Either the answer to a claim was lost, or the report of an attempt was. Only the first is safe to take up.
                Code::AlreadyHolding => {
                    let reason = reply.reason.clone().unwrap_or_default();
                    return Ok(match Attempt::new(self, reply).filter(Attempt::is_untouched) {
                        Some(attempt) => Claimed::Task(attempt.into()),
                        None => Claimed::Nothing(format!("{reason}, or wait for its lease to run out")),
                    });
                }
                _ => objections.extend(reply.reason),
            }
        }
        Ok(Claimed::Nothing(objections.join("; ")))
    }

    /// Where the presets' settings are kept while they run.
    pub(super) fn settings_folder(&self) -> PathBuf {
        self.options.home.path().join("work").join(hex::encode(&Sha256::digest(&self.board_name)[..4]))
    }

    /// Removes the worktrees and settings of attempts that have ended, such as those of a worker that crashed.
    pub(super) async fn remove_leftovers(&self) {
        if let Some(repository) = &self.repository {
            for (_, task, attempt) in self.ended_attempts_in(repository.worktrees().into()).await {
                repository.remove_worktree(task, attempt).await;
            }
        }
        for (folder, ..) in self.ended_attempts_in(self.settings_folder()).await {
            let _ = tokio::fs::remove_dir_all(folder).await;
        }
    }

    /// An attempt's folders have names that start with `TASK.ATTEMPT`.
    async fn ended_attempts_in(&self, parent: PathBuf) -> Vec<(PathBuf, TaskId, u32)> {
        let mut ended = Vec::new();
        let Ok(mut entries) = tokio::fs::read_dir(parent).await else { return ended };
        while let Ok(Some(entry)) = entries.next_entry().await {
            let name = entry.file_name().to_string_lossy().into_owned();
            let mut parts = name.split('.');
            let (Some(Ok(task)), Some(Ok(attempt))) =
                (parts.next().map(str::parse), parts.next().map(str::parse))
            else {
                continue;
            };
            if let Ok(found) = self.backend.task(task).await
                && !found.is_some_and(|found| attempt::is_open(&found.task, attempt))
            {
                ended.push((entry.path(), task, attempt));
            }
        }
        ended
    }
}
