//! What the loop needs of a model.

use std::pin::Pin;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Call, Message, Original};
use crate::base::settings::ModelSettings;

/// A model's reply, or what went wrong.
pub type Completion<'a> = Pin<Box<dyn Future<Output = Result<Reply, String>> + Send + 'a>>;

/// A chat model that can call tools.
pub trait Model: Send + Sync {
    /// The provider's name, and the model's.
    fn names(&self) -> (&str, &str);

    /// One whole reply, after any retries.
    fn complete<'a>(&'a self, prompt: Prompt<'a>) -> Completion<'a>;
}

/// All that a model is sent.
#[derive(Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Prompt<'a> {
    /// The system prompt.
    pub instructions: &'a str,
    /// The conversation.
    pub messages: &'a [Message],
    /// Each with a `name`, a `description` and an `input_schema`.
    pub tools: &'a [Value],
    /// How the model is to reason, and how much it may say.
    #[serde(skip)]
    pub settings: &'a ModelSettings,
    #[serde(skip)]
    pub(super) originals: &'a [Option<Original>],
}

/// What a model says.
#[derive(Clone, Default)]
pub struct Reply {
    /// Its words.
    pub text: String,
    /// Its calls.
    pub calls: Vec<Call>,
    /// Whether it ended early, at a limit or a filter. Its calls then never run.
    pub is_cut_off: bool,
    /// `None` if the API did not say.
    pub usage: Option<Usage>,
    /// The endpoint's own citations.
    pub citations: Vec<Value>,
    /// What the provider wants back with this reply in later requests.
    pub original: Option<Original>,
}

/// Counts of tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// All that went in, cached or not.
    pub input: u64,
    /// Of those, the ones read from a cache.
    pub cached: u64,
    /// All that came out, reasoning included.
    pub output: u64,
}

impl Usage {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cached: self.cached.saturating_add(other.cached),
            output: self.output.saturating_add(other.output),
        }
    }
}
