//! Follows every request as it is made and as it ends, for a channel to show.

use std::time::{Duration, Instant};

use super::{Approvals, Request, StoredRequest};
use crate::base::error::Result;
use crate::base::ids::RequestToken;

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
        let tokens = self.changed_tokens().await?;
        let load = |token: &RequestToken| {
            self.approvals.journal.read(|store| StoredRequest::load(store, token)).transpose()
        };
        tokens.iter().filter_map(load).map(|stored| Ok(stored?.request)).collect()
    }

    /// The same, as tokens, for a reader that loads each request only when it can send it.
    pub(crate) async fn changed_tokens(&mut self) -> Result<Vec<RequestToken>> {
        if self.swept.elapsed() >= SWEEP {
            self.swept = Instant::now();
            self.approvals.sweep().await?;
        }
        let (latest, tokens) = self.approvals.journal.read(|store| {
            let latest = store.last_request_change()?;
            Ok((latest, if latest > self.seen { store.tokens_changed_after(self.seen)? } else { Vec::new() }))
        })?;
        self.seen = latest;
        Ok(tokens.into_iter().map(Into::into).collect())
    }
}
