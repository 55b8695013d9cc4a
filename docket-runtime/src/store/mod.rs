//! The database: SQLite or PostgreSQL. This is the only module with SQL, and it gives no meaning to what it stores.

mod board;
mod calls;
mod copy;
mod entries;
#[cfg(test)]
pub(crate) mod fuse;
#[cfg(feature = "server")]
pub(crate) mod index;
#[cfg(feature = "postgres")]
mod postgres;
mod records;
mod requests;
mod sql;
mod sqlite;
mod threads;

use std::time::Duration;

use jiff::Timestamp;

use crate::base::error::{Error, Result};
use crate::base::home::Home;
pub(crate) use board::{QueueHead, ReadyQueue, Seal, TaskRow, seal_of};
pub(crate) use entries::{Direction, HEAD};
#[cfg(feature = "postgres")]
pub(crate) use postgres::{Listener, password_in};
pub(crate) use records::StoredRecord;
pub(crate) use requests::RequestRow;
use sql::cells;
use sqlite::Sqlite;
pub(crate) use threads::{block_on, off_thread, start_thread};

/// The version of the stored format that this docket writes.
pub(crate) const FORMAT: i64 = 3;

/// Whether a commit must reach the disk before it returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Durability {
    /// It survives a crash of the process, but not of the machine.
    Unsynced,
    Synced,
}

/// A row that a write is going to read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Expected {
    Task(u64),
    BoardRow(String),
    /// Its kind and key.
    Record(String, String),
    /// A folder of the board that most likely has no rows.
    EmptyFolder(String),
}

/// One connection.
pub(crate) struct Store(Backend);

enum Backend {
    Sqlite(Sqlite),
    #[cfg(feature = "postgres")]
    Postgres(Box<postgres::Postgres>),
}

/// Calls the method of that name on either database.
macro_rules! either {
    ($store:expr, $($call:tt)*) => {
        match $store {
            Backend::Sqlite(sqlite) => sqlite.$($call)*,
            #[cfg(feature = "postgres")]
            Backend::Postgres(postgres) => postgres.$($call)*,
        }
    };
}
use either;

impl Store {
    pub(crate) fn in_memory() -> Result<Self> {
        Self(Backend::Sqlite(Sqlite::in_memory()?)).migrated()
    }

    /// Opens the home's store for writing, creating and upgrading it as needed. The caller holds the writers' lock.
    pub(crate) fn open(home: &Home, max_wait: Duration) -> Result<Self> {
        if !home.is_shared() {
            sqlite::create(&home.database())?;
        }
        Self::open_existing(home, max_wait)?.migrated()
    }

    pub(crate) fn open_existing(home: &Home, max_wait: Duration) -> Result<Self> {
        let store = Self(match home.database_url() {
            None => Backend::Sqlite(Sqlite::open(&home.database(), max_wait)?),
            Some(_) if home.database().exists() => {
                return Err(Error::Setup(
                    "DOCKET_DATABASE_URL is set, but this home has a SQLite store; unset it, or run `docket store move`".into(),
                ));
            }
            #[cfg(feature = "postgres")]
            Some(url) => Backend::Postgres(Box::new(postgres::Postgres::connect(url, max_wait)?)),
            #[cfg(not(feature = "postgres"))]
            Some(_) => {
                return Err(Error::Setup(
                    "DOCKET_DATABASE_URL is set, but this program lacks docket-runtime's `postgres` feature"
                        .into(),
                ));
            }
        });
        store.format().map(|_| store)
    }

    /// Opens the store for one reading, which works on a full disk too.
    pub(crate) fn open_briefly(home: &Home, max_wait: Duration) -> Result<Self> {
        Self::open_existing(home, max_wait).or_else(|error| {
            if home.is_shared() {
                return Err(error);
            }
            let alone =
                Sqlite::open_alone(&home.database(), max_wait).map(|sqlite| Self(Backend::Sqlite(sqlite)));
            alone.and_then(|store| store.format().map(|_| store)).map_err(|_| error)
        })
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn open_postgres(url: &str, max_wait: Duration) -> Result<Self> {
        Self(Backend::Postgres(Box::new(postgres::Postgres::connect(url, max_wait)?))).migrated()
    }

    fn migrated(self) -> Result<Self> {
        let format = self.format()?;
        either!(&self.0, migrate(format)).map(|()| self)
    }

    /// The stored format's version; 0 for a new store. One that is too new is an error.
    pub(crate) fn format(&self) -> Result<i64> {
        match either!(&self.0, format())? {
            known @ 0..=FORMAT => Ok(known),
            newer => Err(Error::Store(format!(
                "the store has format version {newer}, which is newer than the {FORMAT} that this docket reads; upgrade docket"
            ))),
        }
    }

    /// Whether other machines may write to it.
    pub(crate) fn is_shared(&self) -> bool {
        !matches!(self.0, Backend::Sqlite(_))
    }

    /// False once the file has been deleted or replaced, when writes to it would reach nobody.
    pub(crate) fn is_in_place(&self) -> bool {
        self.sqlite().is_none_or(Sqlite::is_in_place)
    }

    fn sqlite(&self) -> Option<&Sqlite> {
        match &self.0 {
            Backend::Sqlite(sqlite) => Some(sqlite),
            #[cfg(feature = "postgres")]
            Backend::Postgres(_) => None,
        }
    }

    #[cfg(feature = "postgres")]
    fn postgres(&self) -> Option<&postgres::Postgres> {
        if let Backend::Postgres(postgres) = &self.0 { Some(postgres) } else { None }
    }

    /// Starts a write. False if another connection held the store for all of `max_wait`.
    pub(crate) fn begin(&mut self, durability: Durability, max_wait: Duration) -> Result<bool> {
        either!(&mut self.0, begin(durability, max_wait))
    }

    /// Has a server send these rows together, in place of a round trip for each. It holds for the write that is
    /// open, or for the one that begins next.
    #[cfg_attr(not(feature = "postgres"), allow(unused_variables, reason = "SQLite has no round trips"))]
    pub(crate) fn expect(&self, rows: impl FnOnce() -> Vec<Expected>) {
        #[cfg(feature = "postgres")]
        if let Some(postgres) = self.postgres() {
            postgres.expect(rows());
        }
    }

    /// The database server's time, as last seen. SQLite has only this machine's.
    pub(crate) fn time(&self) -> Option<Timestamp> {
        #[cfg(feature = "postgres")]
        return self.postgres()?.time();
        #[cfg(not(feature = "postgres"))]
        None
    }

    pub(crate) fn commit(&self) -> Result<()> {
        either!(&self.0, commit())
    }

    /// Ends any open transaction without its changes.
    pub(crate) fn roll_back(&self) {
        either!(&self.0, roll_back())
    }

    /// Runs `read` on one unchanging view, whatever writers do meanwhile.
    pub(crate) fn snapshot<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        either!(&self.0, begin_reading())?;
        let result = read(self);
        self.roll_back();
        result
    }

    pub(crate) fn check(&self) -> Result<String> {
        Ok(format!("{}, format version {}", either!(&self.0, check())?, self.format()?))
    }

    /// Changes whenever another connection commits. `None` if the database does not tell.
    pub(crate) fn foreign_changes(&self) -> Result<Option<i64>> {
        self.sqlite().map(Sqlite::foreign_changes).transpose()
    }

    /// Wakes those on other machines who wait for a request or a task, once this transaction commits.
    pub(crate) fn notify(&self) {
        #[cfg(feature = "postgres")]
        if let Some(postgres) = self.postgres() {
            postgres.notify();
        }
    }

    /// A named value.
    pub(crate) fn state(&self, name: &str) -> Result<Option<String>> {
        self.text("SELECT value FROM state WHERE name = ?1", cells![name])
    }

    pub(crate) fn set_state(&self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO state (name, value) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.execute(sql, cells![name, value])
    }
}
