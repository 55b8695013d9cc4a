//! Takes up a log that this host no longer vouches for, and says so in the log for good.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::head::{Head, HeadFile};
use super::tail;
use super::{AuditLog, DOCKET, Transaction};
use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::base::keys::Keys;
use crate::rules::redact::Redacted;
use crate::store::{Durability, HEAD, Store};

/// Appends a `log.break` entry and whatever `also` writes, and signs the result. Returns what was
/// found wrong, or `None`, with nothing done, if the log's end is sound and `even_if_sound` is false.
pub(crate) fn recover(
    home: &Home,
    max_wait: Duration,
    (by, note): (&Redacted, &Redacted),
    even_if_sound: bool,
    also: impl FnOnce(&mut Transaction) -> Result<()>,
) -> Result<Option<String>> {
    home.create()?;
    let lock = home.writers_lock()?;
    let _locked = lock.acquire(max_wait)?;
    let reason = match AuditLog::of(home).checkpoint() {
        Ok(_) if even_if_sound => "the whole home was restored from a backup".to_owned(),
        Ok(_) => return Ok(None),
        Err(Error::Tampered(reason)) => reason,
        Err(other) => return Err(other),
    };
    let expected = std::fs::read_to_string(home.head_copy()).ok().and_then(|text| Head::parse(&text).ok());
    let keys = match Keys::load(home) {
        Ok(Some(keys)) => keys,
        Ok(None) | Err(Error::Tampered(_)) => {
            Keys::generate().and_then(|keys| keys.save(home).map(|()| keys))?
        }
        Err(other) => return Err(other),
    };
    let mut store = Store::open(home, max_wait)?;
    if !store.begin(Durability::Synced, max_wait)? {
        return Err(Error::locked());
    }
    let last = tail::link_at(&store, store.last_seq()?)?.unwrap_or_default();
    let mut transaction = Transaction::new(&store, store.time().unwrap_or_else(Timestamp::now), last);
    transaction.append(
        DOCKET,
        "log.break",
        json!({"reason": reason, "by": by, "note": note, "expected": expected}),
    )?;
    super::writer::join(&mut transaction, &keys)?;
    also(&mut transaction)?;
    let head = Head::sign(transaction.last, transaction.last, &keys.signing);
    store.set_state(HEAD, &head.to_string())?;
    store.commit()?;
    HeadFile::create(home, &head)?;
    Ok(Some(reason))
}
