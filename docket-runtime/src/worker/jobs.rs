//! A worker's jobs: each claims a task, sees it through, and claims the next.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::attempt::{self, Attempt};
use super::report::AttemptEnd;
use super::startup::refuse_rules_that_need_the_server;
use super::{AttemptOutcome, Event, Notice, Phase, Worker, off_thread};
use crate::api::{Backend, Failed};
use crate::board::{BrokenBranch, Claim, Code, Verb};

const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How often it patrols the board, says that it is alive while it pauses, and asks a remote about a broken branch.
const ROUND: Duration = Duration::from_secs(3);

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
    /// A broken branch has moved, so its tasks may be ready.
    TryAgain,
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
                    let _ = tokio::time::timeout(pause.min(LONGEST_PAUSE), self.stay_present(slot)).await;
                    continue;
                }
                Ok(Claimed::TryAgain) => continue,
                Ok(Claimed::Nothing(why)) => (true, why),
                Err(failure) if !has_connected => return Err(failure),
                Err(failure) => (false, failure.to_string()),
            };
            // Another job's result may have made a task ready since this one asked.
            let now = *self.activity.lock();
            let is_idle = is_empty && before.busy_jobs == 0 && now.busy_jobs == 0;
            let idle_for = asked_at.checked_duration_since(now.last_finished).filter(|_| is_idle);
            if self.options.until_empty_for.is_some_and(|enough| idle_for >= Some(enough)) {
                if slot == 0 && !obstacle.is_empty() {
                    emit(Event::Notice(Notice::Stopped(obstacle)));
                }
                break;
            }
            if slot == 0 && !obstacle.is_empty() && obstacle != last_obstacle {
                emit(Event::Notice(Notice::CannotClaim(obstacle.clone())));
            }
            last_obstacle = obstacle;
            tokio::select! { () = self.backend.wait_for_work() => {}, () = self.until(Phase::Draining) => {} }
        }
        Ok(())
    }

    /// Keeps a job that does not claim from counting as gone, until the worker drains.
    async fn stay_present(&self, slot: u32) {
        while tokio::time::timeout(ROUND, self.until(Phase::Draining)).await.is_err() {
            for claim in &self.claims {
                let present = Verb::Present(Claim { slot: self.first_slot | slot, ..claim.clone() });
                let _ = self.backend.act(&self.actor, present).await;
            }
        }
    }

    /// If the board does not hear this, it soon counts the worker as gone anyway.
    pub(super) async fn leave(&self) {
        let slots = (0..self.options.jobs).map(|slot| self.first_slot | slot).collect();
        let _ = tokio::time::timeout(ROUND, self.backend.act(&self.actor, Verb::Leave { slots })).await;
    }

    /// Never returns. A server patrols its own board, and trouble with the store shows in the claims.
    pub(super) async fn patrol<T>(&self) -> T {
        loop {
            tokio::time::sleep(ROUND).await;
            if let Backend::Local(checkpoint) = &self.backend {
                let _ = checkpoint.board().patrol().await;
            }
        }
    }

    /// Tells the board of the broken branches that have a new commit. Returns whether there were any.
    async fn report_moved(&self, broken: &[BrokenBranch]) -> Result<bool, Failed> {
        let Some(repository) = self.repository.as_ref().filter(|_| !broken.is_empty()) else {
            return Ok(false);
        };
        let may_ask_remote = self.asked_remote_at.lock().is_none_or(|last| last.elapsed() >= ROUND);
        if may_ask_remote {
            *self.asked_remote_at.lock() = Some(Instant::now());
        }
        let mut has_moved = false;
        for branch in broken.iter().filter(|branch| branch.remote.is_none() || may_ask_remote) {
            if repository.has_moved(branch).await {
                let reply = self.backend.act(&self.actor, Verb::BranchMoved(branch.clone())).await?;
                has_moved |= reply.code == Code::Ok;
            }
        }
        Ok(has_moved)
    }

    /// Runs the attempt and reports it. Returns whether it ended without a failure.
    async fn see_through(&self, attempt: &Attempt, emit: &(dyn Fn(Event) + Sync)) -> Result<bool, Failed> {
        self.activity.lock().busy_jobs += 1;
        let (end, report) = attempt.run().await;
        if let Ok(Err(error)) = attempt.off_thread(|attempt| attempt.save_transcript(true)).await {
            emit(Event::Notice(Notice::NoTranscript(error.to_string())));
        }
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
        let (slot, mut objections, mut broken) = (self.first_slot | slot, Vec::new(), Vec::new());
        for claim in &self.claims {
            let reply = self.backend.act(&self.actor, Verb::Claim(Claim { slot, ..claim.clone() })).await?;
            match reply.code {
                Code::Empty => {
                    objections.extend(reply.reason);
                    broken = reply.broken;
                }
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
        if self.report_moved(&broken).await? {
            return Ok(Claimed::TryAgain);
        }
        objections.dedup();
        objections.extend(broken.iter().map(|broken| {
            format!(
                "the branch {} fails its check by itself, so its tasks wait until it moves",
                broken.branch
            )
        }));
        Ok(Claimed::Nothing(objections.join("; ")))
    }

    /// Where the presets' settings are kept while they run.
    pub(super) fn settings_folder(&self) -> PathBuf {
        self.options.home.path().join("work").join(hex::encode(&Sha256::digest(&self.board_name)[..4]))
    }

    /// Removes the worktrees and settings of attempts that have ended, such as those of a worker that crashed.
    pub(super) async fn remove_leftovers(&self) {
        if let Some(repository) = &self.repository {
            for folder in self.ended_attempts_in(repository.worktrees().into()).await {
                repository.remove_worktree(&folder).await;
            }
        }
        for folder in self.ended_attempts_in(self.settings_folder()).await {
            let _ = tokio::fs::remove_dir_all(folder).await;
        }
    }

    /// An attempt's folders have names that start with `TASK.ATTEMPT`.
    async fn ended_attempts_in(&self, parent: PathBuf) -> Vec<PathBuf> {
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
                ended.push(entry.path());
            }
        }
        ended
    }
}
