//! Statements, in the SQL that both databases speak.

use std::ops::ControlFlow;

use super::{Backend, Store, either};
use crate::base::error::{Error, Result};

#[derive(Debug, Clone, Copy)]
pub(super) enum Cell<'a> {
    Number(Option<i64>),
    Text(Option<&'a str>),
}

macro_rules! cells {
    ($($value:expr),* $(,)?) => { &[$($crate::store::sql::Cell::from($value)),*] };
}
pub(super) use cells;

macro_rules! cell_from {
    ($($kind:ty: $value:ident => $cell:expr;)*) => {$(
        impl<'a> From<$kind> for Cell<'a> {
            fn from($value: $kind) -> Self {
                $cell
            }
        }
    )*};
}
cell_from! {
    i64: number => Self::Number(Some(number));
    u64: number => Self::Number(Some(number.cast_signed()));
    Option<i64>: number => Self::Number(number);
    &'a str: text => Self::Text(Some(text));
    Option<&'a str>: text => Self::Text(text);
}

/// A column that is null, or of another type, reads as `None`.
pub(super) trait Row {
    fn number(&self, column: usize) -> Option<i64>;
    fn bytes(&self, column: usize) -> Option<&[u8]>;

    fn text(&self, column: usize) -> Option<&str> {
        str::from_utf8(self.bytes(column)?).ok()
    }

    fn string(&self, column: usize) -> Result<String> {
        self.text(column)
            .map(str::to_owned)
            .ok_or_else(|| Error::Damaged("a stored text is unreadable".into()))
    }
}

pub(super) type Visit<'v> = &'v mut dyn FnMut(&dyn Row) -> Result<ControlFlow<()>>;

impl Store {
    /// On PostgreSQL it travels with the next read or the commit, which reports its failure.
    pub(super) fn execute(&self, sql: &'static str, cells: &[Cell]) -> Result<()> {
        either!(&self.0, execute(sql, cells))
    }

    pub(super) fn each(&self, sql: &'static str, cells: &[Cell], visit: Visit) -> Result<()> {
        either!(&self.0, each(sql, cells, visit))
    }

    pub(super) fn all<T>(
        &self,
        sql: &'static str,
        cells: &[Cell],
        read: impl Fn(&dyn Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.each(sql, cells, &mut |row| {
            found.push(read(row)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(found)
    }

    pub(super) fn texts(&self, sql: &'static str, cells: &[Cell]) -> Result<Vec<String>> {
        self.all(sql, cells, |row| row.string(0))
    }

    pub(super) fn text(&self, sql: &'static str, cells: &[Cell]) -> Result<Option<String>> {
        Ok(self.texts(sql, cells)?.pop())
    }

    pub(super) fn number(&self, sql: &'static str, cells: &[Cell]) -> Result<Option<i64>> {
        Ok(self.all(sql, cells, |row| Ok(row.number(0)))?.pop().flatten())
    }

    /// Zero if there is none.
    pub(super) fn count(&self, sql: &'static str, cells: &[Cell]) -> Result<u64> {
        Ok(self.number(sql, cells)?.unwrap_or(0).max(0).cast_unsigned())
    }

    /// Reads a table of any size a page at a time. `sql` goes on from the number `?1`, its first column.
    pub(super) fn each_in_pages(&self, sql: &'static str, mut after: i64, visit: Visit) -> Result<()> {
        loop {
            let (mut last, mut flow) = (None, ControlFlow::Continue(()));
            self.each(sql, cells![after], &mut |row| {
                (last, flow) = (row.number(0), visit(row)?);
                Ok(flow)
            })?;
            match last {
                Some(last) if flow.is_continue() => after = last,
                _ => return Ok(()),
            }
        }
    }
}
