//! SQLite in WAL mode, for any number of processes on one machine.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Assign, FromSql};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};

use super::sql::{Cell, Row, Visit};
use super::{Durability, FORMAT};
use crate::base::error::{Error, Result};
use crate::base::platform::{self, FileId};

/// Step `n` takes a store from format `n` to `n + 1`. A released step never changes.
const MIGRATIONS: [&str; FORMAT as usize] =
    [include_str!("format_1.sql"), include_str!("format_2.sql"), include_str!("format_3.sql")];

pub(super) struct Sqlite {
    connection: Connection,
    file: Option<(PathBuf, FileId)>,
    durability: Option<Durability>,
}

pub(super) fn create(path: &Path) -> Result<()> {
    // Closing any descriptor of a file drops this process's SQLite locks on it, so only a new one is opened here.
    match platform::private_file().create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
            Err(Error::io("create", path)(error))
        }
        _ => Ok(()),
    }
}

impl Sqlite {
    pub(super) fn in_memory() -> Result<Self> {
        Ok(Self { connection: Connection::open_in_memory()?, file: None, durability: None })
    }

    pub(super) fn open(path: &Path, max_wait: Duration) -> Result<Self> {
        let id = (&std::fs::metadata(path).map_err(Error::io("open", path))?).into();
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // Reading a WAL database takes files beside it. Without a WAL and a way to make one, all is in this file.
        let is_frozen =
            path.parent().is_some_and(platform::is_read_only) && !path.with_extension("db-wal").exists();
        let connection = if is_frozen {
            let encoded = percent_encoding::percent_encode(
                path.as_os_str().as_encoded_bytes(),
                percent_encoding::NON_ALPHANUMERIC,
            );
            Connection::open_with_flags(
                format!("file:{encoded}?immutable=1"),
                flags | OpenFlags::SQLITE_OPEN_URI,
            )?
        } else {
            Connection::open_with_flags(path, flags)?
        };
        connection.busy_timeout(max_wait)?;
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Self { connection, file: Some((path.to_owned(), id)), durability: None })
    }

    /// Keeps other processes out while it is open. SQLite then holds the WAL's index in memory, and so needs no room on the disk.
    pub(super) fn open_alone(path: &Path, max_wait: Duration) -> Result<Self> {
        let sqlite = Self::open(path, max_wait)?;
        sqlite.connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        Ok(sqlite)
    }

    pub(super) fn format(&self) -> Result<i64> {
        self.pragma("PRAGMA user_version")
    }

    pub(super) fn migrate(&self, format: i64) -> Result<()> {
        // Each commit writes two whole pages, the log's last and the head's, so small pages are quicker.
        self.connection.execute_batch(
            "PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 2000;
             PRAGMA journal_size_limit = 16777216; PRAGMA fullfsync = ON",
        )?;
        if format < FORMAT {
            let steps = MIGRATIONS[format as usize..].concat();
            self.connection
                .execute_batch(&format!("BEGIN IMMEDIATE; {steps} PRAGMA user_version = {FORMAT}; COMMIT"))?;
        }
        Ok(())
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.file
            .as_ref()
            .is_none_or(|(path, id)| std::fs::metadata(path).is_ok_and(|found| FileId::from(&found) == *id))
    }

    pub(super) fn begin(&mut self, durability: Durability, max_wait: Duration) -> Result<bool> {
        if self.durability != Some(durability) {
            self.connection.execute_batch(match durability {
                Durability::Unsynced => "PRAGMA synchronous = NORMAL",
                Durability::Synced => "PRAGMA synchronous = FULL",
            })?;
            self.durability = Some(durability);
        }
        self.connection.busy_timeout(max_wait)?;
        match self.connection.prepare_cached("BEGIN IMMEDIATE")?.execute([]) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(false),
            other => Ok(other.map(|_| true)?),
        }
    }

    pub(super) fn begin_reading(&self) -> Result<()> {
        self.execute("BEGIN", &[])
    }

    pub(super) fn commit(&self) -> Result<()> {
        self.execute("COMMIT", &[])
    }

    pub(super) fn roll_back(&self) {
        if !self.connection.is_autocommit() {
            let _ = self.execute("ROLLBACK", &[]);
        }
    }

    pub(super) fn check(&self) -> Result<String> {
        match self.pragma::<String>("PRAGMA quick_check(1)")? {
            sound if sound == "ok" => Ok(format!("SQLite {}", rusqlite::version())),
            fault => Err(Error::Damaged(fault)),
        }
    }

    pub(super) fn foreign_changes(&self) -> Result<i64> {
        self.pragma("PRAGMA data_version")
    }

    fn pragma<T: FromSql>(&self, sql: &str) -> Result<T> {
        Ok(self.connection.prepare_cached(sql)?.query_row([], |row| row.get(0))?)
    }

    pub(super) fn execute(&self, sql: &str, cells: &[Cell]) -> Result<()> {
        #[cfg(test)]
        self.may_crash(sql)?;
        self.connection.prepare_cached(sql)?.execute(params_from_iter(cells))?;
        #[cfg(test)]
        self.may_crash(sql)?;
        Ok(())
    }

    #[cfg(test)]
    fn may_crash(&self, sql: &str) -> Result<()> {
        self.file
            .iter()
            .filter(|_| sql != "ROLLBACK")
            .try_for_each(|(path, _)| crate::store::fuse::burn(path))
    }

    pub(super) fn each(&self, sql: &str, cells: &[Cell], visit: Visit) -> Result<()> {
        #[cfg(test)]
        self.may_crash(sql)?;
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params_from_iter(cells))?;
        while let Some(row) = rows.next()?
            && visit(row)?.is_continue()
        {}
        Ok(())
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Number(number) => number.to_sql(to),
            Self::Text(text) => text.to_sql(to),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn number(&self, column: usize) -> Option<i64> {
        self.get_ref(column).ok()?.as_i64().ok()
    }

    fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.get_ref(column).ok()?.as_bytes().ok()
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked) => Error::locked(),
            Some(DiskFull) => {
                Self::Store("the disk that holds docket's home is full; free some space".into())
            }
            Some(ReadOnly | CannotOpen | PermissionDenied) => Self::Store(format!(
                "docket.db cannot be written ({error}); check the owner and permissions of docket's home, and that its disk is not read-only"
            )),
            Some(DatabaseCorrupt | NotADatabase | Unknown | ConstraintViolation) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Store(format!(
                "docket.db cannot be used ({error}); check that its disk is sound and not full"
            )),
        }
    }
}
