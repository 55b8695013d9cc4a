//! Small JSON records, by kind and key.

#![cfg_attr(
    not(all(feature = "server", feature = "telegram")),
    allow(dead_code, reason = "only the channels list records")
)]

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use super::sql::{Row, cells};
use crate::base::error::Result;

pub(super) const RECORD: &str = "SELECT body FROM records WHERE kind = ?1 AND key = ?2";

pub(crate) struct StoredRecord {
    pub(crate) kind: String,
    pub(crate) key: String,
    pub(crate) body: String,
}

impl Store {
    pub(crate) fn record<T: DeserializeOwned>(&self, kind: &str, key: &str) -> Result<Option<T>> {
        let body = self.text(RECORD, cells![kind, key])?;
        Ok(body.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub(crate) fn record_keys(&self, kind: &str) -> Result<Vec<String>> {
        self.texts("SELECT key FROM records WHERE kind = ?1 ORDER BY key", cells![kind])
    }

    pub(crate) fn records<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<(String, T)>> {
        self.all("SELECT key, body FROM records WHERE kind = ?1 ORDER BY key", cells![kind], keyed)
    }

    /// Those whose keys sort from `first` up to, but not including, `end`.
    pub(crate) fn records_between<T: DeserializeOwned>(
        &self,
        kind: &str,
        first: &str,
        end: &str,
    ) -> Result<Vec<(String, T)>> {
        let sql = "SELECT key, body FROM records WHERE kind = ?1 AND key >= ?2 AND key < ?3 ORDER BY key";
        self.all(sql, cells![kind, first, end], keyed)
    }

    pub(crate) fn put_record(&self, kind: &str, key: &str, body: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO records (kind, key, body) VALUES (?1, ?2, ?3) ON CONFLICT (kind, key) DO UPDATE SET body = ?3";
        self.execute(sql, cells![kind, key, serde_json::to_string(body)?.as_str()])
    }

    /// The next records of any kind, in the order of their kinds and keys.
    pub(crate) fn records_after(&self, kind: &str, key: &str, count: u64) -> Result<Vec<StoredRecord>> {
        let sql =
            "SELECT kind, key, body FROM records WHERE (kind, key) > (?1, ?2) ORDER BY kind, key LIMIT ?3";
        self.all(sql, cells![kind, key, count], |row| {
            let [kind, key, body] = [0, 1, 2].map(|column| row.text(column).unwrap_or_default().to_owned());
            Ok(StoredRecord { kind, key, body })
        })
    }

    pub(crate) fn delete_record(&self, kind: &str, key: &str) -> Result<()> {
        self.execute("DELETE FROM records WHERE kind = ?1 AND key = ?2", cells![kind, key])
    }
}

fn keyed<T: DeserializeOwned>(row: &dyn Row) -> Result<(String, T)> {
    Ok((row.string(0)?, serde_json::from_str(&row.string(1)?)?))
}
