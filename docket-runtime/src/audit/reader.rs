//! Reads what is committed, on a connection of its own, so that a read never waits for a writer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::Journal;
use crate::base::error::{Error, Result};
use crate::store::{Store, start_thread};

type Read = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Reader {
    connection: Mutex<Option<Store>>,
    /// Leads to the one thread that waits for PostgreSQL on behalf of all tasks. It ends with the journal.
    queue: Mutex<Option<mpsc::Sender<Read>>>,
}

impl Reader {
    fn enqueue(&self, read: Read) -> Result<()> {
        let mut queue = self.queue.lock();
        let sender = match queue.take() {
            Some(sender) => sender,
            None => {
                let (sender, reads) = mpsc::channel::<Read>();
                start_thread("docket-reader", move || {
                    for read in reads {
                        let _ = catch_unwind(AssertUnwindSafe(read));
                    }
                })?;
                sender
            }
        };
        queue.insert(sender).send(read).map_err(|_| cut_short())
    }
}

fn cut_short() -> Error {
    Error::Internal("a read from the store was cut short".into())
}

impl Journal {
    /// Blocks until the store answers, so async code uses [`Self::read_async`].
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let Some(home) = &self.home else {
            return read(&self.writer.lock().0.store);
        };
        let mut connection = self.reader.connection.lock();
        let store = match connection.take().filter(Store::is_in_place) {
            Some(store) => store,
            None => Store::open_existing(home, self.max_wait)?,
        };
        read(connection.insert(store))
    }

    /// SQLite is read on the spot, since its reads take microseconds and wait for nobody.
    pub(crate) async fn read_async<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.is_shared() {
            return self.read(read);
        }
        let (journal, (reply, result)) = (self.clone(), oneshot::channel());
        self.reader.enqueue(Box::new(move || {
            // In an outage, many callers give up before their turn comes.
            if !reply.is_closed() {
                let _ = reply.send(journal.read(read));
            }
        }))?;
        result.await.map_err(|_| cut_short())?
    }

    /// A read that opens nothing and waits for nobody. `None` if the store is a server's, is busy, or fails.
    pub(crate) fn peek<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Option<T> {
        let writer = (!self.is_shared()).then(|| self.writer.try_lock())??;
        writer.0.store.is_in_place().then(|| read(&writer.0.store).ok())?
    }

    /// Like [`Self::read_async`], for one row. A process that reads no more than that never opens a second connection.
    pub(crate) async fn read_row<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl Fn(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self.peek(&read) {
            Some(row) => Ok(row),
            None => self.read_async(read).await,
        }
    }

    /// The record of this kind with this key.
    pub(crate) async fn record<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        kind: &'static str,
        key: &str,
    ) -> Result<Option<T>> {
        let key = key.to_owned();
        self.read_row(move |store| store.record(kind, &key)).await
    }
}
