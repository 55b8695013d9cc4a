//! The desk's own SQLite file. docket's store is another one.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::{Connection, Params, Row};
use serde_json::Value;

use crate::Result;

#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(include_str!("schema.sql"))?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Does all of `work` or none of it. SQLite blocks its thread, so other requests move to another meanwhile.
    pub fn transaction<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        tokio::task::block_in_place(|| {
            let mut connection = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let transaction = connection.transaction()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    /// Gives the number of rows that changed.
    pub fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.transaction(|database| database.execute(sql, values))
    }

    /// Each row's only column, which is JSON.
    pub fn json(&self, sql: &str, values: impl Params) -> Result<Value> {
        let rows = self.rows::<(String,)>(sql, values)?;
        rows.iter().map(|(row,)| Ok(serde_json::from_str::<Value>(row)?)).collect()
    }

    /// Each row as a tuple.
    pub fn rows<T>(&self, sql: &str, values: impl Params) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        self.transaction(|database| {
            database.prepare_cached(sql)?.query_map(values, |row| T::try_from(row))?.collect()
        })
    }
}
