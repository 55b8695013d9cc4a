//! Copies a SQLite store into PostgreSQL, row for row.

use std::ops::ControlFlow;
use std::time::Duration;

use super::Postgres;
use crate::error::{Error, Result};
use crate::store::sql::Cell;
use crate::store::{Backend, Durability, Store, locked};

/// How to read a table, how to write it, and whether each column is a number or a text.
const TABLES: &[(&str, &str, &str)] = &[
    ("SELECT * FROM audit", "INSERT INTO audit VALUES (?1, ?2)", "nt"),
    (
        "SELECT * FROM state",
        "INSERT INTO state VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2",
        "tt",
    ),
    ("SELECT * FROM requests", "INSERT INTO requests VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", "ttntnnt"),
    ("SELECT * FROM gated_calls", "INSERT INTO gated_calls VALUES (?1, ?2)", "tt"),
    ("SELECT * FROM passes", "INSERT INTO passes VALUES (?1, ?2, ?3, ?4)", "ttnn"),
    ("SELECT * FROM records", "INSERT INTO records VALUES (?1, ?2, ?3)", "ttt"),
    (
        "SELECT * FROM tasks",
        "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
        "nttttnntnttt",
    ),
    ("SELECT * FROM board", "INSERT INTO board VALUES (?1, ?2)", "tt"),
    ("SELECT * FROM timeline", "INSERT INTO timeline VALUES (?1, ?2)", "nn"),
];

impl Store {
    /// All or nothing. A database that holds this very log already is left as it is, so a move that was cut short can go on.
    pub(crate) fn copy_to_postgres(&self, url: &str, patience: Duration) -> Result<()> {
        let mut target = Self(Backend::Postgres(Box::new(Postgres::connect(url, patience)?))).migrated()?;
        if !target.begin(Durability::Synced, patience)? {
            return Err(locked());
        }
        match target.end_of_log()?.head {
            None => {}
            head if head == self.end_of_log()?.head => return Ok(()),
            Some(_) => {
                return Err(Error::Setup(
                    "that database holds another log already; name an empty one".into(),
                ));
            }
        }
        for (read, write, kinds) in TABLES {
            self.each(read, &[], &mut |row| {
                let cell = |(at, kind)| {
                    if kind == 'n' { Cell::Number(row.number(at)) } else { Cell::Text(row.text(at)) }
                };
                target
                    .execute(write, &kinds.char_indices().map(cell).collect::<Vec<_>>())
                    .map(ControlFlow::Continue)
            })?;
        }
        target.commit()
    }
}
