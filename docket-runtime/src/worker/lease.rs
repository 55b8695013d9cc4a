//! Keeps an attempt's lease, and tells the board of each step.

use std::time::{Duration, Instant};

use crate::board::{Code, Execution, Reply, Verb};

use super::Phase;
use super::attempt::Attempt;
use super::report::AttemptEnd;

/// How soon a cancel, a lost lease or a parked call is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

impl Attempt {
    fn lease_length(&self) -> Duration {
        Duration::from_millis(self.run.lease_ms)
    }

    /// Tries again while the store is away, for as long as the lease could last.
    pub(super) async fn tell_board(&self, verb: Verb) -> Reply {
        let start = Instant::now();
        loop {
            match self.worker.backend.act(&self.worker.actor, verb.clone()).await {
                Ok(reply) => return reply,
                Err(failure)
                    if start.elapsed() > self.lease_length()
                        || *self.worker.phase.borrow() == Phase::Stopping =>
                {
                    return Reply::no(Code::LeaseLost, failure.to_string());
                }
                Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Renews the lease. Returns only when it is lost, or when a call under it has been parked.
    pub(super) async fn hold_lease(&self) -> AttemptEnd {
        let (task, length, mut renewed) = (self.task.id, self.lease_length(), Instant::now());
        loop {
            tokio::time::sleep(POLL_INTERVAL.min(length / 6)).await;
            let (asked_at, lease) = (Instant::now(), self.lease.clone());
            let is_due = renewed.elapsed() >= length / 3;
            let verb = if is_due { Verb::Heartbeat { task, lease } } else { Verb::Check { task, lease } };
            let asked = self.worker.backend.act(&self.worker.actor, verb);
            match tokio::time::timeout(length.saturating_sub(renewed.elapsed()).max(POLL_INTERVAL), asked)
                .await
            {
                Ok(Ok(reply)) if reply.code != Code::Ok => return AttemptEnd::Lost,
                Ok(Ok(reply)) if reply.request.is_some() => return AttemptEnd::Park,
                Ok(Ok(_)) if is_due => renewed = asked_at,
                Ok(Ok(_)) => {}
                _ if renewed.elapsed() >= length => return AttemptEnd::Lost,
                _ => {}
            }
        }
    }

    /// Records the next step on the board before it begins, so that the log shows how far a crashed worker got.
    pub(super) async fn enter(&self, execution: Execution, note: Option<String>) -> Result<(), AttemptEnd> {
        let verb = Verb::Progress {
            task: self.task.id,
            lease: self.lease.clone(),
            note,
            execution: Some(execution),
        };
        if self.tell_board(verb).await.code == Code::Ok { Ok(()) } else { Err(AttemptEnd::Lost) }
    }
}
