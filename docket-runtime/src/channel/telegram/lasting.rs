//! The two steps of a lasting answer: one press shows the rule in a message of its own, and a second saves it.

use teloxide::prelude::*;

use super::Telegram;
use super::message::{self, no_preview};
use crate::approval::{Answer, Lasts, State};
use crate::base::error::Result;

const TRY_AGAIN: &str = "The rule could not be sent. Press again in a moment.";

impl Telegram {
    /// Says what came of it.
    pub(super) async fn show_offer(
        &self,
        press: &CallbackQuery,
        token: &str,
        lasts: Lasts,
    ) -> Result<String> {
        if !self.people().await?.contains_key(&press.from.id.0) {
            return Ok("You may not answer requests here.".into());
        }
        let offer = match self.checkpoint.approvals().get_async(token).await? {
            Ok(request) if request.state == State::Pending => message::of_offer(&request, lasts),
            Ok(request) => Err(format!("{} was already {}", request.token, request.ending())),
            Err(rejected) => Err(rejected.to_string()),
        };
        let (text, button) = match offer {
            Ok(offer) => offer,
            Err(why) => return Ok(why),
        };
        let chat = press.message.as_ref().map_or(press.from.id.into(), |message| message.chat().id);
        if self.pace.paused_until(chat.0).is_some() {
            return Ok(TRY_AGAIN.into());
        }
        self.pace.take_turn(chat.0).await;
        let send = self.bot.send_message(chat, text.text).entities(text.entities);
        Ok(match send.link_preview_options(no_preview()).reply_markup(button).await {
            Ok(_) => "Read the rule. Nothing is saved or approved yet.".into(),
            Err(_) => TRY_AGAIN.into(),
        })
    }

    /// `offer` is the request's token and the id of the offer that was shown. Says what came of it.
    pub(super) async fn save_offer(
        &self,
        press: &CallbackQuery,
        offer: &str,
        lasts: Lasts,
    ) -> Result<String> {
        let (token, id) = offer.split_once(':').unwrap_or((offer, ""));
        let told = self.answer(press.from.id, token, |name| Answer::grant(name).for_offer(lasts, id)).await?;
        let request = self.checkpoint.approvals().get_async(token).await?;
        if let (Ok(request), Some(shown)) = (request, &press.message)
            && request.state != State::Pending
        {
            // The request's own message tells the outcome, so a button that stays does no harm.
            let _ = self.bot.edit_message_reply_markup(shown.chat().id, shown.id()).await;
        }
        Ok(told)
    }
}
