//! The command line, and the services that the environment names.

use std::net::SocketAddr;
use std::path::PathBuf;

use docket_runtime::agent::{Model, OpenAi, Turnstile, VisitorLimits};

use crate::Result;

/// A support desk: a public chat, an OpenAI-compatible API, and docket's inbox for the leads
#[derive(clap::Parser)]
#[command(after_help = "\
Environment, all optional:
  OPENAI_BASE_URL, DOCKET_MODEL, OPENAI_API_KEY              the model that writes answers
  EMBEDDINGS_BASE_URL, EMBEDDINGS_MODEL, EMBEDDINGS_API_KEY  search by meaning too
  SORTER_BASE_URL, SORTER_MODEL, SORTER_API_KEY              the base model for sorting tickets
  TURNSTILE_SITE_KEY, TURNSTILE_SECRET_KEY, TURNSTILE_URL    the bot check")]
pub struct Options {
    /// A folder whose .md and .txt files are added at each start, with those of its subfolders
    pub documents: Option<PathBuf>,
    /// Where the desk keeps everything, docket's home included
    #[arg(long, value_name = "FOLDER", default_value = "assistant-data")]
    pub data: PathBuf,
    /// Where the chat and the API listen
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8800")]
    pub listen: SocketAddr,
    /// Where docket's pages listen
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7331")]
    pub inbox: String,
    /// The chat's public address, such as https://help.example.com. It may be repeated
    #[arg(long, value_name = "URL")]
    origin: Vec<String>,
    /// How many proxies in front append to X-Forwarded-For
    #[arg(long, value_name = "N", default_value_t = 0)]
    proxies: usize,
    /// Serve the public without a bot check
    #[arg(long)]
    no_bot_check: bool,
    /// The messages of one conversation
    #[arg(long, value_name = "N", default_value_t = VisitorLimits::default().turns)]
    turns: u32,
    /// The messages from one address in a minute
    #[arg(long, value_name = "N", default_value_t = VisitorLimits::default().per_minute)]
    per_minute: u32,
    /// The messages of all visitors in a day
    #[arg(long, value_name = "N", default_value_t = VisitorLimits::default().per_day)]
    per_day: u32,
    /// The tickets of all visitors in a day
    #[arg(long, value_name = "N", default_value_t = VisitorLimits::default().tickets_per_day)]
    tickets_per_day: u32,
    /// A passage that shares no word with the question needs this cosine to be found
    #[arg(long, value_name = "COSINE", default_value_t = 0.25)]
    pub least_similarity: f64,
    /// Labelled tickets, as JSON lines. They fix the labels, and measure an adapter
    #[arg(long, value_name = "FILE")]
    pub held_out: Option<PathBuf>,
}

impl Options {
    pub fn check(&self, services: &Services) -> Result<()> {
        let is_public = !self.origin.is_empty() || self.proxies > 0 || !self.listen.ip().is_loopback();
        let fault = if is_public && self.origin.is_empty() {
            "a public chat needs its address; give it with --origin"
        } else if is_public && services.bot_check.is_none() && !self.no_bot_check {
            "a public chat needs a bot check; set TURNSTILE_SITE_KEY and TURNSTILE_SECRET_KEY, or pass --no-bot-check"
        } else if services.sorter.is_some() != self.held_out.is_some() {
            "sorting tickets needs both SORTER_BASE_URL and --held-out"
        } else {
            return Ok(());
        };
        Err(fault.into())
    }

    pub fn origins(&self, bound: SocketAddr) -> Vec<String> {
        let local = [format!("http://{bound}"), format!("http://localhost:{}", bound.port())];
        if self.origin.is_empty() { local.into() } else { self.origin.clone() }
    }

    pub fn limits(&self) -> VisitorLimits {
        let mut limits = VisitorLimits::default();
        (limits.turns, limits.per_minute, limits.per_day) = (self.turns, self.per_minute, self.per_day);
        (limits.tickets_per_day, limits.proxies) = (self.tickets_per_day, self.proxies);
        limits
    }
}

pub struct Services {
    pub model: Option<OpenAi>,
    pub embedder: Option<OpenAi>,
    pub sorter: Option<OpenAi>,
    pub bot_check: Option<Turnstile>,
    pub widget: Option<Widget>,
}

/// The page's half of the bot check.
#[derive(serde::Serialize)]
pub struct Widget {
    pub site_key: String,
    pub script: String,
}

impl Services {
    pub fn from_env() -> Result<Self> {
        let base = variable("TURNSTILE_URL").unwrap_or(Turnstile::CLOUDFLARE.into());
        let (bot_check, widget) = match (variable("TURNSTILE_SITE_KEY"), variable("TURNSTILE_SECRET_KEY")) {
            (Some(site_key), Some(secret)) => {
                let script = format!("{}/api.js?render=explicit", base.trim_end_matches('/'));
                (Some(Turnstile::new(&base, &secret)?), Some(Widget { site_key, script }))
            }
            (None, None) => (None, None),
            _ => return Err("the bot check needs both TURNSTILE_SITE_KEY and TURNSTILE_SECRET_KEY".into()),
        };
        Ok(Self {
            model: endpoint("OPENAI", "DOCKET_MODEL")?,
            embedder: endpoint("EMBEDDINGS", "EMBEDDINGS_MODEL")?,
            sorter: endpoint("SORTER", "SORTER_MODEL")?,
            bot_check,
            widget,
        })
    }

    pub fn summary(&self) -> String {
        let line = |model: &Option<OpenAi>, with: &str, without: &str| {
            model.as_ref().map_or(without.into(), |model| format!("{with} {}.", model.names().1))
        };
        [
            line(
                &self.model,
                "Answers are written by",
                "Answers quote the documents, since OPENAI_BASE_URL is not set.",
            ),
            line(&self.embedder, "Search is by words, and by meaning with", "Search is by words."),
            line(&self.sorter, "Tickets are sorted once an adapter beats", "Tickets are not sorted."),
            format!("The bot check is {}.", if self.bot_check.is_some() { "on" } else { "off" }),
        ]
        .join("\n")
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Each endpoint has a key of its own, so that no service is sent another's.
fn endpoint(prefix: &str, model: &str) -> Result<Option<OpenAi>> {
    let Some(base) = variable(&format!("{prefix}_BASE_URL")) else { return Ok(None) };
    let model = variable(model).ok_or(format!("{prefix}_BASE_URL is set, so name its model in {model}"))?;
    let key = variable(&format!("{prefix}_API_KEY")).unwrap_or_default();
    Ok(Some(OpenAi::new(&base, &key, &model).map_err(|error| format!("{prefix}_BASE_URL: {error}"))?))
}
