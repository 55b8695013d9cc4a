//! Small JSON records, by kind and key.

#![cfg_attr(
    not(all(feature = "server", feature = "telegram")),
    allow(dead_code, reason = "only the channels list records")
)]

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use crate::error::Result;

impl Store {
    pub(crate) fn record<T: DeserializeOwned>(&self, kind: &str, key: &str) -> Result<Option<T>> {
        let body: Option<String> =
            self.one("SELECT body FROM records WHERE kind = ?1 AND key = ?2", [kind, key])?;
        Ok(body.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub(crate) fn record_keys(&self, kind: &str) -> Result<Vec<String>> {
        self.all("SELECT key FROM records WHERE kind = ?1 ORDER BY key", [kind])
    }

    pub(crate) fn records<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<(String, T)>> {
        let with_body =
            |key: String| self.record(kind, &key).map(|body| body.map(|body| (key, body))).transpose();
        self.record_keys(kind)?.into_iter().filter_map(with_body).collect()
    }

    pub(crate) fn put_record(&self, kind: &str, key: &str, body: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO records (kind, key, body) VALUES (?1, ?2, ?3) ON CONFLICT (kind, key) DO UPDATE SET body = ?3";
        self.execute(sql, [kind, key, &serde_json::to_string(body)?]).map(drop)
    }

    pub(crate) fn delete_record(&self, kind: &str, key: &str) -> Result<()> {
        self.execute("DELETE FROM records WHERE kind = ?1 AND key = ?2", [kind, key]).map(drop)
    }
}
