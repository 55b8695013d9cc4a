//! Saves statements and round trips within one write transaction.
//!
//! Writers take turns, so a row that this transaction has read or written cannot change behind its back. Rows that
//! it is known to need are therefore read together and kept, and the most frequent writes are sent as arrays.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tokio_postgres::types::Type;

use super::Queued;
use crate::store::Expected;
use crate::store::board::{ADD_TO_TIMELINE, BOARD_FOLDER, BOARD_ROW, PUT_BOARD_ROW, TASK};
use crate::store::entries::ADD_ENTRY;
use crate::store::records::RECORD;
use crate::store::sql::{Cell, Row};

const ADD_ENTRIES: &str = "INSERT INTO audit (seq, entry) SELECT * FROM unnest($1, $2)";
const ADD_TO_TIMELINES: &str = "INSERT INTO timeline (task, seq) SELECT * FROM unnest($1, $2)";
const PUT_BOARD_ROWS: &str = "INSERT INTO board (key, body) SELECT * FROM unnest($1, $2)
    ON CONFLICT (key) DO UPDATE SET body = excluded.body";
/// Gives the position of each wanted row that exists. The first array says which case of [`Expected`] each is.
const READ_EXPECTED: &str = "SELECT body, trail, position
    FROM unnest($1, $2, $3, $4) WITH ORDINALITY AS wanted (what, number, name, of_kind, position), LATERAL (
        SELECT body, trail FROM tasks WHERE what = 0 AND id = number
        UNION ALL SELECT body, NULL FROM board WHERE what = 1 AND key = name
        UNION ALL SELECT body, NULL FROM records WHERE what = 2 AND kind = of_kind AND key = name
        UNION ALL (SELECT '', NULL FROM board WHERE what = 3 AND key > name || '/' AND key < name || '0' LIMIT 1)
    ) AS found";
const MOST_ROWS_HELD: usize = 512;

/// A body, and for a task its recent calls.
#[derive(Clone)]
pub(super) struct KeptRow([Option<String>; 2]);

impl Row for KeptRow {
    fn number(&self, _: usize) -> Option<i64> {
        None
    }

    fn bytes(&self, column: usize) -> Option<&[u8]> {
        Some(self.0.get(column)?.as_ref()?.as_bytes())
    }
}

#[derive(Default)]
pub(super) struct Batch {
    /// To be read with the next round trip.
    wanted: BTreeSet<Expected>,
    /// `None` for a row that is known not to exist.
    known: HashMap<Expected, Option<KeptRow>>,
    entries: Vec<(i64, String)>,
    timelines: Vec<(i64, i64)>,
    board_rows: BTreeMap<String, String>,
}

impl Batch {
    pub(super) fn expect(&mut self, rows: Vec<Expected>) {
        self.wanted.extend(rows.into_iter().filter(|row| !self.known.contains_key(row)));
    }

    /// The row that a statement reads, if it is known or about to be.
    pub(super) fn row_read_by(&self, sql: &str, cells: &[Cell]) -> Option<Expected> {
        let row = match (sql, cells) {
            _ if self.known.is_empty() && self.wanted.is_empty() => return None,
            (TASK, [Cell::Number(Some(id))]) => Expected::Task(id.cast_unsigned()),
            (BOARD_ROW, [Cell::Text(Some(key))]) => Expected::BoardRow((*key).into()),
            (BOARD_FOLDER, [Cell::Text(Some(folder))]) => Expected::EmptyFolder((*folder).into()),
            (RECORD, [Cell::Text(Some(kind)), Cell::Text(Some(key))]) => {
                Expected::Record((*kind).into(), (*key).into())
            }
            _ => return None,
        };
        (self.known.contains_key(&row) || self.wanted.contains(&row)).then_some(row)
    }

    pub(super) fn is_wanted(&self, row: &Expected) -> bool {
        self.wanted.contains(row)
    }

    pub(super) fn known(&self, row: &Expected) -> Option<Option<KeptRow>> {
        self.known.get(row).cloned()
    }

    /// Takes note of a write. True if it is held, to be sent with others of its kind.
    pub(super) fn write(&mut self, sql: &str, cells: &[Cell]) -> bool {
        let text = |text: &str| text.replace('\0', "\u{fffd}");
        match (sql, cells) {
            (ADD_ENTRY, [Cell::Number(Some(seq)), Cell::Text(Some(entry))]) => {
                self.entries.push((*seq, text(entry)));
            }
            (ADD_TO_TIMELINE, [Cell::Number(Some(task)), Cell::Number(Some(seq))]) => {
                self.timelines.push((*task, *seq));
            }
            (PUT_BOARD_ROW, [Cell::Text(Some(key)), Cell::Text(Some(body))]) => {
                for (end, _) in key.match_indices('/') {
                    self.known.remove(&Expected::EmptyFolder(key[..end].into()));
                }
                let row = Expected::BoardRow((*key).into());
                self.wanted.remove(&row);
                self.known.insert(row, Some(KeptRow([Some(text(body)), None])));
                self.board_rows.insert(text(key), text(body));
            }
            (_, [Cell::Number(Some(id)), ..])
                if sql.starts_with("UPDATE tasks ") && sql.ends_with(" id = ?1") =>
            {
                self.known.remove(&Expected::Task(id.cast_unsigned()));
                return false;
            }
            _ => {
                self.known.retain(|row, _| !sql.contains(row.table()));
                return false;
            }
        }
        true
    }

    /// The held writes that must be sent before this statement: those to the tables that it names, or all of them.
    pub(super) fn due_before(&mut self, sql: &str) -> Vec<Queued> {
        let is_due = |table: &str, count: usize| {
            count > 0 && (sql == "COMMIT" || sql.contains(table) || count >= MOST_ROWS_HELD)
        };
        let mut due = Vec::new();
        if is_due("audit", self.entries.len()) {
            let (numbers, entries): (Vec<_>, Vec<_>) = self.entries.drain(..).unzip();
            due.push(Queued(ADD_ENTRIES, vec![of_numbers(numbers), of_texts(entries)]));
        }
        if is_due("timeline", self.timelines.len()) {
            let (tasks, numbers) = self.timelines.drain(..).unzip();
            due.push(Queued(ADD_TO_TIMELINES, vec![of_numbers(tasks), of_numbers(numbers)]));
        }
        if is_due("board", self.board_rows.len()) {
            let (keys, bodies) = std::mem::take(&mut self.board_rows).into_iter().unzip();
            due.push(Queued(PUT_BOARD_ROWS, vec![of_texts(keys), of_texts(bodies)]));
        }
        due
    }

    /// Adds the statement that reads the wanted rows, if there are any. Its answer goes to [`Self::learn`].
    pub(super) fn ask(&mut self, statements: &mut Vec<Queued>) -> Option<Vec<Expected>> {
        let asked = Vec::from_iter(std::mem::take(&mut self.wanted));
        let columns = asked.iter().map(|row| match row {
            Expected::Task(id) => (0, id.cast_signed(), String::new(), String::new()),
            Expected::BoardRow(key) => (1, 0, key.clone(), String::new()),
            Expected::Record(kind, key) => (2, 0, key.clone(), kind.clone()),
            Expected::EmptyFolder(folder) => (3, 0, folder.clone(), String::new()),
        });
        let (what, numbers, names, kinds): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = columns.collect();
        (!asked.is_empty()).then(|| {
            statements.extend(self.due_before(READ_EXPECTED));
            let arrays = vec![of_numbers(what), of_numbers(numbers), of_texts(names), of_texts(kinds)];
            statements.push(Queued(READ_EXPECTED, arrays));
            asked
        })
    }

    pub(super) fn learn(&mut self, asked: Vec<Expected>, answer: &[tokio_postgres::Row]) {
        let kept = |row: &dyn Row| KeptRow([0, 1].map(|column| row.text(column).map(str::to_owned)));
        let mut found: HashMap<_, _> = answer.iter().map(|row| (row.number(2), kept(row))).collect();
        for (row, position) in asked.into_iter().zip(1..) {
            match (found.remove(&Some(position)), &row) {
                (Some(_), Expected::EmptyFolder(_)) => {}
                (found, _) => _ = self.known.insert(row, found),
            }
        }
    }
}

impl Expected {
    fn table(&self) -> &'static str {
        match self {
            Self::Task(_) => "tasks",
            Self::BoardRow(_) | Self::EmptyFolder(_) => "board",
            Self::Record(..) => "records",
        }
    }
}

fn of_numbers(numbers: Vec<i64>) -> super::Parameter {
    (Box::new(numbers), Type::INT8_ARRAY)
}

fn of_texts(texts: Vec<String>) -> super::Parameter {
    (Box::new(texts), Type::TEXT_ARRAY)
}
