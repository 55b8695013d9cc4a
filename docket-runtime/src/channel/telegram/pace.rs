//! When each chat may next be written to. One chat's limits and failures never hold up another.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use teloxide::RequestError;
use tokio::time::Instant;

use super::CHANNEL;
use crate::channel::outbox::Trouble;

/// Telegram's limits: one message a second in a chat, and twenty a minute in a group.
pub(super) const GAP: Duration = Duration::from_millis(1050);
const PER_MINUTE_IN_A_GROUP: usize = 20;
const MINUTE: Duration = Duration::from_secs(61);

#[derive(Default)]
pub(super) struct Pace(Mutex<HashMap<i64, Chat>>);

struct Chat {
    /// When it was written to, the latest first.
    written: VecDeque<Instant>,
    paused_until: Option<Instant>,
    trouble: Trouble,
}

impl Pace {
    fn with<T>(&self, chat: i64, work: impl FnOnce(&mut Chat) -> T) -> T {
        let new = || Chat { written: VecDeque::new(), paused_until: None, trouble: Trouble::new(CHANNEL) };
        work(self.0.lock().entry(chat).or_insert_with(new))
    }

    /// When the chat's pause ends, if it has failed lately or a group has had its minute's messages.
    pub(super) fn paused_until(&self, chat: i64) -> Option<Instant> {
        let is_group = chat < 0;
        self.with(chat, |chat| {
            let first_of_minute = chat.written.get(PER_MINUTE_IN_A_GROUP - 1).filter(|_| is_group);
            let until = chat.paused_until.max(first_of_minute.map(|first| *first + MINUTE));
            until.filter(|until| Instant::now() < *until)
        })
    }

    /// Waits out the short gap after the chat's last message.
    pub(super) async fn take_turn(&self, chat: i64) {
        let turn = self.with(chat, |chat| {
            let now = Instant::now();
            let turn = chat.written.front().map_or(now, |last| now.max(*last + GAP));
            chat.written.truncate(PER_MINUTE_IN_A_GROUP);
            chat.written.push_front(turn);
            turn
        });
        tokio::time::sleep_until(turn).await;
    }

    pub(super) fn note_success(&self, chat: i64) {
        self.with(chat, |chat| chat.trouble.clear());
    }

    /// Pauses the chat for as long as Telegram asks, or else for longer with each failure. Says until when.
    pub(super) fn note_failure(&self, id: i64, error: &RequestError, explanation: &str) -> Instant {
        self.with(id, |chat| {
            let pause = match error {
                RequestError::RetryAfter(seconds) => seconds.duration(),
                _ => chat.trouble.tell(&format!("chat {id}: {explanation}")),
            };
            *chat.paused_until.insert(Instant::now() + pause)
        })
    }
}
