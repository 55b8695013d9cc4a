//! Sends each signal once to each chat, with a button for each answer, and edits it once it is answered.

use teloxide::prelude::*;
use teloxide::types::{InlineKeyboardButton, InlineKeyboardMarkup, MessageId};

use super::message::{Text, no_preview};
use super::pace::GAP;
use super::{CHANNEL, Telegram};
use crate::base::error::Result;
use crate::board::{Signal, SignalAction, SignalKind, Verb};
use crate::channel::outbox::{Trouble, save};

const SENT: &str = "telegram signal";
const ROOM: usize = 3000;

/// Each chat, with its message.
type Sent = Vec<(i64, i32)>;

fn text_of(signal: &Signal) -> Text {
    let text = Text::default().own(&format!("Signal: {}\n", signal.id)).quoted(&signal.describe(), ROOM);
    match (signal.ending(), signal.kind, signal.task) {
        (Some(ending), ..) => text.own("\n").quoted(&ending, 300),
        (None, SignalKind::Blocked, _) => {
            text.own("\nReply to this message to answer the task, and let it go on.")
        }
        (None, SignalKind::BudgetSpent, Some(_)) => {
            text.own("\nReply with its new budget, such as budget=$10, to let it go on.")
        }
        _ => text,
    }
}

fn buttons(signal: &Signal) -> InlineKeyboardMarkup {
    let button = |action: &SignalAction| {
        let label = match action {
            SignalAction::Dismiss | SignalAction::Cleared => "Dismiss",
            SignalAction::TakeBack => "Take back",
            SignalAction::Suspend => "Suspend family",
            SignalAction::Retry => "Retry",
        };
        InlineKeyboardButton::callback(label, format!("{action}:{}", signal.id))
    };
    InlineKeyboardMarkup::new([signal.actions.iter().map(button)])
}

impl Telegram {
    pub(super) async fn signal_for_ever(&self) {
        let mut trouble = Trouble::new(CHANNEL);
        loop {
            let pause = match self.send_signals().await {
                Ok(()) => {
                    trouble.clear();
                    GAP
                }
                Err(error) => trouble.tell(&error.to_string()),
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// One chat's failure keeps nothing from the others.
    async fn send_signals(&self) -> Result<()> {
        let journal = &self.checkpoint.core.journal;
        for signal in self.checkpoint.board().signals_async().await? {
            let mut sent: Sent = journal.record(SENT, &signal.id).await?.unwrap_or_default();
            for chat in self.chats().await? {
                if sent.iter().any(|(told, _)| *told == chat) || self.pace.paused_until(chat).is_some() {
                    continue;
                }
                let Text { text, entities } = text_of(&signal);
                let message = self
                    .bot
                    .send_message(ChatId(chat), text)
                    .entities(entities)
                    .link_preview_options(no_preview());
                self.pace.take_turn(chat).await;
                match message.reply_markup(buttons(&signal)).await {
                    Ok(message) => {
                        self.pace.note_success(chat);
                        sent.push((chat, message.id.0));
                        save(&self.checkpoint, SENT, &signal.id, Some(sent.clone())).await?;
                    }
                    Err(teloxide::RequestError::MigrateToChatId(new)) => self.note_move(chat, new.0).await?,
                    Err(error) => _ = self.pace.note_failure(chat, &error, &self.explain(&error)),
                }
            }
        }
        for (id, sent) in journal.read_async(|store| store.records::<Sent>(SENT)).await? {
            let Some(signal) =
                self.checkpoint.board().signal(&id).await?.filter(|signal| signal.answer.is_some())
            else {
                continue;
            };
            for (chat, message) in sent {
                let Text { text, entities } = text_of(&signal);
                // If this fails, a press on the old message still tells how it was answered.
                let _ = self
                    .bot
                    .edit_message_text(ChatId(chat), MessageId(message), text)
                    .entities(entities)
                    .link_preview_options(no_preview())
                    .await;
            }
            save(&self.checkpoint, SENT, &id, None::<Sent>).await?;
        }
        Ok(())
    }

    /// The signal that a message of the bot's tells of, while that is open.
    pub(super) async fn signal_of(&self, chat: i64, message: i32) -> Result<Option<String>> {
        let all = self.checkpoint.core.journal.read_async(|store| store.records::<Sent>(SENT)).await?;
        Ok(all.into_iter().find(|(_, sent)| sent.contains(&(chat, message))).map(|(id, _)| id))
    }

    /// Says what came of it.
    pub(super) async fn answer_signal(&self, user: UserId, signal: &str, action: &str) -> Result<String> {
        let Some(person) = self.person(user).await? else {
            return Ok("You may not answer signals here.".into());
        };
        let Ok(verb) = Verb::parse("answer", serde_json::json!({"signal": signal, "action": action})) else {
            return Ok("This button is not docket's.".into());
        };
        Ok(self.checkpoint.board().act(&person, verb).await?.reason.unwrap_or_else(|| "Done.".into()))
    }
}
