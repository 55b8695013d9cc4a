//! Moves a home's store from SQLite to PostgreSQL.

use std::time::Duration;

use serde_json::json;

use super::writer::Writer;
use super::{AuditLog, DOCKET};
use crate::base::clock::Clock;
use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::store::{Durability, Store};

impl Home {
    /// Copies the whole SQLite store into the empty PostgreSQL database at `url`, and goes on with the same
    /// chain there. The old file is kept as `docket.db.moved`. Returns how many entries were moved.
    pub fn move_to_postgres(&self, url: &str) -> Result<u64> {
        let (local, max_wait) = (Self::at(self.path()), self.config()?.limits.store_timeout);
        if !local.database().exists() {
            return Err(Error::Setup(
                "this home has no SQLite store to move; just set DOCKET_DATABASE_URL".into(),
            ));
        }
        let entries = copy_and_retire(&local, url, max_wait)?;
        let shared = local.with_database(url);
        let mut note = |transaction: &mut super::Transaction| {
            transaction.append(DOCKET, "store.moved", json!({"to": "postgres", "entries": entries})).map(drop)
        };
        if !Writer::open(&shared, Clock::default(), max_wait)?.commit(
            Durability::Synced,
            max_wait,
            Vec::new(),
            &mut note,
        )? {
            return Err(Error::locked());
        }
        AuditLog::of(&shared).require_whole().map(|_| entries)
    }
}

fn copy_and_retire(home: &Home, url: &str, max_wait: Duration) -> Result<u64> {
    let lock = home.writers_lock()?;
    let _locked = lock.acquire(max_wait)?;
    let super::Verification { entries, notes, .. } = AuditLog::of(home).require_whole()?;
    if let Some(missing) = notes.first() {
        return Err(Error::Setup(format!(
            "{missing}, so the log cannot be verified; put it back in the home's archive folder"
        )));
    }
    let mut target = Store::open_postgres(url, max_wait)?;
    Store::open(home, max_wait)?.copy_to(&mut target, max_wait)?;
    for ending in ["", "-wal", "-shm"] {
        let [from, to] = ["", ".moved"].map(|mark| home.path().join(format!("docket.db{mark}{ending}")));
        if from.exists() {
            std::fs::rename(&from, to).map_err(Error::io("rename", &from))?;
        }
    }
    Ok(entries)
}
