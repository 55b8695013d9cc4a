//! Keeps a store small over the years: what it holds about a call besides its entries goes after a month.
//!
//! Decisions do this work, a little at a time, since many homes have no process that stays running.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Checkpoint;
use super::delegation::{PERMITS, REFERENCES};
use super::idempotency::ANSWERS;
use super::memory::{self, PREREQUISITES};
use super::parts::Shared;
use super::prompt::PROMPTS;
use crate::audit::{Archive, Transaction};
use crate::base::clock::after;
use crate::base::error::Result;
use crate::base::ids::CallId;
use crate::rules::policy::PolicySet;
use crate::store::{Durability, Store, StoredRecord};

/// The requests whose ending the webhook has posted, by their tokens.
pub(crate) const POSTED_ENDINGS: &str = "webhook ending";
/// What each agent of docket's own has used, by the day and its name.
pub(crate) const TOKENS_SPENT: &str = "tokens spent";
/// When each call of a resumed turn was started.
pub(crate) const RESUMED_CALLS: &str = "resumed call";

const STATE: &str = "upkeep";
const DAY: Duration = Duration::from_secs(24 * 3600);
/// An outcome can be reported, and an idempotency key holds, for at least this many days.
const REMEMBERED_DAYS: u32 = 30;
const RECORDS_AT_A_TIME: u64 = 512;

/// A moment in the life of the log.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Moment {
    time: Timestamp,
    seq: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Upkeep {
    /// The first decision of each recent day of use. Counting these, and not the calendar's days, keeps a
    /// clock that jumps ahead from erasing anything.
    days: Vec<Moment>,
    sweep: Option<Sweep>,
}

/// A pass over the records that deletes those from before a time.
#[derive(Serialize, Deserialize)]
struct Sweep {
    before: Timestamp,
    /// The kind and key of the last record that it has looked at.
    reached: (String, String),
}

impl Checkpoint {
    /// Moves the entries from before `before` into sealed files in the home, and tells `done` of each file.
    /// The archived calls' requests, permits and idempotency keys go too, once they are 30 days old.
    pub async fn archive(&self, before: Timestamp, done: impl FnMut(&Archive)) -> Result<()> {
        let journal = &self.core.journal;
        journal.archive(before, self.core.clock.now(), done).await?;
        let start = |transaction: &mut Transaction| {
            let (store, archives) = (transaction.store, Archive::all(transaction.store)?);
            archives.last().map_or(Ok(()), |latest| store.delete_timelines_up_to(latest.last()))?;
            let is_old = |archive: &&Archive| after(archive.until, DAY * REMEMBERED_DAYS) < transaction.now;
            let old = archives.iter().rfind(is_old).map(|old| Moment { time: old.until, seq: old.last() });
            old.map(|old| Sweep::start(store, old)).transpose()
        };
        let mut unfinished = journal.write(Durability::Unsynced, start).await?;
        while let Some(sweep) = unfinished {
            unfinished =
                journal.write(Durability::Unsynced, |transaction| sweep.step(transaction.store)).await?;
        }
        Ok(())
    }
}

impl Shared {
    /// Does the next small part of the day's upkeep, if any is left.
    pub(super) fn keep_up(&self, transaction: &Transaction, policies: &PolicySet) -> Result<()> {
        let Transaction { store, now, .. } = *transaction;
        let is_today = |start: Timestamp| (start..after(start, DAY)).contains(&now);
        let mut done_for = self.upkeep_done_for.lock();
        if done_for.is_some_and(is_today) {
            return Ok(());
        }
        let stored = store.state(STATE)?.and_then(|text| serde_json::from_str(&text).ok());
        let Upkeep { mut days, mut sweep } = stored.unwrap_or_default();
        days.retain(|day| day.time <= now);
        match days.last().map(|day| day.time).filter(|start| is_today(*start)) {
            today @ Some(_) if sweep.is_none() => {
                *done_for = today;
                return Ok(());
            }
            Some(_) => {}
            None => days.push(Moment { time: now, seq: transaction.last_seq() }),
        }
        if days.len() > REMEMBERED_DAYS as usize {
            let oldest = days.remove(0);
            memory::forget_passes(store, policies, oldest.time, now)?;
            let reached = sweep.map(|unfinished| unfinished.reached).unwrap_or_default();
            sweep = Some(Sweep { reached, ..Sweep::start(store, oldest)? });
        }
        let sweep = sweep.map(|sweep| sweep.step(store)).transpose()?.flatten();
        store.set_state(STATE, &serde_json::to_string(&Upkeep { days, sweep })?)
    }
}

impl Sweep {
    /// Drops the older calls, whose outcomes can then no longer be reported, and the requests that had ended.
    fn start(store: &Store, before: Moment) -> Result<Self> {
        store.delete_requests_ended_by(before.seq)?;
        store.delete_gated_calls_before(&CallId::first_at(before.time))?;
        Ok(Self { before: before.time, reached: Default::default() })
    }

    /// Gives what is left to do, if anything is.
    fn step(self, store: &Store) -> Result<Option<Self>> {
        let mut records = store.records_after(&self.reached.0, &self.reached.1, RECORDS_AT_A_TIME)?;
        for record in &records {
            if self.is_needless(store, record)? {
                memory::forget_shares_of(store, record)?;
                store.delete_record(&record.kind, &record.key)?;
            }
        }
        let may_be_more = records.len() as u64 == RECORDS_AT_A_TIME;
        Ok(records.pop().filter(|_| may_be_more).map(|last| Self { reached: (last.kind, last.key), ..self }))
    }

    /// A record that cannot be read stays, and so does one of a kind that is not named here.
    fn is_needless(&self, store: &Store, StoredRecord { kind, key, body }: &StoredRecord) -> Result<bool> {
        #[derive(Deserialize)]
        struct Lapsing {
            lapses_at: Timestamp,
        }
        let before = self.before;
        Ok(match kind.as_str() {
            PERMITS | ANSWERS | PROMPTS | PREREQUISITES | memory::TOTALS => {
                serde_json::from_str::<Lapsing>(body).is_ok_and(|record| record.lapses_at < before)
            }
            REFERENCES => serde_json::from_str::<String>(body)
                .is_ok_and(|call| call.as_str() < CallId::first_at(before).as_str()),
            RESUMED_CALLS => serde_json::from_str::<Timestamp>(body).is_ok_and(|started| started < before),
            TOKENS_SPENT => *key < before.strftime("%F").to_string(),
            POSTED_ENDINGS => !store.has_request(key)?,
            kind => memory::are_old_values(kind, body, before),
        })
    }
}
