//! A SQLite file beside the store, from which a server answers its pages without reading the whole log.
//!
//! All in it is derived, so it has no migrations: one of another layout is built again. No call waits for it.

mod entries;
mod runs;
mod tasks;

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Params, Row};

use crate::base::error::Result;
pub(crate) use tasks::{IndexedTask, TaskCountRow, TaskFilter};

const SCHEMA: &str = include_str!("schema.sql");

pub(crate) struct IndexFile(Connection);

/// A hash of a value with its kind. At 64 bits, two of a billion terms are unlikely to collide.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Term(i64);

impl Term {
    pub(crate) fn of(kind: &str, value: &str) -> Self {
        let seal = super::seal_of([kind, "\0", value].concat().as_bytes());
        Self(i64::from_le_bytes(seal.first_chunk().copied().unwrap_or_default()))
    }
}

impl IndexFile {
    /// Without a path it is in memory. `layout` names what the caller stores in it.
    pub(crate) fn open(path: Option<&Path>, layout: &str) -> Result<Self> {
        let Some(path) = path else { return Self::prepared(Connection::open_in_memory()?, layout) };
        super::sqlite::create(path)?;
        Self::prepared(Connection::open(path)?, layout).or_else(|_| {
            for ending in ["", "-wal", "-shm"] {
                let _ = std::fs::remove_file(format!("{}{ending}", path.display()));
            }
            super::sqlite::create(path)?;
            Self::prepared(Connection::open(path)?, layout)
        })
    }

    fn prepared(connection: Connection, layout: &str) -> Result<Self> {
        let version = Term::of(SCHEMA, layout).0 as i32 | 1;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -32000; BEGIN IMMEDIATE",
        )?;
        if connection.query_row("PRAGMA user_version", [], |row| row.get::<_, i32>(0))? != version {
            // In a file of another layout this fails, and the file is replaced.
            connection.execute_batch(&format!("{SCHEMA} PRAGMA user_version = {version};"))?;
        }
        connection.execute_batch("COMMIT")?;
        Ok(Self(connection))
    }

    /// Runs `write` in one transaction. Another server on the same home waits for it.
    pub(crate) fn write<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.0, rusqlite::TransactionBehavior::Immediate)?;
        let written = write()?;
        transaction.commit()?;
        Ok(written)
    }

    pub(crate) fn clear(&self) -> Result<()> {
        let tables = self
            .all("SELECT name FROM sqlite_schema WHERE type = 'table'", [], |row| row.get::<_, String>(0))?;
        tables.iter().try_for_each(|table| self.execute(&format!("DELETE FROM {table}"), []).map(drop))
    }

    /// The number and the hash of the last entry that it has taken in.
    pub(crate) fn progress(&self) -> Result<Option<(u64, String)>> {
        self.one("SELECT seq, hash FROM progress", [], |row| Ok((number(row, 0)?, row.get(1)?)))
    }

    pub(crate) fn set_progress(&self, seq: u64, hash: &str) -> Result<()> {
        self.execute("REPLACE INTO progress (rowid, seq, hash) VALUES (1, ?1, ?2)", (seq.cast_signed(), hash))
            .map(drop)
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(values)?)
    }

    fn one<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.0.prepare_cached(sql)?.query_row(values, read).optional()?)
    }

    fn all<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(values, read)?.collect::<Result<_, _>>()?)
    }
}

fn number(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

/// For a bound that a caller gives, which may be larger than SQLite's numbers.
fn bound(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
