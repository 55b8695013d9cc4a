//! The database. This is the only module with SQL, and it gives no meaning to what it stores.

mod calls;
mod entries;
mod records;
mod requests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Params, types::FromSql};

use crate::error::{Error, Result};
use crate::platform::{self, FileId};
pub(crate) use entries::Direction;
pub(crate) use requests::RequestRow;

/// Step `n` takes a store from format `n` to `n + 1`. A released step never changes.
const MIGRATIONS: &[&str] = &[include_str!("format_1.sql")];
const FORMAT: i64 = MIGRATIONS.len() as i64;

/// Whether a commit must reach the disk before it returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Durability {
    /// It survives a crash of the process, but not of the machine.
    Unsynced,
    Synced,
}

/// One connection.
pub(crate) struct Store {
    connection: Connection,
    file: Option<(PathBuf, FileId)>,
    durability: Option<Durability>,
}

impl Store {
    pub(crate) fn in_memory() -> Result<Self> {
        let store = Self { connection: Connection::open_in_memory()?, file: None, durability: None };
        store.migrate()?;
        Ok(store)
    }

    /// Opens the file for writing, creating and upgrading it as needed. The caller holds the writers' lock.
    pub(crate) fn open(path: &Path, patience: Duration) -> Result<Self> {
        // Closing any descriptor of a file drops this process's SQLite locks on it, so only a new one is opened here.
        match platform::private_file().create_new(true).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                return Err(Error::io("create", path)(error));
            }
            _ => {}
        }
        let store = Self::open_existing(path, patience)?;
        store.migrate()?;
        Ok(store)
    }

    pub(crate) fn open_existing(path: &Path, patience: Duration) -> Result<Self> {
        let id = (&std::fs::metadata(path).map_err(Error::io("open", path))?).into();
        let connection = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        connection.busy_timeout(patience)?;
        connection.set_prepared_statement_cache_capacity(64);
        let store = Self { connection, file: Some((path.to_owned(), id)), durability: None };
        store.format()?;
        Ok(store)
    }

    /// The stored format's version; 0 for a new file. One that is too new is an error.
    pub(crate) fn format(&self) -> Result<i64> {
        match self.one("PRAGMA user_version", [])?.unwrap_or(0) {
            known @ 0..=FORMAT => Ok(known),
            newer => Err(Error::Store(format!(
                "the store has format version {newer}, which is newer than the {FORMAT} that this docket reads; upgrade docket"
            ))),
        }
    }

    fn migrate(&self) -> Result<()> {
        let format = self.format()?;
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

    /// False once the file has been deleted or replaced, when writes to it would reach nobody.
    pub(crate) fn is_in_place(&self) -> bool {
        self.file
            .as_ref()
            .is_none_or(|(path, id)| std::fs::metadata(path).is_ok_and(|found| FileId::from(&found) == *id))
    }

    /// Starts a write. False if another connection held the store for all of `patience`.
    pub(crate) fn begin(&mut self, durability: Durability, patience: Duration) -> Result<bool> {
        if self.durability != Some(durability) {
            self.connection.execute_batch(match durability {
                Durability::Unsynced => "PRAGMA synchronous = NORMAL",
                Durability::Synced => "PRAGMA synchronous = FULL",
            })?;
            self.durability = Some(durability);
        }
        self.connection.busy_timeout(patience)?;
        match self.connection.prepare_cached("BEGIN IMMEDIATE")?.execute([]) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(false),
            other => Ok(other.map(|_| true)?),
        }
    }

    pub(crate) fn commit(&self) -> Result<()> {
        self.execute("COMMIT", []).map(drop)
    }

    /// Ends any open transaction without its changes.
    pub(crate) fn roll_back(&self) {
        if !self.connection.is_autocommit() {
            let _ = self.execute("ROLLBACK", []);
        }
    }

    /// Runs `read` on one unchanging view, whatever writers do meanwhile.
    pub(crate) fn snapshot<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.execute("BEGIN", [])?;
        let result = read(self);
        self.roll_back();
        result
    }

    pub(crate) fn check(&self) -> Result<String> {
        match self.one::<String>("PRAGMA quick_check(1)", [])?.unwrap_or_default() {
            sound if sound == "ok" => {
                Ok(format!("SQLite {}, format version {}", rusqlite::version(), self.format()?))
            }
            fault => Err(Error::Damaged(fault)),
        }
    }

    /// Changes whenever another connection commits.
    pub(crate) fn foreign_changes(&self) -> Result<i64> {
        Ok(self.one("PRAGMA data_version", [])?.unwrap_or(0))
    }

    /// A named value, such as the signed head.
    pub(crate) fn state(&self, name: &str) -> Result<Option<String>> {
        self.one("SELECT value FROM state WHERE name = ?1", [name])
    }

    pub(crate) fn set_state(&self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO state (name, value) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.execute(sql, [name, value]).map(drop)
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    fn one<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_row(params, |row| row.get::<_, Option<T>>(0))
            .optional()?
            .flatten())
    }

    fn all<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_map(params, |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }
}

pub(crate) fn locked() -> Error {
    Error::Store(
        "the store is locked by another process; end that process, or raise `store_timeout` in config.toml"
            .into(),
    )
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked) => locked(),
            Some(DiskFull) => {
                Self::Store("the disk that holds docket's home is full; free some space".into())
            }
            Some(ReadOnly | CannotOpen | PermissionDenied) => Self::Store(format!(
                "docket.db cannot be written ({error}); check the owner and permissions of docket's home"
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
