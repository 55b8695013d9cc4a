//! Follows one request to its answer, and lets the holder of an agent's token withdraw its own.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Approvals, State, StoredRequest, Watch};
use crate::audit::Transaction;
use crate::base::error::Result;
use crate::base::ids::RequestToken;
use crate::store::{Durability, Store};

impl Approvals {
    /// The request once it is no longer pending, or as it stands at `deadline`. It is safe to drop midway.
    pub(crate) async fn answered_or_at(
        &self,
        watch: &Arc<Watch>,
        token: &RequestToken,
        deadline: Timestamp,
    ) -> Result<Option<StoredRequest>> {
        loop {
            self.sweep().await?;
            // Read first, so that a change between the two reads still ends the wait.
            let seen = self.journal.read_async(Store::last_request_change).await?;
            let Some(stored) = self.load(token.clone()).await? else { return Ok(None) };
            if stored.request.state != State::Pending || self.clock.now() >= deadline {
                return Ok(Some(stored));
            }
            tokio::select! {
                changed = watch.changed(token, seen) => changed?,
                () = self.clock.sleep_until(deadline.min(stored.request.expires_at)) => {}
            }
        }
    }

    /// Ends a request whose caller no longer wants it, with its grant if that is unused.
    pub(crate) async fn withdraw(&self, token: RequestToken) -> Result<Option<StoredRequest>> {
        let presence = self.presence.clone();
        let work = move |transaction: &mut Transaction| {
            let Some(mut stored) = StoredRequest::load(transaction.store, &token)? else { return Ok(None) };
            stored.settle(transaction, &presence)?;
            stored.end(transaction, State::Cancelled, "its caller withdrew it")?;
            Ok(Some(stored))
        };
        self.journal.write(Durability::Synced, work).await
    }
}
