//! A write to the store, in which a change of state and its entry stand or fall together.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use jiff::Timestamp;
use serde::Serialize;

use super::entry::{Entry, hash_of};
use super::head::Link;
use crate::base::error::Result;
use crate::base::ids::TaskId;
use crate::store::Store;

pub(crate) struct Transaction<'a> {
    pub(crate) store: &'a Store,
    /// Read once the store is locked, so deadlines are judged in the order of commits.
    pub(crate) now: Timestamp,
    /// The version of the policies that is known to be in force, and on record.
    pub(crate) policies: Option<String>,
    pub(super) last: Link,
    pub(super) committed: Arc<AtomicBool>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(store: &'a Store, now: Timestamp, last: Link) -> Self {
        Self { store, now, policies: None, last, committed: Arc::default() }
    }

    /// Text in `detail` that came from a model or a person must be [`Redacted`](crate::Redacted).
    pub(crate) fn append(&mut self, actor: &str, action: &str, detail: impl Serialize) -> Result<u64> {
        let seq = self.last.seq + 1;
        let prev_hash = hex::encode(self.last.hash);
        let mut entry = Vec::with_capacity(1024);
        serde_json::to_writer(
            &mut entry,
            &Entry { seq, ts: self.now, actor, action, detail, prev_hash: &prev_hash, outcome: None },
        )?;
        self.store.insert_entry(
            seq,
            str::from_utf8(&entry).map_err(|error| crate::base::error::Error::Internal(error.to_string()))?,
        )?;
        self.last = Link { seq, hash: hash_of(&entry) };
        Ok(seq)
    }

    /// Like [`Self::append`], and puts the entry on a task's timeline.
    pub(crate) fn append_about(
        &mut self,
        task: Option<TaskId>,
        actor: &str,
        action: &str,
        detail: impl Serialize,
    ) -> Result<()> {
        let seq = self.append(actor, action, detail)?;
        task.map_or(Ok(()), |task| self.store.add_to_timeline(task.0, seq))
    }

    pub(crate) fn last_seq(&self) -> u64 {
        self.last.seq
    }
}
