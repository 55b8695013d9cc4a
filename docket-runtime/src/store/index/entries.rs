//! Finds entries by their terms and their time.

use super::{IndexFile, Term, bound, number};
use crate::base::error::Result;

impl IndexFile {
    pub(crate) fn post(&self, term: Term, seq: u64) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO postings VALUES (?1, ?2)", (term.0, bound(seq))).map(drop)
    }

    /// The latest entry with the term, up to this one.
    pub(crate) fn latest_with(&self, term: Term, at_most: u64) -> Result<Option<u64>> {
        let sql = "SELECT seq FROM postings WHERE term = ?1 AND seq <= ?2 ORDER BY seq DESC LIMIT 1";
        self.one(sql, (term.0, bound(at_most)), |row| number(row, 0))
    }

    /// Oldest first.
    pub(crate) fn all_with(&self, term: Term) -> Result<Vec<u64>> {
        self.all("SELECT seq FROM postings WHERE term = ?1 ORDER BY seq", [term.0], |row| number(row, 0))
    }

    /// In milliseconds.
    pub(crate) fn latest_time(&self) -> Result<Option<i64>> {
        self.one("SELECT at FROM times ORDER BY at DESC LIMIT 1", [], |row| row.get(0))
    }

    pub(crate) fn add_time(&self, at: i64, seq: u64, is_backdated: bool) -> Result<()> {
        let sql = if is_backdated {
            "INSERT INTO backdated (at, seq) VALUES (?1, ?2)"
        } else {
            "INSERT INTO times (at, seq) VALUES (?1, ?2)"
        };
        self.execute(sql, (at, bound(seq))).map(drop)
    }

    /// No entry before this one is from that time or later. `None` if no entry is.
    pub(crate) fn first_from(&self, at: i64) -> Result<Option<u64>> {
        self.one("SELECT seq FROM times WHERE at >= ?1 ORDER BY at LIMIT 1", [at], |row| number(row, 0))
    }

    /// No entry after this one is from that time or earlier. `None` if any may be.
    pub(crate) fn last_until(&self, at: i64) -> Result<Option<u64>> {
        let sql = "SELECT seq FROM backdated WHERE at <= ?1 ORDER BY seq DESC LIMIT 1";
        let backdated = self.one(sql, [at], |row| number(row, 0))?.unwrap_or(0);
        Ok(self.first_from(at.saturating_add(1))?.map(|later| backdated.max(later - 1)))
    }

    pub(crate) fn tally(&self, minute: i64, event: &str) -> Result<()> {
        let sql = "INSERT INTO tallies VALUES (?1, ?2, 1) ON CONFLICT DO UPDATE SET times = times + 1";
        self.execute(sql, (minute, event)).map(drop)
    }

    pub(crate) fn tallies_from(&self, minute: i64) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT event, sum(times) FROM tallies WHERE minute >= ?1 GROUP BY event";
        self.all(sql, [minute], |row| Ok((row.get(0)?, number(row, 1)?)))
    }
}
