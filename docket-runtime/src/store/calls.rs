//! What is kept about calls besides their entries: those whose outcome is owed, and counts for limits.

use super::Store;
use super::sql::cells;
use crate::base::error::Result;

impl Store {
    pub(crate) fn put_gated_call(&self, id: &str, body: &str) -> Result<()> {
        let sql =
            "INSERT INTO gated_calls (id, body) VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET body = ?2";
        self.execute(sql, cells![id, body])
    }

    pub(crate) fn gated_call(&self, id: &str) -> Result<Option<String>> {
        self.text("SELECT body FROM gated_calls WHERE id = ?1", cells![id])
    }

    pub(crate) fn delete_gated_calls_before(&self, id: &str) -> Result<()> {
        self.execute("DELETE FROM gated_calls WHERE id < ?1", cells![id])
    }

    /// When the caller's `count`th latest call under the rule passed.
    pub(crate) fn time_of_pass(&self, rule: &str, caller: &str, count: u32) -> Result<Option<i64>> {
        let number = self.last_pass(rule, caller)? - i64::from(count) + 1;
        let sql = "SELECT at FROM passes WHERE rule = ?1 AND caller = ?2 AND number = ?3";
        self.number(sql, cells![rule, caller, number])
    }

    /// Adds a pass, and forgets all but the latest `keep`.
    pub(crate) fn add_pass(&self, rule: &str, caller: &str, at: i64, keep: u32) -> Result<()> {
        let number = self.last_pass(rule, caller)? + 1;
        let add = "INSERT INTO passes (rule, caller, number, at) VALUES (?1, ?2, ?3, ?4)";
        self.execute(add, cells![rule, caller, number, at])?;
        let forget = "DELETE FROM passes WHERE rule = ?1 AND caller = ?2 AND number <= ?3";
        self.execute(forget, cells![rule, caller, number - i64::from(keep)])
    }

    pub(crate) fn delete_passes_before(&self, rule: &str, time: i64) -> Result<()> {
        self.execute("DELETE FROM passes WHERE rule = ?1 AND at < ?2", cells![rule, time])
    }

    fn last_pass(&self, rule: &str, caller: &str) -> Result<i64> {
        let sql = "SELECT max(number) FROM passes WHERE rule = ?1 AND caller = ?2";
        Ok(self.number(sql, cells![rule, caller])?.unwrap_or(0))
    }
}
