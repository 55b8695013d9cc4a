//! A connection that stays open: it hears `NOTIFY`, and shows other machines that this process is alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;

use super::Address;
use crate::base::error::{Error, Result};
use crate::store::Store;
use crate::store::sql::cells;

pub(crate) struct Listener {
    rings: Arc<AtomicU64>,
    _stop: oneshot::Sender<()>,
}

impl Listener {
    /// Returns once it listens, and holds `name`. After a restart of the server it does both again.
    pub(crate) fn start(url: &str, name: &str, max_wait: Duration) -> Result<Self> {
        let (address, name, rings) =
            (Address::parse(url, max_wait)?, name.to_owned(), Arc::<AtomicU64>::default());
        let ((stop, stopped), (ready, is_ready)) = (oneshot::channel(), std::sync::mpsc::channel());
        let counted = rings.clone();
        let listen = async move || -> Result<(), tokio_postgres::Error> {
            let (client, mut connection) = address.connect().await?;
            let ring = || _ = counted.fetch_add(1, Ordering::Relaxed);
            let set_up = async {
                address.set_up(&client).await?;
                client.execute("SELECT pg_advisory_lock(hashtextextended($1, 0))", &[&name]).await?;
                client.batch_execute("LISTEN docket").await?;
                // Something may have been missed.
                ring();
                let _ = ready.send(());
                std::future::pending().await
            };
            let mut messages = stream::poll_fn(|context| connection.poll_message(context));
            let hear = async {
                while messages.next().await.transpose()?.is_some() {
                    ring();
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
            super::driver().map(|driver| {
                driver.block_on(async {
                    tokio::select! { _ = stopped => {}, () = for_ever => {} }
                })
            })
        };
        let started = std::thread::Builder::new().name("docket-listen".into()).spawn(run);
        started.map_err(|error| Error::Internal(format!("cannot start a thread: {error}")))?;
        let failed = |_| {
            Error::Store("cannot open one more connection to PostgreSQL; raise its max_connections, and keep any pooler in session mode".into())
        };
        is_ready.recv_timeout(max_wait).map_err(failed)?;
        Ok(Self { rings, _stop: stop })
    }

    /// Goes up whenever a request or a task may have changed.
    pub(crate) fn rings(&self) -> u64 {
        self.rings.load(Ordering::Relaxed)
    }
}

impl Store {
    /// Whether a listener holds this name.
    pub(crate) fn is_listening(&self, name: &str) -> Result<bool> {
        let sql = "SELECT (NOT pg_try_advisory_xact_lock_shared(hashtextextended(?1, 0)))::int::bigint";
        Ok(self.count(sql, cells![name])? == 1)
    }
}
