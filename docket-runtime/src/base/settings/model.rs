//! The `[model]` table of `config.toml`: what the agent loop asks of a model.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error as _};

/// The smallest budget that Anthropic's API takes.
const LEAST_THINKING: u32 = 1024;

/// What is `None` is left to the model.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelSettings {
    /// How hard the model reasons, in its provider's word, such as `low` or `high`.
    pub reasoning_effort: Option<String>,
    /// Whether the model thinks before it replies.
    pub thinking: Option<Thinking>,
    /// The most tokens in one reply, thinking included.
    pub max_tokens: Option<NonZeroU32>,
    /// Whether to ask Anthropic's API to cache the prompt. The others decide by themselves.
    pub cache: bool,
    /// How long to wait for one reply.
    #[serde(deserialize_with = "crate::base::settings::duration")]
    pub timeout: Duration,
}

impl Default for ModelSettings {
    fn default() -> Self {
        let timeout = Duration::from_secs(600);
        Self { reasoning_effort: None, thinking: None, max_tokens: None, cache: true, timeout }
    }
}

/// Written `"adaptive"`, `"off"`, or as a number of tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Thinking {
    /// The model decides when to think, and how much.
    Adaptive,
    /// The model does not think.
    Off,
    /// The model may think for this many tokens. Only Anthropic's API takes a budget.
    Budget(u32),
}

impl std::str::FromStr for Thinking {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.trim().to_lowercase().as_str(), text.trim().parse()) {
            ("adaptive", _) => Ok(Self::Adaptive),
            ("off", _) => Ok(Self::Off),
            (_, Ok(tokens @ LEAST_THINKING..)) => Ok(Self::Budget(tokens)),
            _ => Err(format!("write \"adaptive\", \"off\", or a number of tokens from {LEAST_THINKING} up")),
        }
    }
}

impl<'de> Deserialize<'de> for Thinking {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let written = serde_json::Value::deserialize(from)?;
        written.as_str().map_or_else(|| written.to_string().parse(), str::parse).map_err(D::Error::custom)
    }
}
