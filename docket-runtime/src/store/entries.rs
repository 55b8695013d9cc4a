//! The rows of the log.

use std::ops::ControlFlow;

use super::Store;
use super::sql::{Row, cells};
use crate::base::error::Result;

/// The name of the state that holds the signed head.
pub(crate) const HEAD: &str = "head";

pub(super) const ADD_ENTRY: &str = "INSERT INTO audit (seq, entry) VALUES (?1, ?2)";

#[derive(Debug, Clone, Copy)]
pub(crate) enum Direction {
    OldestFirst,
    NewestFirst,
}

/// The signed head, and the last entry with its number.
pub(crate) struct End {
    pub(crate) head: Option<String>,
    pub(crate) last: Option<(u64, Vec<u8>)>,
}

impl End {
    pub(super) fn of(head: Option<&str>, last: Option<&dyn Row>) -> Self {
        Self {
            head: head.filter(|head| !head.is_empty()).map(str::to_owned),
            last: last.and_then(|row| {
                Some((row.number(0)?.try_into().ok()?, row.bytes(1).unwrap_or_default().into()))
            }),
        }
    }
}

pub(super) fn numbered(row: &dyn Row) -> Result<(u64, Vec<u8>)> {
    Ok((row.number(0).unwrap_or(0).cast_unsigned(), row.bytes(1).unwrap_or_default().to_vec()))
}

impl Store {
    pub(crate) fn insert_entry(&self, seq: u64, entry: &str) -> Result<()> {
        self.execute(ADD_ENTRY, cells![seq, entry])
    }

    pub(crate) fn entry(&self, seq: u64) -> Result<Option<Vec<u8>>> {
        let bytes = |row: &dyn Row| Ok(row.bytes(0).unwrap_or_default().to_vec());
        Ok(self.all("SELECT entry FROM audit WHERE seq = ?1", cells![seq], bytes)?.pop())
    }

    /// Oldest first.
    pub(crate) fn entries_between(&self, first: u64, last: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let sql = "SELECT seq, entry FROM audit WHERE seq >= ?1 AND seq <= ?2 ORDER BY seq";
        self.all(sql, cells![first, last], numbered)
    }

    /// 0 for an empty log.
    pub(crate) fn last_seq(&self) -> Result<u64> {
        self.count("SELECT max(seq) FROM audit", &[])
    }

    /// The entries before it are in archives. 0 for an empty log.
    pub(crate) fn first_seq(&self) -> Result<u64> {
        self.count("SELECT min(seq) FROM audit", &[])
    }

    pub(crate) fn delete_entries_up_to(&self, seq: u64) -> Result<()> {
        self.execute("DELETE FROM audit WHERE seq <= ?1", cells![seq])
    }

    pub(crate) fn end_of_log(&self) -> Result<End> {
        #[cfg(feature = "postgres")]
        if let Some(end) = self.postgres().and_then(super::postgres::Postgres::take_end) {
            return Ok(end);
        }
        let head = self.state(HEAD)?;
        let last = "SELECT seq, entry FROM audit ORDER BY seq DESC LIMIT 1";
        let end = self.all(last, &[], |row| Ok(End::of(head.as_deref(), Some(row))))?.pop();
        Ok(end.unwrap_or_else(|| End::of(head.as_deref(), None)))
    }

    /// Streams the rows, so that memory does not grow with the log.
    pub(crate) fn each_entry(
        &self,
        direction: Direction,
        mut visit: impl FnMut(i64, &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let (sql, start) = match direction {
            Direction::OldestFirst => {
                ("SELECT seq, entry FROM audit WHERE seq > ?1 ORDER BY seq LIMIT 512", i64::MIN)
            }
            Direction::NewestFirst => {
                ("SELECT seq, entry FROM audit WHERE seq < ?1 ORDER BY seq DESC LIMIT 512", i64::MAX)
            }
        };
        self.each_in_pages(sql, start, &mut |row| {
            Ok(visit(row.number(0).unwrap_or_default(), row.bytes(1).unwrap_or_default()))
        })
    }
}
