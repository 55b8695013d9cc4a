//! `docket serve`: the always-on service.

use std::time::Duration;

use docket_runtime::board::{Board, DigestChannel};
use docket_runtime::channel::{Server, Telegram, Webhook};
use docket_runtime::{Home, Runtime};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{Output, note};

const PATROL_EVERY: Duration = Duration::from_secs(3);

pub const USUAL_ADDRESS: &str = "127.0.0.1:7331";

/// Serve the HTTP API and the web pages, and run Telegram and the webhook if they are set up
#[derive(clap::Args)]
#[command(after_help = "\
Environment:
  DOCKET_SERVE_TOKEN      an approver's token; without it, one is made and printed
  DOCKET_TELEGRAM_TOKEN   a bot's token; see `docket telegram pair`
  DOCKET_WEBHOOK_URL      where to post requests, signals and digests, with DOCKET_WEBHOOK_SECRET")]
pub struct Serve {
    /// Where to listen. It speaks plain HTTP, so put TLS in front of any address but loopback
    #[arg(long, value_name = "ADDR", default_value = USUAL_ADDRESS)]
    listen: String,
}

/// So that a swarm that is stuck says so while nobody is looking.
async fn patrol(board: Board) {
    let mut told = None;
    loop {
        let trouble = board.patrol().await.err().map(|error| error.to_string());
        if let Some(trouble) = trouble.as_ref().filter(|_| trouble != told) {
            note(format_args!("docket: the board cannot be checked: {trouble}"));
        }
        told = trouble;
        tokio::time::sleep(PATROL_EVERY).await;
    }
}

impl Serve {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let interrupted = crate::interrupt::interrupted()?;
        let runtime = Runtime::builder().home(home.clone().existing()).on_request(|_| {}).build()?;
        let (telegram, webhook) = (Telegram::from_env(&runtime)?, Webhook::from_env(&runtime)?);
        let mut server = Server::bind(&runtime, &self.listen).await?;
        let (address, person) = (server.address()?, runtime.config().approvers.at_terminal());
        let given = std::env::var("DOCKET_SERVE_TOKEN")
            .ok()
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty());
        let made = Some(server.add_approver(&person, given.clone())?).filter(|_| given.is_none());
        let link = server.sign_in_link(&person).await?;

        output.data(&json!({"url": format!("http://{address}"), "sign_in": link, "token": made, "telegram": telegram.is_some(), "webhook": webhook.is_some()}));
        output.text(format_args!(
            "Listening on http://{address}\nSign in to the web pages as {person}, once: {link}"
        ));
        made.iter()
            .for_each(|token| output.text(format_args!("An approver's token, until this stops: {token}")));
        [("Telegram", telegram.is_some()), ("The webhook", webhook.is_some())]
            .iter()
            .filter(|(_, on)| *on)
            .for_each(|(name, _)| output.text(format_args!("{name} is on.")));
        output.flush();
        if !address.ip().is_loopback() {
            note(
                "docket: other machines can reach this address, and tokens cross it unencrypted; put TLS in front of it",
            );
        }

        if let Some(digest) = &runtime.config().digest {
            let is_on = |channel: &DigestChannel| match channel {
                DigestChannel::Telegram => telegram.is_some(),
                _ => webhook.is_some(),
            };
            if !digest.to.as_ref().map_or(telegram.is_some() || webhook.is_some(), |to| to.iter().all(is_on))
            {
                note(
                    "docket: the [digest] in config.toml is for a channel that is not set up here; see `docket serve --help`",
                );
            }
        }

        let mut channels = tokio::task::JoinSet::new();
        channels.spawn(patrol(runtime.board()));
        telegram.into_iter().for_each(|telegram| _ = channels.spawn(telegram.run()));
        webhook.into_iter().for_each(|webhook| _ = channels.spawn(webhook.run()));
        server.run(interrupted).await?;
        channels.shutdown().await;
        Ok(Exit::Done)
    }
}
