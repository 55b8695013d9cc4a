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

impl Store {
    pub(crate) fn record<T: DeserializeOwned>(&self, kind: &str, key: &str) -> Result<Option<T>> {
        let body = self.text("SELECT body FROM records WHERE kind = ?1 AND key = ?2", cells![kind, key])?;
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

    /// For records that are texts: deletes those that sort before `text`.
    pub(crate) fn delete_records_below(&self, kind: &str, text: &str) -> Result<()> {
        let sql = "DELETE FROM records WHERE kind = ?1 AND body < ?2";
        self.execute(sql, cells![kind, serde_json::to_string(text)?.as_str()])
    }

    pub(crate) fn delete_record(&self, kind: &str, key: &str) -> Result<()> {
        self.execute("DELETE FROM records WHERE kind = ?1 AND key = ?2", cells![kind, key])
    }
}

fn keyed<T: DeserializeOwned>(row: &dyn Row) -> Result<(String, T)> {
    Ok((row.string(0)?, serde_json::from_str(&row.string(1)?)?))
}
