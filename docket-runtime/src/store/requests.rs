//! The rows of requests for approval.

use super::Store;
use crate::error::Result;

pub(crate) struct RequestRow<'a> {
    pub(crate) token: &'a str,
    pub(crate) resume_key: Option<&'a str>,
    pub(crate) due: Option<i64>,
    pub(crate) changed: u64,
    pub(crate) body: &'a str,
}

impl Store {
    pub(crate) fn put_request(&self, row: &RequestRow) -> Result<()> {
        let sql = "INSERT INTO requests (token, resume_key, due, changed, body) VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT (token) DO UPDATE SET resume_key = ?2, due = ?3, changed = ?4, body = ?5";
        self.execute(sql, (row.token, row.resume_key, row.due, row.changed.cast_signed(), row.body)).map(drop)
    }

    pub(crate) fn request(&self, token: &str) -> Result<Option<String>> {
        self.one("SELECT body FROM requests WHERE token = ?1", [token])
    }

    pub(crate) fn request_to_resume(&self, resume_key: &str) -> Result<Option<String>> {
        self.one("SELECT body FROM requests WHERE resume_key = ?1", [resume_key])
    }

    pub(crate) fn open_requests(&self) -> Result<Vec<String>> {
        self.all("SELECT body FROM requests WHERE due IS NOT NULL", [])
    }

    /// The first few.
    pub(crate) fn tokens_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        self.all(
            "SELECT token FROM requests WHERE token >= ?1 AND token < ?1 || 'z' ORDER BY token LIMIT 5",
            [prefix],
        )
    }

    pub(crate) fn tokens_changed_after(&self, seq: u64) -> Result<Vec<String>> {
        self.all("SELECT token FROM requests WHERE changed > ?1", [seq.cast_signed()])
    }

    /// The entry that last changed any request.
    pub(crate) fn last_request_change(&self) -> Result<u64> {
        Ok(self.one::<i64>("SELECT max(changed) FROM requests", [])?.unwrap_or(0).cast_unsigned())
    }
}
