//! Sends each request once to each chat, and edits those messages as it is answered.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use teloxide::prelude::*;
use teloxide::types::{InputFile, MessageId};
use teloxide::{ApiError, RequestError};
use tokio::time::Instant;

use super::{CHANNEL, Telegram, message};
use crate::channel::outbox::{Outbox, Trouble};
use crate::error::Result;
use crate::{Request, State};

/// Telegram's limits: one message a second in a chat, and twenty a minute in a group.
const GAP: Duration = Duration::from_millis(1050);
const PER_MINUTE_IN_A_GROUP: usize = 20;
/// For a chat that refuses the bot, which should not hold up the others.
const RETRY_CHAT: Duration = Duration::from_secs(30);

/// What has been sent about one request to one chat.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sent {
    pub(super) chat: i64,
    attached: bool,
    pub(super) message: Option<i32>,
    /// How many approvals the message shows.
    approvals: usize,
}

struct Sender<'t> {
    telegram: &'t Telegram,
    outbox: Outbox,
    trouble: Trouble,
    /// When each chat was last written to, the latest first.
    written: HashMap<i64, VecDeque<Instant>>,
}

impl Telegram {
    pub(super) async fn send_for_ever(&self) {
        let mut trouble = Trouble::new(CHANNEL);
        loop {
            let Err(error) = self.send_all().await;
            tokio::time::sleep(trouble.tell(&error.to_string())).await;
        }
    }

    async fn send_all(&self) -> Result<std::convert::Infallible> {
        let outbox = Outbox::open(&self.runtime, CHANNEL).await?;
        let mut sender =
            Sender { telegram: self, outbox, trouble: Trouble::new(CHANNEL), written: HashMap::new() };
        loop {
            if self.has_new_chat.swap(false, std::sync::atomic::Ordering::Relaxed) {
                sender.outbox.review().await?;
            }
            if let Some((request, sent)) = sender.outbox.next().await? {
                sender.bring_up_to_date(&request, sent.unwrap_or_default()).await?;
            }
        }
    }
}

impl Sender<'_> {
    async fn bring_up_to_date(&mut self, request: &Request, mut all: Vec<Sent>) -> Result<()> {
        let is_pending = request.state == State::Pending;
        if is_pending {
            let chats = self.telegram.chats()?;
            all.retain(|sent| sent.message.is_some() || chats.contains(&sent.chat));
            let new: Vec<_> =
                chats.into_iter().filter(|chat| all.iter().all(|sent| sent.chat != *chat)).collect();
            all.extend(new.into_iter().map(|chat| Sent { chat, ..Sent::default() }));
        }
        for at in (0..all.len()).rev() {
            if is_pending && all[at].message.is_some() && all[at].approvals == request.approved_by.len() {
                continue;
            }
            let wait = match self.deliver(request, &mut all[at]).await {
                Ok(()) => {
                    self.trouble.clear();
                    None
                }
                Err(error) => self.wait_after(&error, all[at].chat, all[at].message.is_some()).await?,
            };
            match wait {
                Some(wait) => self.outbox.retry_after(&request.token, wait),
                None if !is_pending => drop(all.remove(at)),
                None => {}
            }
            self.outbox.save(&request.token, Some(all.clone()).filter(|all| !all.is_empty())).await?;
        }
        Ok(())
    }

    /// How long to put the request aside for, or `None` to give up on this message.
    async fn wait_after(
        &mut self,
        error: &RequestError,
        chat: i64,
        is_edit: bool,
    ) -> Result<Option<Duration>> {
        let pause = match error {
            RequestError::RetryAfter(seconds) => seconds.duration(),
            RequestError::MigrateToChatId(new) => {
                self.telegram.note_move(chat, new.0).await?;
                // The old group's messages can no longer be edited, or pressed.
                self.telegram.has_new_chat.store(true, std::sync::atomic::Ordering::Relaxed);
                return Ok((!is_edit).then_some(Duration::ZERO));
            }
            RequestError::Api(
                ApiError::MessageNotModified
                | ApiError::MessageToEditNotFound
                | ApiError::MessageCantBeEdited,
            ) => return Ok(None),
            RequestError::Api(known) if !matches!(known, ApiError::Unknown(_) | ApiError::InvalidToken) => {
                self.trouble.tell(&format!("chat {chat}: {}", self.telegram.explain(error)));
                return Ok((!is_edit).then_some(RETRY_CHAT));
            }
            _ => self.trouble.tell(&self.telegram.explain(error)),
        };
        tokio::time::sleep(pause).await;
        Ok(Some(Duration::ZERO))
    }

    async fn deliver(&mut self, request: &Request, sent: &mut Sent) -> Result<(), RequestError> {
        let (bot, chat) = (&self.telegram.bot, ChatId(sent.chat));
        let (message::Text { text, entities }, buttons) =
            (message::of_request(request), message::buttons(request));
        if let Some(id) = sent.message {
            bot.edit_message_text(chat, MessageId(id), text)
                .entities(entities)
                .link_preview_options(message::no_preview())
                .reply_markup(buttons)
                .await?;
        } else if request.state == State::Pending {
            // The file goes first, so that nobody can approve what they cannot read.
            if let Some(whole) = message::attachment(request).filter(|_| !sent.attached) {
                self.take_turn(sent.chat).await;
                bot.send_document(chat, InputFile::memory(whole).file_name(format!("{}.txt", request.token)))
                    .await?;
                sent.attached = true;
            }
            self.take_turn(sent.chat).await;
            let message = bot
                .send_message(chat, text)
                .entities(entities)
                .link_preview_options(message::no_preview())
                .reply_markup(buttons)
                .await?;
            sent.message = Some(message.id.0);
        }
        sent.approvals = request.approved_by.len();
        Ok(())
    }

    async fn take_turn(&mut self, chat: i64) {
        let written = self.written.entry(chat).or_default();
        let after_last = written.front().map(|last| *last + GAP);
        let after_minute = written
            .get(PER_MINUTE_IN_A_GROUP - 1)
            .filter(|_| chat < 0)
            .map(|first| *first + Duration::from_secs(61));
        if let Some(turn) = after_last.max(after_minute) {
            tokio::time::sleep_until(turn).await;
        }
        written.truncate(PER_MINUTE_IN_A_GROUP);
        written.push_front(Instant::now());
    }
}
