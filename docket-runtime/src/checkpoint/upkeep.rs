//! Keeps a store small over the years.

use std::time::Duration;

use jiff::Timestamp;

use super::Checkpoint;
use crate::audit::{Archive, Transaction};
use crate::base::error::Result;
use crate::store::{Durability, Store};

/// However much is archived, an outcome can be reported and an idempotency key holds for this long.
const REMEMBERED: Duration = Duration::from_secs(30 * 24 * 3600);

impl Checkpoint {
    /// Moves the entries from before `before` into sealed files in the home, and tells `done` of each file.
    /// The archived calls' requests, permits and idempotency keys go too, once they are 30 days old.
    pub async fn archive(&self, before: Timestamp, done: impl FnMut(&Archive)) -> Result<()> {
        self.core.journal.archive(before, self.core.clock.now(), done).await?;
        let forget = |transaction: &mut Transaction| {
            let (store, archives) = (transaction.store, Archive::all(transaction.store)?);
            archives.last().map_or(Ok(()), |latest| store.delete_timelines_up_to(latest.last()))?;
            let is_old =
                |archive: &&Archive| crate::base::clock::after(archive.until, REMEMBERED) < transaction.now;
            let Some(old) = archives.iter().rfind(is_old) else { return Ok(()) };
            store.delete_requests_ended_by(old.last())?;
            forget_calls_before(store, old.until)
        };
        self.core.journal.write(Durability::Unsynced, forget).await
    }
}

/// Drops what is kept of older calls besides their entries. Their outcomes can then no longer be reported.
fn forget_calls_before(store: &Store, time: Timestamp) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Lapsing {
        lapses_at: Timestamp,
    }
    let first_kept = crate::base::ids::CallId::first_at(time);
    super::memory::forget_spent_budgets(store, time)?;
    super::memory::forget_values(store, time)?;
    store.delete_gated_calls_before(&first_kept)?;
    store.delete_records_below(super::delegation::REFERENCES, &first_kept)?;
    for kind in [
        super::delegation::PERMITS,
        super::idempotency::ANSWERS,
        super::prompt::PROMPTS,
        super::memory::PREREQUISITES,
    ] {
        for (key, record) in store.records::<Lapsing>(kind)? {
            if record.lapses_at < time {
                store.delete_record(kind, &key)?;
            }
        }
    }
    Ok(())
}
