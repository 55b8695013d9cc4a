//! A connection that stays open: it hears `NOTIFY`, and shows other machines that this process is alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;

use super::Address;
use crate::base::error::{Error, Result};
use crate::store::sql::cells;
use crate::store::{Store, start_thread};

pub(crate) struct Listener {
    notifications: Arc<AtomicU64>,
    has_listened: Arc<AtomicBool>,
    _stop: oneshot::Sender<()>,
}

impl Listener {
    /// Returns at once, and goes on to listen and to hold `name`. After a restart of the server it does both again.
    pub(crate) fn start(url: &str, name: &str, max_wait: Duration) -> Result<Self> {
        let (address, name, notifications) =
            (Address::parse(url, max_wait)?, name.to_owned(), Arc::<AtomicU64>::default());
        let ((stop, stopped), has_listened) = (oneshot::channel(), Arc::<AtomicBool>::default());
        let (counted, ready, driver) = (notifications.clone(), has_listened.clone(), super::Driver::new()?);
        let listen = async move || -> Result<(), tokio_postgres::Error> {
            let (client, mut connection) = address.connect().await?;
            let notify = || _ = counted.fetch_add(1, Ordering::Relaxed);
            let set_up = async {
                address.set_up(&client).await?;
                client.execute("SELECT pg_advisory_lock(hashtextextended($1, 0))", &[&name]).await?;
                client.batch_execute("LISTEN docket").await?;
                // Something may have been missed.
                notify();
                ready.store(true, Ordering::Release);
                std::future::pending().await
            };
            let mut messages = stream::poll_fn(|context| connection.poll_message(context));
            let hear = async {
                while messages.next().await.transpose()?.is_some() {
                    notify();
                }
                Ok(())
            };
            tokio::select! { failed = set_up => failed, ended = hear => ended }
        };
        let run = move || {
            let for_ever = async {
                loop {
                    let _ = listen().await;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            };
            driver.block_on(async {
                tokio::select! { _ = stopped => {}, () = for_ever => {} }
            });
        };
        start_thread("docket-listen", run)?;
        Ok(Self { notifications, has_listened, _stop: stop })
    }

    /// Blocks until it has begun to listen, and holds its name.
    pub(crate) fn wait_for_start(&self, max_wait: Duration) -> Result<()> {
        let start = Instant::now();
        while self.notifications().is_none() {
            if start.elapsed() >= max_wait {
                return Err(Error::Store("cannot open one more connection to PostgreSQL; raise its max_connections, and keep any pooler in session mode".into()));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Goes up whenever a request or a task may have changed. `None` until it has begun to listen.
    pub(crate) fn notifications(&self) -> Option<u64> {
        self.has_listened.load(Ordering::Acquire).then(|| self.notifications.load(Ordering::Relaxed))
    }
}

impl Store {
    /// Whether a listener holds this name.
    pub(crate) fn is_listening(&self, name: &str) -> Result<bool> {
        let sql = "SELECT (NOT pg_try_advisory_xact_lock_shared(hashtextextended(?1, 0)))::int::bigint";
        Ok(self.count(sql, cells![name])? == 1)
    }
}
