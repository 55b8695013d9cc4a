//! Whether the end of the log is what this host signed. Writers and `verify` share this check.

use ed25519_dalek::SigningKey;

use super::Fault;
use super::entry::hash_of;
use super::head::{ANOTHER_KEY, Head, Link};
use crate::base::error::Result;
use crate::base::platform;
use crate::store::Store;

/// The kind of the records of the hosts that share a store, by their keys.
pub(super) const HOSTS: &str = "host";

pub(super) struct Tail {
    pub(super) last: Link,
    /// `None` while the log is empty.
    pub(super) head: Option<Head>,
    /// The log reached this entry before a power cut took its unsynced end.
    pub(super) lost_up_to: Option<u64>,
}

/// The hash that the store holds for an entry, if it has the entry.
pub(super) fn link_at(store: &Store, seq: u64) -> Result<Option<Link>> {
    if seq == 0 {
        return Ok(Some(Link::default()));
    }
    Ok(store.entry(seq)?.map(|entry| Link { seq, hash: hash_of(&entry) }))
}

/// `copy` must have been read before the store, so that a running writer cannot have put it ahead.
pub(super) fn check(store: &Store, key: &SigningKey, copy: Option<&Head>) -> Result<Result<Tail, Fault>> {
    let end = store.end_of_log()?;
    let last = end.last.map(|(seq, entry)| Link { seq, hash: hash_of(&entry) }).unwrap_or_default();
    let head = match end.head.map(|text| Head::parse_knowing(&text, copy)).transpose() {
        Ok(None) if last.seq > 0 => {
            return Ok(Err(Fault::general("the signed head is missing from the database")));
        }
        Ok(head) => head,
        Err(fault) => return Ok(Err(Fault::general(format!("the head in the database {fault}")))),
    };
    if let Some(head) = head.as_ref().filter(|head| !head.is_by(key))
        && !(store.is_shared() && store.record::<String>(HOSTS, &head.key())?.is_some())
    {
        return Ok(Err(Fault::general(format!("the head in the database {ANOTHER_KEY}"))));
    }
    let signed = head.as_ref().map(Head::link).unwrap_or_default();
    if let Some(fault) = contradiction(store, last, signed, "the signed head")? {
        return Ok(Err(fault));
    }
    if last.seq > signed.seq {
        let first = signed.seq + 1;
        return Ok(Err(Fault::at(
            first,
            format!("entry {first} was added after the signed head, by someone without the key"),
        )));
    }
    let mut tail = Tail { last, head, lost_up_to: None };
    let Some(copy) = copy else { return Ok(Ok(tail)) };
    let restarted =
        !copy.boot.is_empty() && !platform::boot_id().is_empty() && copy.boot != platform::boot_id();
    let power_cut = restarted && last.seq < copy.seq() && last.seq >= copy.synced.seq;
    tail.lost_up_to = power_cut.then_some(copy.seq());
    let must_hold = if power_cut { copy.synced } else { copy.link() };
    Ok(contradiction(store, last, must_hold, "audit.head")?.map_or(Ok(tail), Err))
}

fn contradiction(store: &Store, last: Link, signed: Link, witness: &str) -> Result<Option<Fault>> {
    Ok(if signed.seq > last.seq {
        Some(Fault::cut(last.seq, signed.seq, witness))
    } else if signed != last
        && link_at(store, signed.seq)? != Some(signed)
        && !super::archive::holds(store, signed.seq)?
    {
        Some(Fault::differs(signed.seq, witness))
    } else {
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::head::HeadFile;
    use crate::{Caller, Effect, Home, Runtime, ToolSpec};

    /// Two synced entries, then two unsynced ones. The database is then put back to how it was after
    /// `kept` calls, and the outside copy is marked as written before a restart or not.
    async fn lose_the_end(kept: usize, restarted: bool) -> (tempfile::TempDir, Home) {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path().join("home"));
        let mut states = vec![Vec::new()];
        for _ in 0..3 {
            assert!(read(&home).await);
            states.push(std::fs::read(home.database()).unwrap());
        }
        std::fs::write(home.database(), &states[kept]).unwrap();
        let key = crate::base::keys::Keys::load(&home).unwrap().unwrap().signing;
        let head = HeadFile::open(&home, false).unwrap().head(&key).unwrap();
        let boot = if restarted { "an earlier boot" } else { platform::boot_id() };
        HeadFile::create(&home, &Head::sign_at_boot(head.link(), head.synced, boot, &key)).unwrap();
        (folder, home)
    }

    async fn read(home: &Home) -> bool {
        let runtime = Runtime::builder().home(home.clone()).build().unwrap();
        runtime.gate(&Caller::new("a"), &ToolSpec::new("find", Effect::Reads), "").await.is_ok()
    }

    #[tokio::test]
    async fn only_unsynced_entries_lost_over_a_restart_are_a_power_cut() {
        for (kept, restarted, is_power_cut) in [(1, true, true), (1, false, false), (0, true, false)] {
            let (_folder, home) = lose_the_end(kept, restarted).await;
            let verify = || crate::audit::AuditLog::of(&home).verify(None, &mut |_, _| {}).unwrap();
            assert_eq!(verify().is_ok(), is_power_cut);
            assert_eq!(read(&home).await, is_power_cut);
            let recorded = verify().breaks.iter().any(|found| found.reason.contains("2 unsynced entries"));
            assert_eq!((verify().is_ok(), recorded), (is_power_cut, is_power_cut));
        }
    }
}
