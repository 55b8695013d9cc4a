//! One commit: check the tail, do the work, sign the new head, then copy it outside.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;

use super::head::{Copy, Head, Link};
use super::tail::{self, HEAD, Tail};
use super::{DOCKET, Transaction};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::home::{Home, WritersLock};
use crate::keys::Keys;
use crate::store::{Durability, Store};

/// The most entries that a power cut can take.
const MOST_UNSYNCED: u64 = 1000;

pub(super) struct Writer {
    pub(super) store: Store,
    pub(super) keys: Arc<Keys>,
    clock: Clock,
    disk: Option<(Home, WritersLock)>,
    known: Option<Known>,
}

/// What this writer left behind. While nothing else has written, the tail needs no new check.
struct Known {
    tail: Tail,
    head: String,
    foreign_changes: i64,
}

impl Writer {
    pub(super) fn in_memory(clock: Clock) -> Result<Self> {
        Ok(Self {
            store: Store::in_memory()?,
            keys: Arc::new(Keys::generate()?),
            clock,
            disk: None,
            known: None,
        })
    }

    /// Sets a new home up. In one that has been used, a missing part is an error, never made anew.
    pub(super) fn open(home: &Home, clock: Clock, patience: Duration) -> Result<Self> {
        home.create()?;
        let lock = home.writers_lock()?;
        let locked = lock.acquire(patience)?;
        let keys = match Keys::load(home)? {
            Some(keys) => keys,
            None if is_unused(home) => set_up(home)?,
            None => return Err(missing_key()),
        };
        if !home.database().exists() {
            refuse_if_deleted(&Copy::open(home, false)?.head(&keys.signing)?)?;
        }
        let store = Store::open(&home.database(), patience)?;
        drop(locked);
        Ok(Self { store, keys: Arc::new(keys), clock, disk: Some((home.clone(), lock)), known: None })
    }

    /// Commits all of `work` or none. False, with nothing done, if the store stayed locked.
    pub(super) fn commit(
        &mut self,
        wanted: Durability,
        patience: Duration,
        work: &mut dyn FnMut(&mut Transaction) -> Result<()>,
    ) -> Result<bool> {
        if let Some((home, _)) = self.disk.as_ref().filter(|_| !self.store.is_in_place()) {
            if patience.is_zero() {
                return Ok(false);
            }
            let keys = self.keys.clone();
            *self = Self { keys, ..Self::open(home, self.clock.clone(), patience)? };
        }
        let (_locked, copy) = match &self.disk {
            None => (None, None),
            Some((home, lock)) => {
                let locked =
                    if patience.is_zero() { lock.try_acquire()? } else { Some(lock.acquire(patience)?) };
                let Some(locked) = locked else { return Ok(false) };
                (Some(locked), Some(Copy::open(home, true)?))
            }
        };
        let copy_text = copy.as_ref().map(Copy::text).transpose()?;
        let known =
            self.known.take().filter(|known| copy_text.as_ref().is_none_or(|text| *text == known.head));
        let outside = copy
            .as_ref()
            .filter(|_| known.is_none())
            .map(|copy| copy.head(&self.keys.signing))
            .transpose()?;
        let (last, synced) = match (&known, &outside) {
            (Some(known), _) => (known.tail.last, known.tail.synced),
            (None, outside) => {
                outside.as_ref().map_or_else(Default::default, |head| (head.link(), head.synced))
            }
        };
        // The first commit is synced, so that a deleted database can never pass for a power cut.
        let overdue = synced.seq == 0
            || last.seq - synced.seq >= MOST_UNSYNCED
            || outside.as_ref().is_some_and(|head| head.boot != crate::platform::boot_id());
        let durability = if overdue { Durability::Synced } else { wanted };
        if !self.store.begin(durability, patience)? {
            self.known = known;
            return Ok(false);
        }
        let result =
            self.tail(known, outside, copy.as_ref()).and_then(|known| self.extend(known, durability, work));
        self.store.roll_back();
        let known = result?;
        if let Some(copy) = copy.filter(|_| copy_text.as_ref() != Some(&known.head) && !known.head.is_empty())
        {
            copy.update(&known.head);
        }
        self.known = Some(known);
        Ok(true)
    }

    fn tail(&self, known: Option<Known>, outside: Option<Head>, copy: Option<&Copy>) -> Result<Known> {
        let foreign_changes = self.store.foreign_changes()?;
        if let Some(known) = known.filter(|known| known.foreign_changes == foreign_changes) {
            return Ok(known);
        }
        self.store.format()?;
        let outside =
            outside.map(Ok).or_else(|| copy.map(|copy| copy.head(&self.keys.signing))).transpose()?;
        let tail = tail::check(&self.store, &self.keys.signing, outside.as_ref())?
            .map_err(|fault| Error::Tampered(fault.reason))?;
        Ok(Known { tail, head: self.store.state(HEAD)?.unwrap_or_default(), foreign_changes })
    }

    fn extend(
        &self,
        mut known: Known,
        durability: Durability,
        work: &mut dyn FnMut(&mut Transaction) -> Result<()>,
    ) -> Result<Known> {
        let before = known.tail.last;
        let mut transaction = Transaction::new(&self.store, self.clock.now(), before);
        if let Some(reached) = known.tail.lost_up_to.take() {
            let lost = reached - before.seq;
            let reason = format!(
                "the machine restarted, and {lost} unsynced entries after entry {} were lost",
                before.seq
            );
            transaction.append(DOCKET, "log.power_cut", json!({"lost": lost, "reason": reason}))?;
        }
        work(&mut transaction)?;
        if transaction.last != before {
            known.tail.last = transaction.last;
            if durability == Durability::Synced {
                known.tail.synced = transaction.last;
            }
            known.head = Head::sign(known.tail.last, known.tail.synced, &self.keys.signing).to_string();
            self.store.set_state(HEAD, &known.head)?;
        }
        self.store.commit()?;
        transaction.committed.store(true, Ordering::Release);
        Ok(known)
    }
}

/// Whether a home without a key has never held a log. Setting up may have been cut short.
pub(super) fn is_unused(home: &Home) -> bool {
    let copy_is_blank = |text: String| Head::parse(&text).is_ok_and(|head| head.seq() == 0);
    !home.database().exists()
        && (!home.head_copy().exists() || std::fs::read_to_string(home.head_copy()).is_ok_and(copy_is_blank))
}

fn set_up(home: &Home) -> Result<Keys> {
    let keys = Keys::generate()?;
    Copy::create(home, &Head::sign(Link::default(), Link::default(), &keys.signing))?;
    keys.save(home)?;
    Ok(keys)
}

pub(super) fn missing_key() -> Error {
    Error::Tampered("the key keys/signing.key is missing".into())
}

pub(super) fn refuse_if_deleted(copy: &Head) -> Result<()> {
    match copy.seq() {
        0 => Ok(()),
        seq => Err(Error::Tampered(format!(
            "docket.db is missing, but audit.head shows that it held {seq} entries"
        ))),
    }
}
