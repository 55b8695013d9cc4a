//! Sends the daily digest to each chat, in as many messages as it needs.

use teloxide::prelude::*;

use super::message::{Text, no_preview};
use super::{CHANNEL, Telegram};
use crate::base::error::Result;
use crate::channel::daily_digest::{LOOK_AGAIN, Schedule, pages};
use crate::channel::outbox::Trouble;

/// In bytes, which are never fewer than the UTF-16 units that Telegram counts.
const ROOM: usize = 3800;

impl Telegram {
    pub(super) async fn digest_for_ever(&self) {
        let Some(schedule) = &self.digest else { return };
        let mut trouble = Trouble::new(CHANNEL);
        loop {
            let pause = match self.send_pages(schedule).await {
                Ok(()) => {
                    trouble.clear();
                    LOOK_AGAIN
                }
                Err(error) => trouble.tell(&error.to_string()),
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Sends each chat the next page that it is due, if any.
    async fn send_pages(&self, schedule: &Schedule) -> Result<()> {
        for chat in self.chats().await? {
            let due = schedule.due(&format!("{CHANNEL} {chat}")).await?;
            let Some(due) = due.filter(|_| self.pace.paused_until(chat).is_none()) else { continue };
            let pages = pages(&due.digest, ROOM);
            let heading = match due.pages_sent {
                0 => due.digest.headline(),
                sent => format!("The digest of {}, part {} of {}", due.day, sent + 1, pages.len()),
            };
            let page = pages.get(due.pages_sent).map_or("", String::as_str);
            let Text { text, entities } = Text::default().own(&(heading + "\n")).quoted(page, ROOM);
            let message = self.bot.send_message(ChatId(chat), text).entities(entities);
            self.pace.take_turn(chat).await;
            match message.link_preview_options(no_preview()).await {
                Ok(_) => {
                    self.pace.note_success(chat);
                    schedule.note_page(&due, pages.len()).await?;
                }
                Err(teloxide::RequestError::MigrateToChatId(new)) => self.note_move(chat, new.0).await?,
                Err(error) => _ = self.pace.note_failure(chat, &error, &self.explain(&error)),
            }
        }
        Ok(())
    }
}
