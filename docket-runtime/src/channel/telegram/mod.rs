//! Requests in a Telegram chat. A person is known by their user id, never by the chat.

mod digest;
mod lasting;
mod message;
mod pace;
mod people;
mod receive;
mod send;
mod signals;
mod steering;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use teloxide::prelude::*;

use super::daily_digest::Schedule;
use super::outbox::{Trouble, take_over};
use super::{variable, witness};
use crate::base::error::{Error, Result};
use crate::base::settings::DigestChannel;
use crate::checkpoint::Checkpoint;
pub use people::{Paired, Pairing};

const CHANNEL: &str = "telegram";

/// A bot. It needs no address of its own, since it polls.
#[derive(Clone)]
pub struct Telegram {
    checkpoint: Checkpoint,
    bot: Bot,
    chat: Option<i64>,
    approvers: Vec<u64>,
    /// Tells the sender that some chat has yet to see the pending requests.
    has_new_chat: Arc<AtomicBool>,
    pace: Arc<pace::Pace>,
    digest: Option<Schedule>,
}

impl Telegram {
    /// From the `DOCKET_TELEGRAM_` variables `TOKEN`, `API_URL`, `CHAT` and `APPROVERS`. `None` without the first.
    pub fn from_env(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let Some(token) = variable("DOCKET_TELEGRAM_TOKEN") else { return Ok(None) };
        let wrong = |name: &str, form: &str| Error::Setup(format!("DOCKET_TELEGRAM_{name} must be {form}"));
        let mut telegram = Self::new(checkpoint, &token, variable("DOCKET_TELEGRAM_API_URL").as_deref())?;
        telegram.chat = variable("DOCKET_TELEGRAM_CHAT")
            .map(|chat| chat.parse())
            .transpose()
            .map_err(|_| wrong("CHAT", "a chat's number"))?;
        let ids = variable("DOCKET_TELEGRAM_APPROVERS").unwrap_or_default();
        let ids = ids.split(',').map(str::trim).filter(|id| !id.is_empty()).map(str::parse);
        telegram.approvers = ids
            .collect::<Result<_, _>>()
            .map_err(|_| wrong("APPROVERS", "users' numbers, with commas between"))?;
        Ok(Some(telegram))
    }

    /// A bot for the people who are paired, or named in `config.toml`. `api_url` is another Bot API server's.
    pub fn new(checkpoint: &Checkpoint, token: &str, api_url: Option<&str>) -> Result<Self> {
        if token.is_empty() || !token.bytes().all(|b| b.is_ascii_alphanumeric() || b":_-".contains(&b)) {
            return Err(Error::Setup(
                "the Telegram token has characters that none has; copy it again from @BotFather".into(),
            ));
        }
        let url =
            crate::base::web::address(api_url.unwrap_or("https://api.telegram.org")).ok_or_else(|| {
                Error::Setup("the Bot API server's address must be an http or https URL".into())
            })?;
        let client = crate::base::web::confine(teloxide::net::default_reqwest_settings(), &url).build();
        let bot = Bot::with_client(token, client.map_err(|error| Error::Setup(error.to_string()))?)
            .set_api_url(url);
        Ok(Self {
            checkpoint: checkpoint.clone(),
            bot,
            chat: None,
            approvers: Vec::new(),
            has_new_chat: Arc::default(),
            pace: Arc::default(),
            digest: Schedule::of(checkpoint, DigestChannel::Telegram)?,
        })
    }

    /// Runs until it is dropped. While another process runs this store's bot, it stands by. Trouble
    /// goes to standard error, and never stops it.
    pub async fn run(self) {
        let mut trouble = Trouble::new(CHANNEL);
        while let Err(error) = take_over(&self.checkpoint, CHANNEL).await {
            tokio::time::sleep(trouble.tell(&error.to_string())).await;
        }
        if self.people().await.is_ok_and(|people| people.is_empty()) {
            trouble.tell("nobody may answer here yet; run `docket telegram pair`");
        }
        tokio::join!(
            self.send_for_ever(),
            self.receive_for_ever(),
            self.signal_for_ever(),
            self.digest_for_ever(),
            self.witness()
        );
    }

    /// One chat that has it is witness enough.
    async fn witness(&self) {
        let send = |head: crate::audit::Head| async move {
            let mut sent =
                Err("no chat is there to get the checkpoint; run `docket telegram pair`".to_owned());
            for chat in self.chats().await.map_err(|error| error.to_string())? {
                let heading = message::Text::default().own(&(witness::heading(&head) + "\n"));
                let message::Text { text, entities } = heading.quoted(&head.to_string(), 1000);
                let message =
                    self.bot.send_message(ChatId(chat), text).entities(entities).disable_notification(true);
                sent = message
                    .await
                    .map(drop)
                    .map_err(|error| self.explain(&error))
                    .or_else(|why| sent.map_err(|_| why));
            }
            sent
        };
        witness::run(&self.checkpoint, CHANNEL, self.checkpoint.config().witness.telegram, send).await;
    }

    /// teloxide hides the token only if it looks real.
    fn explain(&self, error: &teloxide::RequestError) -> String {
        let token = self.bot.token();
        match error {
            teloxide::RequestError::Api(teloxide::ApiError::InvalidToken) => {
                "Telegram does not know this bot's token; copy it again from @BotFather".into()
            }
            teloxide::RequestError::Network(_) => "the Bot API cannot be reached".into(),
            teloxide::RequestError::InvalidJson { .. } => "the Bot API's answer cannot be read".into(),
            other => other
                .to_string()
                .replace(token, "[token]")
                .replace(token.rsplit(':').next().unwrap_or(token), "[token]"),
        }
    }
}
