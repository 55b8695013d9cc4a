//! Sends each request once to each chat, and edits those messages as it is answered.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use teloxide::prelude::*;
use teloxide::types::{InputFile, MessageId};
use teloxide::{ApiError, RequestError};
use tokio::time::Instant;

use super::{CHANNEL, Telegram, message};
use crate::approval::{Request, State};
use crate::base::error::Result;
use crate::channel::hashed;
use crate::channel::outbox::{Outbox, Trouble};

/// How long a message that a chat has refused stays aside, so that the chat's other messages get their turn.
const RETRY_REFUSED: Duration = Duration::from_secs(30);
/// Using a grant may be the last that happens to a request, and no change announces that.
const LOOK_AT_GRANT_AGAIN: Duration = Duration::from_secs(60);

/// What has been sent about one request to one chat.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sent {
    pub(super) chat: i64,
    attached: bool,
    pub(super) message: Option<i32>,
    /// The hash of the text that the message shows.
    #[serde(default)]
    shown: String,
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
        let mut outbox = Outbox::open(&self.checkpoint, CHANNEL).await?;
        loop {
            if self.has_new_chat.swap(false, Ordering::Relaxed) {
                outbox.review().await?;
            }
            if let Some((request, sent)) = outbox.next().await? {
                self.bring_up_to_date(&mut outbox, request, sent.unwrap_or_default()).await?;
            }
        }
    }

    async fn bring_up_to_date(
        &self,
        outbox: &mut Outbox,
        request: Request,
        mut all: Vec<Sent>,
    ) -> Result<()> {
        let had_notice = !all.is_empty();
        let chats = if request.state == State::Pending { self.chats().await? } else { Default::default() };
        all.retain(|sent| sent.message.is_some() || chats.contains(&sent.chat));
        let new: Vec<_> =
            chats.into_iter().filter(|chat| all.iter().all(|sent| sent.chat != *chat)).collect();
        all.extend(new.into_iter().map(|chat| Sent { chat, ..Sent::default() }));

        let shown = hashed(&message::of_request(&request).text);
        let mut retry_at = Vec::new();
        for at in 0..all.len() {
            if all[at].shown == shown {
                continue;
            }
            if let Some(end) = self.pace.paused_until(all[at].chat) {
                retry_at.push(end);
                continue;
            }
            match self.deliver(&request, &mut all[at]).await? {
                Some(time) => retry_at.push(time),
                None => all[at].shown.clone_from(&shown),
            }
            outbox.save(&request.token, Some(all.clone())).await?;
        }
        if request.state != State::Pending && !all.is_empty() && self.may_end_otherwise(&request).await? {
            retry_at.push(Instant::now() + LOOK_AT_GRANT_AGAIN);
        }
        match retry_at.into_iter().min() {
            Some(time) => outbox.retry_at(&request, time),
            None if request.state != State::Pending && had_notice => {
                outbox.save(&request.token, None::<Vec<Sent>>).await?;
            }
            None => {}
        }
        Ok(())
    }

    /// Whether more may be said of an answered request: its grant may lapse or be voided, or its change refused.
    async fn may_end_otherwise(&self, request: &Request) -> Result<bool> {
        let core = &self.checkpoint.core;
        let Some(stored) = self.checkpoint.approvals().load(request.token.clone()).await? else {
            return Ok(false);
        };
        let awaits_verdict = request.state == State::Changed
            && request.changed_call.is_none()
            && core.clock.now() < request.expires_at;
        Ok(stored.is_open() || awaits_verdict || stored.request.state != request.state)
    }

    /// Sends or edits one message. Says when to try again, or `None` if there is nothing more to do.
    async fn deliver(&self, request: &Request, sent: &mut Sent) -> Result<Option<Instant>> {
        let (chat, is_edit) = (sent.chat, sent.message.is_some());
        let Err(error) = self.send_or_edit(request, sent).await else {
            self.pace.note_success(chat);
            return Ok(None);
        };
        Ok(match &error {
            RequestError::MigrateToChatId(new) => {
                self.note_move(chat, new.0).await?;
                // The old group's messages can no longer be edited, or pressed.
                (!is_edit).then(Instant::now)
            }
            RequestError::Api(
                ApiError::MessageNotModified
                | ApiError::MessageToEditNotFound
                | ApiError::MessageCantBeEdited,
            ) => None,
            _ => {
                let paused_until = self.pace.note_failure(chat, &error, &self.explain(&error));
                if is_refusal(&error) {
                    (!is_edit).then(|| Instant::now() + RETRY_REFUSED)
                } else {
                    Some(paused_until)
                }
            }
        })
    }

    async fn send_or_edit(&self, request: &Request, sent: &mut Sent) -> Result<(), RequestError> {
        let (bot, chat) = (&self.bot, ChatId(sent.chat));
        let (message::Text { text, entities }, buttons) =
            (message::of_request(request), message::buttons(request));
        if let Some(id) = sent.message {
            bot.edit_message_text(chat, MessageId(id), text)
                .entities(entities)
                .link_preview_options(message::no_preview())
                .reply_markup(buttons)
                .await?;
            return Ok(());
        }
        // The file goes first, so that nobody can approve what they cannot read.
        if let Some(whole) = message::attachment(request).filter(|_| !sent.attached) {
            self.pace.take_turn(sent.chat).await;
            bot.send_document(chat, InputFile::memory(whole).file_name(format!("{}.txt", request.token)))
                .await?;
            sent.attached = true;
        }
        self.pace.take_turn(sent.chat).await;
        let message = bot
            .send_message(chat, text)
            .entities(entities)
            .link_preview_options(message::no_preview())
            .reply_markup(buttons)
            .await?;
        sent.message = Some(message.id.0);
        Ok(())
    }
}

/// Whether Telegram understood and said no, rather than failed. teloxide has no name for many such answers.
fn is_refusal(error: &RequestError) -> bool {
    match error {
        RequestError::Api(ApiError::Unknown(text)) => {
            text.starts_with("Forbidden") || text.starts_with("Bad Request")
        }
        RequestError::Api(known) => *known != ApiError::InvalidToken,
        _ => false,
    }
}
