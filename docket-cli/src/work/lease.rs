//! Keeps a run's lease, and tells the board of each step.

use std::time::{Duration, Instant};

use docket_runtime::board::{Code, Execution, Reply, Verb};

use super::Mood;
use super::attempt::Attempt;
use super::ending::Ending;

/// How soon a cancel, a lost lease or a parked call is noticed.
const WATCH: Duration = Duration::from_millis(400);

impl Attempt<'_> {
    fn lease_length(&self) -> Duration {
        Duration::from_millis(self.run.lease_ms)
    }

    /// Tries again while the store is away, for as long as the lease could last.
    pub(super) async fn tell(&self, verb: Verb) -> Reply {
        let start = Instant::now();
        loop {
            match self.worker.backend.act(&self.worker.actor, verb.clone()).await {
                Ok(reply) => return reply,
                Err(failure)
                    if start.elapsed() > self.lease_length()
                        || *self.worker.mood.borrow() == Mood::Stopping =>
                {
                    return Reply::no(Code::LeaseLost, failure.to_string());
                }
                Err(_) => tokio::time::sleep(WATCH).await,
            }
        }
    }

    pub(super) async fn hold_lease(&self) -> Ending {
        let (task, length, mut renewed) = (self.task.id, self.lease_length(), Instant::now());
        loop {
            tokio::time::sleep(WATCH.min(length / 6)).await;
            let (asked_at, lease) = (Instant::now(), self.lease.clone());
            let is_due = renewed.elapsed() >= length / 3;
            let verb = if is_due { Verb::Heartbeat { task, lease } } else { Verb::Check { task, lease } };
            let asked = self.worker.backend.act(&self.worker.actor, verb);
            match tokio::time::timeout(length.saturating_sub(renewed.elapsed()).max(WATCH), asked).await {
                Ok(Ok(reply)) if reply.code != Code::Ok => return Ending::Lost,
                Ok(Ok(reply)) if reply.request.is_some() => return Ending::Park,
                Ok(Ok(_)) if is_due => renewed = asked_at,
                Ok(Ok(_)) => {}
                _ if renewed.elapsed() >= length => return Ending::Lost,
                _ => {}
            }
        }
    }

    /// Records what is about to be done, before it is.
    pub(super) async fn enter(&self, execution: Execution, note: Option<String>) -> Result<(), Ending> {
        let verb = Verb::Progress {
            task: self.task.id,
            lease: self.lease.clone(),
            note,
            execution: Some(execution),
        };
        if self.tell(verb).await.code == Code::Ok { Ok(()) } else { Err(Ending::Lost) }
    }
}
