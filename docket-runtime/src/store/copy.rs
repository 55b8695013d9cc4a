//! Copies one store into another, row for row.

use std::ops::ControlFlow;
use std::time::Duration;

use super::sql::{Cell, Row};
use super::{Durability, Store};
use crate::base::error::{Error, Result};

/// The format that brought a table, how to read it, how to write it, and whether each column is a number or a text.
const TABLES: &[(i64, &str, &str, &str)] = &[
    (
        1,
        "SELECT * FROM state WHERE name <> 'format'",
        "INSERT INTO state VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2",
        "tt",
    ),
    (1, "SELECT * FROM requests", "INSERT INTO requests VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", "ttntnnt"),
    (1, "SELECT * FROM gated_calls", "INSERT INTO gated_calls VALUES (?1, ?2)", "tt"),
    (1, "SELECT * FROM passes", "INSERT INTO passes VALUES (?1, ?2, ?3, ?4)", "ttnn"),
    (1, "SELECT * FROM records", "INSERT INTO records VALUES (?1, ?2, ?3)", "ttt"),
    (
        2,
        "SELECT * FROM tasks",
        "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
        "nttttnntnttt",
    ),
    (2, "SELECT * FROM board", "INSERT INTO board VALUES (?1, ?2)", "tt"),
    (2, "SELECT * FROM timeline", "INSERT INTO timeline VALUES (?1, ?2)", "nn"),
];

impl Store {
    /// All or nothing. A target that holds this very log already is left as it is, so a move that was cut short can go on.
    pub(crate) fn copy_to(&self, target: &mut Self, max_wait: Duration) -> Result<()> {
        if !target.begin(Durability::Synced, max_wait)? {
            return Err(Error::locked());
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
        let insert = |sql, kinds: &str, row: &dyn Row| {
            let cell = |(at, kind)| {
                if kind == 'n' { Cell::Number(row.number(at)) } else { Cell::Text(row.text(at)) }
            };
            target
                .execute(sql, &kinds.char_indices().map(cell).collect::<Vec<_>>())
                .map(ControlFlow::Continue)
        };
        let entries = "SELECT seq, entry FROM audit WHERE seq > ?1 ORDER BY seq LIMIT 512";
        self.each_in_pages(entries, i64::MIN, &mut |row| {
            insert("INSERT INTO audit VALUES (?1, ?2)", "nt", row)
        })?;
        let format = self.format()?;
        for (_, read, write, kinds) in TABLES.iter().filter(|(since, ..)| *since <= format) {
            self.each(read, &[], &mut |row| insert(write, kinds, row))?;
        }
        target.commit()
    }
}
