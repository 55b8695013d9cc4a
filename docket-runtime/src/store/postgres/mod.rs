//! PostgreSQL, for many machines. Writes are held back and sent with the next read, to save round trips.

mod address;
mod batch;
mod driver;
mod errors;
mod listener;
mod parameters;
mod tls;
mod user_files;

use std::cell::{Cell as Flag, RefCell};
use std::collections::HashMap;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::maybe_done;
use jiff::Timestamp;

use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};

use super::entries::End;
use super::sql::{Cell, Row, Visit};
use super::{Durability, Expected, FORMAT};
use crate::base::error::{Error, Result};
use address::Address;
pub(crate) use address::password_in;
use batch::Batch;
use driver::Driver;
use errors::{is_fatal, is_passing};
pub(crate) use listener::Listener;

/// Each step, with the format that it leads to. The first format on PostgreSQL was 2. A released step never changes.
const MIGRATIONS: [(i64, &str); FORMAT as usize - 1] =
    [(2, include_str!("format_2.sql")), (3, include_str!("format_3.sql"))];
const MOST_QUEUED: usize = 512;
/// How long the server may stay silent, beyond the wait for its lock.
const SILENCE: Duration = Duration::from_secs(60);
const NOW: &str = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";
/// The outer query reads the clock only once the row is locked.
const LOCK: &str = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint, value,
    (SELECT value FROM state WHERE name = 'format') FROM (SELECT value FROM state WHERE name = 'head' FOR UPDATE) AS head";

type Rows = Vec<tokio_postgres::Row>;

pub(super) struct Postgres {
    address: Address,
    max_wait: Duration,
    session: RefCell<Option<Session>>,
    /// After the session, so that it is dropped later and can still close the connection.
    driver: Driver,
    queued: RefCell<Vec<Queued>>,
    /// Only while a write is open, or about to be.
    batch: RefCell<Option<Batch>>,
    in_transaction: Flag<bool>,
    must_notify: Flag<bool>,
    time: Flag<Option<Timestamp>>,
    /// Fetched with the lock.
    end: RefCell<Option<End>>,
}

struct Session {
    client: Client,
    prepared: HashMap<&'static str, Statement>,
}

type Parameter = (Box<dyn ToSql + Send + Sync>, Type);

struct Queued(&'static str, Vec<Parameter>);

impl Queued {
    fn new(sql: &'static str, cells: &[Cell]) -> Self {
        let owned = |cell: &Cell| -> Parameter {
            match *cell {
                Cell::Number(number) => (Box::new(number), Type::INT8),
                // PostgreSQL's text cannot hold it. In a body it is escaped anyway.
                Cell::Text(text) => (Box::new(text.map(|text| text.replace('\0', "\u{fffd}"))), Type::TEXT),
            }
        };
        Self(sql, cells.iter().map(owned).collect())
    }
}

impl Session {
    async fn open(address: &Address) -> Result<Self, tokio_postgres::Error> {
        let (client, connection) = address.connect().await?;
        tokio::spawn(connection);
        address.set_up(&client).await?;
        Ok(Self { client, prepared: HashMap::new() })
    }

    /// Sends all the statements before it reads any answer.
    async fn run(&mut self, batch: &[Queued]) -> Result<Vec<Rows>, tokio_postgres::Error> {
        for Queued(sql, cells) in batch {
            if !self.prepared.contains_key(sql) {
                let types: Vec<_> = cells.iter().map(|(_, kind)| kind.clone()).collect();
                self.prepared.insert(sql, self.client.prepare_typed(&sql.replace('?', "$"), &types).await?);
            }
        }
        let query = async |Queued(sql, cells): &Queued| {
            let values: Vec<_> = cells.iter().map(|(value, _)| &**value as &(dyn ToSql + Sync)).collect();
            self.client.query(&self.prepared[sql], &values).await
        };
        let mut sent: Vec<_> = batch.iter().map(|queued| Box::pin(maybe_done(query(queued)))).collect();
        // A statement is sent when it is first polled.
        std::future::poll_fn(|context| {
            Poll::Ready(sent.iter_mut().for_each(|query| _ = query.as_mut().poll(context)))
        })
        .await;
        let mut answers = Vec::new();
        for query in &mut sent {
            query.as_mut().await;
            answers.extend(query.as_mut().take_output().transpose()?);
        }
        Ok(answers)
    }
}

impl Postgres {
    pub(super) fn connect(url: &str, max_wait: Duration) -> Result<Self> {
        let postgres = Self {
            address: Address::parse(url, max_wait)?,
            max_wait,
            driver: Driver::new()?,
            session: RefCell::default(),
            queued: RefCell::default(),
            batch: RefCell::default(),
            in_transaction: Flag::default(),
            must_notify: Flag::default(),
            time: Flag::default(),
            end: RefCell::default(),
        };
        postgres.note_time(&postgres.query(NOW)?);
        Ok(postgres)
    }

    fn block_on<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let limit = self.max_wait.saturating_add(SILENCE);
        let done = self.driver.block_on(async { tokio::time::timeout(limit, work).await.ok() });
        done.flatten().ok_or_else(|| {
            Error::Store("PostgreSQL does not answer; check the server and the network".into())
        })
    }

    /// Outside a transaction nothing is lost with the connection, so there it connects again until `max_wait` is over.
    fn send(&self, batch: &[Queued]) -> Result<Result<Vec<Rows>, tokio_postgres::Error>> {
        let start = Instant::now();
        loop {
            let (session, address) = (self.session.take(), &self.address);
            if session.is_none() && self.in_transaction.get() {
                return Err(Error::Store("the connection to PostgreSQL was lost; try again".into()));
            }
            let (session, answers) = self.block_on(async {
                let mut session = match session {
                    Some(session) => session,
                    None => match Session::open(address).await {
                        Ok(session) => session,
                        Err(error) => return (None, Err(error)),
                    },
                };
                let answers = session.run(batch).await;
                (Some(session).filter(|_| !answers.as_ref().is_err_and(is_fatal)), answers)
            })?;
            self.session.replace(session);
            let may_retry = !self.in_transaction.get() && start.elapsed() < self.max_wait;
            match answers {
                Err(error) if may_retry && is_passing(&error) => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                answers => return Ok(answers),
            }
        }
    }

    /// Returns the rows of `last`.
    fn flush(&self, last: Queued) -> Result<Rows> {
        let mut statements = self.queued.take();
        statements.extend(self.batch.borrow_mut().iter_mut().flat_map(|batch| batch.due_before(last.0)));
        statements.push(last);
        Ok(self.send(&statements)??.pop().unwrap_or_default())
    }

    /// Sends the statements, and reads the expected rows after them.
    fn send_and_read_expected(
        &self,
        mut statements: Vec<Queued>,
    ) -> Result<Result<Vec<Rows>, tokio_postgres::Error>> {
        let asked = self.batch.borrow_mut().as_mut().and_then(|batch| batch.ask(&mut statements));
        let answers = self.send(&statements)?;
        if let (Some(asked), Ok([.., answer]), Some(batch)) =
            (asked, answers.as_deref(), &mut *self.batch.borrow_mut())
        {
            batch.learn(asked, answer);
        }
        Ok(answers)
    }

    pub(super) fn expect(&self, rows: Vec<Expected>) {
        self.batch.borrow_mut().get_or_insert_default().expect(rows);
    }

    fn query(&self, sql: &'static str) -> Result<Rows> {
        self.flush(Queued::new(sql, &[]))
    }

    fn note_time(&self, rows: &Rows) {
        self.time.set(rows.first().and_then(|row| Timestamp::from_microsecond(row.number(0)?).ok()));
    }

    pub(super) fn time(&self) -> Option<Timestamp> {
        self.time.get()
    }

    pub(super) fn take_end(&self) -> Option<End> {
        self.end.take()
    }

    fn first_text(&self, sql: &'static str) -> Result<Option<String>> {
        Ok(self.query(sql)?.first().and_then(|row| row.text(0).map(str::to_owned)))
    }

    pub(super) fn format(&self) -> Result<i64> {
        if self.first_text("SELECT to_regclass('state')::text")?.is_none() {
            return Ok(0);
        }
        let format = self.first_text("SELECT value FROM state WHERE name = 'format'")?;
        format.and_then(|format| format.parse().ok()).ok_or_else(|| {
            Error::Setup(
                "this database has a table `state` that is not docket's; give docket a database of its own"
                    .into(),
            )
        })
    }

    pub(super) fn migrate(&self, format: i64) -> Result<()> {
        if format == FORMAT {
            return Ok(());
        }
        // Several hosts may start on a new or an older database at once.
        self.query("SELECT pg_advisory_lock(hashtextextended('docket setup', 0))")?;
        let format = self.format()?;
        if let Some(Session { client, .. }) = self.session.borrow().as_ref().filter(|_| format < FORMAT) {
            // An older docket that is writing finishes first, and its next write finds the new format.
            let wait = if format > 0 { "LOCK TABLE state IN EXCLUSIVE MODE;" } else { "" };
            let steps: String =
                MIGRATIONS.iter().filter(|(to, _)| *to > format).map(|(_, sql)| *sql).collect();
            // The statements of one batch are one transaction.
            let batch = format!("{wait}\n{steps}\nUPDATE state SET value = '{FORMAT}' WHERE name = 'format'");
            self.block_on(client.batch_execute(&batch))??;
        }
        self.query("SELECT pg_advisory_unlock_all()").map(drop)
    }

    /// Every commit is synced, so that no host's copy of the head can be ahead of the log.
    pub(super) fn begin(&mut self, _: Durability, _: Duration) -> Result<bool> {
        let last = "SELECT seq, entry FROM audit ORDER BY seq DESC LIMIT 1";
        self.batch.get_mut().get_or_insert_default();
        let start = ["BEGIN", LOCK, last].map(|sql| Queued::new(sql, &[]));
        let answers = self.send_and_read_expected(start.into()).inspect_err(|_| self.roll_back())?;
        self.in_transaction.set(true);
        let answers = answers.inspect_err(|_| self.roll_back());
        if answers.as_ref().is_err_and(|error| error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE)) {
            return Ok(false);
        }
        let answers = answers?;
        let (lock, last) = (answers[1].first(), answers[2].first());
        if lock.and_then(|row| row.text(2)?.parse().ok()) != Some(FORMAT) {
            self.roll_back();
            return Err(Error::Store(
                "the database has another format now, or lost its head; upgrade docket, or restore a backup"
                    .into(),
            ));
        }
        self.note_time(&answers[1]);
        self.end.replace(Some(End::of(lock.and_then(|row| row.text(1)), last.map(|row| row as &dyn Row))));
        Ok(true)
    }

    pub(super) fn begin_reading(&self) -> Result<()> {
        let start = [
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            "SET LOCAL idle_in_transaction_session_timeout = 0",
        ];
        self.send(&start.map(|sql| Queued::new(sql, &[])))??;
        self.in_transaction.set(true);
        Ok(())
    }

    pub(super) fn notify(&self) {
        self.must_notify.set(true);
    }

    pub(super) fn commit(&self) -> Result<()> {
        if self.must_notify.take() {
            self.execute("NOTIFY docket", &[])?;
        }
        let committed = self.query("COMMIT");
        self.batch.take();
        committed.map(|_| self.in_transaction.set(false))
    }

    pub(super) fn roll_back(&self) {
        self.queued.take();
        self.batch.take();
        self.end.take();
        if self.in_transaction.get() && self.query("ROLLBACK").is_err() {
            self.session.take();
        }
        self.in_transaction.set(false);
    }

    pub(super) fn check(&self) -> Result<String> {
        let version = self.first_text("SELECT current_setting('server_version')")?.unwrap_or_default();
        // Behind a pooler, the server knows only how the pooler reaches it.
        Ok(format!("PostgreSQL {version}{}", if self.address.requires_tls() { " over TLS" } else { "" }))
    }

    pub(super) fn execute(&self, sql: &'static str, cells: &[Cell]) -> Result<()> {
        let mut queued = self.queued.borrow_mut();
        let mut batch = self.batch.borrow_mut();
        let is_held = batch.as_mut().is_some_and(|batch| batch.write(sql, cells));
        queued.extend(batch.iter_mut().flat_map(|batch| batch.due_before(if is_held { "" } else { sql })));
        queued.extend((!is_held).then(|| Queued::new(sql, cells)));
        if queued.len() >= MOST_QUEUED {
            self.send(&std::mem::take(&mut *queued))??;
        }
        Ok(())
    }

    /// What a statement reads, if that is one row which the open write knows or expects.
    fn kept_row(&self, sql: &str, cells: &[Cell]) -> Result<Option<Option<batch::KeptRow>>> {
        let batch = self.batch.borrow();
        let Some(row) = batch.as_ref().and_then(|batch| batch.row_read_by(sql, cells)) else {
            return Ok(None);
        };
        let is_wanted = batch.as_ref().is_some_and(|batch| batch.is_wanted(&row));
        drop(batch);
        if is_wanted {
            self.send_and_read_expected(self.queued.take())??;
        }
        Ok(self.batch.borrow().as_ref().and_then(|batch| batch.known(&row)))
    }

    pub(super) fn each(&self, sql: &'static str, cells: &[Cell], visit: Visit) -> Result<()> {
        if let Some(kept) = self.kept_row(sql, cells)? {
            return kept.map_or(Ok(()), |row| visit(&row).map(drop));
        }
        for row in self.flush(Queued::new(sql, cells))? {
            if visit(&row)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Row for tokio_postgres::Row {
    fn number(&self, column: usize) -> Option<i64> {
        self.try_get(column).ok()
    }

    fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.text(column).map(str::as_bytes)
    }

    fn text(&self, column: usize) -> Option<&str> {
        self.try_get(column).ok()
    }
}
