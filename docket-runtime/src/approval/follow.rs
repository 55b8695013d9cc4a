//! Follows every request as it is made and as it ends, for a channel to show.

use std::time::{Duration, Instant};

use super::{Approvals, Request};
use crate::base::error::Result;
use crate::base::ids::RequestToken;
use crate::store::{Store, block_on};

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
    /// Blocks until the store answers. Async code uses [`Self::follow_async`], which gives the same.
    pub fn follow(&self) -> Result<Follower> {
        block_on(self.follow_async())
    }

    /// Follows changes from now on. Call this before listing what is pending, so that nothing falls between.
    pub async fn follow_async(&self) -> Result<Follower> {
        Ok(Follower {
            approvals: self.clone(),
            seen: self.journal.read_async(Store::last_request_change).await?,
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
        let (latest, tokens) = self.look().await?;
        let mut changed = Vec::new();
        for token in tokens {
            changed.extend(self.approvals.load(token).await?.map(|stored| stored.request));
        }
        // The place moves only after the last wait, so that a future that is dropped loses no change.
        self.seen = latest;
        Ok(changed)
    }

    /// The same, as tokens, for a reader that loads each request only when it can send it.
    #[cfg(feature = "server")]
    pub(crate) async fn changed_tokens(&mut self) -> Result<Vec<RequestToken>> {
        let (latest, tokens) = self.look().await?;
        self.seen = latest;
        Ok(tokens)
    }

    /// The latest change, and the requests that have changed since the last one seen.
    async fn look(&mut self) -> Result<(u64, Vec<RequestToken>)> {
        if self.swept.elapsed() >= SWEEP {
            self.swept = Instant::now();
            self.approvals.sweep().await?;
        }
        let seen = self.seen;
        let read = move |store: &Store| {
            let latest = store.last_request_change()?;
            let tokens = if latest > seen { store.tokens_changed_after(seen)? } else { Vec::new() };
            Ok((latest, tokens))
        };
        self.approvals.journal.read_async(read).await
    }
}
