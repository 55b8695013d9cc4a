//! Polls for button presses, commands and replies, and turns them into answers.

use std::time::Duration;

use teloxide::prelude::*;
use teloxide::types::{AllowedUpdate, UpdateKind};
use teloxide::{ApiError, RequestError};

use super::message::{Text, no_preview, quoting};
use super::send::Sent;
use super::steering::{self, Response};
use super::{CHANNEL, Telegram};
use crate::approval::{Answer, Lasts, State};
use crate::base::error::Result;
use crate::channel::outbox::{Trouble, describe_ending, save};
use crate::rules::render::visible;

const OFFSETS: &str = "telegram offset";
/// Below the client's own limit of 17 seconds.
const POLL_SECONDS: u32 = 10;
const MOST_LISTED: usize = 15;
const MOST_TRIES: usize = 3;
const COMMANDS: [&str; 7] = ["start", "pair", "help", "pending", "approve", "deny", "change"];
const HELP: &str = "/pending lists what waits.\n/approve TOKEN and /deny TOKEN REASON answer it.\n/change TOKEN amount=50 approves it with another value.\nIn a reply to a request, leave the token out. Any other reply denies it, with your text as the reason.";

impl Telegram {
    pub(super) async fn receive_for_ever(&self) {
        let mut trouble = Trouble::new(CHANNEL);
        loop {
            let pause = match self.receive().await {
                Ok(Ok(())) => {
                    trouble.clear();
                    Duration::from_millis(50)
                }
                Ok(Err(RequestError::RetryAfter(seconds))) => seconds.duration(),
                Ok(Err(RequestError::Api(ApiError::TerminatedByOtherGetUpdates))) => trouble.tell("another program polls this bot, and may take its answers; stop it, or give docket a bot of its own"),
                Ok(Err(RequestError::Api(error))) if error.to_string().contains("webhook") => {
                    let _ = self.bot.delete_webhook().await;
                    trouble.tell("this bot had a webhook, which stops polling, so docket has removed it")
                }
                Ok(Err(error)) => trouble.tell(&self.explain(&error)),
                Err(error) => trouble.tell(&error.to_string()),
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// An update is confirmed only once it has been acted on. Acting on it twice changes nothing.
    async fn receive(&self) -> Result<Result<(), RequestError>> {
        let journal = &self.checkpoint.core.journal;
        let bot = crate::channel::hashed(self.bot.token());
        let offset = journal.record::<i32>(OFFSETS, &bot).await?.unwrap_or(0);
        let wanted = [AllowedUpdate::Message, AllowedUpdate::CallbackQuery];
        let updates =
            match self.bot.get_updates().offset(offset).timeout(POLL_SECONDS).allowed_updates(wanted).await {
                Ok(updates) => updates,
                Err(error) => return Ok(Err(error)),
            };
        for update in updates {
            match update.kind {
                UpdateKind::CallbackQuery(press) => self.on_press(press).await?,
                UpdateKind::Message(message) => {
                    let key = crate::channel::hashed(&format!(
                        "{bot} {} {} {}",
                        update.id.0, message.chat.id, message.id
                    ));
                    self.on_message(&message, &key[..32]).await?
                }
                _ => {}
            }
            save(&self.checkpoint, OFFSETS, &bot, Some(update.id.as_offset())).await?;
        }
        Ok(Ok(()))
    }

    async fn on_press(&self, press: CallbackQuery) -> Result<()> {
        let told = match press.data.as_deref().and_then(|data| data.split_once(':')) {
            Some(("grant", token)) => self.answer(press.from.id, token, Answer::grant).await?,
            Some(("deny", token)) => self.answer(press.from.id, token, Answer::deny).await?,
            Some(("show-run", token)) => self.show_offer(&press, token, Lasts::Run).await?,
            Some(("show-project", token)) => self.show_offer(&press, token, Lasts::Project).await?,
            Some(("save-run", offer)) => self.save_offer(&press, offer, Lasts::Run).await?,
            Some(("save-project", offer)) => self.save_offer(&press, offer, Lasts::Project).await?,
            Some(("add", choice)) => self.choose_repository(&press, choice).await?,
            Some((action, signal)) if signal.starts_with("sig-") => {
                self.answer_signal(press.from.id, signal, action).await?
            }
            _ => "This button is not docket's.".into(),
        };
        // It fails if the press is old, when the edited message tells the outcome anyway.
        let _ =
            self.bot.answer_callback_query(press.id).text(told.chars().take(90).collect::<String>()).await;
        Ok(())
    }

    /// Says what came of it.
    pub(super) async fn answer(
        &self,
        user: UserId,
        token: &str,
        answer: impl FnOnce(String) -> Answer,
    ) -> Result<String> {
        let approvals = self.checkpoint.approvals();
        let Some(name) = self.people().await?.remove(&user.0) else {
            // A guess at a token is no attempt on a request, and must not fill the log.
            if token.len() >= 10 {
                approvals.note_stranger(token, &format!("telegram:{user}")).await?;
            }
            return Ok("You may not answer requests here.".into());
        };
        let name = self.checkpoint.config().approvers.name_of(&name).to_owned();
        Ok(match approvals.answer(token, answer(name)).await? {
            Ok(answered) if answered.request.state == State::Pending => {
                "Counted. It needs more approvals.".into()
            }
            Ok(answered) => format!("{} was {}", answered.request.token, describe_ending(&answered.request)),
            Err(rejected) => rejected.to_string(),
        })
    }

    /// `key` is the same if Telegram delivers the message again.
    async fn on_message(&self, message: &Message, key: &str) -> Result<()> {
        let chat = message.chat.id.0;
        if let Some(new) = message.migrate_to_chat_id()
            && self.chats().await.is_ok_and(|chats| chats.contains(&chat))
        {
            self.note_move(chat, new.0).await?;
        }
        // Forwarded words are somebody else's, and an anonymous admin is a bot.
        let own_words = message.text().filter(|_| message.forward_origin().is_none());
        let Some((text, from)) = own_words.zip(message.from.as_ref().filter(|from| !from.is_bot)) else {
            return Ok(());
        };
        let (first, rest) = split(text);
        let command = first
            .strip_prefix('/')
            .map(|command| command.split('@').next().unwrap_or_default().to_lowercase());
        // The board is shown only where requests are sent anyway, or to an approver alone.
        let may_see = self.people().await?.contains_key(&from.id.0)
            && (message.chat.is_private() || self.chats().await?.contains(&chat));
        let signal = match message.reply_to_message() {
            Some(earlier) => self.signal_of(chat, earlier.id.0).await?,
            None => None,
        };
        let response = match (command.as_deref(), signal) {
            (Some(order), _) if steering::COMMANDS.contains(&order) && !may_see => {
                Some(Text::default().own(steering::NOT_AN_APPROVER).into())
            }
            (Some(order), _) if steering::COMMANDS.contains(&order) => {
                Some(self.on_order(from.id, order, rest, key).await?)
            }
            // An answer may start with a path, which is no command.
            (command, Some(signal)) if command.is_none_or(|command| !COMMANDS.contains(&command)) => {
                Some(self.on_reply_to_signal(from.id, &signal, text).await?.into())
            }
            (command, _) => self.on_words(message, from, command, may_see).await?.map(Response::from),
        };
        if let Some(response) = response {
            self.respond(message.chat.id, response, may_see).await;
        }
        Ok(())
    }

    /// A message about requests or pairing. `None` if it is not for the bot.
    async fn on_words(
        &self,
        message: &Message,
        from: &teloxide::types::User,
        command: Option<&str>,
        may_see: bool,
    ) -> Result<Option<Text>> {
        let (chat, text) = (message.chat.id.0, message.text().unwrap_or_default());
        let (_, rest) = split(text);
        let replied_to = match message.reply_to_message() {
            Some(earlier) => self.token_of(chat, earlier.id.0).await?,
            None => None,
        };
        let is_reply = message.reply_to_message().is_some();
        let (token, rest) = match (split(rest), &replied_to) {
            ((code, rest), _) if matches!(command, Some("start" | "pair")) => (code, rest),
            ((word, rest), _) if self.is_token(word, is_reply).await? => (word, rest),
            (_, Some(token)) => (token.as_str(), rest),
            (_, None) => ("", rest),
        };
        let is_to_the_bot = message.reply_to_message().is_some_and(|earlier| {
            message.chat.is_private() || earlier.from.as_ref().is_some_and(|author| author.is_bot)
        });
        Ok(Some(match command {
            None if replied_to.is_some() => quoting(
                &self
                    .answer(from.id, replied_to.as_deref().unwrap_or_default(), |name| {
                        Answer::deny(name).because(text)
                    })
                    .await?,
            ),
            None if is_to_the_bot && may_see => Text::default()
                .own("That message is about nothing that still waits, so nothing was answered. /unblock ID TEXT answers a task."),
            Some("start" | "pair") if !token.is_empty() => self.on_code(token, from.id.0, chat).await?,
            None if message.chat.is_private() && text.trim().len() == 16 => {
                self.on_code(text, from.id.0, chat).await?
            }
            // More words may be a mistyped change, which must not grant the call as it is.
            Some("approve") if !token.is_empty() && rest.is_empty() => {
                quoting(&self.answer(from.id, token, Answer::grant).await?)
            }
            Some("deny") if !token.is_empty() => {
                quoting(&self.answer(from.id, token, |name| Answer::deny(name).because(rest)).await?)
            }
            Some("change" | "approve") if !token.is_empty() => match Answer::parse_change(rest) {
                Ok(change) => quoting(
                    &self
                        .answer(from.id, token, |name| {
                            Answer::grant(name).changing([change].into_iter().collect())
                        })
                        .await?,
                ),
                Err(fault) => quoting(&fault),
            },
            Some("approve" | "deny" | "change") if may_see && (is_reply || !rest.is_empty()) => {
                Text::default().own(
                    "That names no request that is waiting, so nothing was answered. /pending lists them.",
                )
            }
            // A bare /approve never guesses which request is meant.
            Some("pending" | "approve" | "deny") if may_see => self.list().await?,
            Some("start" | "help" | "change") if may_see => Text::default().own(HELP).own("\n\n").own(steering::HELP),
            Some("start" | "help" | "pending") => Text::default()
                .own("You may not see requests here. To be an approver, run `docket telegram pair`."),
            _ => return Ok(None),
        }))
    }

    async fn respond(&self, chat: ChatId, Response { text, buttons }: Response, is_approver: bool) {
        let send = || {
            let mut message = self.bot.send_message(chat, &text.text).entities(text.entities.clone());
            message.reply_markup = buttons.clone().map(Into::into);
            message.link_preview_options(no_preview())
        };
        // Waiting out a longer limit would hold up everyone's answers.
        for _ in 0..MOST_TRIES {
            match send().await {
                Err(RequestError::RetryAfter(wait)) if is_approver && wait.seconds() <= 3 => {
                    tokio::time::sleep(wait.duration()).await
                }
                _ => return,
            }
        }
    }

    async fn on_code(&self, code: &str, user: u64, chat: i64) -> Result<Text> {
        let Some(name) = self.pair(code, user, chat).await? else {
            return Ok(Text::default()
                .own("That code is wrong, used or expired. `docket telegram pair` makes a new one."));
        };
        self.has_new_chat.store(true, std::sync::atomic::Ordering::Relaxed);
        Ok(Text::default().own("Paired. Requests will arrive here, and you answer as ").quoted(&name, 200))
    }

    /// Whether the word after a command names a request, rather than starts a reason such as "bad idea".
    /// A reply is about its own request, even one that has ended, so there it takes more digits to name another.
    async fn is_token(&self, word: &str, is_reply: bool) -> Result<bool> {
        if word.to_lowercase().starts_with("apr-") {
            return Ok(true);
        }
        let fewest_digits = if is_reply { 8 } else { 4 };
        Ok(word.len() >= fewest_digits
            && !matches!(
                self.checkpoint.approvals().get_async(word).await?,
                Err(crate::approval::Rejected::NotFound)
            ))
    }

    async fn token_of(&self, chat: i64, message: i32) -> Result<Option<String>> {
        let all =
            self.checkpoint.core.journal.read_async(|store| store.records::<Vec<Sent>>(CHANNEL)).await?;
        Ok(all
            .into_iter()
            .find(|(_, sent)| sent.iter().any(|sent| sent.chat == chat && sent.message == Some(message)))
            .map(|(token, _)| token))
    }

    async fn list(&self) -> Result<Text> {
        let pending = self.checkpoint.approvals().pending().await?;
        let heading = match pending.len() {
            0 => "Nothing is waiting.".into(),
            count => format!(
                "{count} waiting, oldest first. A long call is cut short here; read its own message before you answer."
            ),
        };
        let add = |text: Text, request: &crate::approval::Request| {
            text.own(&format!("\n\n{}\n", request.token))
                .quoted(&visible(&format!("{}: {}", request.agent, request.rendered)), 200)
        };
        Ok(pending.iter().take(MOST_LISTED).fold(Text::default().own(&heading), add))
    }
}

fn split(text: &str) -> (&str, &str) {
    text.trim()
        .split_once(char::is_whitespace)
        .map_or((text.trim(), ""), |(first, rest)| (first, rest.trim()))
}
