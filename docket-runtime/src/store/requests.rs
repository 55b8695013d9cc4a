//! The rows of requests for approval.

use super::Store;
use super::sql::cells;
use crate::base::error::Result;
use crate::base::ids::RequestToken;

pub(crate) struct RequestRow<'a> {
    pub(crate) token: &'a str,
    pub(crate) resume_key: Option<&'a str>,
    pub(crate) due: Option<i64>,
    pub(crate) waiter: Option<&'a str>,
    pub(crate) pending: bool,
    pub(crate) changed: u64,
    pub(crate) body: &'a str,
}

impl Store {
    fn tokens(&self, sql: &'static str, cells: &[super::sql::Cell]) -> Result<Vec<RequestToken>> {
        self.all(sql, cells, |row| row.string(0).map(Into::into))
    }

    pub(crate) fn put_request(&self, row: &RequestRow) -> Result<()> {
        let sql = "INSERT INTO requests (token, resume_key, due, waiter, pending, changed, body) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT (token) DO UPDATE SET resume_key = ?2, due = ?3, waiter = ?4, pending = ?5, changed = ?6, body = ?7";
        let RequestRow { token, resume_key, due, waiter, pending, changed, body } = *row;
        self.notify();
        self.execute(sql, cells![token, resume_key, due, waiter, i64::from(pending), changed, body])
    }

    pub(crate) fn request(&self, token: &str) -> Result<Option<String>> {
        self.text("SELECT body FROM requests WHERE token = ?1", cells![token])
    }

    pub(crate) fn has_request(&self, token: &str) -> Result<bool> {
        Ok(self.count("SELECT count(*) FROM requests WHERE token = ?1", cells![token])? > 0)
    }

    pub(crate) fn request_to_resume(&self, resume_key: &str) -> Result<Option<String>> {
        self.text("SELECT body FROM requests WHERE resume_key = ?1", cells![resume_key])
    }

    pub(crate) fn open_requests(&self) -> Result<Vec<String>> {
        self.texts("SELECT body FROM requests WHERE due IS NOT NULL", &[])
    }

    pub(crate) fn count_pending(&self) -> Result<u64> {
        self.count("SELECT count(*) FROM requests WHERE due IS NOT NULL AND pending = 1", &[])
    }

    pub(crate) fn tokens_due_by(&self, time: i64) -> Result<Vec<RequestToken>> {
        self.tokens("SELECT token FROM requests WHERE due <= ?1", cells![time])
    }

    /// The next waiting process after this one, by name. A process with many requests comes up only once.
    pub(crate) fn waiter_after(&self, waiter: &str) -> Result<Option<String>> {
        self.text("SELECT waiter FROM requests WHERE waiter > ?1 ORDER BY waiter LIMIT 1", cells![waiter])
    }

    pub(crate) fn tokens_of_waiter(&self, waiter: &str) -> Result<Vec<RequestToken>> {
        self.tokens("SELECT token FROM requests WHERE waiter = ?1", cells![waiter])
    }

    /// The first few tokens that start with `prefix`.
    pub(crate) fn tokens_starting_with(&self, prefix: &str) -> Result<Vec<String>> {
        let sql = "SELECT token FROM requests WHERE token >= ?1 AND token < ?1 || 'z' ORDER BY token LIMIT 5";
        self.texts(sql, cells![prefix])
    }

    pub(crate) fn tokens_changed_after(&self, seq: u64) -> Result<Vec<RequestToken>> {
        self.tokens("SELECT token FROM requests WHERE changed > ?1 ORDER BY changed", cells![seq])
    }

    /// Deletes those that had ended for good by this entry.
    pub(crate) fn delete_requests_ended_by(&self, seq: u64) -> Result<()> {
        self.execute("DELETE FROM requests WHERE changed <= ?1 AND due IS NULL", cells![seq])
    }

    /// The entry that last changed any request.
    pub(crate) fn last_request_change(&self) -> Result<u64> {
        self.count("SELECT max(changed) FROM requests", &[])
    }
}
