//! The runs, and what leads to each.

use super::{IndexFile, Term, bound, number};
use crate::base::error::Result;

impl IndexFile {
    pub(crate) fn link(&self, term: Term, run: u64) -> Result<()> {
        let sql = "INSERT INTO links (term, run) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET run = ?2";
        self.execute(sql, (term.0, bound(run))).map(drop)
    }

    /// The run that the term leads to, and for a call its outcome.
    pub(crate) fn linked(&self, term: Term) -> Result<Option<(u64, Option<String>)>> {
        self.one("SELECT run, outcome FROM links WHERE term = ?1", [term.0], |row| {
            Ok((number(row, 0)?, row.get(1)?))
        })
    }

    pub(crate) fn set_outcome(&self, call: Term, outcome: &str) -> Result<()> {
        self.execute("UPDATE links SET outcome = ?2 WHERE term = ?1", (call.0, outcome)).map(drop)
    }

    pub(crate) fn run(&self, id: u64) -> Result<Option<String>> {
        self.one("SELECT body FROM runs WHERE id = ?1", [bound(id)], |row| row.get(0))
    }

    pub(crate) fn put_run(&self, id: u64, last: u64, has_changes: bool, body: &str) -> Result<()> {
        self.execute("REPLACE INTO runs VALUES (?1, ?2, ?3, ?4)", (bound(id), bound(last), has_changes, body))
            .map(drop)
    }

    /// Whether the run had not changed that file before.
    pub(crate) fn add_changed_file(&self, run: u64, path: Term) -> Result<bool> {
        Ok(self.execute("INSERT OR IGNORE INTO run_files VALUES (?1, ?2)", (bound(run), path.0))? > 0)
    }

    /// The runs whose latest decision comes before this entry, newest first.
    pub(crate) fn runs_before(&self, seq: u64, only_with_changes: bool, count: usize) -> Result<Vec<String>> {
        let filter = if only_with_changes { "AND has_changes" } else { "" };
        let sql = format!("SELECT body FROM runs WHERE last < ?1 {filter} ORDER BY last DESC LIMIT ?2");
        self.all(&sql, (bound(seq), bound(count as u64)), |row| row.get(0))
    }
}
