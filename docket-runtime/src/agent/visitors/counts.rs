//! Checks and counts a message in one transaction, so that messages sent at once cannot pass a limit together.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Guard;
use crate::audit::{Journal, Transaction};
use crate::base::clock::{after, is_within, until};
use crate::base::error::Result;
use crate::store::Durability;

const COUNTS: &str = "visitors' messages";

/// At most so many messages under this key, in the span that starts with the first.
pub(super) struct Allowance {
    pub(super) guard: Guard,
    pub(super) key: String,
    pub(super) most: u32,
    pub(super) span: Duration,
}

#[derive(Serialize, Deserialize)]
struct Count {
    used: u32,
    lapses_at: Timestamp,
}

/// Takes one message from every allowance. Or else takes none, and gives the first that is used up, with the time until it is renewed.
pub(super) async fn take(
    journal: &Arc<Journal>,
    allowances: [Allowance; 3],
) -> Result<Option<(Guard, Duration)>> {
    let work = move |transaction: &mut Transaction| {
        let (store, now) = (transaction.store, transaction.now);
        let mut counts = Vec::new();
        for allowance in &allowances {
            let running = store.record::<Count>(COUNTS, &allowance.key)?;
            let count = running
                .filter(|count| is_within(now, count.lapses_at, allowance.span))
                .unwrap_or(Count { used: 0, lapses_at: after(now, allowance.span) });
            if count.used >= allowance.most {
                return Ok(Some((allowance.guard, until(now, count.lapses_at))));
            }
            counts.push((allowance, count));
        }
        for (allowance, count) in counts {
            if allowance.guard == Guard::Daily && count.used == 0 {
                forget_lapsed(transaction)?;
            }
            store.put_record(COUNTS, &allowance.key, &Count { used: count.used + 1, ..count })?;
        }
        Ok(None)
    };
    journal.write(Durability::Unsynced, work).await
}

fn forget_lapsed(transaction: &Transaction) -> Result<()> {
    for (key, count) in transaction.store.records::<Count>(COUNTS)? {
        if count.lapses_at <= transaction.now {
            transaction.store.delete_record(COUNTS, &key)?;
        }
    }
    Ok(())
}
