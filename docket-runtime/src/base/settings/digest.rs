//! The `[digest]` table of `config.toml`.

use jiff::civil::Time;
use serde::{Deserialize, Deserializer, de::Error as _};

/// When and where `docket serve` sends the swarm's digest each day.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DigestSettings {
    /// The time of day.
    #[serde(deserialize_with = "time_of_day")]
    pub at: Time,
    /// The IANA name of the zone that `at` is in, such as `Europe/Berlin`.
    pub zone: String,
    /// Without this, it goes to each channel that is set up.
    pub to: Option<Vec<DigestChannel>>,
}

/// Where a digest can be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DigestChannel {
    /// Every chat that gets requests.
    Telegram,
    /// The webhook.
    Webhook,
}

fn time_of_day<'de, D: Deserializer<'de>>(from: D) -> Result<Time, D::Error> {
    let parse =
        |text: String| ["%H:%M", "%H:%M:%S"].iter().find_map(|form| Time::strptime(form, text.trim()).ok());
    String::deserialize(from).ok().and_then(parse).ok_or_else(|| {
        D::Error::custom("write a time of day in quotes, on the 24-hour clock, as in \"07:30\"")
    })
}
