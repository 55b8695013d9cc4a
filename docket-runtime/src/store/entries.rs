//! The rows of the log.

use std::ops::ControlFlow;

use super::Store;
use crate::error::Result;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Direction {
    OldestFirst,
    NewestFirst,
}

impl Store {
    pub(crate) fn insert_entry(&self, seq: u64, entry: &str) -> Result<()> {
        self.execute("INSERT INTO audit (seq, entry) VALUES (?1, ?2)", (seq.cast_signed(), entry)).map(drop)
    }

    pub(crate) fn entry(&self, seq: u64) -> Result<Option<Vec<u8>>> {
        self.one("SELECT CAST(entry AS BLOB) FROM audit WHERE seq = ?1", [seq.cast_signed()])
    }

    /// 0 for an empty log.
    pub(crate) fn last_seq(&self) -> Result<u64> {
        Ok(self.one::<i64>("SELECT max(seq) FROM audit", [])?.unwrap_or(0).max(0).cast_unsigned())
    }

    /// Streams the rows, so that memory does not grow with the log.
    pub(crate) fn each_entry(
        &self,
        direction: Direction,
        mut visit: impl FnMut(i64, &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare(match direction {
            Direction::OldestFirst => "SELECT seq, entry FROM audit ORDER BY seq",
            Direction::NewestFirst => "SELECT seq, entry FROM audit ORDER BY seq DESC",
        })?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            if visit(row.get(0)?, row.get_ref(1)?.as_bytes().unwrap_or_default()).is_break() {
                break;
            }
        }
        Ok(())
    }
}
