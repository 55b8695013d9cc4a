//! The guards of a chat that anyone can reach. They run before the agent loop, and so before the model.

mod counts;
mod pass;
mod turnstile;

use std::net::IpAddr;
use std::time::Duration;

use serde::Serialize;

use crate::base::clock::{after, format_duration};
use crate::base::error::{Error, Result};
use crate::base::keys::random_name;
use crate::checkpoint::Checkpoint;
use counts::Allowance;
use pass::Signer;
pub use turnstile::Turnstile;

/// Decides whether a stranger's message may reach the model. Its counts are in the runtime's store, so
/// they hold across restarts and processes.
pub struct Visitors {
    checkpoint: Checkpoint,
    origins: Vec<reqwest::Url>,
    bot_check: Option<Turnstile>,
    signer: Signer,
    limits: VisitorLimits,
}

/// How much visitors may ask. Start from the default, and set what differs.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct VisitorLimits {
    /// The size of one message.
    pub message_bytes: usize,
    /// The messages of one conversation.
    pub turns: u32,
    /// The messages from one address, in the minute from its first.
    pub per_minute: u32,
    /// The messages of all visitors together, in the 24 hours from the first.
    pub per_day: u32,
    /// The tickets of one conversation. See [`Visitors::admit_ticket`].
    pub tickets: u32,
    /// The tickets of all visitors together, in the 24 hours from the first.
    pub tickets_per_day: u32,
    /// How long a conversation's pass works.
    pub pass_lifetime: Duration,
    /// How many proxies of your own stand in front, each of which appends to `X-Forwarded-For`.
    pub proxies: usize,
}

impl Default for VisitorLimits {
    fn default() -> Self {
        let pass_lifetime = Duration::from_secs(7 * 24 * 3600);
        Self {
            message_bytes: 8000,
            turns: 20,
            per_minute: 10,
            per_day: 1000,
            tickets: 3,
            tickets_per_day: 200,
            pass_lifetime,
            proxies: 0,
        }
    }
}

/// One message from a browser, as it arrived.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    /// The size of what the visitor wrote.
    pub bytes: usize,
    /// The `Origin` header.
    pub origin: Option<&'a str>,
    /// The other end of the connection.
    pub peer: IpAddr,
    /// All `X-Forwarded-For` headers, joined with commas.
    pub forwarded_for: &'a str,
    /// The bot check's token, for a first turn.
    pub bot_token: Option<&'a str>,
    /// The pass from an earlier turn.
    pub pass: Option<&'a str>,
}

/// Each kind has counts of its own, but for the rate.
#[derive(Clone, Copy)]
enum Kind {
    Message,
    Ticket,
}

/// A visitor whose message has passed every guard.
#[derive(Clone)]
#[non_exhaustive]
pub struct Visitor {
    /// Names the conversation. Keep its history under this, and give it to rules as context.
    pub id: String,
    /// For the browser to send with later turns. Whoever holds it is this visitor.
    pub pass: String,
}

/// The guards, in the order in which they run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Guard {
    /// The message is too long.
    Size,
    /// It comes from another site's page, or from none.
    Origin,
    /// A first turn has not passed the bot check.
    BotCheck,
    /// A later turn's pass is forged or too old.
    Pass,
    /// The conversation has had all its turns, or all its tickets.
    Turns,
    /// The address sends too fast.
    Rate,
    /// The day's messages, or its tickets, are used up.
    Daily,
    /// A guard could not tell, as when the bot check or the store does not answer.
    Unavailable,
}

/// A guard's no. It reads as a sentence for the visitor.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct TurnedAway {
    /// Which guard.
    pub guard: Guard,
    /// When it is worth trying again.
    pub retry_after: Option<Duration>,
    /// For whoever runs the app, if the fault may be theirs. Do not show it to the visitor.
    pub cause: Option<String>,
    message: String,
}

impl TurnedAway {
    fn by(guard: Guard, message: impl Into<String>) -> Self {
        Self { guard, retry_after: None, cause: None, message: message.into() }
    }

    fn because(self, cause: impl ToString) -> Self {
        Self { cause: Some(cause.to_string()), ..self }
    }

    fn unavailable(cause: impl ToString) -> Self {
        Self::by(Guard::Unavailable, "The chat cannot take messages just now. Please try again later.")
            .because(cause)
    }

    /// The HTTP status to answer with.
    pub fn status(&self) -> u16 {
        match self.guard {
            Guard::Size => 413,
            Guard::Origin | Guard::BotCheck | Guard::Pass => 403,
            Guard::Turns | Guard::Rate | Guard::Daily => 429,
            Guard::Unavailable => 503,
        }
    }
}

impl Visitors {
    /// `origins` are where the page is served, such as `https://help.example.com`. With no `bot_check`,
    /// any program can start conversations.
    pub fn new(
        checkpoint: &Checkpoint,
        origins: &[impl AsRef<str>],
        bot_check: Option<Turnstile>,
        limits: VisitorLimits,
    ) -> Result<Self> {
        let parse = |text: &str| {
            crate::base::web::address(text).ok_or_else(|| {
                Error::Setup(format!("{text:?} is not an origin; write it as https://help.example.com"))
            })
        };
        let origins = origins.iter().map(|origin| parse(origin.as_ref())).collect::<Result<_>>()?;
        let signer = Signer::new(&checkpoint.core.journal.keys, bot_check.is_some());
        Ok(Self { checkpoint: checkpoint.clone(), origins, bot_check, signer, limits })
    }

    /// Runs the guards, and counts the message if all of them pass.
    pub async fn admit(&self, visit: Visit<'_>) -> Result<Visitor, TurnedAway> {
        self.admit_as(Kind::Message, visit).await
    }

    /// The same guards for a message to a person. It counts against `tickets` and `tickets_per_day`, so a
    /// visitor who has no turns left can still ask for help.
    pub async fn admit_ticket(&self, visit: Visit<'_>) -> Result<Visitor, TurnedAway> {
        self.admit_as(Kind::Ticket, visit).await
    }

    async fn admit_as(&self, kind: Kind, visit: Visit<'_>) -> Result<Visitor, TurnedAway> {
        if visit.bytes > self.limits.message_bytes {
            return Err(TurnedAway::by(Guard::Size, "That is too long. Please shorten it."));
        }
        let page = self.page_of(visit.origin)?;
        let address = self.address_of(visit)?;
        let visitor = match visit.pass {
            Some(pass) => self.recognise(pass)?,
            None => {
                if let Some(bot_check) = &self.bot_check {
                    bot_check.verify(visit.bot_token, address, page).await?;
                }
                self.new_visitor().map_err(TurnedAway::unavailable)?
            }
        };
        self.count(kind, &visitor, address).await?;
        Ok(visitor)
    }

    /// The holder of a pass. It counts nothing, so use it only to show visitors what is theirs already.
    pub fn recognise(&self, pass: &str) -> Result<Visitor, TurnedAway> {
        let id = self.signer.read(pass, self.checkpoint.core.clock.now(), self.limits.pass_lifetime);
        id.map(|id| Visitor { id: id.into(), pass: pass.into() }).ok_or_else(|| {
            TurnedAway::by(Guard::Pass, "This conversation has ended. Please start a new one.")
        })
    }

    fn new_visitor(&self) -> Result<Visitor> {
        let id = random_name("visitor")?;
        let pass = self.signer.sign(&id, after(self.checkpoint.core.clock.now(), self.limits.pass_lifetime));
        Ok(Visitor { id, pass })
    }

    fn page_of(&self, origin: Option<&str>) -> Result<&reqwest::Url, TurnedAway> {
        let is_it = |page: &&reqwest::Url| origin == Some(&page.origin().ascii_serialization());
        let refusal = || TurnedAway::by(Guard::Origin, "This chat takes messages only from its own page.");
        self.origins.iter().find(is_it).ok_or_else(refusal)
    }

    /// A visitor can put anything at the start of `X-Forwarded-For`, so it is read from its end.
    fn address_of(&self, visit: Visit<'_>) -> Result<IpAddr, TurnedAway> {
        let Some(skipped) = self.limits.proxies.checked_sub(1) else { return Ok(visit.peer.to_canonical()) };
        let entry = visit.forwarded_for.rsplit(',').nth(skipped).unwrap_or_default().trim();
        // Some proxies add the port.
        let address = entry.parse().or_else(|_| entry.parse::<std::net::SocketAddr>().map(|with| with.ip()));
        address.map(|address: IpAddr| address.to_canonical()).map_err(|_| {
            TurnedAway::unavailable(
                "X-Forwarded-For does not give the visitor's address; check the number of proxies",
            )
        })
    }

    async fn count(&self, kind: Kind, visitor: &Visitor, address: IpAddr) -> Result<(), TurnedAway> {
        let (journal, limits) = (&self.checkpoint.core.journal, self.limits);
        // One household has a whole /64 of IPv6. The store gets only a keyed digest of it.
        let network = match address {
            IpAddr::V4(address) => journal.keys.digest(&address.octets()),
            IpAddr::V6(address) => journal.keys.digest(&address.octets()[..8]),
        };
        let allowance = |guard, key: &str, most, span| Allowance { guard, key: key.into(), most, span };
        let (prefix, each, per_day) = match kind {
            Kind::Message => ("", limits.turns, limits.per_day),
            Kind::Ticket => ("tickets of ", limits.tickets, limits.tickets_per_day),
        };
        let allowances = [
            allowance(Guard::Turns, &format!("{prefix}{}", visitor.id), each, limits.pass_lifetime),
            allowance(Guard::Rate, &network, limits.per_minute, Duration::from_secs(60)),
            allowance(Guard::Daily, &format!("{prefix}all"), per_day, Duration::from_secs(24 * 3600)),
        ];
        let Some((guard, wait)) = counts::take(journal, allowances).await.map_err(TurnedAway::unavailable)?
        else {
            return Ok(());
        };
        let wait = Duration::from_secs(wait.as_secs() + 1);
        let message = match (guard, kind) {
            (Guard::Turns, Kind::Message) => "This conversation is full. Please start a new one.".into(),
            (Guard::Turns, Kind::Ticket) => "This conversation has had all its tickets.".into(),
            (Guard::Rate, _) => {
                format!("You are writing too fast. Please try again in {}.", format_duration(wait))
            }
            (_, Kind::Message) => {
                "The chat has had all its messages for today. Please come back tomorrow.".into()
            }
            (_, Kind::Ticket) => "No more tickets can be taken today. Please come back tomorrow.".into(),
        };
        Err(TurnedAway {
            retry_after: (guard != Guard::Turns).then_some(wait),
            ..TurnedAway::by(guard, message)
        })
    }
}
