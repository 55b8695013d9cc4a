//! One commit: check the tail, do the work, sign the new head, then copy it outside.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;

use super::head::{Head, HeadFile, Link};
use super::tail::{self, HOSTS, Tail};
use super::{DOCKET, Transaction};
use crate::base::clock::Clock;
use crate::base::error::{Error, Result};
use crate::base::home::{Home, WritersLock};
use crate::base::keys::Keys;
use crate::store::{Durability, Expected, HEAD, Store};

/// The most entries that a power cut can take.
const MOST_UNSYNCED: u64 = 1000;

pub(super) struct Writer {
    pub(super) store: Store,
    pub(super) keys: Arc<Keys>,
    clock: Clock,
    disk: Option<(Home, WritersLock)>,
    known: Option<CheckedTail>,
    has_joined: bool,
}

/// What this writer left behind. While nothing else has written, the tail needs no new check.
struct CheckedTail {
    tail: Tail,
    foreign_changes: Option<i64>,
}

impl Writer {
    pub(super) fn in_memory(clock: Clock) -> Result<Self> {
        Ok(Self {
            store: Store::in_memory()?,
            keys: Arc::new(Keys::generate()?),
            clock,
            disk: None,
            known: None,
            has_joined: true,
        })
    }

    /// Sets a new home up. In one that has been used, a missing part is an error, never made anew.
    pub(super) fn open(home: &Home, clock: Clock, max_wait: Duration) -> Result<Self> {
        home.create()?;
        let lock = home.writers_lock()?;
        let locked = lock.acquire(max_wait)?;
        let keys = match Keys::load(home)? {
            Some(keys) => keys,
            None if is_unused(home) => set_up(home)?,
            None => return Err(missing_key()),
        };
        if !home.is_shared() && !home.database().exists() {
            refuse_if_deleted(home, &HeadFile::open(home, false)?.head(&keys.signing)?)?;
        }
        let _locked = (!home.is_shared()).then_some(locked);
        let store = Store::open(home, max_wait)?;
        drop(_locked);
        clock.follow(store.time());
        let has_joined = !home.is_shared() || store.record::<String>(HOSTS, &keys.public())?.is_some();
        Ok(Self {
            store,
            keys: Arc::new(keys),
            clock,
            disk: Some((home.clone(), lock)),
            known: None,
            has_joined,
        })
    }

    /// Commits all of `work` or none. False, with nothing done, if the store stayed locked.
    pub(super) fn commit(
        &mut self,
        wanted: Durability,
        max_wait: Duration,
        expected: Vec<Expected>,
        work: &mut dyn FnMut(&mut Transaction) -> Result<()>,
    ) -> Result<bool> {
        let is_shared = self.store.is_shared();
        let is_replaced = !self.store.is_in_place();
        if max_wait.is_zero() && (is_shared || is_replaced) {
            return Ok(false);
        }
        if let Some((home, _)) = self.disk.as_ref().filter(|_| is_replaced) {
            let keys = self.keys.clone();
            *self = Self { keys, ..Self::open(home, self.clock.clone(), max_wait)? };
        }
        let (_locked, copy) = match &self.disk {
            None => (None, None),
            // The server orders the commits, and can throw out a writer that has stopped. A file's lock could not.
            Some((home, _)) if is_shared => (None, Some(HeadFile::open(home, true)?)),
            Some((home, lock)) => {
                let locked =
                    if max_wait.is_zero() { lock.try_acquire()? } else { Some(lock.acquire(max_wait)?) };
                let Some(locked) = locked else { return Ok(false) };
                (Some(locked), Some(HeadFile::open(home, true)?))
            }
        };
        let left = self.known.as_ref().and_then(|known| known.tail.head.as_ref());
        let outside = copy.as_ref().map(|copy| copy.head_knowing(&self.keys.signing, left)).transpose()?;
        // The first commit is synced, so that a deleted database can never pass for a power cut.
        let is_overdue = |head: &Head| {
            head.synced.seq == 0
                || head.seq() - head.synced.seq >= MOST_UNSYNCED
                || head.boot != crate::base::platform::boot_id()
        };
        let durability =
            if is_shared || outside.as_ref().is_some_and(is_overdue) { Durability::Synced } else { wanted };
        self.store.expect(|| expected);
        if !self.store.begin(durability, max_wait)? {
            return Ok(false);
        }
        self.clock.follow(self.store.time());
        let known = self.known.take().filter(|known| outside.is_none() || known.tail.head == outside);
        let result =
            self.tail(known, outside.as_ref()).and_then(|known| self.extend(known, durability, work));
        self.store.roll_back();
        let known = result?;
        let newer = known
            .tail
            .head
            .as_ref()
            .filter(|head| head.is_by(&self.keys.signing) && Some(*head) != outside.as_ref());
        match (copy.zip(newer), &self.disk) {
            (Some((copy, head)), Some((_, lock))) if is_shared => {
                if let Ok(Some(_locked)) = lock.try_acquire() {
                    copy.update_if_behind(head);
                }
            }
            (Some((copy, head)), _) => copy.update(head),
            (None, _) => {}
        }
        (self.known, self.has_joined) = (Some(known), true);
        Ok(true)
    }

    fn tail(&self, known: Option<CheckedTail>, outside: Option<&Head>) -> Result<CheckedTail> {
        let foreign_changes = self.store.foreign_changes()?;
        if foreign_changes.is_some() {
            if let Some(known) = known.filter(|known| known.foreign_changes == foreign_changes) {
                return Ok(known);
            }
            self.store.format()?;
        }
        let tail = tail::check(&self.store, &self.keys.signing, outside)??;
        Ok(CheckedTail { tail, foreign_changes })
    }

    fn extend(
        &self,
        mut known: CheckedTail,
        durability: Durability,
        work: &mut dyn FnMut(&mut Transaction) -> Result<()>,
    ) -> Result<CheckedTail> {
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
        if !self.has_joined {
            join(&mut transaction, &self.keys)?;
        }
        work(&mut transaction)?;
        if transaction.last != before {
            let earlier = known.tail.head.as_ref().map(|head| head.synced).unwrap_or_default();
            let synced = if durability == Durability::Synced { transaction.last } else { earlier };
            let head = Head::sign(transaction.last, synced, &self.keys.signing);
            self.store.set_state(HEAD, &head.to_string())?;
            (known.tail.last, known.tail.head) = (transaction.last, Some(head));
        }
        self.store.commit()?;
        transaction.committed.store(true, Ordering::Release);
        Ok(known)
    }
}

/// Makes this host's key known to the others that share the store.
pub(super) fn join(transaction: &mut Transaction, keys: &Keys) -> Result<()> {
    let (key, name) = (keys.public(), crate::base::platform::host_name());
    if transaction.store.is_shared() && transaction.store.record::<String>(HOSTS, &key)?.is_none() {
        transaction.store.put_record(HOSTS, &key, &name)?;
        transaction.append(DOCKET, "host.joined", json!({"name": name, "key": key}))?;
    }
    Ok(())
}

/// Whether a home without a key has never held a log. Setting up may have been cut short.
pub(super) fn is_unused(home: &Home) -> bool {
    let copy_is_blank = |text: String| Head::parse(&text).is_ok_and(|head| head.seq() == 0);
    !home.database().exists()
        && (!home.head_copy().exists() || std::fs::read_to_string(home.head_copy()).is_ok_and(copy_is_blank))
}

fn set_up(home: &Home) -> Result<Keys> {
    let keys = Keys::generate()?;
    HeadFile::create(home, &Head::sign(Link::default(), Link::default(), &keys.signing))?;
    keys.save(home)?;
    Ok(keys)
}

pub(super) fn missing_key() -> Error {
    Error::Tampered("the key keys/signing.key is missing".into())
}

pub(super) fn refuse_if_deleted(home: &Home, copy: &Head) -> Result<()> {
    match copy.seq() {
        0 => Ok(()),
        seq if home.is_shared() => Err(Error::Tampered(format!(
            "the database is empty, but audit.head shows that it held {seq} entries"
        ))),
        _ if home.path().join("docket.db.moved").exists() => {
            Err(Error::Setup("this home's store has moved to PostgreSQL; set DOCKET_DATABASE_URL".into()))
        }
        seq => Err(Error::Tampered(format!(
            "docket.db is missing, but audit.head shows that it held {seq} entries (if they are in PostgreSQL, set DOCKET_DATABASE_URL)"
        ))),
    }
}
