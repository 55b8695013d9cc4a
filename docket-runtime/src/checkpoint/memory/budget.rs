//! The totals of limits with a `sum`.
//!
//! Each total is one record. Each call's share of it is another, under a key that sorts by time. So a call
//! reads the total and only the shares that have just left the window, however many there are within it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Memory;
use crate::base::clock::{SLACK, after};
use crate::base::error::Result;
use crate::base::keys::hashed;
use crate::rules::policy::Amount;
use crate::store::{Store, StoredRecord};

pub(in crate::checkpoint) const TOTALS: &str = "budget";
const SHARES: &str = "budget share";
/// Sorts after every time.
const END: &str = "~";

#[derive(Default, Serialize, Deserialize)]
struct Total {
    units: u128,
    /// When its last share leaves the window.
    lapses_at: Timestamp,
}

/// One call's part of one total.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Share {
    total: String,
    key: String,
}

/// One total, brought up to date.
pub(super) struct Ledger<'a> {
    memory: Memory<'a>,
    key: String,
    per: Duration,
    total: Total,
}

impl<'a> Ledger<'a> {
    pub(super) fn open(memory: Memory<'a>, rule: &str, owner: &str, per: Duration) -> Result<Self> {
        let Memory { store, now } = memory;
        let key = hashed(&serde_json::json!([rule, owner]).to_string());
        let mut ledger = Self { memory, per, total: store.record(TOTALS, &key)?.unwrap_or_default(), key };
        if ledger.total.units == 0 {
            return Ok(ledger);
        }
        let window_start = now.checked_sub(per).unwrap_or(Timestamp::MIN);
        let lapsed =
            store.records_between::<u128>(SHARES, &ledger.key, &ledger.share_key(window_start, END))?;
        for (key, units) in &lapsed {
            store.delete_record(SHARES, key)?;
            ledger.total.units = ledger.total().minus(Amount(*units)).0;
        }
        if !lapsed.is_empty() {
            store.put_record(TOTALS, &ledger.key, &ledger.total)?;
        }
        // The clock was ahead for these. Their window starts now, so that they neither lapse nor stay for years.
        let ahead = (ledger.share_key(after(now, SLACK), END), format!("{} {END}", ledger.key));
        for (key, units) in store.records_between::<u128>(SHARES, &ahead.0, &ahead.1)? {
            store.delete_record(SHARES, &key)?;
            store.put_record(SHARES, &ledger.share_key(now, &hashed(&key)), &units)?;
        }
        Ok(ledger)
    }

    fn share_key(&self, time: Timestamp, call: &str) -> String {
        format!("{} {:016} {call}", self.key, time.as_millisecond().max(0))
    }

    pub(super) fn total(&self) -> Amount {
        Amount(self.total.units)
    }

    pub(super) fn add(self, call: &str, amount: Amount) -> Result<Option<Share>> {
        if amount == Amount::default() {
            return Ok(None);
        }
        let Memory { store, now } = self.memory;
        let total = Total { units: self.total().plus(amount).0, lapses_at: after(now, self.per) };
        let share = Share { key: self.share_key(now, call), total: self.key };
        store.put_record(SHARES, &share.key, &amount.0)?;
        store.put_record(TOTALS, &share.total, &total).map(|()| Some(share))
    }
}

impl Share {
    /// A share that has left its window is gone, and frees nothing a second time.
    pub(super) fn give_back(&self, store: &Store) -> Result<()> {
        let Some(units) = store.record::<u128>(SHARES, &self.key)? else { return Ok(()) };
        let mut total: Total = store.record(TOTALS, &self.total)?.unwrap_or_default();
        total.units = total.units.saturating_sub(units);
        store.delete_record(SHARES, &self.key)?;
        store.put_record(TOTALS, &self.total, &total)
    }
}

/// If the record is a total, deletes the shares that it adds up.
pub(in crate::checkpoint) fn forget_shares_of(store: &Store, total: &StoredRecord) -> Result<()> {
    let StoredRecord { kind, key, .. } = total;
    if kind == TOTALS {
        for (share, _) in store.records_between::<u128>(SHARES, key, &format!("{key} {END}"))? {
            store.delete_record(SHARES, &share)?;
        }
    }
    Ok(())
}
