//! Posts each new and each ended request, each signal and the daily digest to a URL, signed as Standard Webhooks describes, in a form that Slack accepts.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{StatusCode, Url};
use serde_json::json;
use sha2::Sha256;
use tokio::time::Instant;

use super::daily_digest::{LOOK_AGAIN, Schedule, pages};
use super::outbox::{Outbox, Trouble, describe, describe_ending, save, take_over};
use super::{variable, witness};
use crate::approval::{Request, State};
use crate::audit::Head;
use crate::base::error::{Error, Result};
use crate::base::settings::DigestChannel;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::upkeep::POSTED_ENDINGS;

const CHANNEL: &str = "webhook";
/// The records of the open signals that have been posted.
const SIGNALS: &str = "webhook signal";
/// With waits that grow to 30 seconds, this is about an hour.
const MOST_TRIES: u32 = 120;
/// Slack's limit for one block's text is 3,000 characters.
const LONGEST_TEXT: usize = 2800;
/// Slack takes 50 blocks in a message.
const MOST_BLOCKS: usize = 50;
/// In bytes, with room for what escaping adds.
const DIGEST_PAGE: usize = 2400;
const RETRY_REFUSED_DIGEST: Duration = Duration::from_secs(600);

/// An outgoing webhook. It tells; answers come through the other channels.
pub struct Webhook {
    checkpoint: Checkpoint,
    http: reqwest::Client,
    url: Url,
    key: Hmac<Sha256>,
    digest: Option<Schedule>,
}

enum Failure {
    /// Try again, after this long if the receiver said.
    Passing(String, Option<Duration>),
    Lasting(String),
}

fn block(text: &str) -> serde_json::Value {
    let cut = text.floor_char_boundary(LONGEST_TEXT);
    let more = if cut < text.len() {
        "\n[cut short; see all of it with `docket approvals` or `docket signals`]"
    } else {
        ""
    };
    let escaped =
        format!("{}{more}", &text[..cut]).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let text: String = escaped.chars().take(3000).collect();
    json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}})
}

impl Webhook {
    /// From `DOCKET_WEBHOOK_URL` and `DOCKET_WEBHOOK_SECRET`. `None` without the first.
    pub fn from_env(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let Some(url) = variable("DOCKET_WEBHOOK_URL") else { return Ok(None) };
        let missing = || {
            Error::Setup("DOCKET_WEBHOOK_URL needs DOCKET_WEBHOOK_SECRET; set it to `whsec_` and the output of `openssl rand -base64 32`".into())
        };
        Self::new(checkpoint, &url, &variable("DOCKET_WEBHOOK_SECRET").ok_or_else(missing)?).map(Some)
    }

    /// The key is the base64 after `whsec_` in `secret`, or else `secret` itself.
    pub fn new(checkpoint: &Checkpoint, url: &str, secret: &str) -> Result<Self> {
        let wrong = |what: &str| Error::Setup(format!("the webhook's {what}"));
        let url =
            crate::base::web::address(url).ok_or_else(|| wrong("address is not an http or https URL"))?;
        let key = secret
            .strip_prefix("whsec_")
            .map_or(Ok(secret.into()), |encoded| STANDARD.decode(encoded))
            .map_err(|_| wrong("secret is not base64 after `whsec_`"))?;
        let http = crate::base::web::confine(reqwest::Client::builder(), &url)
            .timeout(Duration::from_secs(15))
            .build();
        Ok(Self {
            checkpoint: checkpoint.clone(),
            http: http.map_err(|_| wrong("client cannot be made"))?,
            url,
            digest: Schedule::of(checkpoint, DigestChannel::Webhook)?,
            key: Hmac::new_from_slice(&key).map_err(|_| wrong("secret is no key"))?,
        })
    }

    /// Runs until it is dropped. Trouble goes to standard error, and never stops it.
    pub async fn run(self) {
        let mut trouble = Trouble::new(CHANNEL);
        loop {
            let Err(error) = self.deliver_all(&mut trouble).await;
            tokio::time::sleep(trouble.tell(&error.to_string())).await;
        }
    }

    async fn deliver_all(&self, trouble: &mut Trouble) -> Result<std::convert::Infallible> {
        take_over(&self.checkpoint, CHANNEL).await?;
        tokio::select! { failed = self.deliver_requests(trouble) => failed, failed = self.deliver_signals() => failed, failed = self.deliver_digests() => failed, never = self.witness() => Ok(never) }
    }

    async fn witness(&self) -> std::convert::Infallible {
        let send = |head: Head| async move {
            let texts = [witness::heading(&head), head.to_string()];
            let sent = self
                .send(
                    &format!("checkpoint-{}", head.seq()),
                    "log.checkpoint",
                    &texts,
                    ("checkpoint", json!(head)),
                )
                .await;
            sent.map_err(|(Failure::Passing(why, _) | Failure::Lasting(why))| why)
        };
        witness::run(&self.checkpoint, CHANNEL, self.checkpoint.config().witness.webhook, send).await
    }

    /// A digest that is refused is tried again, and in the end the next one covers its period too.
    async fn deliver_digests(&self) -> Result<std::convert::Infallible> {
        let Some(schedule) = &self.digest else { return std::future::pending().await };
        let mut trouble = Trouble::new(CHANNEL);
        loop {
            let mut pause = LOOK_AGAIN;
            if let Some(due) = schedule.due(CHANNEL).await? {
                let texts = [vec![due.digest.headline()], pages(&due.digest, DIGEST_PAGE)].concat();
                match self
                    .send(&due.day.to_string(), "fleet.digest", &texts, ("digest", json!(due.digest)))
                    .await
                {
                    Ok(()) => schedule.note_page(&due, 1).await.map(|()| trouble.clear())?,
                    Err(Failure::Passing(why, wait)) => pause = wait.unwrap_or(trouble.tell(&why)),
                    Err(Failure::Lasting(why)) => pause = trouble.tell(&why).max(RETRY_REFUSED_DIGEST),
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn deliver_signals(&self) -> Result<std::convert::Infallible> {
        let (board, mut trouble) = (self.checkpoint.board(), Trouble::new(CHANNEL));
        loop {
            let (open, mut pause) = (board.signals_async().await?, Duration::from_millis(500));
            let told = self.checkpoint.core.journal.read_async(|store| store.record_keys(SIGNALS)).await?;
            let mut news = Vec::new();
            for id in told.iter().filter(|id| open.iter().all(|signal| signal.id != **id)) {
                news.extend(board.signal(id).await?.filter(|signal| signal.answer.is_some()));
            }
            news.extend(open.into_iter().filter(|signal| !told.contains(&signal.id)));
            for signal in news {
                let (event, texts) = match signal.ending() {
                    None => ("signal.raised", [format!("Signal: {}", signal.id), signal.describe()]),
                    Some(ending) => (
                        "signal.ended",
                        [format!("{} is closed", signal.id), format!("{ending}\n{}", signal.describe())],
                    ),
                };
                match self.send(&signal.id, event, &texts, ("signal", json!(signal))).await {
                    Err(Failure::Passing(why, wait)) => {
                        pause = wait.unwrap_or(trouble.tell(&why));
                        break;
                    }
                    Err(Failure::Lasting(why)) => {
                        _ = trouble.tell(&format!("{why}; {} is dropped", signal.id))
                    }
                    Ok(()) => trouble.clear(),
                }
                save(&self.checkpoint, SIGNALS, &signal.id, signal.answer.is_none().then_some(true)).await?;
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn deliver_requests(&self, trouble: &mut Trouble) -> Result<std::convert::Infallible> {
        let mut outbox = Outbox::open(&self.checkpoint, CHANNEL).await?;
        let mut tries = HashMap::<crate::base::ids::RequestToken, u32>::new();
        loop {
            let Some((request, announced)) = outbox.next::<bool>().await? else { continue };
            let (token, has_ended) = (&request.token, request.state != State::Pending);
            // A request changes again after it has ended, as when its grant is used.
            let was_told = || self.checkpoint.core.journal.record::<bool>(POSTED_ENDINGS, token);
            if (announced == Some(true) && !has_ended) || (announced.is_none() && was_told().await?.is_some())
            {
                continue;
            }
            let event = if announced == Some(true) { "request.ended" } else { "request.created" };
            if announced.is_none() {
                outbox.save(token, Some(false)).await?;
            }
            let tried = tries.entry(token.clone()).and_modify(|count| *count += 1).or_insert(1);
            match self.post(event, &request).await {
                Ok(()) => trouble.clear(),
                Err(Failure::Passing(why, wait)) if *tried < MOST_TRIES => {
                    let usual = trouble.tell(&why);
                    tokio::time::sleep(wait.unwrap_or(usual)).await;
                    outbox.retry_at(&request, Instant::now());
                    continue;
                }
                Err(Failure::Passing(why, _) | Failure::Lasting(why)) => {
                    _ = trouble.tell(&format!("{why}; {event} for {token} is dropped"))
                }
            }
            tries.remove(token);
            if announced == Some(true) {
                save(&self.checkpoint, POSTED_ENDINGS, token, Some(true)).await?;
            } else if has_ended {
                outbox.retry_at(&request, Instant::now());
            }
            outbox.save(token, (announced != Some(true)).then_some(true)).await?;
        }
    }

    async fn post(&self, event: &str, request: &Request) -> Result<(), Failure> {
        let heading = match event {
            "request.created" => format!("Approval needed: {}", request.token),
            _ => format!("{} was {}", request.token, request.state),
        };
        let details = if event == "request.created" {
            describe(request)
        } else {
            format!("{}\n{}", crate::rules::render::visible(&describe_ending(request)), request.rendered)
        };
        self.send(&request.token, event, &[heading, details], ("request", json!(request))).await
    }

    /// The first of the `texts` is the heading.
    async fn send(
        &self,
        about: &str,
        event: &str,
        texts: &[String],
        (field, subject): (&str, serde_json::Value),
    ) -> Result<(), Failure> {
        let blocks: Vec<_> = texts.iter().take(MOST_BLOCKS).map(|text| block(text)).collect();
        // `text` is read as markup by some receivers, so it holds nothing that a model wrote.
        let body =
            json!({"text": texts.first(), "blocks": blocks, "unfurl_links": false, "event": event, field: subject})
                .to_string();
        let (id, time) = (format!("{about}-{}", event.replace('.', "-")), jiff::Timestamp::now().as_second());
        let signature = STANDARD
            .encode(self.key.clone().chain_update(format!("{id}.{time}.{body}")).finalize().into_bytes());
        let post = self
            .http
            .post(self.url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time);
        // The URL is often the secret, so no error names it.
        let response = post
            .header("webhook-signature", format!("v1,{signature}"))
            .body(body)
            .send()
            .await
            .map_err(|error| Failure::Passing(error.without_url().to_string(), None))?;
        let asked_wait = response
            .headers()
            .get("retry-after")
            .and_then(|wait| wait.to_str().ok()?.parse().ok())
            .map(|seconds: u64| Duration::from_secs(seconds.min(3600)));
        match response.status() {
            status if status.is_success() => Ok(()),
            status
                if status.is_server_error()
                    || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) =>
            {
                Err(Failure::Passing(format!("it answered {status}"), asked_wait))
            }
            status => Err(Failure::Lasting(format!("it answered {status}"))),
        }
    }
}
