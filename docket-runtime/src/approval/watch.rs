//! Wakes waiting callers when their requests change, in this process or another.
//!
//! One thread makes one indexed query a tick for all of them, and ends when nobody waits. PostgreSQL
//! is asked only after it has sent a notification.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Presence;
use crate::audit::Journal;
use crate::base::error::Result;
use crate::base::ids::RequestToken;

const TICK: Duration = Duration::from_millis(20);

pub(crate) struct Watch {
    journal: Arc<Journal>,
    presence: Arc<Presence>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    by_token: HashMap<RequestToken, watch::Sender<()>>,
    /// The earliest entry after which a new waiter needs to hear of changes.
    rewind_to: Option<u64>,
    running: bool,
}

impl Watch {
    pub(crate) fn new(journal: Arc<Journal>, presence: Arc<Presence>) -> Arc<Self> {
        Arc::new(Self { journal, presence, waiting: Mutex::default() })
    }

    /// Ends once the request may have changed after entry `seen`.
    pub(crate) async fn changed(self: &Arc<Self>, token: &RequestToken, seen: u64) -> Result<()> {
        let mut subscription = self.subscribe(token, seen)?;
        let _ = subscription.receiver.changed().await;
        Ok(())
    }

    fn subscribe<'a>(self: &'a Arc<Self>, token: &'a RequestToken, seen: u64) -> Result<Subscription<'a>> {
        let mut waiting = self.waiting.lock();
        if !waiting.running {
            let watch = self.clone();
            crate::store::start_thread("docket-watch", move || watch.run())?;
            waiting.running = true;
        }
        waiting.rewind_to = Some(waiting.rewind_to.map_or(seen, |earlier| earlier.min(seen)));
        let receiver = waiting.by_token.entry(token.clone()).or_default().subscribe();
        Ok(Subscription { watch: self, token, receiver })
    }

    fn run(&self) {
        let (mut seen, mut heard) = (u64::MAX, None);
        loop {
            std::thread::sleep(TICK);
            let mut waiting = self.waiting.lock();
            if waiting.by_token.is_empty() {
                waiting.running = false;
                return;
            }
            let rewind_to = waiting.rewind_to.take();
            seen = seen.min(rewind_to.unwrap_or(u64::MAX));
            drop(waiting);
            let notifications = self.presence.notifications().unwrap_or_default();
            if std::mem::replace(&mut heard, notifications) == notifications
                && notifications.is_some()
                && rewind_to.is_none()
            {
                continue;
            }
            let changes = self.journal.read(|store| match store.last_request_change()? {
                latest if latest > seen => Ok((latest, store.tokens_changed_after(seen)?)),
                _ => Ok((seen, Vec::new())),
            });
            let waiting = self.waiting.lock();
            match changes {
                Ok((latest, tokens)) => {
                    seen = latest;
                    tokens
                        .iter()
                        .filter_map(|token| waiting.by_token.get(token))
                        .for_each(|waiter| waiter.send_replace(()));
                }
                // Each waiter then meets the failure itself, and refuses its call.
                Err(_) => waiting.by_token.values().for_each(|waiter| waiter.send_replace(())),
            }
        }
    }
}

struct Subscription<'a> {
    watch: &'a Watch,
    token: &'a RequestToken,
    receiver: watch::Receiver<()>,
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut waiting = self.watch.waiting.lock();
        // Swapped out under the lock, so that two waiters leaving at once agree on who is last.
        self.receiver = watch::channel(()).1;
        if waiting.by_token.get(self.token).is_some_and(watch::Sender::is_closed) {
            waiting.by_token.remove(self.token);
        }
    }
}
