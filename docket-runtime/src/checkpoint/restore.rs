//! Backups and recovery. Whatever gave access when a backup was made may have been revoked or used up
//! since, and the copy cannot know that. So neither a backup nor a recovered home keeps any of it.

use std::path::Path;

use serde_json::json;

use crate::approval::{LASTING_ANSWERS, State, StoredRequest};
use crate::audit::{self, DOCKET, Transaction, Verification};
use crate::base::error::Result;
use crate::base::home::Home;
use crate::rules::redact::Redactor;

/// The kinds of stored records that let their holder do something.
const ACCESS: &[&str] =
    &["token", "sign-in link", "telegram user", "telegram code", super::delegation::PERMITS, LASTING_ANSWERS];

impl Home {
    /// Copies this home, as it is at one moment, to a new folder, and verifies the copy. The copy is a home of
    /// its own, on SQLite. It holds the keys, but no token, Telegram pairing, lasting answer or unused grant. The notes name
    /// the archives that this home lacks.
    pub fn back_up(&self, to: &Path) -> Result<Verification> {
        audit::back_up(self, to, |copy| {
            let open = StoredRequest::all_open(copy.store)?;
            let mut granted = open.into_iter().filter(|stored| stored.request.state != State::Pending);
            granted.try_for_each(|mut stored| stored.collect(copy))?;
            remove_access(copy).map(drop)
        })
    }

    /// After a restore from backup, records the break in the log and signs the log as it now stands.
    /// It cancels open requests, and revokes every token, Telegram pairing and lasting answer.
    ///
    /// Returns what was wrong. If the log's end is sound it does nothing, unless `even_if_sound`.
    pub fn recover(&self, by: &str, note: &str, even_if_sound: bool) -> Result<Option<String>> {
        const WHY: &str = "the store was restored from a backup";
        let [by, note] = [by, note].map(|text| Redactor::default().text(text).excerpt(2000));
        let end_access = |transaction: &mut Transaction| {
            for mut stored in StoredRequest::all_open(transaction.store)? {
                stored.end(transaction, State::Cancelled, WHY)?;
            }
            match remove_access(transaction)? {
                0 => Ok(()),
                count => transaction
                    .append(DOCKET, "token.revoked", json!({"count": count, "reason": WHY}))
                    .map(drop),
            }
        };
        audit::recover(self, self.config()?.limits.store_timeout, (&by, &note), even_if_sound, end_access)
    }
}

/// Returns how many records it removed.
fn remove_access(transaction: &Transaction) -> Result<usize> {
    let mut count = 0;
    for kind in ACCESS {
        for key in transaction.store.record_keys(kind)? {
            transaction.store.delete_record(kind, &key)?;
            count += 1;
        }
    }
    Ok(count)
}
