//! Keeps a store small over the years.

use std::time::Duration;

use jiff::Timestamp;

use crate::audit::{Archive, Transaction};
use crate::error::Result;
use crate::runtime::Runtime;
use crate::store::Durability;

/// However much is archived, an outcome can be reported and an idempotency key holds for this long.
const REMEMBERED: Duration = Duration::from_secs(30 * 24 * 3600);

impl Runtime {
    /// Moves the entries from before `before` into sealed files in the home, and tells `done` of each file.
    /// The archived calls' requests, permits and idempotency keys go too, once they are 30 days old.
    pub async fn archive(&self, before: Timestamp, done: impl FnMut(&Archive)) -> Result<()> {
        self.core.journal.archive(before, self.core.clock.now(), done).await?;
        let forget = |transaction: &mut Transaction| {
            let (store, archives) = (transaction.store, Archive::all(transaction.store)?);
            archives.last().map_or(Ok(()), |latest| store.delete_timelines_up_to(latest.last()))?;
            let is_old =
                |archive: &&Archive| crate::clock::after(archive.until, REMEMBERED) < transaction.now;
            let Some(old) = archives.iter().rfind(is_old) else { return Ok(()) };
            store.delete_requests_ended_by(old.last())?;
            crate::checkpoint::forget_calls_before(store, old.until)
        };
        self.core.journal.write(Durability::Unsynced, forget).await
    }
}
