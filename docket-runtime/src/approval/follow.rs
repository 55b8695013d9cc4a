//! Follows every request as it is made and as it ends, for a channel to show.

use std::time::{Duration, Instant};

use super::{Approvals, Request, Ticket};
use crate::error::Result;

const TICK: Duration = Duration::from_millis(100);
/// How often it looks for requests that nobody is left to end.
const SWEEP: Duration = Duration::from_secs(1);

/// A place in the stream of changes.
pub struct Follower {
    approvals: Approvals,
    pub(crate) seen: u64,
    swept: Instant,
}

impl Approvals {
    /// Follows changes from now on. Call this before listing what is pending, so that nothing falls between.
    pub fn follow(&self) -> Result<Follower> {
        Ok(Follower {
            approvals: self.clone(),
            seen: self.journal.read(|store| store.last_request_change())?,
            swept: Instant::now(),
        })
    }
}

impl Follower {
    /// Waits for changes, and returns the requests as they now stand. It is safe to drop midway.
    pub async fn next(&mut self) -> Result<Vec<Request>> {
        loop {
            match self.changes().await? {
                none if none.is_empty() => tokio::time::sleep(TICK).await,
                changed => return Ok(changed),
            }
        }
    }

    /// The requests that have changed since the last look, perhaps none.
    pub async fn changes(&mut self) -> Result<Vec<Request>> {
        if self.swept.elapsed() >= SWEEP {
            self.swept = Instant::now();
            self.approvals.sweep().await?;
        }
        let (latest, changed) = self.approvals.journal.read(|store| {
            let latest = store.last_request_change()?;
            let tokens = if latest > self.seen { store.tokens_changed_after(self.seen)? } else { Vec::new() };
            Ok((
                latest,
                tokens
                    .iter()
                    .filter_map(|token| Ticket::load(store, token).transpose())
                    .collect::<Result<Vec<_>>>()?,
            ))
        })?;
        self.seen = latest;
        Ok(changed.into_iter().map(|ticket| ticket.request).collect())
    }
}
